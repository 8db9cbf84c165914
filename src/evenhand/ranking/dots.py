"""Exact top-k for factors.

A scan over 16-bit copies of the vectors discards every item that provably cannot enter a list; the few others get
their exact score. Items go from long vectors to short, so a user is done once no shorter vector can beat their worst.
The opening, the first few thousand items, is taken whole: there most items would beat a worst that is still low.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from evenhand.arrays import Array, Codes, Doubles, Floats, inner_kernel, kernel, summing_kernel
from evenhand.data.pairs import position
from evenhand.ranking.heap import key_of, replace_worst, score_of
from evenhand.ranking.simd import PANEL, above_cuts, lowest_bit, write_products, written_above

_UNIT = 32767.0
"""Length of a unit vector in 16 bits. By Cauchy-Schwarz no sum of products then overflows 32 bits."""
_TILE = 8
"""Panels that share one scale, and stay in the first-level cache while the users pass."""
_OPENING = 32
"""Tiles in the opening. They all have the scale of the first."""
_ALL, _NONE = -(2**31), 2**31 - 1
_DENORMAL = 1e-44
"""The tiniest scores round this coarsely."""


class ItemIndex(NamedTuple):
    pool: Codes
    order: Codes
    """The pool, longest vector first."""
    places: Codes
    """Where each item is in `order`; past the end for one outside the pool."""
    tile_lengths: Doubles
    """No vector of the tile is longer."""
    panels: Array

    @classmethod
    def of(cls, factors: Floats, pool: Codes) -> Self:
        lengths = _lengths(factors, pool)
        by_length = np.argsort(-lengths, kind="stable")
        order, tile_lengths = pool[by_length], lengths[by_length[:: _TILE * PANEL]]
        tile_lengths[:_OPENING] = tile_lengths[:1]
        places = np.full(len(factors), _NONE, np.int32)
        places[order] = np.arange(len(order))
        n_panels, words = -(-len(pool) // PANEL), (factors.shape[1] + 1) // 2
        scales = np.repeat(tile_lengths, _TILE * PANEL)[: len(pool)]
        rounded = _rounded(factors, order, scales, n_panels * PANEL).reshape(n_panels, PANEL, words)
        return cls(pool, order, places, tile_lengths, np.ascontiguousarray(rounded.transpose(0, 2, 1)))


@summing_kernel
def dot(left: Floats, row: int, right: Floats, column: int) -> float:
    """Summed in float64, where the order of the terms is lost in rounding to float32."""
    total = 0.0
    for dimension in range(left.shape[1]):
        total += np.float64(left[row, dimension]) * np.float64(right[column, dimension])
    return total


@kernel
def pair_dots(user_factors: Floats, item_factors: Floats, users: Codes, items: Codes) -> Floats:
    scores = np.empty(len(users), np.float32)
    for row in range(len(users)):
        scores[row] = dot(user_factors, users[row], item_factors, items[row])
    return scores


@kernel
def _lengths(factors: Floats, rows: Codes) -> Doubles:
    lengths = np.empty(len(rows))
    for place, row in enumerate(rows):
        lengths[place] = np.sqrt(dot(factors, row, factors, row))
    return lengths


@kernel
def _rounded(factors: Floats, rows: Codes, lengths: Doubles, height: int) -> Array:
    """Each row over its length in 16 bits, two dimensions to a word."""
    halves = np.zeros((height, (factors.shape[1] + 1) // 2 * 2), np.int16)
    for place, row in enumerate(rows):
        scale = _UNIT / lengths[place] if lengths[place] > 0 else 0.0
        for dimension in range(factors.shape[1]):
            halves[place, dimension] = np.rint(factors[row, dimension] * scale)
    return halves.view(np.int32)


@kernel
def _cut(worst_key: int, reach: float, slack: float) -> int:
    """The rounded product that an item must exceed, where `reach` is the product of the two vectors' lengths."""
    worst = score_of(worst_key) - _DENORMAL
    if worst > reach * (1 + 1e-6):
        return _NONE
    return _ALL if worst <= -reach else int(worst / reach * _UNIT**2 - slack)


