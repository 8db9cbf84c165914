"""Numba, as `arrays.kernel` uses it."""

import logging
from collections.abc import Callable
from typing import Any

import numba
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

_LAST_TRIED = 0, 68
"""`_QuickCache` leans on Numba's internals, so later versions load kernels in their own way until this is raised."""


class _FirstCompile(event.Listener):  # type: ignore[misc]
    """Says once that the wait is Numba's. Loading a kernel from disk raises no event."""

    said = False

    def on_start(self, started: Any) -> None:
        if not self.said and started.data["dispatcher"].py_func.__module__.startswith("evenhand."):
            self.said = True
            logging.getLogger("evenhand").warning("Compiling this job's kernels: some seconds, the first time only.")

    def on_end(self, _: Any) -> None:
        pass


first_compile = _FirstCompile()
event.register("numba:compile", first_compile)


class _QuickCache(FunctionCache):  # type: ignore[misc]
    """Numba sets up its whole compiler before it reads a kernel from disk. Machine code needs only the allocator."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    dispatcher = numba.njit(cache=True, nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    if numba.version_info.short <= _LAST_TRIED:
        dispatcher._cache = _QuickCache(function)
    return dispatcher
