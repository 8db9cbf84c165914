"""Names for the array types that pass between modules, and the decorator that compiles kernels."""

import math
from collections.abc import Callable
from functools import cached_property, update_wrapper
from inspect import unwrap
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

Codes: TypeAlias = NDArray[np.int32]
"""Positions of users or items in their `Ids`."""
Floats: TypeAlias = NDArray[np.float32]
Doubles: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]
Array: TypeAlias = NDArray[Any]

_Function = TypeVar("_Function", bound=Callable[..., Any])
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


class _Kernel:
    """Imports Numba when first used, so that a job with no kernel, such as an audit, starts a second sooner."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        self._function, self._options = function, options
        update_wrapper(self, function)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self._compiled(*arguments, **named)

    def __reduce__(self) -> str:
        return self._function.__name__

    @property
    def _numba_type_(self) -> Any:
        """How Numba learns, in another kernel, that it can call this one."""
        return self._compiled._numba_type_

    @cached_property
    def _compiled(self) -> Any:
        from evenhand.kernels.compiler import compiled

        return compiled(self._function, **self._options)


def kernel(function: _Function) -> _Function:
    """Compile on first use, keep the result on disk, and release the GIL while it runs."""
    return cast(_Function, _Kernel(function))


def inner_kernel(function: _Function) -> _Function:
    """A `kernel` for inner loops. It can make no array, and so counts no references to those that it is given."""
    return cast(_Function, _Kernel(function, _nrt=False))


def summing_kernel(function: _Function) -> _Function:
    """A `kernel` whose floating-point sums may be reordered, which lets them use SIMD."""
    return cast(_Function, _Kernel(function, fastmath={"reassoc", "contract", "nsz"}))


@kernel
def scramble(seed: int, first: int, second: int) -> np.uint64:
    """64 random-looking bits that depend on the arguments alone, so on no batch, thread or shard."""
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
