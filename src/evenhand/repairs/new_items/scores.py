"""A model's scores for some items as a users × items matrix that can be multiplied by, and is never held."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Codes, Floats
from evenhand.data.pairs import no_pairs, row_codes
from evenhand.kernels.threads import spans
from evenhand.progress import track
from evenhand.ranking.engine import Request, top_k
from evenhand.ranking.scorers import FactorScorer, Scorer

_BLOCK_SCORES = 1 << 22


def score_matrix(scorer: Scorer, items: Codes) -> ScoreMatrix:
    kind = _FactorMatrix if scorer.factors else ScoreMatrix if scorer.table is None else _TableMatrix
    return kind(scorer, items)


class ScoreMatrix:
    """Each user's row is centred on their `mean`. A missing score counts as their lowest. Read a block at a time."""

    def __init__(self, scorer: Scorer, items: Codes) -> None:
        self.scorer, self.items = scorer, items
        self.mean, self.sd, self._floor = np.zeros((3, scorer.shape[0]), np.float32)
        self._measure()

    @property
    def floor(self) -> Floats:
        """Each user's lowest score."""
        return self._floor

    def times(self, probe: Floats) -> Floats:
        return np.vstack([block @ probe for _, block in self._centred(self.items)])

    def transposed_times(self, weights: Floats, items: Codes | None = None) -> Floats:
        """With `items`, for their columns instead, centred and filled in the same way."""
        items = self.items if items is None else items
        sums = np.zeros((len(items), weights.shape[1]), np.float32)
        for rows, block in self._centred(items):
            sums += block.T @ weights[rows]
        return sums

    def _measure(self) -> None:
        for rows, block in self._blocks(self.items):
            least = np.where(block > -np.inf, block, np.inf).min(axis=1)
            self._floor[rows] = np.where(least < np.inf, least, 0)
            above = np.maximum(block - self._floor[rows, None], 0)
            self.mean[rows], self.sd[rows] = self._floor[rows] + above.mean(axis=1), above.std(axis=1)

    def _blocks(self, items: Codes) -> Iterator[tuple[slice, Floats]]:
        for rows in track(spans(len(self.mean), max(1, _BLOCK_SCORES // len(items))), "Reading the scores"):
            yield rows, self.scorer.block(np.arange(rows.start, rows.stop, dtype=np.int32), items)

    def _centred(self, items: Codes) -> Iterator[tuple[slice, Floats]]:
        for rows, block in self._blocks(items):
            np.copyto(block, self._floor[rows, None], where=block == -np.inf)
            yield rows, block - self.mean[rows, None]


class _FactorMatrix(ScoreMatrix):
    scorer: FactorScorer

    @cached_property
    def floor(self) -> Floats:
        negated = FactorScorer(self.scorer.user_factors, -self.scorer.item_factors)
        return -top_k(negated, Request.everyone(no_pairs(negated.shape), 1, self.items)).scores[:, 0]

    def times(self, probe: Floats) -> Floats:
        return self.scorer.user_factors @ (self._vectors(self.items).T @ probe)

    def transposed_times(self, weights: Floats, items: Codes | None = None) -> Floats:
        return self._vectors(self.items if items is None else items) @ (self.scorer.user_factors.T @ weights)

    def _measure(self) -> None:
        users, items = self.scorer.vectors
        self._centre: Floats = items[self.items].mean(axis=0, dtype=np.float64).astype(np.float32)
        root = np.asarray(np.linalg.qr(self._vectors(self.items), mode="r"))
        self.mean, self.sd = users @ self._centre, np.linalg.norm(users @ root.T, axis=1) / len(self.items) ** 0.5

    def _vectors(self, items: Codes) -> Floats:
        return self.scorer.item_factors[items] - self._centre


class _TableMatrix(ScoreMatrix):
    """The floor, plus a sparse matrix of what lies above it."""

    def times(self, probe: Floats) -> Floats:
        product: Floats = self._above(self.items) @ probe + np.outer(self._floor - self.mean, probe.sum(axis=0))
        return product

    def transposed_times(self, weights: Floats, items: Codes | None = None) -> Floats:
        sums: Floats = self._above(self.items if items is None else items).T @ weights
        return sums + (self._floor - self.mean) @ weights

    def _measure(self) -> None:
        table = self._columns(self.items)
        scored = np.diff(table.indptr) > 0
        self._floor[scored] = np.minimum.reduceat(table.data, table.indptr[:-1][scored])
        above = self._above(self.items).astype(np.float64)
        mean, square = (part.sum(axis=1) / len(self.items) for part in (above, above.power(2)))
        self.mean[:], self.sd[:] = self._floor + mean, np.sqrt(np.maximum(square - mean**2, 0))

    def _columns(self, items: Codes) -> csr_array:
        assert self.scorer.table is not None
        return self.scorer.table[:, items]

    def _above(self, items: Codes) -> csr_array:
        table = self._columns(items)
        table.data -= self._floor[row_codes(table)]
        return table
