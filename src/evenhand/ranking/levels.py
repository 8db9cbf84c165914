"""Where a model's scores lie, for each user and each item. Prices need one unit, and every model has its own."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes, Doubles
from evenhand.data.pairs import row_codes
from evenhand.kernels.threads import spans
from evenhand.ranking.engine import Ranked, Request, top_k
from evenhand.ranking.scorers import FactorScorer, Scorer, TableScorer

_SAMPLE_ITEMS, _SAMPLE_USERS, _ITEMS_AT_ONCE = 64, 512, 4096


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
        centre, filled = _centres(base, request.items), lists.items >= 0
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
        return base.adjusted(user_scale=scale, offset=shift)


def _centres(base: Scorer, items: Codes) -> Doubles:
    users = np.arange(base.shape[0], dtype=np.int32)
    if isinstance(base, FactorScorer):
        vectors = base.item_factors
        mean = base.item_mean if len(items) == len(vectors) else vectors[items].mean(axis=0, dtype=np.float64)
        scorer = FactorScorer(base.user_factors, mean[None].astype(np.float32))
        return scorer.pairs(users, np.zeros_like(users)).astype(np.float64)
    if isinstance(base, TableScorer):
        return _below_table(base.scores)
    sample = items[:: 1 + len(items) // _SAMPLE_ITEMS]
    scores = np.stack([base.pairs(users, np.full_like(users, item)) for item in sample], axis=1)
    scored = np.isfinite(scores)
    return np.asarray(np.where(scored, scores, 0).sum(axis=1, dtype=np.float64) / np.maximum(scored.sum(axis=1), 1))


def _below_table(table: csr_array) -> Doubles:
    """A table mostly holds a user's best items: the ordinary one is its mean when it is full, else near its lowest."""
    sizes, rows = np.diff(table.indptr), row_codes(table)
    lowest = np.full(len(sizes), np.inf)
    np.minimum.at(lowest, rows, table.data.astype(np.float64))
    lowest[sizes == 0] = 0
    mean = np.bincount(rows, table.data, len(sizes)) / np.maximum(sizes, 1)
    return np.asarray(lowest + (mean - lowest) * sizes / table.shape[1])


def item_moments(scorer: Scorer, items: Codes) -> tuple[Doubles, Doubles]:
    """The mean and standard deviation of each item's scores over the users. A pair without a score counts as 0."""
    n_users = scorer.shape[0]
    if isinstance(scorer, FactorScorer):
        users, vectors = scorer.user_factors[:: 1 + n_users // 50_000].astype(np.float64), scorer.item_factors[items]
        mean, square = vectors @ users.mean(axis=0), ((vectors @ (users.T @ users / len(users))) * vectors).sum(axis=1)
    elif isinstance(scorer, TableScorer):
        mean, square = (scorer.scores.power(power).sum(axis=0)[items] / np.float64(n_users) for power in (1, 2))
    else:
        sample = np.arange(0, n_users, 1 + n_users // _SAMPLE_USERS, dtype=np.int32)
        mean, square = np.empty((2, len(items)))
        for part in spans(len(items), _ITEMS_AT_ONCE):
            block = np.nan_to_num(scorer.block(sample, items[part]), neginf=0).astype(np.float64)
            mean[part], square[part] = block.mean(axis=0), (block**2).mean(axis=0)
    return mean, np.sqrt(np.maximum(square - mean**2, 0))
