"""Twenty rounds of the feedback loop on MovieLens-1M: no repair, gen and balance. About three CPU minutes a seed."""

from typing import Any

import evenhand as eh
from benchmarks.harness import DATA, print_table
from evenhand.experiments.simulation.result import TERMS, over_seeds
from evenhand.report.page import cell


def show(result: Any) -> None:
    first, *others = result.policies
    rows = []
    for name in TERMS:
        row = [f"`{name}`", cell(over_seeds(result.rounds.filter(policy=first, round=1)[name])).text]
        row += [cell(result.final(policy)[name]).text for policy in result.policies]
        rows.append(row + [cell(result.final(policy, against=first)[name], signed=True).detail for policy in others])
    print_table(["", f"{first}, round 1", *result.policies, *(f"{policy} less {first}" for policy in others)], rows)


def main() -> None:
    folder, als = DATA / "ml-1m", eh.ALS(factors=32)
    policies = [als, (als, "gen"), (als, "balance")]
    show(eh.simulate(folder / "interactions.parquet", policies, items=folder / "items.parquet", max_loss=0.03, seeds=4))


if __name__ == "__main__":
    main()
