"""Names for the array types that pass between modules, and the decorator that compiles kernels."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numpy.typing import NDArray

Codes: TypeAlias = NDArray[np.int32]
"""Positions of users or items in their `Ids`."""
Floats: TypeAlias = NDArray[np.float32]
Doubles: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]
Array: TypeAlias = NDArray[Any]

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _FirstCompile(event.Listener):  # type: ignore[misc]
    """Says once that the wait is Numba's. Loading a kernel from disk raises no event."""

    said = False

    def on_start(self, started: Any) -> None:
        if not self.said and started.data["dispatcher"].py_func.__module__.startswith("evenhand."):
            self.said = True
            logging.getLogger("evenhand").warning("Compiling for this machine. It takes some seconds, and is kept.")

    def on_end(self, _: Any) -> None:
        pass


first_compile = _FirstCompile()
event.register("numba:compile", first_compile)
_compiled = partial(numba.njit, cache=True, nogil=True, error_model="numpy", no_cfunc_wrapper=True)


def kernel(function: _Function) -> _Function:
    """Compile on first use, keep the result on disk, and release the GIL while it runs."""
    return cast(_Function, _compiled()(function))


def inner_kernel(function: _Function) -> _Function:
    """A `kernel` for inner loops. It can make no array, and so counts no references to those that it is given."""
    return cast(_Function, _compiled(_nrt=False)(function))


def summing_kernel(function: _Function) -> _Function:
    """A `kernel` whose floating-point sums may be reordered, which lets them use SIMD."""
    return cast(_Function, _compiled(fastmath={"reassoc", "contract", "nsz"})(function))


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


@kernel
def uniform(seed: int, first: int, second: int) -> float:
    """A number strictly between 0 and 1 from `scramble`."""
    return (float(scramble(seed, first, second) >> np.uint64(12)) + 0.5) / 2.0**52
