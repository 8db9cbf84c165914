"""Read users' tables into clean frames with our column names. A frame that is already clean is not copied."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from evenhand.errors import InputError
from evenhand.io import cells
from evenhand.io.columns import key, listed, named
from evenhand.io.duplicates import without_repeats
from evenhand.io.formats.opening import open_table
from evenhand.io.id_cells import clean_ids, is_blank
from evenhand.io.item_cells import is_padding, one_item_a_row, several_items
from evenhand.io.readers.factors import read_factors
from evenhand.io.readers.side_tables import read_side_table
from evenhand.io.sources import Source, as_file
from evenhand.io.table import Table

__all__ = [
    "find_column",
    "read_factors",
    "read_ids",
    "read_lists",
    "read_pairs",
    "read_ratings",
    "read_scores",
    "read_side_table",
]

_log = logging.getLogger("evenhand")


def read_pairs(source: Source, what: str = "the pairs") -> pl.DataFrame:
    """`user, item` of every row that has a user, positive or not. There may be none."""
    table = open_table(source, what, "user", "item")
    frame = table.load(table.choose("user", "item"), may_be_empty=True)
    if (blank := is_blank(frame["user"], typed=table.typed)).any():
        table.warn(f"passed over {blank.sum():,} rows without a user.")
    frame, table = one_item_a_row(table.without(frame, blank), table)
    return pl.DataFrame(_pairs(frame, table))


def read_ratings(source: Source, what: str) -> pl.DataFrame:
    """`user, item, rating` of every row, however low its rating."""
    table = open_table(source, what, "user", "item")
    frame = table.load(table.choose("user", "item", "rating"))
    return pl.DataFrame([*_pairs(frame, table), cells.finite(frame["rating"], table, pl.Float32)])


def read_lists(source: Source, what: str = "the lists", real_items: Sequence[pl.Series] = ()) -> pl.DataFrame:
    """`user, item` with a `rank` from 1, a finite `score`, or both. Item −1 is padding unless `real_items` have it."""
    table = open_table(source, what, "user", "item")
    if not table.wanted.candidates(table.columns, "item") and (column := table.find("recommendations")):
        chosen = table.choose("user") | {"item": column}
    else:
        chosen = table.choose("user", "item", optional=("rank", "score"))
    if "rank" in chosen and key(chosen.get("score", "")) in ("rating", "relevance"):
        del chosen["score"]  # Beside a rank, this is more likely the truth joined on, with gaps, than a score.
    frame = table.load(chosen)
    has_order = any(not column.dtype.is_nested() for column in frame.get_columns()[2:])
    if (items := several_items(frame["item"], frame["user"], are_lists=not has_order)) is not None:
        frame, table = _unnested(table, frame["user"], items)
    frame = _without_padding(frame, table, real_items)
    order = [column for column in frame.get_columns()[2:] if column.null_count() < len(column)]
    if not order:
        raise InputError(
            f"{table.name}: lists need a rank or a score to put them in order, and there is neither among "
            f"{listed(table.columns)}. Name one with `rank_column` or `score_column`."
        )
    checked = (_ranks(column, table) if column.name == "rank" else cells.finite(column, table) for column in order)
    return pl.DataFrame([*_pairs(frame, table), *checked])


def read_scores(source: Source, what: str = "the scores", real_items: Sequence[pl.Series] = ()) -> pl.DataFrame:
    """`user, item, score`, with one finite score for each pair. Padding is left out as in `read_lists`."""
    table = open_table(source, what, "user", "item", "score")
    frame = _without_padding(table.load(table.choose("user", "item", "score")), table, real_items)
    frame = pl.DataFrame([*_pairs(frame, table), cells.finite(frame["score"], table, pl.Float32)])
    return without_repeats(frame, ["user", "item"], table, "Keep one score for each pair.")


def read_ids(source: Any, side: str, what: str | None = None) -> pl.Series:
    """The distinct ids, in their first order, of a table's `side` column or of a plain list, Series or array."""
    what = what or f"the {side}s"
    is_table = as_file(source) or isinstance(source, Mapping | pl.LazyFrame) or hasattr(source, "columns")
    if not is_table and isinstance(source, Iterable):
        source = id_series(source, side, what).to_frame()
    table = open_table(source, what, side)
    ids = clean_ids(table.load(table.choose(side), may_be_empty=True).to_series(), table)
    return ids if len(ids) < 2 else ids.unique(maintain_order=True)


