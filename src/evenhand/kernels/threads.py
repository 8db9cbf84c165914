"""Worker threads for kernels that release the GIL."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import threadpool_limits

from evenhand.progress import track

_WORKER = "evenhand-worker"
_FIRST_PROCESS = os.getpid()

_lock = threading.Lock()
_holders = 0
_restore = ExitStack()


def is_forked() -> bool:
    """Whether this process was forked after evenhand was imported. Polars' threads may have stayed behind."""
    return os.getpid() != _FIRST_PROCESS


def worker_count() -> int:
    """The cores that this process may use, or `OMP_NUM_THREADS` where that is set."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdigit() and int(asked) > 0:
        return int(asked)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS from starting threads under ours. The setting is global, so the last one out restores it."""
    global _holders
    with _lock:
        if _holders == 0:
            _restore.enter_context(threadpool_limits(1, "blas"))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if _holders == 0:
                _restore.close()


def spans(length: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` that cover `range(length)`."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def in_parallel[Task, Result](work: Callable[[Task], Result], tasks: Sequence[Task], description: str) -> list[Result]:
    """The results of `work` on each task, in order."""
    if len(tasks) <= 1:
        return [work(task) for task in tasks]
    # A worker that waited for other workers could wait for ever.
    if (workers := worker_count()) == 1 or threading.current_thread().name.startswith(_WORKER):
        return [work(task) for task in track(tasks, description)]
    pool = _pool(workers, os.getpid())
    futures = [pool.submit(work, task) for task in tasks]
    try:
        return [future.result() for future in track(futures, description)]
    finally:
        wait([future for future in futures if not future.cancel()])  # So that Ctrl-C does not wait for the rest.


@cache
def _pool(size: int, _process: int) -> ThreadPoolExecutor:
    """Kept, since starting threads takes longer than a small job. A forked process has none of its parent's."""
    return ThreadPoolExecutor(size, _WORKER)
