"""One policy in one world, round after round."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes, Mask
from evenhand.data.groups import whole_share
from evenhand.data.pairs import column_counts, keep_pairs, no_pairs, positions, row_codes, union
from evenhand.data.splitting.held_out import HeldOut
from evenhand.evaluation.evaluator import Evaluator
from evenhand.evaluation.metrics import gini, ratio
from evenhand.experiments.simulation.world import World
from evenhand.models.trainer import Trainer
from evenhand.ranking.engine import Request
from evenhand.repairs.context import RepairContext
from evenhand.repairs.repair import Repair

_AUDITED = ("gini", "reo", "coverage", "head_share")


@dataclass(eq=False)
class Row:
    """One row of slots. Its settings and strength are chosen in the first round, and kept for each later training."""

    world: World
    trainer: Trainer
    repair: Repair | None
    k: int
    strength: float | None = None
    chosen: dict[str, Any] = field(default_factory=dict)
    """What the first round settled on."""

    def lists(self, log: csr_array, seen: csr_array, known: Mask, arrivals: Mask | None = None) -> Codes:
        """Train on the items `known`, and rank them; or, given `arrivals`, rank only those."""
        world, first = self.world, not self.chosen
        judged = known if arrivals is None else world.trial_items & first
        data, items = world.view(log, known if arrivals is None else known | arrivals | judged)
        valid = keep_pairs(world.valid, judged[world.valid.indices])[:, items] if first else None
        valid = valid if valid is not None and valid.nnz else None
        pool = None if arrivals is None else np.flatnonzero(arrivals[items]).astype(np.int32)
        model, left_out = self.trainer.learn(data, valid), seen[:, items]
        if first:
            self.trainer, self.chosen = model.recipe.build(), {"model": vars(model.recipe)}
        if pool is not None:
            model.require_scores(pool)
        if self.repair is not None:
            # A repair that counted on the pairs that users have passed over would take the same slots away twice.
            context = RepairContext(model, self.k, self.k, pool, refit=not first, seen=None if first else left_out)
            model = (
                self.repair.learn(context, None if valid is None else HeldOut(valid))
                if self.strength is None
                else self.repair.apply(context, self.strength)
            )
            assert model.repair is not None
            self.repair, self.strength = model.recipe.build(), model.repair.strength
            self.chosen |= {"repair": vars(model.recipe), "strength": self.strength}
        ranked = model.rank(Request.everyone(left_out, self.k, pool)).items
        return np.where(ranked >= 0, items[ranked], np.int32(-1))


class Round(NamedTuple):
    metrics: dict[str, float | None]
    cohorts: pl.DataFrame


def play(world: World, main: Row, shelf: Row | None) -> Iterator[Round]:
    log, seen = world.history, union(world.history, world.valid)
    earlier_clicks = 0
    for round_ in range(1, world.conditions.rounds + 1):
        on_sale, arrivals = world.arrival <= round_, world.arrival == round_
        with nullcontext() if round_ == 1 else _warnings_only():
            known = on_sale if shelf is None else on_sale & ~arrivals
            rows = [main.lists(log, seen, known), *([shelf.lists(log, seen, known, arrivals)] if shelf else [])]
        looked, clicked = (
            union(no_pairs(log.shape), *pairs)
            for pairs in zip(*(world.browse(lists, round_, n) for n, lists in enumerate(rows)), strict=True)
        )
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


@contextmanager
def _warnings_only() -> Iterator[None]:
    """Each training would say again which content it reads."""

    def is_warning(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.WARNING

    logger = logging.getLogger("evenhand")
    logger.addFilter(is_warning)
    try:
        yield
    finally:
        logger.removeFilter(is_warning)


def _audited(world: World, page: Codes, log: csr_array, seen: csr_array, on_sale: Mask) -> dict[str, float | None]:
    """The audit's own metrics, with the wanted pairs that could still be shown as the test data."""
    truth = world.data.train
    still_open = keep_pairs(truth, positions(seen, row_codes(truth), truth.indices) < 0)
    pool = np.flatnonzero(on_sale).astype(np.int32)
    evaluator = Evaluator.of(world.data.with_pairs(log), still_open, k=page.shape[1], seen=seen, pool=pool)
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
