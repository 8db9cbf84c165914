"""Neural collaborative filtering: the NeuMF model, a weighted product beside a perceptron."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from pydantic import Field, field_validator

from evenhand.arrays import Floats
from evenhand.data.dataset import Dataset
from evenhand.io.storage import stored
from evenhand.models.neural.training.settings import (
    BatchSize,
    Epochs,
    LearningRate,
    Patience,
    ValidateEvery,
    Widths,
    open_epochs,
)
from evenhand.models.neural.training.trainer import MinSteps, Negatives, Network, NetworkTrainer, Regularization
from evenhand.ranking.mlp import MlpEmbeddings, MlpScorer
from evenhand.ranking.scorers import FactorScorer

if TYPE_CHECKING:
    import torch


class NCF(NetworkTrainer):
    name: ClassVar[str] = "ncf"
    purpose: ClassVar[str] = "A neural network over user and item embeddings, beside their product (NeuMF)."
    source: ClassVar[str] = "He, Liao, Zhang, Nie, Hu and Chua, WWW 2017"
    exportable: ClassVar[bool] = False
    most_graded: ClassVar[int] = 2000
    usual_epochs: ClassVar[int] = 16

    factors: int = Field(64, ge=1, le=2048, description="Dimensions of the product branch.")
    widths: Widths = Field((64, 32, 16, 8), min_length=2, description="The perceptron's input, then its layers.")
    negatives: Negatives = 4
    regularization: Regularization = 0.008
    learning_rate: LearningRate = 0.007
    batch_size: BatchSize = 4096
    min_steps: MinSteps = 20
    epochs: Epochs | None = open_epochs(usual_epochs)
    validate_every: ValidateEvery = 2
    patience: Patience = 3

    @field_validator("widths")
    @classmethod
    def _even_input(cls, widths: Widths) -> Widths:
        if widths[0] % 2:
            raise ValueError("the first width is a user's embedding and an item's together, so it must be even")
        return widths

    def network(self, data: Dataset, device: "torch.device") -> Network:
        from evenhand.models.neural.ncf.network import NcfNetwork

        return NcfNetwork(self, data, device)


@stored("ncf")
@dataclass(frozen=True, eq=False)
class NcfScorer(MlpEmbeddings):
    """A vector is that side's part of the perceptron's first layer, then its factors in the product branch."""

    weights: tuple[Floats, ...]
    biases: tuple[Floats, ...]

    def network(self) -> MlpScorer:
        width = len(self.weights[0])
        product = FactorScorer(self.users[:, width:], self.items[:, width:])
        user_part, item_part = (side[:, :width].copy() for side in self.vectors)
        return MlpScorer(user_part, item_part, self.weights, self.biases, dot=product)