def columns_meant(frame: pl.DataFrame, name: str) -> list[str]:
    """The columns that a user can mean by `name`: in any letter case, singular or plural."""
    return named(frame.columns, name) or [column for column in frame.columns if _singular(column) == _singular(name)]


def find_column(frame: pl.DataFrame, name: str, what: str = "the table") -> str:
    found = columns_meant(frame, name)
    if len(found) > 1:
        raise InputError(f"In {what}, {name!r} could be any of {listed(found)}. Spell it exactly.")
    if not found:
        raise InputError(f"There is no column {name!r} in {what}. Its columns are {listed(frame.columns)}.")
    return found[0]


def _singular(name: str) -> str:
    return key(name).removesuffix("s").removesuffix("ie").removesuffix("y")


def _pairs(frame: pl.DataFrame, table: Table) -> list[pl.Series]:
    return [clean_ids(frame.get_column(side), table) for side in ("user", "item")]


def id_series(ids: Any, side: str, what: str) -> pl.Series:
    """A plain list or array of ids, not yet checked."""
    if isinstance(ids, pl.Series):
        return ids.alias(side)
    if isinstance(ids, np.ndarray) and ids.dtype != object:
        return pl.Series(side, ids)
    plain = ids.to_pylist() if hasattr(ids, "to_pylist") else ids
    values = [value.item() if isinstance(value, np.generic) else value for value in plain]
    kinds = set(map(type, values))
    if kinds == {int} and min(values) >= -(2**63) and max(values) < 2**63:
        return pl.Series(side, values, pl.Int64)
    if float in kinds and kinds <= {int, float}:
        return pl.Series(side, values, pl.Float64)
    if odd := [value for value in values if type(value) is bool or not isinstance(value, int | str)]:
        raise InputError(f"Among {what}, {odd[0]!r} is not an id: ids are integers or text.")
    return pl.Series(side, [str(value) for value in values], pl.String)


def _ranks(values: pl.Series, table: Table) -> pl.Series:
    if not values.dtype.is_integer() or values.has_nulls():
        found = cells.finite(values, table)
        table.refuse(values, (found % 1 != 0) | (found.abs() > 2**53), "is not a rank: ranks are whole numbers")
        values = found.cast(pl.Int64)
    table.refuse(values, values < 0, "is not a rank: ranks start at 1")
    if values.min() == 0:
        _log.warning(f"{table.place(values)}: the ranks start at 0, which is read as the first place.")
        return values.cast(pl.Int64) + 1
    return values


def _unnested(table: Table, users: pl.Series, items: pl.Series) -> tuple[pl.DataFrame, Table]:
    """Lists given as one row for each user, with the items in order, as Spark's `recommendForAllUsers` writes them."""
    nested = pl.DataFrame({"user": clean_ids(users, table), "item": items}).filter(items.list.len() > 0)
    rows = nested.with_columns(rank=pl.int_ranges(1, pl.col("item").list.len() + 1)).explode("item", "rank")
    if isinstance(entry := rows["item"].dtype, pl.Struct):
        names = [field.name for field in entry.fields]
        rows = rows.with_columns(item=pl.col("item").struct.field([*table.wanted.candidates(names, "item"), *names][0]))
    return rows.drop_nulls("item"), table.unnested()


def _without_padding(frame: pl.DataFrame, table: Table, real_items: Sequence[pl.Series]) -> pl.DataFrame:
    padded = is_padding(frame["item"])
    if padded.any() and not any(is_padding(items).any() for items in real_items):
        frame = table.without(frame, padded)
    if frame.is_empty():
        raise InputError(f"{table.name}: there are no items, only padding.")
    return frame
