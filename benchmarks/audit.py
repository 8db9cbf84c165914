"""The audit beside RecTools' `calc_metrics`, on the same tables.

    python -m benchmarks.audit RECTOOLS_PYTHON [--users 1000000]

RecTools needs older libraries than we do, so it has an environment of its own. Each contender runs in a new process.
"""

import argparse
import compileall
import json
import math
import tempfile
from pathlib import Path

import numpy as np

import evenhand as eh
from benchmarks.harness import in_new_process, print_table

K = 10

_OURS = """
import json, sys, time
import numpy as np, polars as pl
from evenhand import audit
lists, train, test = (pl.DataFrame(dict(np.load(f"{sys.argv[1]}/{name}.npz"))) for name in ("lists", "train", "test"))
wall, cpu = time.perf_counter(), time.process_time()
found = audit(lists, train=train, test=test, k=10, intervals=sys.argv[2] != "values", references=sys.argv[2] == "whole")
wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
values = [found[name] for name in ("precision", "recall", "ndcg", "hit_rate", "avg_popularity", "coverage")]
print(json.dumps([wall, cpu, time.process_time(), values]))
"""

_THEIRS = """
import json, sys, time
import numpy as np, pandas as pd
from rectools import metrics as m
lists, train, test = (
    pd.DataFrame(dict(np.load(f"{sys.argv[1]}/{name}.npz"))).rename(columns={"user": "user_id", "item": "item_id"})
    for name in ("lists", "train", "test")
)
catalog = np.flatnonzero(sum(np.bincount(t["item_id"], minlength=int(sys.argv[2])) for t in (lists, train, test)))
six = [m.Precision(10), m.Recall(10), m.NDCG(10, divide_by_achievable=True), m.HitRate(10), m.AvgRecPopularity(10),
       m.CatalogCoverage(10, normalize=True)]
wall, cpu = time.perf_counter(), time.process_time()
found = m.calc_metrics({str(n): metric for n, metric in enumerate(six)}, lists, test, train, catalog)
wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
print(json.dumps([wall, cpu, time.process_time(), [found[str(n)] for n in range(6)]]))
"""


def write_tables(folder: Path, n_users: int, n_items: int) -> None:
    """For each user 20 training, 2 test and 10 listed items, all distinct but for hits. The logs are in no order."""
    random = np.random.default_rng(0)
    quantiles = (np.arange(32) + random.random((n_users, 32))) / 32  # One draw from each 32nd of a long tail.
    by_popularity = (quantiles**3 * (n_items - 32)).astype(np.int32) + np.arange(32, dtype=np.int32)
    items = random.permutation(n_items).astype(np.int32)[random.permuted(by_popularity, axis=1)]
    hit = np.flatnonzero(random.random(n_users) < 0.3)
    items[hit, 22 + random.integers(K, size=len(hit))] = items[hit, 20]
    for name, columns in {"train": items[:, :20], "test": items[:, 20:22], "lists": items[:, 22:]}.items():
        rows = np.arange(columns.size) if name == "lists" else random.permutation(columns.size)
        table = {"user": rows // columns.shape[1], "item": columns.ravel()[rows].astype(np.int64)}
        np.savez(folder / name, **table, **({"rank": rows % K + 1} if name == "lists" else {}))


def compare(rectools: str, n_users: int, n_items: int, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        # In a process of its own, as a child's peak memory starts from its parent's.
        make = f"write_tables(Path({folder!r}), {n_users}, {n_items})"
        in_new_process("-c", f"from benchmarks.audit import Path, write_tables; {make}")
        contenders = {
            "RecTools, six metrics": lambda: in_new_process("-c", _THEIRS, folder, n_items, python=rectools),
            "evenhand, every value": lambda: in_new_process("-c", _OURS, folder, "values"),
            "evenhand, with intervals": lambda: in_new_process("-c", _OURS, folder, "intervals"),
            "evenhand, the whole audit": lambda: in_new_process("-c", _OURS, folder, "whole"),
        }
        taken = [{name: work() for name, work in contenders.items()} for _ in range(rounds)]
    best = {name: min((runs[name] for runs in taken), key=lambda run: run.seconds) for name in contenders}
    their_wall, their_cpu, _, their_values = json.loads(best["RecTools, six metrics"].output)
    rows = []
    for name, run in best.items():
        wall, cpu, process_cpu, values = json.loads(run.output)
        same = all(math.isclose(ours, theirs, rel_tol=1e-9) for ours, theirs in zip(values, their_values, strict=True))
        call = f"{wall:.3g} ({their_wall / wall:.1f}×)", f"{cpu:.3g} ({their_cpu / cpu:.1f}×)"
        process = f"{run.seconds:.3g}", f"{process_cpu:.3g}", f"{run.peak_gb:.2f}"
        rows.append([name, *call, *process, "yes" if same else f"no: {values}"])
    print(f"{n_users:,} users, {n_items:,} items\n")
    print_table(["", "call, s", "call, CPU s", "process, s", "process, CPU s", "peak GB", "same values"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rectools", help="The Python of an environment that has RecTools.")
    parser.add_argument("--users", type=int, default=1_000_000)
    asked = parser.parse_args()
    compileall.compile_dir(Path(eh.__file__).parent, quiet=1)  # As pip does, unless the install is editable.
    compare(asked.rectools, 20_000, 10_000, rounds=3)
    compare(asked.rectools, asked.users, 100_000, rounds=1)
