"""Debiased personalised ranking: BPR, trained on until a score no longer tells of the item's group."""

import math
from typing import TYPE_CHECKING, ClassVar, Literal

from pydantic import Field
from scipy.sparse import csr_array

from evenhand.auditing.grader import Grader
from evenhand.data.dataset import Dataset
from evenhand.models.bpr import BPR
from evenhand.models.network_trainer import (
    AdversaryRate,
    AdversarySteps,
    AdversaryWidths,
    Factors,
    FairnessWeight,
    Negatives,
    Network,
    NetworkTrainer,
    Regularization,
    Validator,
)
from evenhand.neural.settings import BatchSize, Epochs, LearningRate, Patience
from evenhand.ranking.engine import top_k
from evenhand.ranking.scorers import FactorScorer, Scorer

if TYPE_CHECKING:
    import torch


class DPR(NetworkTrainer):
    source: ClassVar[str] = "Zhu, Wang and Caverlee, SIGIR 2020"
    aim: ClassVar[Literal["rsp", "reo"]]

    fairness_weight: FairnessWeight = 1.0
    normality_weight: float = Field(0.3, ge=0, le=1e6, description="Pulls each user's scores to mean 0, variance 1.")
    factors: Factors = 32
    bpr_epochs: int = Field(50, ge=1, le=100_000, description="Epochs of plain BPR that come first.")
    adversary_widths: AdversaryWidths = (50, 50, 50, 50)
    adversary_steps: AdversarySteps = 3
    adversary_rate: AdversaryRate = 0.005
    negatives: Negatives = 5
    regularization: Regularization = 1e-3
    learning_rate: LearningRate = 0.01
    batch_size: BatchSize = 8192
    epochs: Epochs = 20
    patience: Patience = 10

    def network(self, data: Dataset, device: "torch.device") -> Network:
        from evenhand.models.networks.dpr import DprNetwork

        start = BPR(factors=self.factors, epochs=self.bpr_epochs, seed=self.seed).learn(data, None).scorer
        assert isinstance(start, FactorScorer)
        return DprNetwork(self, data, start, device)

    def validator(self, data: Dataset, valid: csr_array) -> tuple[Validator, str]:
        """NDCG alone would choose the first epoch, before the adversary has had any effect."""
        grader = Grader.of(data, valid)

        def measure(scorer: Scorer) -> dict[str, float | None]:
            values = grader.values(top_k(scorer, grader.request))
            merit = (values["ndcg"] or 0) * math.exp(-(values[self.aim] or 0))
            return {"ndcg": values["ndcg"], self.aim: values[self.aim], "merit": merit}

        return measure, "merit" if self.fairness_weight else "ndcg"


class DPRRSP(DPR):
    name: ClassVar[str] = "dpr-rsp"
    purpose: ClassVar[str] = "Adversarial BPR that gives every item group the same chance of being listed."
    aim: ClassVar[Literal["rsp"]] = "rsp"


class DPRREO(DPR):
    name: ClassVar[str] = "dpr-reo"
    purpose: ClassVar[str] = "Adversarial BPR that gives every item group the same chance with users who like it."
    aim: ClassVar[Literal["reo"]] = "reo"
