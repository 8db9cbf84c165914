"""What `blend` learns of the items: neighbours of several kinds, and counts."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes, Floats, Mask
from evenhand.data.dataset import Dataset
from evenhand.data.pairs import keep_pairs, row_codes, with_values
from evenhand.data.trend import recent_counts
from evenhand.io.storage import stored
from evenhand.kernels.decorators import kernel
from evenhand.kernels.heap import EMPTY, drain, key_of, replace_worst
from evenhand.models.neighbours.graph import RP3beta, TurboCF
from evenhand.models.neighbours.products import Rows, nearest, rows_of
from evenhand.models.neighbours.slim import SLIM
from evenhand.ranking.scorers import FactorScorer

TOP = 10
"""A user's values are compared with the mean of their best so many."""
_NEIGHBOUR_MODELS = (
    RP3beta(alpha=0.8, beta=0.45),
    SLIM(l2=60, user_power=0.5, neighbours=120, iterations=8, exact=False),
    TurboCF(alpha=0.6, power=0.7, neighbours=100),
)
_LEAST_KEPT = 0.02
"""Of a pair's strength when neighbours are fitted, however old it is."""
_FORGOTTEN = 0.01
"""An item that counts so little beside the user's latest is passed over, which saves most of the work."""
_TAIL_POWER = 0.7
"""Candidates for the tail are the best by their signals over this power of their count."""
_CONTENT_NEIGHBOURS, _ITEMS_FOR_A_TERM = 30, 500


class Retrieved(NamedTuple):
    indptr: Array
    items: Codes
    values: Floats
    """[pair, signal]."""
    best: Floats
    """[user, signal]: the mean of the user's `TOP` values."""


@stored("blend-signals")
@dataclass(frozen=True, eq=False)
class Signals:
    """A signal is a user's history, faded by a half-life, times a matrix of item-to-item weights."""

    weights: csr_array
    """The matrices, one below the other."""
    plan: Codes
    """[signal]: the number of its matrix, and that of its half-life."""
    half_lives: tuple[float | None, ...]
    counts: Floats
    """[item, half-life]."""

    @classmethod
    def fit(cls, data: Dataset, half_lives: tuple[float | None, ...], content: csr_array) -> Self:
        """`half_lives` is (None,), or that and ever shorter ones."""
        recency = np.maximum(data.events.by_pair(data.events.decay(half_lives[:2][-1]), np.maximum), _LEAST_KEPT)
        pairs = with_values(data.train, recency.astype(np.float32))
        matrices = [method.weights(pairs) for method in _NEIGHBOUR_MODELS]
        plan = [(matrix, 0) for matrix in range(len(matrices))]
        plan += [(matrix, fading) for matrix, fading in ((0, 2), (0, 3), (1, 1)) if fading < len(half_lives)]
        if content.shape[1]:
            plan.append((len(matrices), 0))
            matrices.append(content_neighbours(content, data.item_counts, _CONTENT_NEIGHBOURS, _ITEMS_FOR_A_TERM).T)
        if data.rule.repeats:
            plan += [(len(matrices), fading) for fading in range(len(half_lives))]
            matrices.append(sparse.eye_array(len(data.items), dtype=np.float32))
        counts = np.column_stack([recent_counts(data, half_life) for half_life in half_lives]).astype(np.float32)
        return cls(sparse.vstack(matrices, "csr", np.float32), np.array(plan, np.int32), half_lives, counts)

    def amounts(self, users: Dataset) -> Floats:
        """[training pair, half-life]: how much the pair counts in its user's history."""
        return np.column_stack([users.strengths(half_life) for half_life in self.half_lives]).astype(np.float32)

    @cached_property
    def rows(self) -> Rows:
        return rows_of(self.weights)

    @cached_property
    def trend(self) -> FactorScorer:
        """Without users. It counts by the second shortest half-life."""
        return FactorScorer(np.empty((0, 1), np.float32), self.counts[:, :3][:, -1:])

    @cached_property
    def log_counts(self) -> Floats:
        return np.asarray(np.log(self.counts + 0.5), np.float32)

    @cached_property
    def tail_boost(self) -> Floats:
        return (1 + self.counts[:, 0]) ** np.float32(-_TAIL_POWER)


