"""Random items for each user, without repeats, at a cost that does not grow with the catalogue."""

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes
from evenhand.data.pairs import pair_keys, row_codes, values_at
from evenhand.kernels.hashing import scrambled
from evenhand.kernels.threads import in_parallel, spans

_DRAWS_AT_ONCE = 1 << 17


def fill_at_random(lists: Codes, source: Codes | csr_array, avoid: csr_array, seed: int, keys: Array) -> Codes:
    """Fill the −1 places that end each row of `lists` from `source`: one pool for all, or a row for each user.

    A user's draws depend on the seed and their key alone. Places stay −1 where the source runs out.
    """
    filled = np.count_nonzero(lists >= 0, axis=1)

    def fill(users: Array, n_draws: int) -> None:
        if isinstance(source, csr_array):
            theirs = source[users]
            rows, items = _shuffled(row_codes(theirs), theirs.indices, seed, keys[users])
        elif n_draws < len(source):
            rows, items = _drawn(source, n_draws, seed, keys[users])
        else:
            rows = np.repeat(np.arange(len(users)), len(source))
            rows, items = _shuffled(rows, np.tile(source, len(users)), seed, keys[users])
        wanted = values_at(avoid, users[rows], items) == 0
        rows, items = rows[wanted], items[wanted]
        places = np.arange(len(rows)) + (filled[users] - np.searchsorted(rows, np.arange(len(users))))[rows]
        fits = places < lists.shape[1]
        lists[users[rows[fits]], places[fits]] = items[fits]

    short = np.flatnonzero(filled < lists.shape[1]).astype(np.int32)
    most = source.nnz // max(len(lists), 1) if isinstance(source, csr_array) else len(source)
    n_draws = most if isinstance(source, csr_array) else min(lists.shape[1] * 9 // 8 + 1, most)
    while len(short):  # Whoever is still short starts again with more draws, and in the end with the whole pool.
        batches = [(short[rows], n_draws) for rows in spans(len(short), 1 + _DRAWS_AT_ONCE // (1 + n_draws))]
        in_parallel(lambda batch: fill(*batch), batches, "Drawing items")
        if n_draws == most:
            break
        short, n_draws = short[lists[short, -1] < 0], min(2 * n_draws, most)
    return lists


def _shuffled(rows: Array, items: Codes, seed: int, keys: Array) -> tuple[Array, Codes]:
    """Each row's items in random order."""
    luck = (scrambled(seed, keys[rows], items) >> np.uint64(33)).astype(np.int32)
    return rows, items[np.argsort(pair_keys(rows, luck), kind="stable")]


def _drawn(pool: Codes, n_draws: int, seed: int, keys: Array) -> tuple[Array, Codes]:
    """For each key, so many draws with replacement, less the repeats."""
    turns = np.arange(n_draws)
    draws = (scrambled(seed, keys[:, None], turns) % np.uint64(len(pool))).view(np.int64)
    by_draw = np.sort(pair_keys(draws, turns), axis=1)
    rows, places = np.nonzero(by_draw[:, 1:] >> 32 == by_draw[:, :-1] >> 32)
    first = np.ones(draws.shape, np.bool_)
    first[rows, by_draw[rows, places + 1] & 0xFFFFFFFF] = False
    return np.flatnonzero(first) // n_draws, pool[draws[first]]
