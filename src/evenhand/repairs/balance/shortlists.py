"""The few pairs that could be in a list at any likely prices. A sweep over them costs a small part of a ranking."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes, Doubles, Floats
from evenhand.data.pairs import column_counts, no_pairs, pair_matrix, row_codes, union
from evenhand.kernels.decorators import inner_kernel, kernel
from evenhand.kernels.threads import in_parallel, spans, worker_count
from evenhand.ranking.engine import Ranked, Request, top_k
from evenhand.ranking.scorers import Scorer

_PAIRS_IN_A_TASK = 200_000


class Shortlists:
    def __init__(self, shape: tuple[int, int], k: int) -> None:
        self.pairs, self.k = no_pairs(shape), k

    def add(self, users: Array, items: Array) -> None:
        """Take these pairs too, passing over any with a −1. `score` must follow."""
        users, items = (side.ravel() for side in np.broadcast_arrays(users, items))
        self.pairs = union(self.pairs, pair_matrix(users, items, self.pairs.shape))
        self.reach = column_counts(self.pairs)
        self._rows = row_codes(self.pairs)
        self._chosen = self.pairs.indptr[:-1, None] + np.arange(self.k, dtype=np.int32)
        tasks = min(worker_count(), 1 + self.pairs.nnz // _PAIRS_IN_A_TASK)
        self._tasks = spans(len(self._chosen), -(-len(self._chosen) // tasks))

    def scores_of(self, scorer: Scorer) -> Floats:
        parts = spans(self.pairs.nnz, 5 * _PAIRS_IN_A_TASK) or [slice(0)]
        return np.concatenate(
            in_parallel(lambda part: scorer.pairs(self._rows[part], self.pairs.indices[part]), parts, "Scoring")
        )

    def score(self, unpriced: Scorer) -> None:
        self._scores = self.scores_of(unpriced)

    def sweep(self, price: Doubles, worth: Floats) -> tuple[Doubles, Doubles]:
        """Each item's slots at these prices, and the sum over those slots of `worth` (a value for each pair)."""
        pairs, rounded = self.pairs, price.astype(np.float32)

        def choose(rows: slice) -> None:
            _choose(pairs.indptr[rows.start : rows.stop + 1], pairs.indices, self._scores, rounded, self._chosen[rows])

        in_parallel(choose, self._tasks, "Pricing")
        return _sums(pairs.indptr, pairs.indices, self._chosen, worth, len(price))

    def bars(self, price: Doubles) -> Floats:
        """What an item must score to enter each list of the last sweep."""
        filled = self._chosen < self.pairs.indptr[1:, None]
        places = np.where(filled, self._chosen, 0)
        values = np.where(filled, self._scores[places] + price[self.pairs.indices[places]], np.inf)
        return np.asarray(np.nan_to_num(values.min(axis=1), posinf=0, neginf=0), np.float32)

    def lists(self, price: Doubles) -> Codes:
        """The lists of the last sweep, in order."""
        filled = self._chosen < self.pairs.indptr[1:, None]
        places = np.where(filled, self._chosen, 0)
        items = np.where(filled, self.pairs.indices[places], -1)
        order = np.argsort(np.where(filled, -self._scores[places] - price[items], np.inf), axis=1, kind="stable")
        return np.take_along_axis(items, order, axis=1)


def best_users(scorer: Scorer, request: Request, count: int) -> Ranked:
    """For each item of the request, the users who score it highest and have not seen it."""
    by_item = replace(request, k=count, users=request.items, seen=csr_array(request.seen.T), pool=None)
    return top_k(scorer.transposed(), by_item)


@kernel
def _choose(indptr: Array, items: Array, scores: Floats, price: Floats, chosen: Array) -> None:
    """Bring each row of `chosen` to the user's best pairs. Little changes between sweeps, so it starts from there."""
    k = chosen.shape[1]
    held, room = np.empty(k, np.float32), np.empty(len(price), np.float32)
    for user in range(len(chosen)):
        first, end = indptr[user], indptr[user + 1]
        if end - first > k:
            _improve(items[first:end], scores[first:end], price, first, chosen[user], held, room[: end - first])


@inner_kernel
def _improve(
    items: Array, scores: Floats, price: Floats, first: int, chosen: Array, held: Floats, values: Floats
) -> None:
    """Branches here are hard to foresee, so there is one only for a pair that enters."""
    for n in range(len(values)):
        values[n] = scores[n] + price[np.uint32(items[n])]
    for place in range(len(held)):
        own = np.uint32(chosen[place] - first)
        held[place], values[own] = values[own], -np.inf
    worst = _lowest(held, np.uint32(0))
    for n in range(len(values)):
        if values[n] > held[worst]:
            held[worst], chosen[worst] = values[n], first + n
            worst = _lowest(held, worst)


@inner_kernel
def _lowest(values: Floats, on_a_tie: np.uint32) -> np.uint32:
    lowest, where = values[on_a_tie], np.int64(on_a_tie)
    for place in range(len(values)):
        where = np.int64(place) if values[place] < lowest else where
        lowest = min(lowest, values[place])
    return np.uint32(where)


@kernel
def _sums(indptr: Array, items: Array, chosen: Array, worth: Floats, n_items: int) -> tuple[Doubles, Doubles]:
    slots, total = np.zeros(n_items), np.zeros(n_items)
    for user in range(len(chosen)):
        for place in range(min(chosen.shape[1], indptr[user + 1] - indptr[user])):
            pair = np.uint32(chosen[user, place])
            slots[np.uint32(items[pair])] += 1
            total[np.uint32(items[pair])] += worth[pair]
    return slots, total
