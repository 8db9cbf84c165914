"""Random items for each user, without repeats, at a cost that does not grow with the catalogue."""

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes, kernel, scramble
from evenhand.data.pairs import position


def fill_at_random(lists: Codes, source: Codes | csr_array, avoid: csr_array, seed: int, keys: Array) -> Codes:
    """Fill the −1 places that end each row of `lists` from `source`: one pool for all, or a row for each user.

    A user's draws depend on the seed and their key alone. Places stay −1 where the source runs out.
    """
    if isinstance(source, np.ndarray):
        starts, stops, items = np.zeros(len(lists), np.int64), np.full(len(lists), len(source)), source
    else:
        starts, stops, items = source.indptr[:-1].astype(np.int64), source.indptr[1:].astype(np.int64), source.indices
    _fill(lists, starts, stops, items.astype(np.int32), avoid.indptr, avoid.indices, seed, keys.astype(np.int64))
    return lists


@kernel
def _fill(
    lists: Codes, starts: Array, stops: Array, items: Codes, indptr: Array, avoided: Array, seed: int, keys: Array
) -> None:
    swapped_with = np.empty(avoided.size + lists.shape[1] + 1, np.int64)
    for user in range(len(lists)):
        filled = 0
        while filled < lists.shape[1] and lists[user, filled] >= 0:
            filled += 1
        start, drawn = starts[user], 0
        while filled < lists.shape[1] and start + drawn < stops[user]:  # A Fisher-Yates shuffle, only as far as needed.
            here = start + drawn
            other = here + np.int64(scramble(seed, keys[user], drawn) >> np.uint64(1)) % (stops[user] - here)
            items[here], items[other] = items[other], items[here]
            swapped_with[drawn] = other
            drawn += 1
            if position(indptr, avoided, user, items[here]) < 0:
                lists[user, filled] = items[here]
                filled += 1
        for step in range(drawn - 1, -1, -1):  # Undone, so that the next user starts from the same order.
            items[start + step], items[swapped_with[step]] = items[swapped_with[step]], items[start + step]
