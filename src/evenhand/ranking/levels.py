"""Where a model's scores lie, for each user and each item. Prices need one unit, and every model has its own."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes, Doubles
from evenhand.ranking.adjusted import adjusted
from evenhand.ranking.engine import Ranked, Request, top_k
from evenhand.ranking.scorers import FactorScorer, Scorer


@dataclass(frozen=True, eq=False)
class UserLevels:
    centre: Doubles
    """A user's score for an ordinary item."""
    height: Doubles
    """How far their top k lie above that, on average."""
    activity: Array
    """How many items they have seen."""

    @classmethod
    def of(
        cls, base: Scorer, seen: csr_array, activity: Array, k: int, pool: Codes | None, lists: Ranked | None = None
    ) -> Self:
        """Each user's depend on that user alone."""
        request = Request.everyone(seen, k, pool)
        lists = top_k(base, request) if lists is None else lists
        centre, filled = base.user_means(request.items), lists.items >= 0
        above = np.where(filled, lists.scores - centre[:, None], 0).sum(axis=1) / np.maximum(filled.sum(axis=1), 1)
        return cls(centre, np.abs(above), activity)

    def __getitem__(self, users: Codes) -> Self:
        return type(self)(self.centre[users], self.height[users], self.activity[users])

    @property
    def typical_height(self) -> float:
        positive = self.height[self.height > 0]
        return float(np.median(positive)) if len(positive) else 1.0

    @property
    def keys(self) -> Array:
        """A number that tells users apart by their scores, and so does not depend on their ids or their batch."""
        return self.height.view(np.int64) + self.activity

    def relative_height(self, typical: float) -> Doubles:
        """Never zero, for users whose scores are all the same."""
        return np.maximum(self.height / typical, 1e-3)

    def normalised(self, base: Scorer) -> Scorer:
        """Scores with 0 for an ordinary item and 1 for the middle of the user's list."""
        scale = 1 / (self.relative_height(self.typical_height) * self.typical_height)
        shift = FactorScorer(
            (-scale * self.centre)[:, None].astype(np.float32), np.ones((base.shape[1], 1), np.float32)
        )
        return adjusted(base, user_scale=scale, offset=shift)


def item_moments(scorer: Scorer, items: Codes) -> tuple[Doubles, Doubles]:
    """The mean and standard deviation of each item's scores over the users."""
    mean, square = scorer.item_moments(items)
    return mean, np.sqrt(np.maximum(square - mean**2, 0))
