"""The decorators that compile a function with Numba."""

from collections.abc import Callable
from functools import cached_property, update_wrapper
from typing import Any, cast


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


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first use, keep the result on disk, and release the GIL while it runs."""
    return cast(Function, _Kernel(function))


def inner_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A `kernel` for inner loops. It can make no array, and so counts no references to those that it is given."""
    return cast(Function, _Kernel(function, _nrt=False))


def summing_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A `kernel` whose floating-point sums may be reordered, which lets them use SIMD."""
    return cast(Function, _Kernel(function, fastmath={"reassoc", "contract", "nsz"}))
