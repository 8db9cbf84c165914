"""Progress bars on standard error, for work that turns out to be long."""

import logging
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_QUIET_SECONDS = 0.5


def track[Step](steps: Iterable[Step], description: str, total: int | None = None) -> Iterator[Step]:
    """Yield the steps. On a terminal a bar appears after half a second, and goes when they end. Bars nest."""
    if sys.stderr is None or not sys.stderr.isatty() or threading.current_thread() is not threading.main_thread():
        yield from steps
        return
    if total is None and isinstance(steps, Sized):
        total = len(steps)
    started, task = time.monotonic(), None
    try:
        for done, step in enumerate(steps):
            if task is None and time.monotonic() - started > _QUIET_SECONDS:
                _bars().start()
                task = _bars().add_task(description, total=total)
            if task is not None:
                _bars().update(task, completed=done)
            yield step
    finally:
        if task is not None:
            _bars().remove_task(task)
            if not _bars().tasks:
                _bars().stop()


@cache
def _bars() -> Progress:
    from rich.console import Console
    from rich.progress import Progress

    return Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)


@contextmanager
def notes_held_back() -> Iterator[None]:
    """Say nothing from this thread for a while: for a step whose notes another step has said, or will."""
    logger, thread = logging.getLogger("evenhand"), threading.get_ident()

    def from_another_thread(record: logging.LogRecord) -> bool:
        return record.thread != thread

    logger.addFilter(from_another_thread)
    try:
        yield
    finally:
        logger.removeFilter(from_another_thread)
