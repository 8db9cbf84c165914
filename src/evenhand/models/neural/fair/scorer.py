"""FAiR's MLP predictor over filtered embeddings, in NumPy."""

from dataclasses import dataclass

import numpy as np

from evenhand.arrays import Floats
from evenhand.io.storage import stored
from evenhand.ranking.mlp import MlpEmbeddings, MlpScorer
from evenhand.ranking.scorers import FactorScorer

SLOPE = 0.2
"""Of every leaky ReLU."""


@stored("fair-predictor")
@dataclass(frozen=True, eq=False)
class PredictorScorer(MlpEmbeddings):
    from_user: Floats
    """Maps a user to their part of the first layer's output, then of FiLM's scales less one, then of its shifts."""
    from_item: Floats
    first_bias: Floats
    weights: tuple[Floats, ...]
    biases: tuple[Floats, ...]
    dot_weight: float

    def network(self) -> MlpScorer:
        width = len(self.weights[0])
        parts = self.users @ self.from_user + self.first_bias, self.items @ self.from_item
        user_part, user_film, item_part, item_film = (
            half.copy() for part in parts for half in np.hsplit(part, [width])
        )
        user_film[:, : user_film.shape[1] // 2] += 1
        dot = FactorScorer(self.users * np.float32(self.dot_weight), self.items) if self.dot_weight else None
        film = (user_film, item_film) if user_film.size else None
        return MlpScorer(user_part, item_part, self.weights, self.biases, SLOPE, dot, film)
