"""Batches and negative examples, drawn with NumPy so that a seed gives the same ones on every device."""

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes, Doubles
from evenhand.kernels.decorators import kernel


def shuffled_batches(length: int, size: int, rng: np.random.Generator) -> list[Array]:
    """`range(length)` in random order, in near-equal batches of at most `size`, so that the last is not tiny."""
    return np.array_split(rng.permutation(length), -(-length // size)) if length else []


class NegativeSampler:
    """Draws uniformly among the items that a user has not seen. Nothing is rejected, so every draw ends."""

    def __init__(self, seen: csr_array, pool: Codes | None = None) -> None:
        """`pool`, sorted, holds the only items to draw."""
        self._pool = pool
        self._seen = seen if pool is None else seen[:, pool].sorted_indices()

    def draw(self, users: Array, count: int, rng: np.random.Generator) -> Codes:
        """A row of `count` items for each user, with replacement. A user who has seen everything gets −1s."""
        seen = self._seen
        items = _unseen_at(seen.indptr, seen.indices, seen.shape[1], users, rng.random((len(users), count)))
        if self._pool is not None:
            items[items >= 0] = self._pool[items[items >= 0]]
        return items


@kernel
def _unseen_at(indptr: Array, indices: Array, n_items: int, users: Array, quantiles: Doubles) -> Codes:
    items = np.full(quantiles.shape, -1, np.int32)
    for row, user in enumerate(users):
        seen = indices[indptr[user] : indptr[user + 1]]
        if len(seen) == n_items:
            continue
        for column in range(quantiles.shape[1]):
            rank = int(quantiles[row, column] * (n_items - len(seen)))
            low, high = 0, len(seen)
            while low < high:  # seen[n] − n unseen items come before seen[n].
                middle = (low + high) >> 1
                if seen[middle] - middle <= rank:
                    low = middle + 1
                else:
                    high = middle
            items[row, column] = rank + low
    return items
