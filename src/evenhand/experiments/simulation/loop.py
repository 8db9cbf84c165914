"""One policy in one world, round after round."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes, Mask
from evenhand.data.groups import whole_share
from evenhand.data.pairs import column_counts, no_pairs, positions, row_codes, union
from evenhand.evaluation.evaluator import Evaluator
from evenhand.evaluation.metrics import gini, ratio
from evenhand.experiments.simulation.row import Row
from evenhand.experiments.simulation.world import World, as_table
from evenhand.progress import notes_held_back

_AUDITED = ("gini", "reo", "coverage", "head_share")


class Round(NamedTuple):
    metrics: dict[str, float | None]
    cohorts: pl.DataFrame


def play(world: World, main: Row, shelf: Row | None) -> Iterator[Round]:
    log = seen = world.history
    earlier_clicks = 0
    for round_ in range(1, world.conditions.rounds + 1):
        on_sale, arrivals = world.arrival <= round_, world.arrival == round_
        with nullcontext() if round_ == 1 else notes_held_back():
            known = on_sale if shelf is None else on_sale & ~arrivals
            rows = [main.lists(known, seen, world.validation(seen, round_))]
            if shelf is not None:
                rows.append(shelf.lists(on_sale | world.trial_items, seen, world.trial_wants, arrivals))
        looked, clicked = (
            union(no_pairs(log.shape), *pairs)
            for pairs in zip(*(world.browse(lists, round_, n) for n, lists in enumerate(rows)), strict=True)
        )
        looks = as_table(looked).with_columns(click=positions(clicked, row_codes(looked), looked.indices) >= 0)
        for row in filter(None, (main, shelf)):
            row.observe(looks)
        page = np.hstack(rows)
        audited = _audited(world, page, log, seen, on_sale)
        log, seen = union(log, clicked), union(seen, clicked if world.conditions.repeats else looked)
        earlier_clicks += clicked.nnz
        counts, slots = column_counts(log), np.bincount(page[page >= 0], minlength=len(on_sale))
        new = on_sale & (world.arrival > 0)
        metrics = {
            "clicks": clicked.nnz / len(page),
            "total_clicks": earlier_clicks / len(page),
            **audited,
            "log_gini": float(gini(counts[on_sale][None])[0]),
            **_reach(counts[new], world.audience[new]),
        }
        yield Round(metrics, _cohorts(world, new, slots, column_counts(clicked), counts))


def _audited(world: World, page: Codes, log: csr_array, seen: csr_array, on_sale: Mask) -> dict[str, float | None]:
    """The audit's own metrics, with the wanted pairs that could still be shown as the test data."""
    pool = np.flatnonzero(on_sale).astype(np.int32)
    evaluator = Evaluator.of(
        world.data.with_pairs(log), world.still_wanted(seen), k=page.shape[1], seen=seen, pool=pool
    )
    # A short main list leaves a hole before the shelf, and the audit takes a list to end at its first.
    values = evaluator.values(np.take_along_axis(page, np.argsort(page < 0, axis=1, kind="stable"), axis=1))
    return {name: values[name] for name in _AUDITED}


def _reach(clicks: Array, audience: Array) -> dict[str, float | None]:
    """An item's reach is the share of the users who want it that have clicked it."""
    reach = np.sort(ratio(clicks, audience)[audience > 0])
    worst = reach[: whole_share(0.2, len(reach))]
    parts = {"new_reach": reach, "new_reach_min20": worst, "new_unclicked": reach == 0}
    return {name: float(part.mean()) if len(part) else None for name, part in parts.items()}


def _cohorts(world: World, new: Mask, slots: Array, clicks: Array, so_far: Array) -> pl.DataFrame:
    columns = {"cohort": world.arrival, "slots": slots, "clicks": clicks, "reach": ratio(so_far, world.audience)}
    return (
        pl.DataFrame(columns, nan_to_null=True)
        .filter(new)
        .group_by("cohort")
        .agg(pl.len().alias("items"), pl.col("slots", "clicks", "reach").mean(), shown=(pl.col("slots") > 0).mean())
        .sort("cohort")
    )
