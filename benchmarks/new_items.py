"""Scale and Gen: the time to fit on the authors' factors, and time and memory on a large marketplace.

python -m benchmarks.new_items [speed] [large]
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import evenhand as eh
from benchmarks.harness import DATA, in_new_process, print_table, side_by_side
from evenhand import registry
from evenhand.experiments.reproductions.new_items.corpora import authors

AUTHORS_SECONDS = {"scale": 41, "gen": 1450}
"""Their TensorFlow programs on Heater's factors, on two cores of an AMD EPYC; Gen's from its time for an epoch."""

_FIT = """
import sys, time, evenhand as eh
model, started = eh.load(sys.argv[1]), time.process_time()
getattr(eh, sys.argv[2].title())().fit(model)
print(time.process_time() - started)
"""


def speed() -> None:
    rows: list[list[object]] = []
    for base, load in authors(DATA, 0).bases.items():
        model = load()
        fits = {name: partial(registry.method_class(name)().fit, model) for name in AUTHORS_SECONDS}
        for name, taken in side_by_side(fits, rounds=2).items():
            theirs = AUTHORS_SECONDS[name]
            rows.append([base, name, taken.seconds, taken.cpu_seconds, theirs, round(theirs / taken.seconds)])
    print_table(["factors", "repair", "seconds", "CPU seconds", "authors' seconds", "times as fast"], rows)


def large() -> None:
    market = eh.marketplace(200_000, 22_000, 5_000_000)
    model = eh.ALS(factors=100, iterations=2).fit(market.interactions)
    sizes = [f"{count:,}" for count in (*model.data.shape, model.data.train.nnz)]
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model"))
        for name in AUTHORS_SECONDS:
            done = in_new_process("-c", _FIT, Path(folder, "model"), name)
            rows.append([name, *sizes, done.seconds, float(done.output), done.peak_gb])
    print_table(["repair", "users", "warm items", "pairs", "seconds", "CPU seconds", "peak GB"], rows)


if __name__ == "__main__":
    for part in (speed, large):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
