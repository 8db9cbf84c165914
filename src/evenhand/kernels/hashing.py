"""Random-looking numbers that depend on their arguments alone, so on no batch, thread or shard."""

from inspect import unwrap

import numpy as np
from numpy.typing import NDArray

from evenhand.arrays import Array
from evenhand.kernels.decorators import kernel


@kernel
def scramble(seed: int, first: int, second: int) -> np.uint64:
    """64 bits."""
    bits = np.uint64(seed) * np.uint64(0xD1342543DE82EF95)
    for part in (np.uint64(first), np.uint64(second)):
        bits = bits + part + np.uint64(0x9E3779B97F4A7C15)  # One round of SplitMix64 for each part.
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        bits = bits ^ (bits >> np.uint64(31))
    return bits


def scrambled(seed: int, first: Array, second: Array | int) -> NDArray[np.uint64]:
    """`scramble` of whole arrays, by NumPy."""
    with np.errstate(over="ignore"):
        return np.asarray(unwrap(scramble)(seed, first, second))


@kernel
def uniform(seed: int, first: int, second: int) -> float:
    """A number strictly between 0 and 1 from `scramble`."""
    return (float(scramble(seed, first, second) >> np.uint64(12)) + 0.5) / 2.0**52
