"""Items with the same content would tie for every user, and the lower id would take all their places.

A tiny term that is drawn from each item's id breaks the tie one way for some users, and the other way for the rest.
"""

import numpy as np
import polars as pl

from evenhand.arrays import Floats
from evenhand.data.ids import Ids
from evenhand.kernels.hashing import scrambled

TIE_BREAK = 1e-4
"""As a share of a usual score: far above what 32 bits can tell apart, and far below what a model can."""
_WIDTH = 8


def tie_breakers(items: Ids) -> Floats:
    """A random vector of length 1 for each item."""
    keys = items.labels.cast(pl.String).hash().to_numpy()
    vectors = scrambled(0, keys[:, None], np.arange(_WIDTH)) / 2.0**64 - 0.5
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), np.float32)


def untied(vectors: Floats, items: Ids, average_user: Floats) -> Floats:
    """Each item's vector, moved by a tiny share of its length, in a direction that the average user does not mind."""
    spread = np.random.default_rng(0).standard_normal((_WIDTH, vectors.shape[1]), np.float32) / vectors.shape[1] ** 0.5
    spread -= np.outer(spread @ average_user, average_user) / max(average_user @ average_user, 1e-30)
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors + (TIE_BREAK * lengths * tie_breakers(items)) @ spread, np.float32)
