"""Does the budget hold on the rows that follow? python -m benchmarks.backtest [NAME ...]

At each of ten cut-offs of a timed log, a default `run` gets the rows before it. The model that it ships, and that
model's unrepaired base, are graded on the next 5% of the log. Gini is that of the lists of all users known by then.
"""

import logging
import sys
from statistics import fmean, median

import numpy as np
import polars as pl

import evenhand as eh
from benchmarks.harness import DATA, print_table
from evenhand.io.readers.logs import Log, read_log

BUDGET, NEXT = 0.03, 0.05
CUT_OFFS = np.linspace(0.5, 0.95, 10)
LOGS = {
    "online-retail": (eh.File(DATA / "online-retail/invoices.parquet", item_column="StockCode"), False),
    "complete-journey": (eh.File(DATA / "complete-journey/transactions.parquet", user_column="household_id"), True),
    "amazon-grocery": (DATA / "amazon-grocery/timestamps_partial.parquet", False),
    "retailrocket": (DATA / "retailrocket/events.parquet", False),
}
"""Each file, and whether it is run with repeats."""


def graded_later(log: Log, share: float) -> dict[str, float]:
    times = log.positives["timestamp"].sort()
    cut_off, end = (times[min(int(at * len(times)), len(times) - 1)] for at in (share, share + NEXT))
    history, following = log.before(cut_off), eh.split(log.before(end), test_from=cut_off, valid=0).test
    done = eh.run(history, max_loss=BUDGET)
    users = pl.concat([done.model.data.users.labels, following["user"]]).unique().sort()
    before, after = (
        eh.audit(model.recommend(users), train=history, test=following, references=False)
        for model in (done.model.unrepaired, done.model)
    )
    found = {"strength": done.record.strength, "refused": not done.passed, "gini_fall": before["gini"] - after["gini"]}
    for who, metric in (("", "ndcg"), ("light_", "light_ndcg")):
        loss = after.loss(before, metric)
        found |= {f"{who}loss": loss.value or 0, f"{who}broken": (loss.low or 0) > BUDGET}
    return found


def summary(name: str, runs: list[dict[str, float]]) -> list[str]:
    def mean(column: str) -> float:
        return fmean(run[column] for run in runs)

    def count(column: str) -> str:
        return f"{sum(bool(run[column]) for run in runs)} of {len(runs)}"

    def loss(column: str) -> str:
        return f"{mean(column):+.1%} / {median(run[column] for run in runs):+.1%}"

    losses = loss("loss"), count("broken"), loss("light_loss"), count("light_broken")
    return [name, count("strength"), *losses, f"{mean('gini_fall'):.3f}", count("refused")]


if __name__ == "__main__":
    logging.getLogger("evenhand").setLevel(logging.ERROR)
    results = {}
    for name in sys.argv[1:] or LOGS:
        log = read_log(LOGS[name][0], eh.EventRule(repeats=LOGS[name][1]))
        results[name] = []
        for share in CUT_OFFS:
            results[name].append(found := graded_later(log, share))
            print(name, f"{share:.0%}", {key: round(value, 3) for key, value in found.items()}, file=sys.stderr)
    results["all"] = [run for runs in results.values() for run in runs]
    header = (
        "Log",
        "Repaired",
        "Loss, mean / median",
        "Clearly broken",
        "Light users' loss",
        "Clearly broken",
        "Fall in Gini",
        "Exit 1",
    )
    print_table(header, [summary(name, runs) for name, runs in results.items()])
