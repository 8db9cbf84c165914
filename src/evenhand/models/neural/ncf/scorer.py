"""What a trained NCF model keeps, as NumPy arrays."""

from dataclasses import dataclass

from evenhand.arrays import Floats
from evenhand.io.storage import stored
from evenhand.ranking.mlp import MlpEmbeddings, MlpScorer
from evenhand.ranking.scorers import FactorScorer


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
