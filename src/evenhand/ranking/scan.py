"""Exact top-k for factors.

A scan over 16-bit copies of the vectors discards every item that provably cannot enter a list; the few others get
their exact score. Items go from long vectors to short, so a user is done once no shorter vector can beat their worst.
The opening, the first few thousand items, is taken whole: there most items would beat a worst that is still low.
"""

from typing import Any

import numpy as np

from evenhand.arrays import Array, Codes, Doubles, Floats
from evenhand.data.pairs import position
from evenhand.kernels.decorators import inner_kernel, kernel
from evenhand.kernels.dot_blocks import above_cuts, bit_count, lowest_bit, stripe_maxima, write_products, written_above
from evenhand.kernels.dots import ABREAST, OPENING, PANEL, TILE, UNIT, dot, in_16_bits, lengths_of
from evenhand.kernels.heap import keep_best, key_of, replace_worst, score_of

_ALL, _NONE = -(2**31), 2**31 - 1
_DENORMAL = 1e-44
"""The tiniest scores round this coarsely."""


@kernel
def _cut(worst_key: int, reach: float, slack: float) -> int:
    """The rounded product that an item must exceed, where `reach` is the product of the two vectors' lengths."""
    worst = score_of(worst_key) - _DENORMAL
    if worst > reach * (1 + 1e-6):
        return _NONE
    return _ALL if worst <= -reach else int(worst / reach * UNIT**2 - slack)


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
    panels = maxima.shape[1] // PANEL
    for first in range(0, panels, 4):
        stripe_maxima(table, row, first, panels, maxima)
    low, high = _ALL, _NONE
    while low + 1 < high:
        middle, reached = (low + high) >> 1, 0
        for first in range(0, panels, 4):
            reached += bit_count(written_above(maxima, 0, first, middle - 1))
        low, high = (middle, high) if reached >= k else (low, middle)
        if k <= reached <= k + k // 16:
            break
    return low


@kernel
def _aligned(height: int, width: int) -> Array:
    """As `aligned_zeros`, but not cleared."""
    memory = np.empty(height * width + PANEL, np.int32)
    start = -np.int64(memory.ctypes.data) % (4 * PANEL) // 4
    return memory[start : start + height * width].reshape(height, width)


@kernel
def _open(rows: Array, rounded: Array, lengths: Doubles, index: Any, slack: float, job: Any) -> None:
    """Give each user their best of the opening. Few more than those get an exact score."""
    user_factors, item_factors, users, order, seen_indptr, seen_items, heaps = job
    places, longest, panels = index
    n_panels, k = min(len(panels), OPENING * TILE), heaps.shape[1]
    n_items = min(len(order), n_panels * PANEL)
    table = _aligned(4, (n_items // (4 * PANEL) + 1) * 4 * PANEL)
    maxima, passed = _aligned(1, min((k // 16 + 1) * 64, table.shape[1])), np.empty(n_items, np.int64)
    for n, row in enumerate(rows):
        if n % 4 == 0:
            last = len(rows) - 1
            four = row, rows[min(n + 1, last)], rows[min(n + 2, last)], rows[min(n + 3, last)]
            for panel in range(0, n_panels, ABREAST):
                write_products(rounded, four, panels, panel, table)
        user, n_passed = users[row], 0
        products, past = table[n % 4], table[n % 4, n_items:]
        for place in range(len(past)):
            past[place] = _ALL
        for item in seen_items[seen_indptr[user] : seen_indptr[user + 1]]:
            products[np.uint32(min(places[np.uint32(item)], n_items))] = _ALL  # A spare column saves a branch.
        margin = 2 * slack + _DENORMAL / (lengths[row] * longest) * UNIT**2
        cut = int(max(_kth_floor(table, n % 4, k, maxima) - margin, _ALL))
        for panel in range(0, n_panels, 4):
            mask = written_above(table, n % 4, panel, cut)
            while mask != 0:
                passed[n_passed] = order[panel * PANEL + lowest_bit(mask)]
                mask, n_passed = mask & (mask - 1), n_passed + 1
        for place in range(n_passed):
            passed[place] = key_of(dot(user_factors, user, item_factors, passed[place]), passed[place])
        keep_best(passed[:n_passed], heaps, row)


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
    lengths = lengths_of(user_factors, users)
    rounded = in_16_bits(user_factors, users, lengths, len(users))
    width = user_factors.shape[1]
    slack = UNIT * np.sqrt(width) + width + 256  # Rounding moves each vector by at most sqrt(width) / 2.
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
    for tile in range(OPENING, len(tile_lengths)):
        n_before, n_active, tile_length = n_active, 0, tile_lengths[tile]
        for place in range(n_before):
            row = active[place]
            active[n_active], cuts[n_active] = row, _cut(heaps[row, 0], lengths[row] * tile_length, slack)
            n_active += cuts[n_active] != _NONE
        first, last = tile * TILE, min((tile + 1) * TILE, len(panels))
        n = 0
        while n < n_active:
            together = 4 if n + 4 <= n_active else 1
            for panel in range(first, last, ABREAST):
                if together == 4:
                    rows = active[n], active[n + 1], active[n + 2], active[n + 3]
                    masks = above_cuts(rounded, rows, panels, panel, (cuts[n], cuts[n + 1], cuts[n + 2], cuts[n + 3]))
                else:
                    rows = active[n], active[n], active[n], active[n]
                    masks = above_cuts(rounded, (active[n],), panels, panel, (cuts[n],))
                if masks[0] | masks[1] != 0:
                    _admit(masks[0], rows, panel, job)
                    _admit(masks[1], rows, panel + 1, job)
                    for place in range(n, n + together):
                        cuts[place] = _cut(heaps[active[place], 0], lengths[active[place]] * tile_length, slack)
            n += together
