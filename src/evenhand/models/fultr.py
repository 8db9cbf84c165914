"""FULTR: a ranking policy that gives each item group exposure in proportion to its merit."""

from typing import TYPE_CHECKING, ClassVar

from pydantic import Field

from evenhand.data.dataset import Dataset
from evenhand.models.network_trainer import Factors, FairnessWeight, Negatives, Network, NetworkTrainer, Regularization
from evenhand.neural.settings import BatchSize, Epochs, LearningRate, Patience, ValidateEvery

if TYPE_CHECKING:
    import torch


class FULTR(NetworkTrainer):
    """A query is a user with some of their items and some unseen ones. Interactions have no positions, so every
    propensity is 1."""

    name: ClassVar[str] = "fultr"
    purpose: ClassVar[str] = "Policy-gradient ranking that ties each item group's exposure to its merit."
    source: ClassVar[str] = "Yadav, Du and Joachims, SIGIR 2021"

    fairness_weight: FairnessWeight = 1.0
    factors: Factors = 32
    positives: int = Field(4, ge=1, le=1000, description="The user's own items among a query's candidates.")
    negatives: Negatives = 16
    samples: int = Field(8, ge=2, le=1024, description="Rankings drawn for each query.")
    entropy: float = Field(0.1, ge=0, le=1e6, description="Weight of the bonus for an undecided policy.")
    regularization: Regularization = 1e-3
    learning_rate: LearningRate = 0.03
    batch_size: BatchSize = 4096
    epochs: Epochs = 25
    validate_every: ValidateEvery = 2
    patience: Patience = 5

    def network(self, data: Dataset, device: "torch.device") -> Network:
        from evenhand.models.networks.fultr import FultrNetwork

        return FultrNetwork(self, data, device)
