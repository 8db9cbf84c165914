"""Timing, peak memory and tables for the benchmarks."""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import evenhand as eh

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


def in_new_process(*command: object, python: str | Path = sys.executable) -> Process:
    """Run `python COMMAND...` to its end, start-up included."""
    started = time.perf_counter()
    with subprocess.Popen([str(python), *map(str, command)], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"Failed: {command}")
    return Process(time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9, output)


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
