"""What a trained MACR model keeps, as NumPy arrays."""

from dataclasses import dataclass

import numpy as np

from evenhand.arrays import Floats, Mask
from evenhand.models.neural.training.trainer import centred
from evenhand.ranking.scorers import FactorScorer


@dataclass(frozen=True, eq=False)
class Branches:
    """A trained network: how well a user and an item match, and the sigmoid of what each predicts alone."""

    match: FactorScorer
    user_gates: Floats
    item_gates: Floats
    warm: Mask

    def scorer(self, c: float) -> FactorScorer:
        """(match − c) × item gate × user gate, less each user's mean."""
        users, items = self.match.vectors
        users = np.hstack([users, users.any(axis=1, keepdims=True).astype(np.float32)]) * self.user_gates[:, None]
        items = np.column_stack([items, np.full(len(items), -c, np.float32)]) * self.item_gates[:, None]
        return FactorScorer(users, centred(items, self.warm))
