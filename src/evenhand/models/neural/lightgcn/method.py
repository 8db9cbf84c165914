"""LightGCN: embeddings smoothed over the graph of interactions, trained by BPR's loss."""

from typing import TYPE_CHECKING, ClassVar

from pydantic import Field

from evenhand.data.dataset import Dataset
from evenhand.models.neural.training.settings import (
    BatchSize,
    Epochs,
    LearningRate,
    Patience,
    ValidateEvery,
    open_epochs,
)
from evenhand.models.neural.training.trainer import Factors, Negatives, Network, NetworkTrainer, Regularization

if TYPE_CHECKING:
    import torch


class LightGCN(NetworkTrainer):
    """Every step passes over the whole graph, so batches are large: an epoch's cost then grows only with the data."""

    name: ClassVar[str] = "lightgcn"
    purpose: ClassVar[str] = "Graph convolution without weights or activations: the strongest neural baseline."
    source: ClassVar[str] = "He, Deng, Wang, Li, Zhang and Wang, SIGIR 2020"
    usual_epochs: ClassVar[int] = 50

    factors: Factors = 64
    layers: int = Field(3, ge=0, le=16, description="Rounds of averaging over neighbours.")
    negatives: Negatives = 4
    regularization: Regularization = 5e-4
    learning_rate: LearningRate = 0.025
    batch_size: BatchSize = 2**20
    epochs: Epochs | None = open_epochs(usual_epochs)
    validate_every: ValidateEvery = 3
    patience: Patience = 5

    def network(self, data: Dataset, device: "torch.device") -> Network:
        from evenhand.models.neural.lightgcn.network import LightGcnNetwork

        return LightGcnNetwork(self, data, device)
