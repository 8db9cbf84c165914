"""The best k of a stream of scored items. One 64-bit key holds score and item, so ties go to the lower item."""

import numpy as np

from evenhand.arrays import Array, Codes, Floats, kernel

EMPTY = np.iinfo(np.int64).min
_LOW_31 = 0x7FFFFFFF


@kernel
def key_of(score: float, item: int) -> int:
    bits = np.int64(np.float32(np.float32(score) + np.float32(0)).view(np.int32))  # Adding 0 turns −0 into 0.
    ordered = bits ^ _LOW_31 if bits < 0 else bits
    return (ordered << 32) | (_LOW_31 - item)  # type: ignore[return-value]


@kernel
def score_of(key: int) -> float:
    if key == EMPTY:
        return -np.inf
    ordered = key >> 32
    return np.int32(ordered ^ _LOW_31 if ordered < 0 else ordered).view(np.float32)  # type: ignore[return-value]


@kernel
def replace_worst(heaps: Array, row: int, size: int, key: int) -> None:
    """Put `key` in place of the root of the min-heap `heaps[row, :size]`."""
    place, child = 0, 1
    while child < size:
        if child + 1 < size:
            child += heaps[row, child + 1] < heaps[row, child]
        if heaps[row, child] >= key:
            break
        heaps[row, place] = heaps[row, child]
        place, child = child, 2 * child + 1
    heaps[row, place] = key


@kernel
def drain(heaps: Array, items: Codes, scores: Floats) -> None:
    """Write each heap out, best first, ending in −1 and minus infinity where it was not full."""
    for row in range(len(heaps)):
        for last in range(heaps.shape[1] - 1, -1, -1):
            worst = heaps[row, 0]
            items[row, last] = -1 if worst == EMPTY else _LOW_31 - (worst & _LOW_31)
            scores[row, last] = score_of(worst)
            replace_worst(heaps, row, last, heaps[row, last])
