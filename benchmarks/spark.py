"""Batch lists against Spark ALS's `recommendForAllUsers`, and the rates for an estimate: python -m benchmarks.spark"""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from pyspark.ml.recommendation import ALSModel

import evenhand as eh
import evenhand.spark as ehs
from benchmarks.harness import DATA, print_table, timed
from evenhand.data.pairs import no_pairs
from evenhand.ranking.engine import Request, top_k
from evenhand.ranking.scorers import FactorScorer

FOLDER = DATA / "yardstick" / "gowalla"


def cluster_cpu_seconds() -> float:
    """Of this process and all below it: the driver, the executors and their Python workers."""
    children, ticks = dict[int, list[int]](), {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            fields = stat.read_text().rpartition(")")[2].split()
            children.setdefault(int(fields[1]), []).append(int(stat.parent.name))
            ticks[int(stat.parent.name)] = sum(map(int, fields[11:15]))
    family = [os.getpid()]
    for process in family:
        family += children.get(process, [])
    return sum(ticks[process] for process in family) / os.sysconf("SC_CLK_TCK")


def cost(work: Callable[[], Any]) -> tuple[float, float]:
    wall, cpu = time.perf_counter(), cluster_cpu_seconds()
    work()
    return time.perf_counter() - wall, cluster_cpu_seconds() - cpu


def computed(frame: Any) -> None:
    frame.write.format("noop").mode("overwrite").save()


def worst_scan_rate(n_users: int = 1024, n_items: int = 1_000_000, width: int = 72) -> float:
    """Pairs in a CPU second, where the items are too many for any cache and none can be skipped for its length."""
    vectors = np.random.default_rng(0).standard_normal((n_users + n_items, width), np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    scorer = FactorScorer(vectors[:n_users], vectors[n_users:])
    request = Request.everyone(no_pairs(scorer.shape), 10)
    top_k(scorer, request)
    return n_users * n_items / timed(lambda: top_k(scorer, request)).cpu_seconds


def main() -> None:
    with ehs.local_cluster(2, 2048) as spark:
        train, test = (spark.read.parquet(str(FOLDER / f"{name}.parquet")) for name in ("train", "test"))
        users, items = (
            spark.read.parquet(str(FOLDER / f"{side}_factors.parquet"))
            .selectExpr(f"int({side}) AS id", "cast(factors AS array<float>) AS features")
            .repartition(4)
            .cache()
            for side in ("user", "item")
        )
        # Spark has no public way to give its ALS factors, and both sides must rank the same ones.
        theirs = spark._jvm.org.apache.spark.ml.recommendation.ALSModel("als", 64, users._jdf, items._jdf)
        als = ALSModel(theirs.setUserCol("user").setItemCol("item").setBlockSize(4096))  # The default block size.
        model, fitted = ehs.import_model(als, train=train), []
        jobs = {
            "`recommend`": lambda: computed(model.recommend()),
            "`import_model`, then `recommend`": lambda: computed(ehs.import_model(als, train=train).recommend()),
            "`recommendForAllUsers(10)`": lambda: computed(als.recommendForAllUsers(10)),
        }
        # Each job's rounds follow one another: Spark ends a Python worker that has been idle for a minute.
        rows = [(name, *np.min([cost(work) for _ in range(2)], axis=0).tolist()) for name, work in jobs.items()]
        print_table(["Job, best of two", "Seconds", "CPU seconds"], rows)

        fitting = cost(lambda: fitted.append(model.repair(eh.Balance(strength=0.375))))
        lists = fitted[0].recommend().cache()
        rows = [("`repair`: balance at one strength", *fitting), ("`recommend`, repaired", *cost(lists.count))]
        n_rows = sum(frame.count() for frame in (train, test, lists))
        rows.append((f"`audit` of {n_rows:,} rows", *cost(lambda: ehs.audit(lists, train=train, test=test))))
        print_table(["Job, once", "Seconds", "CPU seconds"], rows)
    print(f"Worst-case scan: {worst_scan_rate():.3g} pairs in a CPU second.")


if __name__ == "__main__":
    main()
