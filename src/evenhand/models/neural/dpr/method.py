"""Debiased personalised ranking: BPR, trained on until a score no longer tells of the item's group."""

from typing import TYPE_CHECKING, ClassVar, Literal

from pydantic import Field

from evenhand.data.dataset import Dataset
from evenhand.models.neural.training.fine_tuner import FineTuner
from evenhand.models.neural.training.settings import BatchSize, LearningRate
from evenhand.models.neural.training.trainer import (
    AdversaryRate,
    AdversarySteps,
    AdversaryWidths,
    FairnessWeight,
    Negatives,
    Network,
    Regularization,
)

if TYPE_CHECKING:
    import torch


class DPR(FineTuner):
    source: ClassVar[str] = "Zhu, Wang and Caverlee, SIGIR 2020"

    fairness_weight: FairnessWeight = 2.0
    normality_weight: float = Field(0.3, ge=0, le=1e6, description="Pulls each user's scores to mean 0, variance 1.")
    adversary_widths: AdversaryWidths = (50, 50, 50, 50)
    adversary_steps: AdversarySteps = 10
    adversary_rate: AdversaryRate = 0.005
    negatives: Negatives = 5
    regularization: Regularization = 1e-3
    learning_rate: LearningRate = 0.01
    batch_size: BatchSize = 8192

    def network(self, data: Dataset, device: "torch.device") -> Network:
        from evenhand.models.neural.dpr.network import DprNetwork

        return DprNetwork(self, data, self.start(data), device)


class DPRRSP(DPR):
    name: ClassVar[str] = "dpr-rsp"
    purpose: ClassVar[str] = "Adversarial BPR that gives every item group the same chance of being listed."
    aim: ClassVar[Literal["rsp"]] = "rsp"


class DPRREO(DPR):
    name: ClassVar[str] = "dpr-reo"
    purpose: ClassVar[str] = "Adversarial BPR that gives every item group the same chance with users who like it."
    aim: ClassVar[Literal["reo"]] = "reo"
