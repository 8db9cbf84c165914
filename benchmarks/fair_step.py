"""The cost of one FAiR training step at the authors' layer sizes, as the data grows.

A step is one iteration of Algorithm 1: five updates of the discriminators and one of the generators, on 1,600 pairs.
Each data set runs in a process of its own, so that the peak memory is its own.
"""

import json
import sys
from statistics import median

import numpy as np
import polars as pl

from benchmarks.harness import DATA, in_new_process, peak_gb, print_table, timed
from evenhand.data.dataset import Dataset
from evenhand.models.neural.fair import FAiR
from evenhand.models.neural.fair.inputs import Inputs
from evenhand.models.neural.training import torch_session

AUTHORS_SECONDS = 2.5
"""A step of the authors' program on ml-100k, on two cores of the same machine. It peaked at 9.6 GB."""
CASES = {"ml-100k": ("ml-100k", 1), "gowalla": ("gowalla", 1), "gowalla, 4 disjoint copies": ("gowalla", 4)}


def measure(name: str, copies: int) -> list[float]:
    pairs = pl.read_parquet(DATA / "yardstick" / name / "train.parquet", columns=["user", "item"])
    data = Dataset.read(pl.concat([pairs.select(pl.all() * copies + copy) for copy in range(copies)]))
    method, rng = FAiR(preset="movielens", device="cpu"), np.random.default_rng(0)
    vectors = [rng.standard_normal((size, 128), np.float32) for size in data.shape]  # Their values cost nothing.
    with torch_session(method) as device:
        from evenhand.models.neural.fair.game import Game

        game = Game(method, data, Inputs.of(method, data, *vectors), device)
        steps = [timed(game.step) for _ in range(45)][5:]
    return [*data.shape, median(step.seconds for step in steps), median(step.cpu_seconds for step in steps), peak_gb()]


def main() -> None:
    rows = []
    for label, case in CASES.items():
        users, items, seconds, cpu, peak = json.loads(in_new_process("-m", "benchmarks.fair_step", *case).output)
        ratio = f"{AUTHORS_SECONDS / seconds:.0f}x" if label == "ml-100k" else ""
        rows.append([label, f"{users:,}", f"{items:,}", 1000 * seconds, 1000 * cpu, peak, ratio])
    print_table(["data", "users", "items", "ms a step", "CPU ms", "peak GB", "against the authors' 2.5 s"], rows)


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(measure(sys.argv[1], int(sys.argv[2]))))
    else:
        main()
