"""Read a log of what was shown, a batch at a time."""

from collections.abc import Iterator

import polars as pl

from evenhand.errors import InputError
from evenhand.io import cells
from evenhand.io.columns import key, listed, named
from evenhand.io.formats.opening import open_table
from evenhand.io.id_cells import clean_ids, is_blank
from evenhand.io.readers.event_rule import truth_as_digits
from evenhand.io.sources import Source
from evenhand.io.table import Table
from evenhand.io.times import timestamps

PERIODS = {"hour": "1h", "day": "1d", "week": "1w", "month": "1mo"}
LAST_POSITION = 100_000
NO_VALUE = "(none)"
_IMPRESSIONS, _CLICKS = ("impression", "impressed", "shown"), ("click", "clicked")


def read_impressions(source: Source, per: str | None) -> Iterator[pl.DataFrame]:
    """`item`, and those that the log has of `user`, `request`, `position`, `shown`, `click` and `part`.

    Rows add up: `shown` is the number of impressions that a row stands for, and may be 0 or less.
    """
    table = open_table(source, "the impressions", "item")
    chosen = impression_columns(table, per)
    first_position: int | None = None
    for frame, part in table.batches(chosen):
        columns = [
            clean_ids(frame["item"], part),
            *(_ids_with_gaps(frame[n], part) for n in ("user", "request") if n in chosen),
        ]
        columns += _counts(frame, part)
        if "rank" in chosen:
            positions = _whole_numbers(frame["rank"], part, "a position")
            if first_position is None and not (first_position := int(positions.min() != 0)):
                part.warn("the positions start at 0, which is read as the first place.")
            if positions.has_nulls():  # Only a click's own row may have none.
                shown = next((column for column in columns if column.name == "shown"), None)
                part.refuse(positions, positions.is_null() & (shown is None or shown != 0), "is not a position")
                positions = positions.fill_null(1)
            if not first_position <= positions.min() <= positions.max() < LAST_POSITION:  # type: ignore[operator]
                part.refuse(positions, ~positions.is_between(first_position, LAST_POSITION - 1), "is not a position")
            columns.append((positions if first_position else positions.cast(pl.Int32) + 1).alias("position"))
        if per is not None:
            columns.append(_parts(frame, part, per))
        yield pl.DataFrame(columns)


def impression_columns(table: Table, per: str | None) -> dict[str, str]:
    if (id_column := table.find("item")) is not None and key(id_column) == "id":
        raise InputError(f"{table.name}: {id_column!r} may number the rows. Name the items' column with `item_column`.")
    chosen = table.choose("item", optional=("user", "rank", "label", "shown", "event"))
    if "user" not in chosen and (request := table.find("request")):
        chosen["request"] = request
    if per is not None:
        chosen |= _part_column(table, per)
    return chosen


def _part_column(table: Table, per: str) -> dict[str, str]:
    if found := named(table.columns, per):
        return {"part": found[0]}
    if per.lower() in PERIODS:
        return table.choose("timestamp")
    raise InputError(f"`per` takes {', '.join(PERIODS)} or a column of {table.name}: {listed(table.columns)}.")


def _parts(frame: pl.DataFrame, table: Table, per: str) -> pl.Series:
    if "part" in frame.columns:
        values = cells.whole(frame["part"])
        if values.dtype.is_nested():
            raise InputError(f"{table.place(values)}: it holds {values.dtype}, and `per` needs one value a row.")
        return values.str.strip_chars().replace("", None) if values.dtype == pl.String else values
    starts = timestamps(frame["timestamp"], table).dt.truncate(PERIODS[per.lower()])
    return (starts if per.lower() == "hour" else starts.dt.date()).alias("part")


def _ids_with_gaps(values: pl.Series, table: Table) -> pl.Series:
    """Null for a visitor who is not signed in."""
    if values.dtype.is_integer():
        return values
    if not (blank := is_blank(values, typed=table.typed)).any():
        return clean_ids(values, table)
    if blank.all():
        return pl.repeat(None, len(values), dtype=pl.Int64, eager=True).alias(values.name)
    filled = values.to_frame().select(pl.when(~blank).then(values).backward_fill().forward_fill()).to_series()
    return clean_ids(filled.alias(values.name), table).set(blank, None)


def _counts(frame: pl.DataFrame, table: Table) -> list[pl.Series]:
    counts = {}
    if "event" in frame.columns:  # Impressions and clicks may each have their own rows.
        kinds = frame["event"].cast(pl.String).str.strip_chars().str.to_lowercase().str.strip_suffix("s")
        if kinds.is_in([*_IMPRESSIONS, *_CLICKS]).any():
            counts = {"shown": kinds.is_in(_IMPRESSIONS), "click": kinds.is_in(_CLICKS)}
            if not counts["shown"].any():
                raise InputError(
                    f"{table.place(kinds)}: no row is an impression. If all are, give `event_column='none'`."
                )
    if "shown" in frame.columns:
        counts["shown"] = _whole_numbers(frame["shown"], table, "a number of impressions").fill_null(1)
    if "label" in frame.columns:
        counts["click"] = _whole_numbers(frame["label"], table, "a click, or a number of clicks").clip(0)
    return [column.cast(pl.Int32).fill_null(0).alias(name) for name, column in counts.items()]


def _whole_numbers(values: pl.Series, table: Table, what: str) -> pl.Series:
    if values.dtype == pl.String and (plain := values.cast(pl.Int64, strict=False)).count() == values.count():
        return plain
    if values.dtype.is_integer():
        return values
    found = cells.numbers(truth_as_digits(values) if values.dtype == pl.String else values, table).fill_nan(None)
    table.refuse(values, ((found % 1 != 0) | (found.abs() >= 2**31)).fill_null(False), f"is not {what}")
    return found.cast(pl.Int64)
