"""Every feature through Python and through the command line, at 1x and 10x size, with peak memory.

python -m benchmarks.everything [--users 2000] [--only TEXT]... [--peer PYTHON]...

The inputs are synthetic, and nothing was tuned to them. Python times are warm; command-line times are whole processes.
Models that have epochs train for two, and repairs other than the default take a fixed strength, so that the two sizes
do the same work. Each peer of `peer_jobs` is looked for here and in each --peer, and the fastest is shown.
"""

import argparse
import compileall
import logging
import math
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import numpy as np
import polars as pl
from scipy.sparse import csr_matrix, save_npz

import evenhand as eh
from benchmarks.harness import Process, in_new_process, print_table
from benchmarks.peer_jobs import FEATURES, best_call
from benchmarks.service import running
from evenhand import registry
from evenhand.data.dataset import Dataset

_PEER_LIMIT = 30
"""Seconds."""
_ALS = {"factors": 64, "regularization": 30, "alpha": 10}
_READ_CONTENT = "content-knn", "deepmusic", "dropoutnet", "heater"
_IMPORTS = [f"import numpy, scipy.sparse, polars{more}" for more in ("", ", numba", ", numba, torch")]
_JOBS = Path(__file__).with_name("peer_jobs.py")


class Feature(NamedTuple):
    name: str
    python: Callable[[], object]
    command: list[object] | None


