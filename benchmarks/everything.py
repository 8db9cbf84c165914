"""Every feature through Python and through the command line, at 1x and 10x size, with peak memory.

python -m benchmarks.everything [--users 2000] [--only TEXT]...

The inputs are synthetic, and nothing was tuned to them. Python times are warm; command-line times are whole processes.
Models that have epochs train for two, and repairs other than the default take a fixed strength, so that the two sizes
do the same work. Peers that need an environment of their own have their own commands; see docs/benchmarks.md.
"""

import argparse
import logging
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from implicit.cpu.bpr import BayesianPersonalizedRanking
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

import evenhand as eh
from benchmarks.harness import in_new_process, print_table, timed
from evenhand import registry
from evenhand.data.tables import read_interactions
from evenhand.threads import worker_count


class Feature(NamedTuple):
    name: str
    python: Callable[[], object]
    command: list[object] | None
    peer: Callable[[], object] | None = None


def features(folder: Path, users: int) -> Iterator[Feature]:
    market = eh.marketplace(users, users // 2, 25 * users, seed=users)
    log, items, stored, lists, out = (
        folder / name for name in ("log.csv", "items.csv", "base", "lists.parquet", "out")
    )
    train, valid, test = (folder / f"{part}.parquet" for part in ("train", "valid", "test"))
    market.interactions.write_csv(log)
    market.items.drop("title", "seller").write_csv(items)
    eh.split(log).save(folder)
    base = eh.ALS(factors=64).fit(train)
    base.save(stored)
    base.recommend().write_parquet(lists)
    seen, threads = csr_matrix(base.data.train), {"num_threads": worker_count()}
    with threadpool_limits(1, "blas"):
        als = AlternatingLeastSquares(64, 30, 10, iterations=10, **threads)
        ranker = AlternatingLeastSquares(**threads)
    ranker.user_factors, ranker.item_factors = base.scorer.vectors
    peers = {
        "als": lambda: als.fit(seen, show_progress=False),
        "bpr": lambda: BayesianPersonalizedRanking(63, iterations=50, **threads).fit(seen, show_progress=False),
    }

    yield Feature("read", lambda: read_interactions(log), None)
    yield Feature("split", lambda: eh.split(log), ["split", log, "--out", out / "split"])
    for name in registry.MODELS:
        method = registry.method_class(name)
        settings = {"als": {"factors": 64}, "bpr": {"epochs": 50}}.get(name, {"epochs": 2})
        settings = {key: value for key, value in settings.items() if key in method.model_fields}
        assignments = [f"--set={key}={value}" for key, value in settings.items()]
        yield Feature(
            f"train {name}",
            partial(method(**settings).fit, train, items=items),
            ["train", name, "--train", train, "--items", items, *assignments, "--out", out / "model"],
            peers.get(name),
        )
    for name in registry.REPAIRS:
        control = {"max_loss": 0.03} if name == "balance" else {"strength": 0.3}
        options = [f"--{key.replace('_', '-')}={value}" for key, value in control.items()]
        yield Feature(
            f"repair {name}",
            partial(registry.method_class(name)(**control).fit, base, valid),
            ["repair", name, stored, "--valid", valid, *options, "--out", out / "model"],
        )
    yield Feature(
        "recommend",
        base.recommend,
        ["recommend", stored, "--out", out / "lists.parquet"],
        lambda: ranker.recommend(np.arange(seen.shape[0]), seen),
    )
    audit = ["audit", lists, "--train", train, "--test", test]
    yield Feature("audit", lambda: eh.audit(lists, train=train, test=test), audit)
    page = out / "report.html"
    yield Feature("report", lambda: eh.audit(lists, train=train, test=test).to_html(page), [*audit, "--html", page])
    yield Feature("export", lambda: base.export(out / "export"), ["export", stored, "--out", out / "export"])
    later = ["update", stored, "--interactions", valid, "--out", out / "model"]
    yield Feature("update", lambda: eh.update(base, interactions=valid), later)
    yield Feature("run", lambda: eh.run(log, out=out / "run"), ["run", log, "--out", out / "run"])


def measured(feature: Feature, *, warm_up: bool) -> list[object]:
    if warm_up:
        feature.python()
    seconds = timed(feature.python).seconds
    process = None if feature.command is None else in_new_process("-m", "evenhand", *feature.command)
    with threadpool_limits(1, "blas"):
        peer = "" if feature.peer is None else f"{timed(feature.peer).seconds / seconds:.1f}x"
    return [f"{seconds:.3f}", "" if process is None else f"{process.seconds:.1f} ({process.peak_gb:.2f})", peer]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=2000, help="At 1x. Items are half as many, and rows 25 times.")
    parser.add_argument("--only", action="append", help="Only features whose name holds this.")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    rows: dict[str, list[object]] = {}
    for scale in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            for feature in features(Path(folder), scale * arguments.users):
                if any(text in feature.name for text in arguments.only or [""]):
                    rows.setdefault(feature.name, [feature.name]).extend(measured(feature, warm_up=scale == 1))
    columns = "Python, s", "Command, s (GB)", "Against implicit"
    print_table(["Feature", *(f"{scale}: {name}" for scale in ("1x", "10x") for name in columns)], list(rows.values()))


if __name__ == "__main__":
    main()
