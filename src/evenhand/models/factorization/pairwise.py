"""Epochs of BPR's stochastic gradient descent on several threads, with a result that does not depend on them.

Users and items are each cut into parts, and threads work at the same time only on different parts of both. The items
are cut afresh for each epoch, so a negative that is drawn from the positive's part is any other item with equal chance.
"""

from functools import partial

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes, Floats
from evenhand.data.pairs import column_counts, position, row_codes
from evenhand.kernels.decorators import inner_kernel, kernel
from evenhand.kernels.hashing import scramble
from evenhand.kernels.simd_float import LANES, load, padded, prefetch, spread, store, total
from evenhand.kernels.threads import in_parallel

_STEPS_IN_A_TASK = 25_000
_LEAST_ITEMS_IN_A_PART, _MOST_PARTS = 100, 64
_AHEAD = 8
"""Steps from asking for a vector to using it."""


class Descent:
    def __init__(self, train: csr_array, users: Floats, items: Floats, seed: int) -> None:
        self._width, self._users, self._items = users.shape[1], padded(users), padded(items)
        self._pairs = row_codes(train), train.indptr, train.indices
        self._warm, self._seed = np.flatnonzero(column_counts(train)).astype(np.int32), seed
        most = min(np.sqrt(train.nnz / _STEPS_IN_A_TASK), len(self._warm) / _LEAST_ITEMS_IN_A_PART, _MOST_PARTS)
        self._parts = 2 ** int(np.log2(max(most, 1)))
        self._edges = train.indptr[np.searchsorted(train.indptr, np.linspace(0, train.nnz, self._parts + 1))]
        self._sketch = _sketch_of(*self._pairs[::2])

    @property
    def vectors(self) -> tuple[Floats, Floats]:
        return self._users[:, : self._width].copy(), self._items[:, : self._width].copy()

    def steps(self, epoch: int) -> list[list[Codes]]:
        """[users' part][items' part]: a row of user, liked item and unseen item for each step."""
        shuffled = np.random.default_rng([self._seed, epoch]).permutation(self._warm)
        size = -(-len(shuffled) // self._parts)
        part_of = np.zeros(len(self._items), np.int32)
        part_of[shuffled] = np.arange(len(shuffled)) // size

        def drawn(part: int) -> list[Codes]:
            span = int(self._edges[part]), int(self._edges[part + 1])
            steps, ends = _drawn(*self._pairs, self._sketch, *span, shuffled, part_of, size, self._seed, epoch)
            return np.split(steps, ends[: self._parts - 1])

        return in_parallel(drawn, range(self._parts), "Training BPR")

    def epoch(self, number: int, rate: float, decay: float) -> None:
        steps, parts = self.steps(number), range(self._parts)
        descend = partial(_descend, self._users, self._items, np.float32(rate), np.float32(1 - rate * decay))
        for shift in parts:
            in_parallel(descend, [steps[part][(part + shift) % self._parts] for part in parts], "Training BPR")


@inner_kernel
def _below(bits: np.uint64, limit: int) -> np.int64:
    """The high 32 bits as a number under `limit`, without a division."""
    return np.int64(((bits >> np.uint64(32)) * np.uint64(limit)) >> np.uint64(32))


@inner_kernel
def _mark(user: int, item: int, words: int) -> tuple[np.int64, np.uint64]:
    """A word of the sketch, and two of its bits."""
    bits, one, low = scramble(0, user, item), np.uint64(1), np.uint64(63)
    return _below(bits, words), one << (bits & low) | one << (bits >> np.uint64(6) & low)


@kernel
def _sketch_of(users: Codes, items: Array) -> Array:
    """A Bloom filter of the pairs. It spares nearly every draw the search of the user's items."""
    sketch = np.zeros(len(users) // 4 + 1, np.uint64)
    for pair in range(len(users)):
        word, bits = _mark(users[pair], items[pair], len(sketch))
        sketch[word] |= bits
    return sketch


@kernel
def _drawn(
    rows: Codes,
    indptr: Array,
    liked: Array,
    sketch: Array,
    first: int,
    end: int,
    shuffled: Codes,
    part_of: Codes,
    size: int,
    seed: int,
    epoch: int,
) -> tuple[Codes, Array]:
    """As many draws as there are pairs from `first` to `end`, by part of the items; and where each part ends."""
    steps, parts = np.empty((end - first, 3), np.int32), np.empty(end - first, np.int32)
    for n in range(end - first):
        bits = scramble(seed, epoch, first + n)
        pair = first + _below(bits, end - first)
        start = part_of[liked[pair]] * size
        worse = shuffled[start + _below(bits << np.uint64(32), min(size, len(shuffled) - start))]
        steps[n, 0], steps[n, 1], steps[n, 2], parts[n] = rows[pair], liked[pair], worse, part_of[worse]
    ends = np.zeros(len(shuffled) // size + 2, np.int64)
    for n in range(end - first):
        word, bits = _mark(steps[n, 0], steps[n, 2], len(sketch))
        if sketch[word] & bits == bits and position(indptr, liked, steps[n, 0], steps[n, 2]) >= 0:
            parts[n] = -1  # Not drawn again, so that a user who has seen everything cannot stall training.
        else:
            ends[parts[n] + 1] += 1
    for n in range(1, len(ends)):
        ends[n] += ends[n - 1]
    ordered = np.empty((ends[-1], 3), np.int32)
    for n, part in enumerate(parts):
        if part >= 0:
            place = ends[part]
            ordered[place, 0], ordered[place, 1], ordered[place, 2] = steps[n, 0], steps[n, 1], steps[n, 2]
            ends[part] += 1
    return ordered, ends


@inner_kernel
def _descend(users: Floats, items: Floats, rate: np.float32, decayed: np.float32, steps: Codes) -> None:
    columns, kept = range(0, users.shape[1], LANES), spread(decayed)
    for n in range(len(steps)):
        user, better, worse, soon = steps[n, 0], steps[n, 1], steps[n, 2], min(n + _AHEAD, len(steps) - 1)
        lead = spread(0)
        for d in columns:
            prefetch(users, steps[soon, 0], d)
            prefetch(items, steps[soon, 1], d)
            prefetch(items, steps[soon, 2], d)
            lead = lead + load(users, user, d) * (load(items, better, d) - load(items, worse, d))
        push = spread(rate / (np.float32(1) + np.exp(total(lead))))
        for d in columns:
            taste, up, down = load(users, user, d), load(items, better, d), load(items, worse, d)
            store(users, user, d, kept * taste + push * (up - down))
            store(items, better, d, kept * up + push * taste)
            store(items, worse, d, kept * down - push * taste)