def features(folder: Path, users: int) -> Iterator[Feature]:
    market = eh.marketplace(users, users // 2, 25 * users, seed=users)
    log, items, stored, lists, out = (
        folder / name for name in ("log.csv", "items.csv", "base", "lists.parquet", "out")
    )
    train, valid, test = (folder / f"{part}.parquet" for part in ("train", "valid", "test"))
    market.interactions.write_csv(log)
    market.items.drop("title", "seller").write_csv(items)
    eh.split(log, "random").save(folder)
    base = eh.ALS(**_ALS).fit(train)
    base.save(stored)
    base.recommend().write_parquet(lists)
    save_npz(folder / "seen.npz", csr_matrix(base.data.train), compressed=False)
    vectors = dict(zip(("users", "items"), base.scorer.vectors, strict=True))
    np.savez(folder / "factors.npz", **vectors, groups=base.data.item_groups.labels)

    yield Feature("read", lambda: Dataset.read(log), None)
    yield Feature("split", lambda: eh.split(log, "random"), ["split", log, "--by", "random", "--out", out / "split"])
    for name in registry.MODELS:
        method = registry.method_class(name)
        settings = {"als": _ALS, "bpr": {"epochs": 50}}.get(name, {"epochs": 2})
        settings = {key: value for key, value in settings.items() if key in method.model_fields}
        assignments = [f"--set={key}={value}" for key, value in settings.items()]
        content = {"items": items} if name in _READ_CONTENT else {}
        assignments += [f"--{key}={value}" for key, value in content.items()]
        yield Feature(
            f"train {name}",
            partial(method(**settings).fit, train, **content),
            ["train", name, "--train", train, *assignments, "--out", out / "model"],
        )
    for name in registry.REPAIRS:
        control = {"max_loss": 0.03} if name == "balance" else {"strength": 0.3}
        options = [f"--{key.replace('_', '-')}={value}" for key, value in control.items()]
        yield Feature(
            f"repair {name}",
            partial(registry.method_class(name)(**control).fit, base, valid),
            ["repair", name, stored, "--valid", valid, *options, "--out", out / "model"],
        )
    yield Feature("recommend", base.recommend, ["recommend", stored, "--out", out / "lists.parquet"])
    for feature in FEATURES["fairdiverse"]:
        method = registry.method_class(name := feature.split()[-1])
        settings = {"providers": "groups"} if "providers" in method.model_fields else {}
        (repaired := method(strength=0.25, **settings).fit(base)).save(folder / name)
        yield Feature(feature, repaired.recommend, ["recommend", folder / name, "--out", out / "lists.parquet"])
    values = partial(eh.audit, lists, train=train, test=test, intervals=False, references=False)
    yield Feature("audit values", values, None)
    audit = ["audit", lists, "--train", train, "--test", test]
    yield Feature("audit", lambda: eh.audit(lists, train=train, test=test), audit)
    page = out / "report.html"
    yield Feature("report", lambda: eh.audit(lists, train=train, test=test).to_html(page), [*audit, "--html", page])
    yield Feature("export", lambda: base.export(out / "export"), ["export", stored, "--out", out / "export"])
    later = ["update", stored, "--interactions", valid, "--out", out / "model"]
    yield Feature("update", lambda: eh.update(base, interactions=valid), later)
    shown = folder / "shown.parquet"
    base.recommend().with_columns(click=pl.col("user") % 50 == 0).write_parquet(shown)
    groups, by_category = {"items": items, "item_group": "category"}, ["--items", items, "--item-group", "category"]
    yield Feature("exposure", partial(eh.exposure, shown, **groups), ["exposure", shown, *by_category])
    floors = {"Garden": 0.25}
    floored = ["repair", "balance", stored, *by_category, "--floor", "Garden=25%", "--out", out / "model"]
    yield Feature("repair to a floor", partial(eh.Balance(floors=floors).fit, base, **groups), floored)
    pacer, some = eh.Pacer(base, **groups, floors=floors), base.data.users.labels[:1_000].to_list()
    yield Feature("pacer, 1,000 lists", lambda: list(map(pacer.recommend, some)), None)
    serve = ["-m", "evenhand", "serve", stored, *by_category, "--floor", "Garden=25%"]

    def over_http() -> None:
        with httpx.Client(base_url=address(), trust_env=False) as client:
            for user in some:
                client.post("/recommend", json={"user": user}).raise_for_status()

    with ExitStack() as stack:
        address = cache(lambda: stack.enter_context(running(serve, folder)))
        yield Feature("serve, 1,000 lists", over_http, None)
    yield Feature("run", lambda: eh.run(log, out=out / "run"), ["run", log, "--out", out / "run"])


def best_process(*command: object, **options: Any) -> Process:
    first = in_new_process(*command, **options)
    return first if first.seconds > 3 else min(first, *(in_new_process(*command, **options) for _ in range(2)))


def beside(ours: float, theirs: dict[str, float]) -> str:
    if not theirs:
        return ""
    library = min(theirs, key=theirs.__getitem__)
    if math.isinf(theirs[library]):
        return f"over {int(_PEER_LIMIT / ours):,}× {library}"
    return f"{theirs[library] / ours:,.1f}× {library}"


def measured(feature: Feature, folder: Path, pythons: dict[str, str]) -> list[object]:
    call, calls, processes = best_call(feature.python), {}, {}
    process = None if feature.command is None else best_process("-m", "evenhand", *feature.command)
    for library, python in pythons.items():
        if feature.name in FEATURES[library]:
            job = _JOBS, library, feature.name, folder
            calls[library] = processes[library] = best_process(
                *job, "process", python=python, limit=_PEER_LIMIT
            ).seconds
            if math.isfinite(processes[library]):
                calls[library] = float(in_new_process(*job, "call", python=python).output.split()[-1])
    row = [f"{call:.3g}", beside(call, calls)]
    if process is None:
        return [*row, "", ""]
    return [*row, f"{process.seconds:.2f} ({process.peak_gb:.2f})", beside(process.seconds, processes)]


def peers_in(pythons: list[str]) -> dict[str, str]:
    """The first Python that has each library."""
    ask = f"from importlib.util import find_spec; print(*filter(find_spec, {list(FEATURES)}))"
    return {
        name: python for python in pythons[::-1] for name in in_new_process("-c", ask, python=python).output.split()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=2000, help="At 1x. Items are half as many, and rows 25 times.")
    parser.add_argument("--only", action="append", help="Only features whose name holds this.")
    parser.add_argument(
        "--peer", action="append", default=[], help="A Python that has RecTools, LensKit or FairDiverse."
    )
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    compileall.compile_dir(Path(eh.__file__).parent, quiet=1)  # As pip does, unless the install is editable.
    pythons = peers_in([sys.executable, *arguments.peer])
    print(f"Peers: {', '.join(pythons)}. Not found: {', '.join(FEATURES.keys() - pythons) or 'none'}.\n")
    starts = {"evenhand --help": ["-m", "evenhand", "--help"]} | {code: ["-c", code] for code in _IMPORTS}
    print_table(
        ["Process", "Seconds"], [[f"`{name}`", f"{best_process(*run).seconds:.2f}"] for name, run in starts.items()]
    )
    for scale in (1, 10):
        with tempfile.TemporaryDirectory() as name:
            rows = [
                [feature.name, *measured(feature, Path(name), pythons)]
                for feature in features(Path(name), scale * arguments.users)
                if any(text in feature.name for text in arguments.only or [""])
            ]
        print_table([f"{scale}x", "Python, s", "Against the peer", "Command, s (GB)", "Against the peer"], rows)


if __name__ == "__main__":
    main()
