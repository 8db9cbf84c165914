"""Twenty rounds of the feedback loop: python -m benchmarks.simulate [ml-1m | kuairec] [SEEDS] [POLICY ...]"""

import logging
import sys

import evenhand as eh
from benchmarks.harness import DATA, print_table
from evenhand.report.page import cell

METRICS = ("total_clicks", "gini", "reo", "new_reach", "new_reach_min20", "new_unclicked")


def main(name="ml-1m", seeds="2", *names):
    folder, policies = DATA / name, {}
    for policy in names or ("als", "als+gen", "als+balance", "blend+balance"):
        model, _, repair = policy.partition("+")
        policies[policy] = eh.ALS(factors=32) if model == "als" else model, repair or None
    items = folder / "items.parquet" if name == "ml-1m" else None
    log = folder / ("interactions.parquet" if name == "ml-1m" else "likes.parquet")
    result = eh.simulate(log, policies, items=items, max_loss=0.03, seeds=int(seeds))
    rows = [[f"`{policy}`", *(cell(result.final(policy)[one]).text for one in METRICS)] for policy in policies]
    print_table([name, *(f"`{one}`" for one in METRICS)], rows)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    main(*sys.argv[1:])
