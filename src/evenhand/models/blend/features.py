"""Some users' candidates, and the features of any of their pairs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Codes, Floats
from evenhand.data.pairs import one_row, pair_matrix, row_codes, union
from evenhand.io.storage import stored
from evenhand.models.blend.signals import TOP, Retrieved, Signals, retrieve
from evenhand.ranking.engine import Request, top_k
from evenhand.ranking.scorers import FactorScorer

_BY_SIGNALS, _FOR_THE_TAIL, _BY_FACTORS, _BY_TREND = 80, 80, 40, 20
"""How many candidates come each way."""


@stored("blend-features")
@dataclass(frozen=True, eq=False)
class Features:
    signals: Signals
    factors: FactorScorer
    histories: csr_array
    amounts: Floats
    """See `Signals.amounts`."""
    blocked: csr_array

    def of_candidates(self, users: Codes, more: Sequence[csr_array] = ()) -> tuple[csr_array, Floats]:
        """A row of candidates for each user, with those in `more`, and a row of features for each candidate."""
        shape = len(users), self.histories.shape[1]
        by_factors, by_trend = (
            top_k(scorer, Request(count, users, self.blocked))
            for scorer, count in ((self.factors, _BY_FACTORS), (self._trend, _BY_TREND))
        )
        items = np.hstack([by_factors.items, by_trend.items])
        given = pair_matrix(np.repeat(np.arange(len(users)), items.shape[1]), items.ravel(), shape)
        return self._of(users, union(given, *more), by_factors.scores, _BY_SIGNALS, _FOR_THE_TAIL)

    def of_pairs(self, users: Codes, pairs: csr_array) -> Floats:
        """A row of features for each pair. Row n of `pairs` is of `users[n]`."""
        return self._of(users, pairs, top_k(self.factors, Request(TOP, users, self.blocked)).scores, 0, 0)[1]

    @property
    def plain_weights(self) -> Floats:
        """Those that add up the signals and the factors' score, each over the user's best, and a little popularity."""
        n_relative, n_counts = len(self.signals.plan) + 1, len(self.signals.half_lives)
        weights = np.zeros(3 * n_relative + 2 * n_counts, np.float32)
        weights[:n_relative], weights[3 * n_relative : 3 * n_relative + n_counts] = 2 / n_relative, 0.05
        return weights

    def _of(
        self, users: Codes, given: csr_array, top_dots: Floats, n_best: int, n_tail: int
    ) -> tuple[csr_array, Floats]:
        signals, histories = self.signals, (self.histories.indptr, self.histories.indices, self.amounts)
        blocked, pairs = (self.blocked.indptr, self.blocked.indices), (given.indptr, given.indices)
        found = Retrieved(
            *retrieve(signals.rows, signals.plan, signals.tail_boost, histories, blocked, users, pairs, n_best, n_tail)
        )
        rows = np.repeat(np.arange(len(users), dtype=np.int32), np.diff(found.indptr))
        dots = self.factors.pairs(users[rows], found.items)
        best_dots = np.maximum(np.where(top_dots > -np.inf, top_dots, 0)[:, :TOP].mean(axis=1), 1e-6)
        best = np.column_stack([found.best, best_dots])
        relative = np.column_stack([found.values, dots]) / best[rows]
        features = np.hstack(
            [
                relative.clip(-4, 4),
                np.log(np.maximum(relative, 0) + np.float32(0.03)),
                np.log(best + np.float32(1e-4))[rows],
                signals.log_counts[found.items],
                self._log_activity[users[rows]],
            ]
        )
        ones = np.ones(len(rows), np.float32)
        if len(users) == 1:
            return one_row(found.items, ones, given.shape[1]), features
        return csr_array((ones, found.items, found.indptr.astype(np.int32)), given.shape), features

    @cached_property
    def _trend(self) -> FactorScorer:
        return self.signals.trend.with_users(np.ones((self.histories.shape[0], 1), np.float32))

    @cached_property
    def _log_activity(self) -> Floats:
        owners, n_users = row_codes(self.histories), self.histories.shape[0]
        totals = np.column_stack([np.bincount(owners, amounts, n_users) for amounts in self.amounts.T])
        return np.asarray(np.log(totals + 0.5), np.float32)