def content_neighbours(
    features: csr_array, counts: Array, count: int, items_for_a_term: int, of: Mask | None = None
) -> csr_array:
    """[item, its nearest warm items]. A common term is looked up in its most popular items only."""
    by_term = features.T.tocsr()
    order = np.lexsort((-counts[by_term.indices], row_codes(by_term)))
    ranks = np.argsort(order) - by_term.indptr[row_codes(by_term)]
    kept = keep_pairs(by_term, (ranks < items_for_a_term) & (counts[by_term.indices] > 0))
    return nearest(features if of is None else keep_pairs(features, of[row_codes(features)]), kept, count)


@kernel
def retrieve(
    weights: Rows,
    plan: Codes,
    tail_boost: Floats,
    histories: tuple[Array, Array, Floats],
    blocked: tuple[Array, Array],
    users: Codes,
    given: tuple[Array, Codes],
    n_best: int,
    n_tail: int,
) -> tuple[Array, Codes, Floats, Floats]:
    """A `Retrieved`. Row n holds row n of `given` and, of the items that are not blocked, the best by all signals
    together and the best for their popularity."""
    n_items, n_signals, most = len(tail_boost), len(plan), len(given[1]) + len(users) * (n_best + n_tail)
    indptr, items = np.zeros(len(users) + 1, np.int64), np.empty(most, np.int32)
    values, best = np.empty((most, n_signals), np.float32), np.empty((len(users), n_signals), np.float32)
    sums, touched = np.zeros((n_items, n_signals), np.float32), np.empty(n_items + 1, np.uint32)
    state = np.zeros(n_items, np.uint8)  # 1 where touched, and 2 where blocked as well.
    top, heaps = np.empty((n_signals, TOP), np.float32), np.empty((2, max(n_best, n_tail, 1)), np.int64)
    found, unused = np.empty(heaps.shape, np.int32), np.empty(heaps.shape, np.float32)
    for row, user in enumerate(users):
        n_touched = 0
        for signal in range(n_signals):
            largest = np.float32(0)
            for entry in range(histories[0][user], histories[0][user + 1]):
                largest = max(largest, min(histories[2][entry, plan[signal, 1]], np.float32(1)))
            for entry in range(histories[0][user], histories[0][user + 1]):
                source, amount = plan[signal, 0] * n_items + histories[1][entry], histories[2][entry, plan[signal, 1]]
                if amount < _FORGOTTEN * largest:
                    continue
                for other in range(np.uint64(weights[0][source]), np.uint64(weights[0][source + 1])):
                    touched[n_touched] = item = np.uint32(weights[1][other])
                    n_touched += state[item] == 0
                    state[item] = 1
                    sums[item, signal] += amount * weights[2][other]
        for entry in range(blocked[0][user], blocked[0][user + 1]):
            state[blocked[1][entry]] *= 2
        top[:] = 0
        for item in touched[:n_touched]:
            for signal in range(n_signals):
                value = sums[item, signal]
                if value > top[signal, 0] and state[item] == 1:
                    place = 1
                    while place < TOP and top[signal, place] < value:
                        top[signal, place - 1] = top[signal, place]
                        place += 1
                    top[signal, place - 1] = value
        for signal in range(n_signals):
            best[row, signal] = max(top[signal].mean(), 1e-12)
        heaps[:] = EMPTY
        for item in touched[: n_touched if n_best else 0]:
            if state[item] == 1:
                total = np.float32(0)
                for signal in range(n_signals):
                    total += sums[item, signal] / best[row, signal]
                key, for_tail = key_of(total, np.int64(item)), key_of(total * tail_boost[item], np.int64(item))
                if key > heaps[0, 0]:
                    replace_worst(heaps, 0, n_best, key)
                if for_tail > heaps[1, 0]:
                    replace_worst(heaps, 1, n_tail, for_tail)
        drain(heaps, found, unused)
        chosen = np.unique(np.concatenate((found.ravel(), given[1][given[0][row] : given[0][row + 1]])))
        indptr[row + 1] = indptr[row]
        for candidate in chosen[chosen >= 0]:
            items[indptr[row + 1]] = candidate
            for signal in range(n_signals):
                values[indptr[row + 1], signal] = sums[candidate, signal]
            indptr[row + 1] += 1
        for item in touched[:n_touched]:
            state[item] = 0
            for signal in range(n_signals):
                sums[item, signal] = 0
    return indptr, items[: indptr[-1]], values[: indptr[-1]], best
