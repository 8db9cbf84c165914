"""Timing, peak memory and tables for the benchmarks."""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

import evenhand as eh
from evenhand.kernels.threads import worker_count

DATA = Path(os.environ.get("EVENHAND_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float
    result: Any


def timed(work: Callable[[], Any]) -> Timing:
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    return Timing(time.perf_counter() - wall, time.process_time() - cpu, result)


def side_by_side(contenders: Mapping[str, Callable[[], Any]], rounds: int = 3) -> dict[str, Timing]:
    """Each one's best of several rounds. They take turns, so a change in the machine's load hits all alike."""
    timings = [{name: timed(work) for name, work in contenders.items()} for _ in range(rounds)]
    return {name: min((taken[name] for taken in timings), key=lambda timing: timing.seconds) for name in contenders}


def peak_gb() -> float:
    """Of this process so far."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


class Process(NamedTuple):
    seconds: float
    peak_gb: float
    output: str


# A process starts with the peak memory of the one that forked it, so a small one in between does the forking.
_MEASURE = """
import resource, subprocess, sys, threading, time
started = time.perf_counter()
process = subprocess.Popen(sys.argv[2:])
limit = threading.Timer(float(sys.argv[1]), process.kill)  # A wait with a timeout would look only every 50 ms.
limit.start()
status, stopped = process.wait(), time.perf_counter() - started >= float(sys.argv[1])
limit.cancel()
if status and not stopped:
    sys.exit(status)
started = float("-inf") if stopped else started
print(f"\\n{time.perf_counter() - started} {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss}", end="")
"""


def in_new_process(*command: object, python: str | Path = sys.executable, limit: float = 1e6) -> Process:
    """Run `python COMMAND...`, start-up included. One that is stopped at the limit has taken infinite seconds."""
    arguments = [sys.executable, "-S", "-c", _MEASURE, str(limit), str(python), *map(str, command)]
    printed = subprocess.run(arguments, stdout=subprocess.PIPE, text=True, check=True).stdout
    output, _, figures = printed.rpartition("\n")
    seconds, kilobytes = map(float, figures.split())
    return Process(seconds, kilobytes * 1024 / 1e9, output)


def implicit_top_k(model: Any, k: int = 10) -> Callable[[], Any]:
    """implicit's lists for all the model's users, at its fastest: on its own threads, with none in BLAS."""
    from implicit.cpu.als import AlternatingLeastSquares

    with threadpool_limits(1, "blas"):
        peer, seen = AlternatingLeastSquares(num_threads=worker_count()), csr_matrix(model.data.train)
    peer.user_factors, peer.item_factors = model.scorer.vectors

    def top_k() -> Any:
        with threadpool_limits(1, "blas"):
            return peer.recommend(np.arange(seen.shape[0]), seen, N=k)

    return top_k


def yardstick(name: str) -> tuple[Any, Any]:
    """The fixed split of that name, and its factors as a model."""
    folder = DATA / "yardstick" / name
    factors = {f"{side}_factors": folder / f"{side}_factors.parquet" for side in ("user", "item")}
    return eh.Split.read(folder), eh.import_model(train=folder / "train.parquet", **factors)


def print_table(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """As Markdown, ready for the docs."""
    for row in (headers, ["---"] * len(headers), *rows):
        print("| " + " | ".join(f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row) + " |")
    print(flush=True)
