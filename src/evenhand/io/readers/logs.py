"""Read a log of interactions into its positives, its rejections and its non-clicks."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Self

import numpy as np
import polars as pl

from evenhand.errors import InputError
from evenhand.io.columns import NO_COLUMN, Wanted, listed, named
from evenhand.io.formats.opening import open_table
from evenhand.io.id_cells import clean_ids, is_blank
from evenhand.io.item_cells import one_item_a_row
from evenhand.io.readers.event_rule import EventRule, Verdicts
from evenhand.io.sources import Source
from evenhand.io.table import Table
from evenhand.io.times import timestamps

COLUMNS = ("user", "item", "rating", "timestamp", "counted_as", "weight", "value")
"""Those of a log that has been read, and so of a split's files."""
_logger = logging.getLogger("evenhand")


@dataclass(frozen=True, eq=False)
class Log:
    positives: pl.DataFrame
    """A row for each positive event: `user, item` and those others of `COLUMNS` that the log has, with no gaps."""
    rejected: pl.DataFrame | None = None
    """`user, item[, timestamp]` of what was rated low, disliked or returned."""
    rule: EventRule = field(default_factory=EventRule)
    non_clicks: pl.DataFrame | None = None
    """`user, item` of the rows whose label or kind is neither."""

    @classmethod
    def joined(cls, logs: Sequence[Log]) -> Self:
        """With the first one's rule, and the columns that all have."""
        rejected = [log.rejected for log in logs if log.rejected is not None]
        return cls(stacked([log.positives for log in logs]), stacked(rejected) if rejected else None, logs[0].rule)

    @property
    def has_times(self) -> bool:
        return "timestamp" in self.positives.columns

    def before(self, time: datetime) -> Self:
        rejected, earlier = self.rejected, pl.col("timestamp") < time
        if rejected is not None and "timestamp" in rejected.columns:
            rejected = rejected.filter(earlier)
        return replace(self, positives=self.positives.filter(earlier), rejected=rejected, non_clicks=None)


type LogSource = Source | Log


