"""The same dot products in coordinates that suit a graph index.

HNSW links each item to those that it has the largest products with. In a repaired model's own coordinates prices and
lengths decide that more than taste does, so a search misses many of a user's best items.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from evenhand.arrays import Array, Doubles, Floats, evenly_spaced
from evenhand.kernels.threads import spans

_ROWS_AT_ONCE = 1 << 16


def user_moments(users: Floats) -> Doubles:
    """Sums of the products of the users' directions and 1. They add across shards."""
    moments = np.zeros((users.shape[1] + 1,) * 2)
    for rows in spans(len(users), _ROWS_AT_ONCE):
        vectors = users[rows].astype(np.float64)
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        directions = np.hstack([vectors / np.where(lengths > 0, lengths, 1), np.ones_like(lengths)])
        moments += directions.T @ directions
    return moments


@dataclass(frozen=True, eq=False)
class IndexBasis:
    """Two items are near when users differ little about them."""

    item_mean: Doubles
    item_map: Doubles
    user_map: Doubles
    """The inverse transpose of `item_map`."""

    @classmethod
    def of(cls, moments: Doubles, items: Floats) -> Self:
        """From the sum of `user_moments` over all users."""
        means, item_mean = moments / max(moments[-1, -1], 1), items.mean(axis=0, dtype=np.float64)
        # A direction counts by how much users vary along it: a price, which is alike for all, hardly does.
        spread, axes = _axes(means[:-1, :-1] - np.outer(means[-1, :-1], means[-1, :-1]), floor=1e-4)
        item_map, user_map = axes * spread**0.5, axes / spread**0.5
        # Half-way to equal spread of the items, so that a few strong directions do not take all the links.
        sample = (items[evenly_spaced(len(items), _ROWS_AT_ONCE)] - item_mean) @ item_map
        spread, axes = _axes(sample.T @ sample, floor=0.01)
        return cls(item_mean, item_map @ axes / spread**0.25, user_map @ axes * spread**0.25)

    def users(self, vectors: Floats) -> Floats:
        """One more dimension holds the score of the mean item."""
        return _mapped(vectors, 0.0, np.column_stack([self.user_map, self.item_mean]))

    def items(self, vectors: Floats) -> Floats:
        """They are not padded to one length, as is usual: that finds more of the tail, but loses more hits."""
        mapped = _mapped(vectors, self.item_mean, np.pad(self.item_map, ((0, 0), (0, 1))))
        mapped[:, -1] = 1
        return mapped


def _axes(covariance: Doubles, floor: float) -> tuple[Doubles, Doubles]:
    """Variances, as multiples of their mean and at least `floor`, and their directions."""
    variances, axes = np.linalg.eigh(covariance)
    mean = variances.mean()
    return np.maximum(variances / mean, floor) if mean > 1e-12 else np.ones_like(variances), axes


def _mapped(vectors: Floats, origin: Array | float, matrix: Doubles) -> Floats:
    mapped = np.empty((len(vectors), matrix.shape[1]), np.float32)
    for rows in spans(len(vectors), _ROWS_AT_ONCE):
        mapped[rows] = (vectors[rows] - origin) @ matrix
    return mapped
