"""Exact dot products, and the 16-bit copy of the items' vectors that `scan` reads."""

from typing import NamedTuple, Self

import numpy as np

from evenhand.arrays import Array, Codes, Doubles, Floats, aligned_zeros
from evenhand.kernels.decorators import kernel, summing_kernel

PANEL = 16
"""Items scored together."""
ABREAST = 2
"""Panels scored together."""
UNIT = 32767.0
"""Length of a unit vector in 16 bits. By Cauchy-Schwarz no sum of products then overflows 32 bits."""
TILE = 8
"""Panels that share one scale, and stay in the first-level cache while the users pass."""
OPENING = 32
"""Tiles in the opening. They all have the scale of the first."""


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
        lengths = lengths_of(factors, pool)
        by_length = np.argsort(-lengths, kind="stable")
        order, tile_lengths = pool[by_length], lengths[by_length[:: TILE * PANEL]]
        tile_lengths[:OPENING] = tile_lengths[:1]
        places = np.full(len(factors), len(factors), np.int32)
        places[order] = np.arange(len(order))
        n_panels, words = -(-len(pool) // (ABREAST * PANEL)) * ABREAST, (factors.shape[1] + 1) // 2
        scales = np.repeat(tile_lengths, TILE * PANEL)[: len(pool)]
        rounded = in_16_bits(factors, order, scales, n_panels * PANEL).reshape(n_panels, PANEL, words)
        panels = aligned_zeros((n_panels, words, PANEL), np.int32)
        panels[:] = rounded.transpose(0, 2, 1)
        return cls(pool, order, places, tile_lengths, panels)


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
def lengths_of(factors: Floats, rows: Codes) -> Doubles:
    lengths = np.empty(len(rows))
    for place, row in enumerate(rows):
        lengths[place] = np.sqrt(dot(factors, row, factors, row))
    return lengths


@kernel
def in_16_bits(factors: Floats, rows: Codes, lengths: Doubles, height: int) -> Array:
    """Each row over its length in 16 bits, two dimensions to a word."""
    halves = np.zeros((height, (factors.shape[1] + 1) // 2 * 2), np.int16)
    for place, row in enumerate(rows):
        scale = UNIT / lengths[place] if lengths[place] > 0 else 0.0
        vector, rounded = factors[row], halves[place]
        for dimension in range(len(vector)):
            rounded[dimension] = np.int32(np.rint(vector[dimension] * scale))
    return halves.view(np.int32)
