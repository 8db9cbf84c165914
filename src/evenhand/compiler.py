"""Numba, as `arrays.kernel` uses it."""

import logging
from collections.abc import Callable
from typing import Any

import numba
from numba.core import event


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


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    return numba.njit(cache=True, nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)
