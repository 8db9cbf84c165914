"""From any scorer to lists. This is the only code that masks, breaks ties and selects the top k."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes, Floats, kernel
from evenhand.data.dataset import Dataset
from evenhand.data.pairs import position, row_codes
from evenhand.errors import InputError
from evenhand.kernels.dots import ItemIndex
from evenhand.kernels.heap import EMPTY, drain, key_of, replace_worst, score_of
from evenhand.kernels.threads import in_parallel, one_blas_thread, spans, worker_count
from evenhand.limits import check_limit, check_memory
from evenhand.ranking.cuda import accelerated
from evenhand.ranking.scorers import FactorScorer, Scorer, TableScorer

_BLOCK_USERS, _BLOCK_ITEMS = 128, 4096
_FIRST = np.zeros(1, np.int32)
_SPARE = 8
"""Places past k that a block scorer's shortlist has, for near-ties that exact scores may reorder."""


@dataclass(frozen=True, eq=False)
class Request:
    """Whom to rank for, and among what. The matrices have a row for every user, not only for `users`."""

    k: int
    users: Codes
    seen: csr_array
    pool: Codes | None = None
    """The only items to rank, sorted."""
    candidates: csr_array | None = None
    """The only pairs to rank."""

    @classmethod
    def everyone(
        cls, seen: csr_array, k: int, pool: Codes | None = None, candidates: csr_array | None = None
    ) -> "Request":
        return cls(k, np.arange(seen.shape[0], dtype=np.int32), seen, pool, candidates)

    @property
    def items(self) -> Codes:
        return np.arange(self.seen.shape[1], dtype=np.int32) if self.pool is None else self.pool


@dataclass(frozen=True, eq=False)
class Ranked:
    """Row n is the list of `users[n]`, best first. A short list ends in item −1 with score minus infinity."""

    users: Codes
    items: Codes
    scores: Floats

    def cut(self, k: int) -> "Ranked":
        return replace(self, items=self.items[:, :k].copy(), scores=self.scores[:, :k].copy())


class Policy(ABC):
    """A rule that builds lists from what `top_k` gives it, in place of plain score order."""

    @abstractmethod
    def rank(self, scorer: Scorer, data: Dataset, request: Request) -> Ranked: ...


def rank(scorer: Scorer, policy: Policy | None, data: Dataset, request: Request) -> Ranked:
    """Lists by the policy where there is one, else in score order."""
    return top_k(scorer, request) if policy is None else policy.rank(scorer, data, request)


def check_k(k: int) -> None:
    if not isinstance(k, int | np.integer) or k < 1:
        raise InputError(f"A list's length must be a whole number of at least 1, not {k!r}.")
    check_limit("k", k)


