"""Rows that say the same thing twice, where each id or pair may have only one."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from evenhand.errors import InputError
from evenhand.io.table import Table


def without_repeats(frame: pl.DataFrame, keys: Sequence[str], table: Table, advice: str) -> pl.DataFrame:
    """Exact copies of a row count once, with a warning. Rows that share their keys and disagree are refused."""
    hashes = pl.DataFrame([frame.get_column(key) for key in keys]).hash_rows().to_numpy(writable=True)
    hashes.sort()  # Far less memory than a hash table of the rows.
    if not np.any(hashes[1:] == hashes[:-1]):
        return frame
    numbered = pl.DataFrame({str(place): column for place, column in enumerate(frame)})  # A name can be a pattern.
    first_of_key, first_of_row = (rows.to_struct().is_first_distinct() for rows in (frame.select(keys), numbered))
    if len(disagreeing := (first_of_row & ~first_of_key).arg_true()):
        values = frame.select(keys).row(disagreeing[0], named=True)
        same = frame.select(pl.all_horizontal(pl.col(key) == frame[key].slice(disagreeing[0], 1) for key in keys))
        rows = table.row(same.to_series().arg_true()[0]), table.row(disagreeing[0])
        who = " with ".join(f"{key} {value!r}" for key, value in values.items())
        raise InputError(
            f"{table.name}, rows {rows[0]:,} and {rows[1]:,}: {who} is there twice, with other values. {advice}"
        )
    if copies := len(frame) - first_of_key.sum():
        table.warn(f"{copies:,} rows are copies of earlier ones; each counts once.")
    return frame.filter(first_of_key)