def stacked(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """The columns that all the frames with rows have."""
    filled = [frame for frame in frames if len(frame)] or frames[:1]
    shared = [name for name in filled[0].columns if all(name in frame.columns for frame in filled)]
    return filled[0] if len(filled) == 1 else pl.concat([f.select(shared) for f in filled], how="vertical_relaxed")


def distinct_pairs(*tables: pl.DataFrame | None) -> pl.DataFrame | None:
    """The distinct pairs of some tables; None where there is none."""
    filled = [table.select("user", "item") for table in tables if table is not None and len(table)]
    return stacked(filled).unique(maintain_order=True) if filled else None


def read_log(source: LogSource, rule: EventRule | None = None, what: str = "the interactions") -> Log:
    """The log that a job starts from. It must have positives, and every column that the rule asks for."""
    if isinstance(source, Log):
        return source
    rule = rule or EventRule.of(source)
    table = _opened(source, rule, what)
    if not _is_read(table):
        for role in ("label", "event", "weight"):
            name = table.wanted.option(role)
            if name is not None and name.casefold() != NO_COLUMN and not named(table.columns, name):
                raise InputError(f"{table.name}: there is no column {name!r} among {listed(table.columns)}.")
        if rule.events is not None and table.find("event") is None:
            raise InputError("`events` needs a column with the kind of each event. Name it with `event_column`.")
    log = _read(table, rule, times=True, may_be_empty=False)
    if log.positives.is_empty():
        raise InputError(f"{table.name}: no row is a positive. Check the labels, kinds, ratings and `min_rating`.")
    return log


def read_more(source: LogSource, rule: EventRule, what: str, *, times: bool = True) -> Log:
    """Further rows, such as held-out ones, by the rule of the first. There may be none, and fewer columns."""
    if isinstance(source, Log):
        return source
    rule = rule.with_options(source)
    return _read(_opened(source, rule, what), rule, times=times, may_be_empty=True)


def judged_columns(table: Table, rule: EventRule) -> dict[str, str]:
    """The table's column for `user`, `item` and each role that the rule looks at."""
    chosen = table.choose("user", "item", optional=("rating", "label", "event", "quantity"))
    if _is_read(table) and "weight" in table.columns and (rule.weight_column is None or "value" in table.columns):
        return chosen | {name: name for name in ("weight", "value") if name in table.columns}
    if rule.weight_column is not None and (column := table.find("weight")) is not None:
        return chosen | {"weight": column}
    return chosen


def wanted_by(table: Table, rule: EventRule) -> Table:
    """The table, looking for the columns that the rule names."""
    names = {name: getattr(rule, name) for name in ("label_column", "event_column", "weight_column")}
    return replace(table, wanted=Wanted(table.wanted.roles, replace(table.wanted.options, **names)))


def _opened(source: Source, rule: EventRule, what: str) -> Table:
    return wanted_by(open_table(source, what, "user", "item"), rule)


def _is_read(table: Table) -> bool:
    """Whether the table has the form that reading gives, as a split's files have."""
    return set(table.columns) <= set(COLUMNS)


def _read(table: Table, rule: EventRule, *, times: bool, may_be_empty: bool) -> Log:
    chosen = judged_columns(table, rule)
    if times and (column := table.find("timestamp")) is not None:
        chosen["timestamp"] = column
    if _is_read(table) and "counted_as" in table.columns:
        chosen["counted_as"] = "counted_as"
    if rule.min_rating is not None and "rating" not in chosen and not may_be_empty and "counted_as" not in chosen:
        raise InputError(f"{table.name}: `min_rating` needs a rating column. Name it with `rating_column`.")
    frame = table.load(chosen, may_be_empty=may_be_empty)
    anonymous = is_blank(frame["user"], typed=table.typed)
    frame, table = one_item_a_row(table.without(frame, anonymous), table)
    n_rows = len(frame) + int(anonymous.sum())
    if "counted_as" in chosen:  # Its rows were judged when it was first read, with or without a rating.
        verdicts = replace(rule, min_rating=None).verdicts(frame, table)
    else:
        verdicts = rule.verdicts(frame, table)
    if len(frame) < n_rows:
        verdicts.left_out = {"without a user": n_rows - len(frame)} | verdicts.left_out
    _say_what_counted(verdicts, n_rows, table)

    frame = frame.with_columns(**{name: column for name, column in verdicts.columns.items() if name != "value"})
    if "value" in verdicts.columns and "value" not in chosen:
        frame = frame.with_columns(value=verdicts.columns["value"])
    matters, non_clicks = verdicts.positive | verdicts.rejected, None
    if not matters.all() and {"label", "event"} & chosen.keys():
        shown = frame.select("user", "item").filter(~matters & ~is_blank(frame["item"], typed=table.typed).to_numpy())
        non_clicks = pl.DataFrame([clean_ids(ids, table) for ids in shown])
    frame, positive = table.without(frame, pl.Series(~matters)), verdicts.positive[matters]
    columns = [clean_ids(frame[side], table) for side in ("user", "item")]
    for name in (name for name in COLUMNS[2:] if name in frame.columns):
        values = timestamps(frame[name], table) if name == "timestamp" else frame[name]
        if values.has_nulls() and (gaps := values.is_null() & pl.Series(positive)).any():
            if name != "rating" or "counted_as" not in frame.columns:
                _logger.warning(
                    f"{table.place(values, gaps)}: no {name} ({gaps.sum():,} of {len(values):,} rows). "
                    f"These rows are kept as interactions, and the {name}s are not used."
                )
        else:
            columns.append(values)
    rows = pl.DataFrame(columns)
    if positive.all():
        return Log(rows, None, rule, non_clicks)
    rejected = rows.filter(~positive).select(name for name in ("user", "item", "timestamp") if name in rows.columns)
    if "timestamp" in rows.columns:
        rejected = rejected.with_columns(pl.col("timestamp").fill_null(rows["timestamp"].min()))
    return Log(rows.filter(positive), rejected, rule, non_clicks)


def _say_what_counted(verdicts: Verdicts, n_rows: int, table: Table) -> None:
    kinds = verdicts.columns.get("counted_as")
    if not verdicts.left_out and kinds is None:
        return
    note = f"{table.name}: {np.count_nonzero(verdicts.positive):,} of {n_rows:,} rows count as positives"
    if kinds is not None and verdicts.positive.any():
        counts = kinds.filter(verdicts.positive).value_counts().sort("count", kinds.name, descending=[True, False])
        note += f" ({', '.join(f'{count:,} {kind}' for kind, count in counts.head(12).rows())})"
    if verdicts.left_out:
        note += "; not " + ", ".join(f"{count:,} {reason}" for reason, count in verdicts.left_out.items())
    _logger.log(logging.WARNING if verdicts.left_out else logging.INFO, f"{note}.")
