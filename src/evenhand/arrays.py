"""Names for the array types that pass between modules."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

type Codes = NDArray[np.int32]
"""Positions of users or items in their `Ids`."""
type Floats = NDArray[np.float32]
type Doubles = NDArray[np.float64]
type Mask = NDArray[np.bool_]
type Array = NDArray[Any]

_CACHE_LINE = 64


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Zeros that start on a cache line. NumPy's need not, and then each vector instruction reads two lines."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def evenly_spaced(length: int, most: int) -> slice:
    """A sample of about `most` positions out of `length`, or fewer."""
    return slice(None, None, 1 + length // most)