def top_k(scorer: Scorer, request: Request) -> Ranked:
    """Each user's best unseen items: at most k, ties to the lower code, whatever else is in the batch."""
    users = request.users
    width = max(1, min(request.k, scorer.shape[1] if request.pool is None else len(request.pool)))
    if len(users) == 1 and request.pool is None and request.candidates is None and isinstance(scorer, FactorScorer):
        seen = request.seen.indices[slice(*request.seen.indptr[users[0] : users[0] + 2])]
        items, scores = top_k_of_one(scorer, int(users[0]), seen, width)
        if len(items) == width:
            return Ranked(users, items[None], scores[None])
    if len(users) > _BLOCK_USERS:
        check_memory(8 * len(users) * width, f"ranking {width:,} items for {len(users):,} users")
    ranked = Ranked(users, np.empty((len(users), width), np.int32), np.empty((len(users), width), np.float32))
    fill: Callable[[Codes, Array], None]
    uses_blas = not isinstance(scorer, FactorScorer | TableScorer)
    batch = min(512, max(16, -(-len(users) // worker_count())))
    if request.candidates is not None:
        fill = partial(_from_pairs, scorer, request, request.candidates, _pool_mask(request))
    elif isinstance(scorer, TableScorer):
        fill = partial(_from_pairs, scorer, request, scorer.scores, _pool_mask(request))
    elif isinstance(scorer, FactorScorer):
        index = scorer.index if request.pool is None else ItemIndex.of(scorer.item_factors, request.pool)
        fill = partial(_from_factors, scorer, request, index)
    else:
        blocks = accelerated(scorer, len(users) * len(request.items))
        fill, batch = partial(_from_blocks, blocks, request), min(batch, _BLOCK_USERS)

    def rank_batch(rows: slice) -> None:
        heaps = np.full((rows.stop - rows.start, width), EMPTY, np.int64)
        fill(users[rows], heaps)
        drain(heaps, ranked.items[rows], ranked.scores[rows])

    batches = spans(len(users), batch)
    with one_blas_thread() if uses_blas and len(batches) > 1 else nullcontext():
        in_parallel(rank_batch, batches, "Ranking")
    return ranked


def top_k_of_one(scorer: FactorScorer, user: int, seen: Array, k: int) -> tuple[Codes, Floats]:
    """`top_k` for one user and their sorted `seen` items, without the set-up that costs as much as their scan."""
    heap, bounds = _heap_of_one(min(k, len(scorer.item_factors)), seen)
    _scan()(scorer.user_factors[user : user + 1], scorer.item_factors, _FIRST, *scorer.index, bounds, seen, heap)
    return _list_of_one(heap)


def best_of_one(items: Codes, scores: Floats, seen: Array, k: int) -> tuple[Codes, Floats]:
    """`top_k_of_one` among distinct items whose scores are known."""
    heap, bounds = _heap_of_one(min(k, len(items)), seen)
    _offer_pairs(_FIRST, np.zeros(len(items), np.int32), items, _checked(scores), bounds, seen, heap)
    return _list_of_one(heap)


def _heap_of_one(width: int, seen: Array) -> tuple[Array, Array]:
    heap = np.empty((1, width), np.int64)
    heap.fill(EMPTY)
    return heap, np.array((0, len(seen)), seen.dtype)


def _list_of_one(heap: Array) -> tuple[Codes, Floats]:
    items, scores = np.empty(heap.shape, np.int32), np.empty(heap.shape, np.float32)
    drain(heap, items, scores)
    length = heap.shape[1] if items[0, -1] >= 0 else np.count_nonzero(items >= 0)
    return items[0, :length], scores[0, :length]


@cache
def _scan() -> Callable[..., None]:
    from evenhand.ranking.scan import scan  # It imports Numba, which an audit does without.

    return scan


def _pool_mask(request: Request) -> Array:
    if request.pool is None:
        return np.broadcast_to(True, request.seen.shape[1])  # Takes no time in a large catalogue.
    allowed = np.zeros(request.seen.shape[1], np.bool_)
    allowed[request.pool] = True
    return allowed


def _from_factors(scorer: FactorScorer, request: Request, index: ItemIndex, users: Codes, heaps: Array) -> None:
    _scan()(scorer.user_factors, scorer.item_factors, users, *index, request.seen.indptr, request.seen.indices, heaps)


def _from_pairs(scorer: Scorer, request: Request, pairs: csr_array, pool: Array, users: Codes, heaps: Array) -> None:
    theirs = pairs[users]
    allowed = pool[theirs.indices]
    _offer_exact(scorer, request, users, row_codes(theirs)[allowed], theirs.indices[allowed], heaps)


def _from_blocks(scorer: Scorer, request: Request, users: Codes, heaps: Array) -> None:
    shortlists = np.full((len(users), heaps.shape[1] + _SPARE), EMPTY, np.int64)
    pool = request.items
    for columns in spans(len(pool), _BLOCK_ITEMS):
        block = _checked(scorer.block(users, pool[columns]))
        _offer_block(users, pool[columns], block, request.seen.indptr, request.seen.indices, shortlists)
    items = np.empty(shortlists.shape, np.int32)
    drain(shortlists, items, np.empty(shortlists.shape, np.float32))
    _offer_exact(scorer, request, users, np.nonzero(items >= 0)[0].astype(np.int32), items[items >= 0], heaps)


def _offer_exact(scorer: Scorer, request: Request, users: Codes, rows: Codes, items: Codes, heaps: Array) -> None:
    if len(rows):
        scores = _checked(scorer.pairs(users[rows], items))
        _offer_pairs(users, rows, items, scores, request.seen.indptr, request.seen.indices, heaps)


def _checked(scores: Array) -> Floats:
    if not scores.max() < np.inf:
        raise InputError("The model gave a score that is NaN or infinite. If it was just trained, lower the rate.")
    return np.ascontiguousarray(scores, np.float32)


@kernel
def _offer_pairs(
    users: Codes, rows: Codes, items: Codes, scores: Floats, seen_indptr: Array, seen_items: Array, heaps: Array
) -> None:
    for pair, row in enumerate(rows):
        key = key_of(scores[pair], items[pair])
        better = key > heaps[row, 0] and scores[pair] > -np.inf
        if better and position(seen_indptr, seen_items, users[row], items[pair]) < 0:
            replace_worst(heaps, row, heaps.shape[1], key)


@kernel
def _offer_block(
    users: Codes, items: Codes, block: Floats, seen_indptr: Array, seen_items: Array, heaps: Array
) -> None:
    for row, user in enumerate(users):
        worst = score_of(heaps[row, 0])
        for column, item in enumerate(items):
            # Items come in rising order, so one that only ties the worst loses to it.
            if block[row, column] > worst and position(seen_indptr, seen_items, user, item) < 0:
                replace_worst(heaps, row, heaps.shape[1], key_of(block[row, column], item))
                worst = score_of(heaps[row, 0])
