"""The few pairs that could be in a list at any likely prices. A sweep over them costs a small part of a ranking."""

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes, Doubles, Floats
from evenhand.data.pairs import pair_matrix, row_codes, union
from evenhand.kernels.decorators import inner_kernel, kernel
from evenhand.kernels.threads import in_parallel, spans, worker_count
from evenhand.ranking.adjusted import adjusted
from evenhand.ranking.engine import Ranked, Request, top_k
from evenhand.ranking.scorers import FactorScorer, Scorer

_PAIRS_IN_A_TASK = 200_000


def listed_pairs(lists: Ranked, shape: tuple[int, int]) -> csr_array:
    return pair_matrix(np.repeat(lists.users, lists.items.shape[1]), lists.items.ravel(), shape)


def widened(pairs: csr_array, scorer: Scorer, request: Request, bars: Floats, count: int) -> csr_array:
    """With `count` more users for each item: those for whom its score is furthest above their list's last, `bars`."""
    margins = adjusted(scorer, offset=FactorScorer(-bars[:, None], np.ones((scorer.shape[1], 1), np.float32)))
    by_item = Request(count, request.items, union(request.seen, pairs).T.tocsr())
    return union(pairs, listed_pairs(top_k(margins.transposed(), by_item), scorer.shape[::-1]).T.tocsr())


def pair_scores(scorer: Scorer, pairs: csr_array) -> Floats:
    users, parts = row_codes(pairs), spans(pairs.nnz, _PAIRS_IN_A_TASK) or [slice(0)]
    return np.concatenate(in_parallel(lambda part: scorer.pairs(users[part], pairs.indices[part]), parts, "Scoring"))


class Shortlists:
    """Each user's top k among their shortlisted pairs, at the prices of the last sweep."""

    def __init__(self, pairs: csr_array, values: Floats, hit_rates: Doubles, k: int) -> None:
        """`values` holds each pair's score without prices. Times its user's hit rate, that is its expected hits."""
        self._pairs, self._values, self._hit_rates = pairs, values, hit_rates
        self._chosen = pairs.indptr[:-1, None] + np.arange(k, dtype=np.int32)
        tasks = min(worker_count(), 1 + pairs.nnz // _PAIRS_IN_A_TASK)
        self._tasks = spans(len(self._chosen), -(-len(self._chosen) // tasks))

    def sweep(self, price: Doubles) -> tuple[Doubles, Doubles]:
        """Each item's slots and expected hits."""
        pairs, self._price = self._pairs, price.astype(np.float32)

        def choose(rows: slice) -> None:
            bounds = pairs.indptr[rows.start : rows.stop + 1]
            _choose(bounds, pairs.indices, self._values, self._price, self._chosen[rows])

        in_parallel(choose, self._tasks, "Pricing")
        return _sums(pairs.indptr, pairs.indices, self._chosen, self._values, self._hit_rates, len(price))

    def lists(self, users: Codes) -> Ranked:
        if not self._pairs.nnz:
            return Ranked.empty(users, self._chosen.shape[1])
        filled = self._chosen < self._pairs.indptr[1:, None]
        places = np.where(filled, self._chosen, 0)
        items = np.where(filled, self._pairs.indices[places], -1)
        scores = np.where(filled, self._values[places] + self._price[items], -np.inf)
        order = np.argsort(-scores, axis=1, kind="stable")
        return Ranked(users, np.take_along_axis(items, order, 1), np.take_along_axis(scores, order, 1))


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
def _sums(
    indptr: Array, items: Array, chosen: Array, values: Floats, hit_rates: Doubles, n_items: int
) -> tuple[Doubles, Doubles]:
    slots, hits = np.zeros(n_items), np.zeros(n_items)
    for user in range(len(chosen)):
        for place in range(min(chosen.shape[1], indptr[user + 1] - indptr[user])):
            pair = np.uint32(chosen[user, place])
            slots[np.uint32(items[pair])] += 1
            hits[np.uint32(items[pair])] += max(values[pair], 0) * hit_rates[user]
    return slots, hits
