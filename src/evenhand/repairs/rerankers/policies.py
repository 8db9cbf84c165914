"""The two shapes of a list-wise policy: reorder each user's shortlist, or share sets of items out among all users."""

from abc import abstractmethod
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Codes, Doubles, Floats
from evenhand.data.dataset import Dataset
from evenhand.data.pairs import pair_matrix, union
from evenhand.kernels.decorators import kernel
from evenhand.kernels.heap import key_of
from evenhand.kernels.threads import in_parallel, spans
from evenhand.limits import check_memory
from evenhand.ranking.engine import Policy, Ranked, Request, top_k
from evenhand.ranking.scorers import Scorer

CELLS_AT_ONCE = 1 << 22
_USERS_TO_A_THREAD = 1024


@dataclass(frozen=True, eq=False)
class Reordering(Policy):
    """Picks from each user's best `depth` items, whoever else is in the call. Later places follow the base order."""

    depth: int

    def shortlists(self, scorer: Scorer, request: Request) -> Ranked:
        return top_k(scorer, replace(request, k=max(request.k, self.depth)))

    @abstractmethod
    def pick(self, data: Dataset, shortlists: Ranked, places: Codes) -> None:
        """Fill each row of `places` with columns of `shortlists`, in order. The −1s that are left are filled after."""

    def rank(self, scorer: Scorer, data: Dataset, request: Request) -> Ranked:
        lists = blank_lists(request)
        for block in spans(len(request.users), max(1, CELLS_AT_ONCE // max(request.k, self.depth))):
            short = self.shortlists(scorer, replace(request, users=request.users[block]))
            self._reorder(data, short, lists.items[block], lists.scores[block])
        return lists

    def _reorder(self, data: Dataset, short: Ranked, items: Codes, scores: Floats) -> None:
        def reorder(rows: slice) -> None:
            part = Ranked(short.users[rows], short.items[rows], short.scores[rows])
            places = np.full(items[rows].shape, -1, np.int32)
            self.pick(data, part, places)
            _gather(part.items, part.scores, places, items[rows], scores[rows])
            _fall_with_rank(items[rows], scores[rows])

        in_parallel(reorder, spans(len(items), _USERS_TO_A_THREAD), "Re-ranking")


@dataclass(frozen=True, eq=False)
class AllocationPolicy(Policy):
    """Gives each user a set, shown in score order.

    A list longer than the `k` that was fitted is two allotments, one after the other. As one, sorting would put the
    base model's own top k first.
    """

    k: int

    @abstractmethod
    def allot(self, scorer: Scorer, data: Dataset, request: Request) -> Codes:
        """A row of at most `request.k` items for each user, in any order, padded with −1."""

    def rank(self, scorer: Scorer, data: Dataset, request: Request) -> Ranked:
        lists, seen = blank_lists(request), request.seen
        width = lists.items.shape[1]
        for page in (slice(0, min(self.k, width)), slice(self.k, width))[: 1 + (width > self.k)]:
            if page.start:
                seen = union(seen, _as_pairs(request, lists.items[:, : page.start]))
            part = replace(request, k=page.stop - page.start, seen=seen)
            ranked = top_k(scorer, replace(part, candidates=_as_pairs(part, self.allot(scorer, data, part))))
            lists.items[:, page], lists.scores[:, page] = ranked.items, ranked.scores
        _fall_with_rank(lists.items, lists.scores)
        return lists


def blank_lists(request: Request) -> Ranked:
    """As wide as `top_k` makes them."""
    shape = len(request.users), max(1, min(request.k, len(request.items)))
    check_memory(8 * shape[0] * shape[1], f"ranking {shape[1]:,} items for {shape[0]:,} users")
    return Ranked.empty(request.users, shape[1])


def _as_pairs(request: Request, items: Codes) -> csr_array:
    return pair_matrix(np.repeat(request.users, items.shape[1]), items.ravel(), request.seen.shape)


@kernel
def relevance(scores: Floats, depth: int) -> Doubles:
    """The first `depth` scores of a shortlist, less its empty places, stretched from 1 for the best to 0."""
    size = min(depth, len(scores))
    while size and scores[size - 1] == -np.inf:
        size -= 1
    stretched = np.zeros(size)
    if size and scores[0] > scores[size - 1]:
        worst = np.float64(scores[size - 1])
        for place in range(size):
            stretched[place] = (scores[place] - worst) / (scores[0] - worst)
    return stretched


@kernel
def _gather(short_items: Codes, short_scores: Floats, places: Codes, items: Codes, scores: Floats) -> None:
    taken = np.empty(short_items.shape[1], np.bool_)
    for row in range(len(places)):
        taken[:], spare = False, 0
        for rank, place in enumerate(places[row]):
            if place < 0:
                while spare < len(taken) and (taken[spare] or short_items[row, spare] < 0):
                    spare += 1
                if spare == len(taken):
                    break
                place = spare
            taken[place] = True
            items[row, rank], scores[row, rank] = short_items[row, place], short_scores[row, place]


@kernel
def _fall_with_rank(items: Codes, scores: Floats) -> None:
    """Lower each score that would sort its item ahead of the one before to just under that one's."""
    for row in range(len(items)):
        for rank in range(1, items.shape[1]):
            before = scores[row, rank - 1]
            if items[row, rank] < 0:
                break
            if key_of(scores[row, rank], items[row, rank]) > key_of(before, items[row, rank - 1]):
                scores[row, rank] = before - max(abs(before) * 2.0**-22, 1e-30)
