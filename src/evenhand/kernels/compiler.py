"""Numba, as `decorators.kernel` uses it."""

import hashlib
import logging
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import event
from platformdirs import user_cache_path

_PACKAGE = Path(__file__).parents[1]
_setting_cache_dir = threading.Lock()


class _FirstCompile(event.Listener):  # type: ignore[misc]
    """Says once that the wait is Numba's. Loading a kernel from disk raises no event."""

    said = False

    def on_start(self, started: Any) -> None:
        if not self.said and started.data["dispatcher"].py_func.__module__.startswith("evenhand."):
            self.said = True
            when = (
                "the first time only" if _cache_folder() else "each time, unless NUMBA_CACHE_DIR is a writable folder"
            )
            logging.getLogger("evenhand").warning(f"Compiling this job's kernels: some seconds, {when}.")

    def on_end(self, _: Any) -> None:
        pass


first_compile = _FirstCompile()
event.register("numba:compile", first_compile)


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    # Numba reads its setting when a function is decorated, so other code's functions keep their own folders.
    with _setting_cache_dir:
        folder, theirs = _cache_folder(), numba.config.CACHE_DIR
        numba.config.CACHE_DIR = str(folder or "")
        try:
            return numba.njit(cache=bool(folder), nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(
                function
            )
        finally:
            numba.config.CACHE_DIR = theirs


@cache
def _cache_folder() -> Path | None:
    """One for each state of all the kernels' source. Numba would miss a change to a kernel that another file calls.

    None where nothing can be written. A folder for temporary files is no choice: others could put code in it.
    """
    sources = (path.read_bytes() for path in sorted(_PACKAGE.rglob("*.py")))
    digest = hashlib.sha256(b"".join(text for text in sources if b"kernel\n" in text or b"numba" in text)).hexdigest()
    for parent in filter(None, (numba.config.CACHE_DIR, _PACKAGE / "__pycache__", user_cache_path("evenhand"))):
        with suppress(OSError):
            (folder := Path(parent, f"kernels-{digest[:16]}")).mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return folder
    return None
