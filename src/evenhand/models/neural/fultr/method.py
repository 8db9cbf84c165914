"""FULTR: a ranking policy that gives each item group exposure in proportion to its merit."""

from typing import TYPE_CHECKING, ClassVar, Literal

from pydantic import Field

from evenhand.data.dataset import Dataset
from evenhand.models.neural.training.fine_tuner import FineTuner
from evenhand.models.neural.training.settings import BatchSize, LearningRate
from evenhand.models.neural.training.trainer import Negatives, Network, Regularization

if TYPE_CHECKING:
    import torch


class FULTR(FineTuner):
    """A query is a user with some of their items and some unseen ones. Interactions have no positions, so every
    propensity is 1."""

    name: ClassVar[str] = "fultr"
    purpose: ClassVar[str] = "Policy-gradient ranking that ties each item group's exposure to its merit."
    source: ClassVar[str] = "Yadav, Du and Joachims, SIGIR 2021"
    aim: ClassVar[Literal["reo"]] = "reo"

    positives: int = Field(4, ge=1, le=1000, description="The user's own items among a query's candidates.")
    negatives: Negatives = 16
    samples: int = Field(8, ge=2, le=1024, description="Rankings drawn for each query.")
    entropy: float = Field(0.1, ge=0, le=1e6, description="Weight of the bonus for an undecided policy.")
    regularization: Regularization = 3e-3
    learning_rate: LearningRate = 0.01
    batch_size: BatchSize = 4096

    def network(self, data: Dataset, device: "torch.device") -> Network:
        from evenhand.models.neural.fultr.network import FultrNetwork

        return FultrNetwork(self, data, self.start(data), device)
