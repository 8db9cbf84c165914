"""Later users, items and interactions, and how a dataset's codes move to make room for them."""

import logging
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes, Mask
from evenhand.data.alignment import aligned, id_column, overlaid
from evenhand.data.dataset import Dataset
from evenhand.data.events import Events
from evenhand.data.ids import Ids
from evenhand.data.pairs import pair_keys, pair_matrix, row_codes
from evenhand.io.readers.factors import Factors
from evenhand.io.readers.logs import Log, distinct_pairs
from evenhand.io.sources import Side


@dataclass(frozen=True, eq=False)
class DatasetUpdate:
    before: Dataset
    after: Dataset
    vectors: dict[Side, Factors] = field(default_factory=dict)
    """Ids and factors that the caller supplies, for an imported model."""

    @classmethod
    def of(
        cls,
        before: Dataset,
        log: Log | None = None,
        users: pl.DataFrame | None = None,
        items: pl.DataFrame | None = None,
        vectors: dict[Side, Factors] | None = None,
    ) -> Self:
        """From tables that are already read. A side table's rows replace what was known, column by column."""
        nothing = pl.DataFrame({"user": before.users.labels.clear(), "item": before.items.labels.clear()})
        vectors, log, events = vectors or {}, log or Log(nothing, None, before.rule), before.events
        rejected = distinct_pairs(before.rejected, log.rejected)

        def ids(side: Side, known: Ids, table: pl.DataFrame | None) -> Ids:
            more = [log.positives[side], *id_column(table), *([vectors[side].ids] if side in vectors else [])]
            return Ids.of_tables(
                known.labels.alias(side), *more, *([rejected[side]] if side == "user" and rejected is not None else [])
            )

        user_ids, item_ids = ids("user", before.users, users), ids("item", before.items, items)
        moved = user_ids.codes(before.users.labels)[events.users], item_ids.codes(before.items.labels)[events.items]
        added = user_ids.codes(log.positives["user"]), item_ids.codes(log.positives["item"])
        known = pl.DataFrame({"pair": pair_keys(*moved), **events.details})
        rows = _with_later(known, log.positives.with_columns(pair=pair_keys(*added)))
        keys, shape = rows["pair"].to_numpy(), (len(user_ids), len(item_ids))
        after = replace(
            before,
            users=user_ids,
            items=item_ids,
            events=Events.of_rows(
                (keys >> 32).astype(np.int32), keys.astype(np.int32), rows, shape, repeats=log.rule.repeats
            ),
            rejected=rejected,
            rule=log.rule,
            user_table=_merged(before.user_table, before.users, users, user_ids),
            item_table=_merged(before.item_table, before.items, items, item_ids),
        )
        update = cls(before, after, vectors)
        new = update.carry("item", before.item_counts) == 0
        return replace(update, after=after.with_trials(new, update.later("item"), log.non_clicks))

    @cached_property
    def codes(self) -> dict[Side, Codes]:
        """The new code of each earlier user and item."""
        before, after = self.before, self.after
        return {"user": after.users.codes(before.users.labels), "item": after.items.codes(before.items.labels)}

    def carry(self, side: Side, values: Array, fill: float = 0) -> Array:
        """A row for each earlier user or item, moved to its new code. The later ones get `fill`."""
        moved = np.full((self.after.shape[side == "item"], *values.shape[1:]), fill, values.dtype)
        moved[self.codes[side]] = values
        return moved

    def carry_pairs(self, matrix: csr_array) -> csr_array:
        users, items = self.codes["user"][row_codes(matrix)], self.codes["item"][matrix.indices]
        return pair_matrix(users, items, self.after.shape, matrix.data)

    def later(self, side: Side) -> Mask:
        """Who was not known before."""
        return self.carry(side, np.zeros(len(self.codes[side]), np.bool_), True)

    def with_new_events(self, side: Side) -> Mask:
        before, after = (
            np.diff(data.events.indptr) if side == "user" else np.bincount(data.events.items, minlength=len(data.items))
            for data in (self.before, self.after)
        )
        return np.asarray(self.carry(side, before) < after)


def _with_later(known: pl.DataFrame, later: pl.DataFrame) -> pl.DataFrame:
    """Both tables' events, in the columns of `known`. An event that is in both counts once, as `later` has it."""
    if later.is_empty():
        return known
    identity = [name for name in ("timestamp", "counted_as") if name in known.columns and name in later.columns]
    touched = known["pair"].is_in(later["pair"].implode())
    old, new = (
        rows.with_columns(copy=pl.int_range(pl.len()).over("pair", *identity))
        for rows in (known.filter(touched), later)
    )
    keys = ["pair", "copy", *identity]
    missing = [name for name in known.columns if name not in later.columns]
    if missing:
        new = new.join(old, on=keys, how="anti", maintain_order="left")
    else:
        old = old.join(new, on=keys, how="anti", maintain_order="left")
    usual = {"timestamp": pl.col("timestamp").max(), "weight": pl.col("weight").median()}
    usual |= {"rating": pl.col("rating").mean(), "counted_as": pl.lit("", pl.String)}
    if "timestamp" in missing and len(new):
        logging.getLogger("evenhand").warning("The later rows have no times, so they get the model's latest one.")
    new = new.with_columns(pl.lit(known.select(usual[name]).to_series()).first().alias(name) for name in missing)
    return pl.concat(
        [rows.select(known.columns) for rows in (known.filter(~touched), old, new)], how="vertical_relaxed"
    )


def _merged(known: pl.DataFrame | None, old: Ids, given: pl.DataFrame | None, ids: Ids) -> pl.DataFrame | None:
    kept = None if known is None else aligned(known.select(old.labels.alias(""), pl.all()), ids)
    return overlaid(kept, given, ids)