@inner_kernel
def _admit(mask: int, rows: Any, panel: int, job: Any) -> None:
    """Score exactly the pairs that the scan let through."""
    user_factors, item_factors, users, order, seen_indptr, seen_items, heaps = job
    while mask != 0:
        bit = lowest_bit(mask)
        mask &= mask - 1
        row, place = rows[bit // PANEL], panel * PANEL + bit % PANEL
        if place < len(order):
            key = key_of(dot(user_factors, users[row], item_factors, order[place]), order[place])
            if key > heaps[row, 0] and position(seen_indptr, seen_items, users[row], order[place]) < 0:
                replace_worst(heaps, row, heaps.shape[1], key)


@inner_kernel
def _kth_floor(table: Array, row: int, k: int, maxima: Array) -> int:
    """A value that k entries of the row reach, and not many more: about the k-th largest of its stripes' maxima."""
    for place in range(len(maxima)):
        maxima[place] = _ALL
    for start in range(0, table.shape[1], len(maxima)):
        stripe = table[row, start : start + len(maxima)]
        for place in range(len(stripe)):
            maxima[place] = max(maxima[place], stripe[place])
    low, high = _ALL, _NONE
    while low + 1 < high:
        middle, reached = np.int32((low + high) >> 1), 0
        for place in range(len(maxima)):
            reached += maxima[place] >= middle
        low, high = (middle, high) if reached >= k else (low, middle)
        if k <= reached <= k + k // 16:
            break
    return low


@kernel
def _open(rows: Array, rounded: Array, lengths: Doubles, index: Any, slack: float, job: Any) -> None:
    """Give each user their best of the opening. Few more than those get an exact score."""
    user_factors, item_factors, users, order, seen_indptr, seen_items, heaps = job
    places, longest, panels = index
    n_panels, k = min(len(panels), _OPENING * _TILE), heaps.shape[1]
    n_items = min(len(order), n_panels * PANEL)
    table = np.empty((4, (n_panels + 3) // 4 * 4 * PANEL), np.int32)
    maxima, passed = np.empty(min((k // 16 + 1) * 64, table.shape[1]), np.int32), np.empty(n_items, np.int64)
    for n, row in enumerate(rows):
        if n % 4 == 0:
            last = len(rows) - 1
            four = row, rows[min(n + 1, last)], rows[min(n + 2, last)], rows[min(n + 3, last)]
            for panel in range(n_panels):
                write_products(rounded, four, panels, panel, table)
        user, n_passed = users[row], 0
        for place in range(n_items, table.shape[1]):
            table[n % 4, place] = _ALL
        for pair in range(seen_indptr[user], seen_indptr[user + 1]):
            if places[seen_items[pair]] < n_items:
                table[n % 4, places[seen_items[pair]]] = _ALL
        margin = 2 * slack + _DENORMAL / (lengths[row] * longest) * _UNIT**2
        cut = int(max(_kth_floor(table, n % 4, k, maxima) - margin, _ALL))
        for panel in range(0, n_panels, 4):
            mask = written_above(table, n % 4, panel, cut)
            while mask != 0:
                passed[n_passed] = order[panel * PANEL + lowest_bit(mask)]
                mask, n_passed = mask & (mask - 1), n_passed + 1
        for place in range(n_passed):
            passed[place] = key_of(dot(user_factors, user, item_factors, passed[place]), passed[place])
        for place in range(n_passed):
            if passed[place] > heaps[row, 0]:
                replace_worst(heaps, row, k, passed[place])


@kernel
def scan(
    user_factors: Floats,
    item_factors: Floats,
    users: Codes,
    pool: Codes,
    order: Codes,
    places: Codes,
    tile_lengths: Doubles,
    panels: Array,
    seen_indptr: Array,
    seen_items: Array,
    heaps: Array,
) -> None:
    """Fill each user's heap with their best unseen items of an `ItemIndex`."""
    lengths = _lengths(user_factors, users)
    rounded = _rounded(user_factors, users, lengths, len(users))
    width = user_factors.shape[1]
    slack = _UNIT * np.sqrt(width) + width + 256  # Rounding moves each vector by at most sqrt(width) / 2.
    job = (user_factors, item_factors, users, order, seen_indptr, seen_items, heaps)
    longest = tile_lengths[0] if len(order) else 0.0
    active, n_active = np.empty(len(users), np.int64), 0
    for row in range(len(users)):
        if lengths[row] * longest > 0:
            active[n_active] = row
            n_active += 1
            continue
        for item in pool:  # Every score is zero, so the lowest ids win.
            if key_of(0.0, item) < heaps[row, 0]:
                break
            if position(seen_indptr, seen_items, users[row], item) < 0:
                replace_worst(heaps, row, heaps.shape[1], key_of(0.0, item))

    _open(active[:n_active], rounded, lengths, (places, longest, panels), slack, job)
    cuts = np.empty(len(users), np.int64)
    for tile in range(_OPENING, len(tile_lengths)):
        n_before, n_active, tile_length = n_active, 0, tile_lengths[tile]
        for place in range(n_before):
            row = active[place]
            active[n_active], cuts[n_active] = row, _cut(heaps[row, 0], lengths[row] * tile_length, slack)
            n_active += cuts[n_active] != _NONE
        first, last = tile * _TILE, min((tile + 1) * _TILE, len(panels))
        n = 0
        while n < n_active:
            together = 4 if n + 4 <= n_active else 1
            for panel in range(first, last):
                if together == 4:
                    rows = active[n], active[n + 1], active[n + 2], active[n + 3]
                    mask = above_cuts(rounded, rows, panels, panel, (cuts[n], cuts[n + 1], cuts[n + 2], cuts[n + 3]))
                else:
                    rows = active[n], active[n], active[n], active[n]
                    mask = above_cuts(rounded, (active[n],), panels, panel, (cuts[n],))
                if mask != 0:
                    _admit(mask, rows, panel, job)
                    for place in range(n, n + together):
                        cuts[place] = _cut(heaps[active[place], 0], lengths[active[place]] * tile_length, slack)
            n += together
