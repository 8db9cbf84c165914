"""Exact top-k for factors.

A scan over 16-bit copies of the vectors discards every item that provably cannot enter a list; the few others get
their exact score. Items go from long vectors to short, so a user is done once no shorter vector can beat their worst.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from evenhand.arrays import Array, Codes, Doubles, Floats, kernel, summing_kernel
from evenhand.data.pairs import position
from evenhand.ranking.heap import key_of, replace_worst, score_of
from evenhand.ranking.simd import PANEL, above_cuts, lowest_bit

_UNIT = 32767.0
"""Length of a unit vector in 16 bits. By Cauchy-Schwarz no sum of products then overflows 32 bits."""
_TILE = 8
"""Panels that share one scale, and stay in the first-level cache while the users pass."""
_ALL, _NONE = -(2**31), 2**31 - 1


class ItemIndex(NamedTuple):
    pool: Codes
    order: Codes
    """The pool, longest vector first."""
    tile_lengths: Doubles
    """The longest vector of each tile."""
    panels: Array

    @classmethod
    def of(cls, factors: Floats, pool: Codes) -> Self:
        lengths = _lengths(factors, pool)
        by_length = np.argsort(-lengths, kind="stable")
        order, tile_lengths = pool[by_length], lengths[by_length[:: _TILE * PANEL]]
        n_panels, words = -(-len(pool) // PANEL), (factors.shape[1] + 1) // 2
        scales = np.repeat(tile_lengths, _TILE * PANEL)[: len(pool)]
        rounded = _rounded(factors, order, scales, n_panels * PANEL).reshape(n_panels, PANEL, words)
        return cls(pool, order, tile_lengths, np.ascontiguousarray(rounded.transpose(0, 2, 1)))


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
    worst = score_of(worst_key) - 1e-44  # Denormal scores round coarsely.
    if worst > reach * (1 + 1e-6):
        return _NONE
    return _ALL if worst <= -reach else int(worst / reach * _UNIT**2 - slack)


@kernel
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


@kernel
def scan(
    user_factors: Floats,
    item_factors: Floats,
    users: Codes,
    pool: Codes,
    order: Codes,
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
    active, n_active = np.empty(len(users), np.int64), 0
    for row in range(len(users)):
        if lengths[row] > 0:
            active[n_active] = row
            n_active += 1
            continue
        for item in pool:  # Every score is zero, so the lowest ids win.
            if key_of(0.0, item) < heaps[row, 0]:
                break
            if position(seen_indptr, seen_items, users[row], item) < 0:
                replace_worst(heaps, row, heaps.shape[1], key_of(0.0, item))

    cuts = np.empty(len(users), np.int64)
    for tile, tile_length in enumerate(tile_lengths):
        n_before, n_active = n_active, 0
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
