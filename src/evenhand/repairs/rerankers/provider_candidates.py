"""For methods that add a bonus to each provider's items, and change it after every user.

A user's best items by score would not do, since a starved provider has none among them. A shortlist holds every item
that could win under any bonus, so the lists are exact over the whole catalogue.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes, Floats
from evenhand.data.pairs import column_counts, position, row_codes
from evenhand.kernels.decorators import inner_kernel
from evenhand.kernels.heap import EMPTY, drain, keep_best, key_of, replace_worst, score_of
from evenhand.kernels.threads import one_blas_thread, spans
from evenhand.progress import track
from evenhand.ranking.engine import Ranked, Request, top_k
from evenhand.ranking.scorers import Scorer
from evenhand.repairs.rerankers.policies import CELLS_AT_ONCE

_STRIDE = 64
_SHORTLIST_COST = 50
"""A place in a provider's shortlist costs about as much as scoring this many items outright."""


class ProviderCandidates(NamedTuple):
    """Row n has the scores `scores[bounds[n]:bounds[n + 1]]`, and the same slice of `items` or, if `shared`, all."""

    users: Codes
    bounds: Array
    items: Codes
    scores: Floats
    shared: bool
    seen_indptr: Array
    seen_items: Array
    keys: Array
    """Room for a row's keys where the rows are shortlists, which hold nothing seen; otherwise empty."""


def offered_items(scorer: Scorer, request: Request) -> Codes:
    """The request's items, less those that are nobody's candidate."""
    pairs = _listed_pairs(scorer, request)
    return request.items if pairs is None else request.items[column_counts(pairs)[request.items] > 0]


def present(labels: Codes, items: Codes) -> tuple[Codes, int]:
    """The labels numbered again over the providers of `items` alone, −1 for other items; and how many there are."""
    names, numbers = np.unique(labels[items], return_inverse=True)
    providers = np.full(len(labels), -1, np.int32)
    providers[items] = numbers if len(names) < len(items) else np.arange(len(items))
    return providers, len(names)


def best_of_each(scorer: Scorer, request: Request, labels: Codes, count: int) -> list[Ranked]:
    """For each label, each user's top k among the items that have it."""
    items = request.items
    return [top_k(scorer, replace(request, pool=items[labels[items] == label])) for label in range(count)]


def shortlists(
    scorer: Scorer, request: Request, providers: Codes, count: int
) -> Iterator[tuple[slice, ProviderCandidates]]:
    """The shortlists of one block of the request's users after another."""
    pairs, items, seen = _listed_pairs(scorer, request), request.items, request.seen
    few = pairs is None and count <= max(3, len(items) // (_SHORTLIST_COST * request.k))
    width = len(items) if pairs is None else np.diff(pairs.indptr).max()
    width = min(width, count * request.k) if few else width
    for rows in track(spans(len(request.users), max(16, CELLS_AT_ONCE // max(width, 1))), "Re-ranking"):
        users = request.users[rows]
        if pairs is not None:
            theirs = pairs[users]
            bounds, listed = theirs.indptr, theirs.indices.astype(np.int32)
            scores = theirs.data if request.candidates is None else scorer.pairs(users[row_codes(theirs)], listed)
        else:
            if few:
                parts = best_of_each(scorer, replace(request, users=users), providers, count)
                listed, scores = (np.hstack([getattr(part, name) for part in parts]) for name in ("items", "scores"))
            else:
                with one_blas_thread():  # The last digits would otherwise depend on the number of threads.
                    listed, scores = items, scorer.block(users, items)
            bounds = np.arange(len(users) + 1) * scores.shape[1]
        scores, shared = np.ravel(scores).astype(np.float32, copy=False), pairs is None and not few
        rest = shared, seen.indptr, seen.indices, np.empty(bounds[1] if few else 0, np.int64)
        yield rows, ProviderCandidates(users, bounds.astype(np.int64), listed.ravel(), scores, *rest)


def _listed_pairs(scorer: Scorer, request: Request) -> csr_array | None:
    if request.candidates is None and scorer.table is not None:
        return scorer.table
    return request.candidates


@inner_kernel
def best_with_bonus(
    shortlist: Any, row: int, providers: Codes, bonus: Floats, items: Codes, values: Floats, heap: Array, base: Floats
) -> None:
    """Write the top k of score + bonus to `items[row]` and `values[row]`, and their scores to `base[item]`."""
    scores = shortlist.scores[shortlist.bounds[row] : shortlist.bounds[row + 1]]
    listed = shortlist.items if shortlist.shared else shortlist.items[shortlist.bounds[row] : shortlist.bounds[row + 1]]
    if len(shortlist.keys):
        for place, item in enumerate(listed):
            shortlist.keys[place] = EMPTY
            if item >= 0:
                shortlist.keys[place], base[item] = key_of(scores[place] + bonus[providers[item]], item), scores[place]
        keep_best(shortlist.keys, heap, 0)
    else:
        _sift(shortlist, row, listed, scores, providers, bonus, heap, base)
    drain(heap, items[row : row + 1], values[row : row + 1])


@inner_kernel
def _sift(
    shortlist: Any, row: int, listed: Codes, scores: Floats, providers: Codes, bonus: Floats, heap: Array, base: Floats
) -> None:
    heap[:], worst = EMPTY, np.float32(-np.inf)
    one_each = shortlist.shared and len(bonus) == len(listed)
    indptr, seen, user = shortlist.seen_indptr, shortlist.seen_items, shortlist.users[row]
    for start in range(0, len(scores), _STRIDE):
        stop = min(start + _STRIDE, len(scores))
        if one_each and stop - start == _STRIDE and not _any_reaches(scores, bonus, start, worst):
            continue
        for place in range(start, stop):
            item = listed[place]
            value = scores[place] + bonus[providers[item]]
            if value >= worst and scores[place] > -np.inf and providers[item] >= 0:
                key = key_of(value, item)
                if key > heap[0, 0] and position(indptr, seen, user, item) < 0:
                    replace_worst(heap, 0, heap.shape[1], key)
                    worst, base[item] = np.float32(score_of(heap[0, 0])), scores[place]


@inner_kernel
def _any_reaches(scores: Floats, bonus: Floats, start: int, worst: np.float32) -> bool:
    """Without a branch, so that it compiles to SIMD."""
    reached = False
    for offset in range(_STRIDE):
        place = np.uint64(start + offset)
        reached |= scores[place] + bonus[place] >= worst
    return reached
