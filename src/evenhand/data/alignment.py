"""Side tables with a row for each code."""

import numpy as np
import polars as pl

from evenhand.data.ids import Ids


def id_column(table: pl.DataFrame | None) -> list[pl.Series]:
    return [] if table is None else [table.to_series(0)]


def aligned(table: pl.DataFrame | None, ids: Ids) -> pl.DataFrame | None:
    """A side table with one row for each code, in their order, and without its id column."""
    if table is None or table.width == 1:
        return None
    codes = ids.codes(table.to_series(0))
    rows = np.full(len(ids), -1, np.int64)
    rows[codes[codes >= 0]] = np.flatnonzero(codes >= 0)
    return table.drop(table.columns[0]).select(pl.all().gather(pl.Series(rows).replace(-1, None)))


def overlaid(known: pl.DataFrame | None, given: pl.DataFrame | None, ids: Ids) -> pl.DataFrame | None:
    """An aligned table with the cells of a side table written over it. Other rows and columns stay."""
    added = aligned(given, ids)
    if known is None or added is None or given is None:
        return added if known is None else known
    spelling = {name.lower(): name for name in known.columns}
    added = added.rename(lambda name: spelling.get(name.lower(), name))
    is_given = np.isin(np.arange(len(ids)), ids.codes(given.to_series(0)))
    if is_given.all():
        return known.with_columns(added.get_columns())
    both = pl.concat([_joined_like(known, added), _joined_like(added, known)], how="diagonal_relaxed")
    rows = np.arange(len(ids))
    return both[rows].with_columns(both[added.columns][rows + is_given * len(ids)].get_columns())


def _joined_like(table: pl.DataFrame, other: pl.DataFrame) -> pl.DataFrame:
    """Lists as `a|b` where the other table has that column as text, as a later CSV has beside Parquet."""
    lists = (column for column in table if column.dtype == pl.List and other.schema.get(column.name) == pl.String)
    return table.with_columns([column.cast(pl.List(pl.String)).list.join("|") for column in lists])
