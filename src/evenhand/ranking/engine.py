"""From any scorer to lists. This is the only code that masks, breaks ties and selects the top k."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import ClassVar

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes, Floats
from evenhand.data.dataset import Dataset
from evenhand.data.pairs import keep_pairs, position, row_codes, some_rows
from evenhand.errors import InputError
from evenhand.kernels.decorators import kernel
from evenhand.kernels.dots import ItemIndex
from evenhand.kernels.heap import EMPTY, drain, key_of, replace_worst, score_of
from evenhand.kernels.threads import in_parallel, one_blas_thread, spans, worker_count
from evenhand.limits import check_limit, check_memory
from evenhand.ranking.scorers import FactorScorer, Scorer

WORTH_A_GPU = 1 << 24
"""Pairs in a request. Fewer are done on the CPU in about the time that PyTorch and CUDA take to start."""
_SCAN_USERS = 512
_BLOCK_USERS, _BLOCK_ITEMS = 128, 4096
_SPARE = 8
"""Places past k that a block scorer's shortlist has, for near-ties that exact scores may reorder."""


@dataclass(eq=False, slots=True)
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
    ) -> Request:
        return cls(k, np.arange(seen.shape[0], dtype=np.int32), seen, pool, candidates)

    @property
    def items(self) -> Codes:
        return np.arange(self.seen.shape[1], dtype=np.int32) if self.pool is None else self.pool


@dataclass(eq=False, slots=True)
class Ranked:
    """Row n is the list of `users[n]`, best first. A short list ends in item −1 with score minus infinity."""

    users: Codes
    items: Codes
    scores: Floats

    @classmethod
    def empty(cls, users: Codes, width: int) -> Ranked:
        shape = len(users), width
        return cls(users, np.full(shape, -1, np.int32), np.full(shape, -np.inf, np.float32))

    def table(self, data: Dataset) -> pl.DataFrame:
        """`user, item, rank, score`, in ids."""
        rows, places = (filled := self.items >= 0).nonzero()
        ids = {"user": data.users.take(self.users[rows]), "item": data.items.take(self.items[filled])}
        return pl.DataFrame({**ids, "rank": places.astype(np.int32) + 1, "score": self.scores[filled]})

    def cut(self, k: int) -> Ranked:
        return replace(self, items=self.items[:, :k].copy(), scores=self.scores[:, :k].copy())


class Policy(ABC):
    """A rule that builds lists from what `top_k` gives it, in place of plain score order."""

    only_reorders: ClassVar[bool] = False
    """Whether its lists hold the top k, in the order of `Scorer.unchanged`."""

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
    users, pool = request.users, request.pool
    scorer = scorer if pool is None else scorer.among(pool)
    width = max(1, min(request.k, request.seen.shape[1] if pool is None else len(pool)))
    if len(users) > _BLOCK_USERS:
        check_memory(8 * len(users) * width, f"ranking {width:,} items for {len(users):,} users")
    ranked = Ranked(users, np.empty((len(users), width), np.int32), np.empty((len(users), width), np.float32))
    fill: Callable[[Codes, Array], None]
    batch, uses_blas = _SCAN_USERS, False
    if request.candidates is None and (factors := scorer.factors) is not None:
        fill = partial(_from_factors, factors, request, factors.index if pool is None else factors.index_of(pool))
    elif request.candidates is not None or scorer.has_candidates:
        fill, uses_blas = partial(_from_pairs, scorer, request, _pool_mask(request)), not scorer.has_candidates
    else:
        blocks = scorer.on_gpu() if len(users) * len(request.items) >= WORTH_A_GPU else scorer
        fill, batch, uses_blas = partial(_from_blocks, blocks, request), _BLOCK_USERS, True
    if len(users) == 1:  # Sharing out the work would take as long as doing it.
        _select(fill, users, ranked.items, ranked.scores)
        return ranked
    batches = spans(len(users), min(batch, max(16, -(-len(users) // worker_count()))))
    with one_blas_thread() if uses_blas and len(batches) > 1 else nullcontext():
        in_parallel(
            lambda rows: _select(fill, users[rows], ranked.items[rows], ranked.scores[rows]), batches, "Ranking"
        )
    return ranked


def _select(fill: Callable[[Codes, Array], None], users: Codes, items: Codes, scores: Floats) -> None:
    heaps = np.empty(items.shape, np.int64)
    heaps.fill(EMPTY)
    fill(users, heaps)
    drain(heaps, items, scores)


@cache
def _scan() -> Callable[..., None]:
    from evenhand.ranking.scan import scan  # It imports Numba, which an audit does without.

    return scan


def _pool_mask(request: Request) -> Array | None:
    if request.pool is None:
        return None
    allowed = np.zeros(request.seen.shape[1], np.bool_)
    allowed[request.pool] = True
    return allowed


def _from_factors(scorer: FactorScorer, request: Request, index: ItemIndex, users: Codes, heaps: Array) -> None:
    _scan()(scorer.user_factors, scorer.item_factors, users, *index, request.seen.indptr, request.seen.indices, heaps)


def _from_pairs(scorer: Scorer, request: Request, pool: Array | None, users: Codes, heaps: Array) -> None:
    pairs = scorer.candidates(users) if request.candidates is None else some_rows(request.candidates, users)
    pairs = pairs if pool is None else keep_pairs(pairs, pool[pairs.indices])
    scores = pairs.data if request.candidates is None else None
    _offer_exact(scorer, request, users, row_codes(pairs), pairs.indices, heaps, scores)
    if scores is not None and scorer.scores_every_pair and len(short := np.flatnonzero(heaps[:, 0] == EMPTY)):
        for rows in spans(len(short), _BLOCK_USERS):
            whole = np.full((rows.stop - rows.start, heaps.shape[1]), EMPTY, np.int64)
            _from_blocks(scorer, request, users[short[rows]], whole)
            heaps[short[rows]] = whole


def _from_blocks(scorer: Scorer, request: Request, users: Codes, heaps: Array) -> None:
    shortlists = np.full((len(users), heaps.shape[1] + _SPARE), EMPTY, np.int64)
    pool = request.items
    for columns in spans(len(pool), _BLOCK_ITEMS):
        block = _checked(scorer.block(users, pool[columns]))
        _offer_block(users, pool[columns], block, request.seen.indptr, request.seen.indices, shortlists)
    items = np.empty(shortlists.shape, np.int32)
    drain(shortlists, items, np.empty(shortlists.shape, np.float32))
    _offer_exact(scorer, request, users, np.nonzero(items >= 0)[0].astype(np.int32), items[items >= 0], heaps)


def _offer_exact(
    scorer: Scorer, request: Request, users: Codes, rows: Codes, items: Codes, heaps: Array, known: Floats | None = None
) -> None:
    if len(rows):
        scores = _checked(scorer.pairs(users[rows], items) if known is None else known)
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
