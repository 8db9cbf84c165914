"""The best k of a stream of scored items. One 64-bit key holds score and item, so ties go to the lower item."""

import numpy as np

from evenhand.arrays import Array, Codes, Floats
from evenhand.kernels.decorators import inner_kernel

EMPTY = np.iinfo(np.int64).min
_LOW_31 = 0x7FFFFFFF
_FEW = 200
"""Up to so many keys, comparing each with all the others, which needs no branch, is quicker than a heap."""


@inner_kernel
def key_of(score: float | np.float32, item: int | np.int64) -> int:
    bits = np.int64(np.float32(np.float32(score) + np.float32(0)).view(np.int32))  # Adding 0 turns −0 into 0.
    ordered = bits ^ _LOW_31 if bits < 0 else bits
    return (ordered << 32) | (_LOW_31 - item)  # type: ignore[return-value]


@inner_kernel
def score_of(key: int) -> float:
    if key == EMPTY:
        return -np.inf
    ordered = key >> 32
    return np.int32(ordered ^ _LOW_31 if ordered < 0 else ordered).view(np.float32)  # type: ignore[return-value]


@inner_kernel
def replace_worst(heaps: Array, row: int, size: int, key: int) -> None:
    """Put `key` in place of the root of the min-heap `heaps[row, :size]`."""
    heap, one, end = heaps[row], np.uint64(1), np.uint64(size)  # Unsigned places need no test for counting backwards.
    place, child = np.uint64(0), one
    while child < end:
        if child + one < end:
            child += np.uint64(heap[child + one] < heap[child])
        if heap[child] >= key:
            break
        heap[place] = heap[child]
        place, child = child, child + child + one
    heap[place] = key


@inner_kernel
def _count_above(keys: Array, key: int) -> int:
    count = 0
    for place in range(len(keys)):
        count += keys[place] > key
    return count


@inner_kernel
def keep_best(keys: Array, heaps: Array, row: int) -> None:
    """Make that heap hold the best of these keys, which are distinct or `EMPTY`, and no others."""
    k = heaps.shape[1]
    heaps[row] = EMPTY
    for key in keys:
        if len(keys) <= _FEW:
            rank = _count_above(keys, key)
            if rank < k:
                heaps[row, k - 1 - rank] = key  # Rising order is a heap.
        elif key > heaps[row, 0]:
            replace_worst(heaps, row, k, key)


@inner_kernel
def drain(heaps: Array, items: Codes, scores: Floats) -> None:
    """Write each heap out, best first, ending in −1 and minus infinity where it was not full."""
    for row in range(len(heaps)):
        rising = True
        for place in range(1, heaps.shape[1]):
            rising &= heaps[row, place - 1] <= heaps[row, place]
        for last in range(heaps.shape[1] - 1, -1, -1):
            worst = heaps[row, heaps.shape[1] - 1 - last if rising else 0]
            items[row, last] = -1 if worst == EMPTY else _LOW_31 - (worst & _LOW_31)
            scores[row, last] = score_of(worst)
            if not rising:
                replace_worst(heaps, row, last, heaps[row, last])
