"""The size of a run's report and the time to write it, from a small marketplace to a million users."""

import logging
from functools import partial

import polars as pl

import evenhand as eh
from benchmarks.harness import print_table, timed
from evenhand.report import run_page

SIZES = (5_000, 2_000, 0), (1_000_000, 100_000, 0), (100_000, 100_000, 20_000)
"""Users, items and seller groups."""


def main() -> None:
    logging.getLogger("evenhand").setLevel(logging.ERROR)
    rows = []
    for users, items, sellers in SIZES:
        market = eh.marketplace(users, items, max(150_000, 3 * users))
        table = market.items.with_columns(seller=pl.col("item") % sellers) if sellers else market.items
        method = {"model": "popular", "repair": "head-penalty", "strength": 0.5}
        run = eh.run(market.interactions, items=table, item_group="seller" if sellers else None, **method)
        timing = timed(partial(run_page, run))
        size = round(len(timing.result.encode()) / 1000)
        rows.append([f"{users:,}", f"{items:,}", f"{sellers or 2:,}", size, round(timing.cpu_seconds, 2)])
    print_table(["Users", "Items", "Item groups", "KB", "CPU seconds"], rows)


if __name__ == "__main__":
    main()
