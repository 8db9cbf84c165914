"""Read factors: a table with a list column or numbered columns, a NumPy array, or implicit's model."""

import logging
import os
import re
import zipfile
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evenhand.data import cells
from evenhand.data.columns import key, listed
from evenhand.data.formats import local_path, open_table
from evenhand.data.id_cells import clean_ids
from evenhand.data.repeats import without_repeats
from evenhand.data.sources import as_file
from evenhand.data.table import Table, reading
from evenhand.errors import InputError
from evenhand.limits import check_limit

_NUMBERED = re.compile(r"(\D*)(\d+)")


def read_factors(source: Any, side: str, what: str | None = None) -> tuple[pl.Series, NDArray[np.float32]]:
    """Distinct ids, and a row of finite factors for each. An array has no ids, so its rows are numbered from 0."""
    what = what or f"the {side} factors"
    if not is_bare(source, side):
        return _from_table(open_table(getattr(source, f"{side}_factors", source), what, side), side)
    if (file := as_file(source)) is None:
        return _from_array(getattr(source, f"{side}_factors", source), side, what[:1].upper() + what[1:])
    name = os.fspath(file.path)
    found = _from_array(_load_array(local_path(file), name, side), side, name)
    logging.getLogger("evenhand").info(f"{name} holds no ids: its rows are the {side}s 0 to {len(found[0]) - 1}.")
    return found


def is_bare(source: Any, side: str) -> bool:
    """Whether these factors are an array, which has no ids."""
    if (file := as_file(source)) is not None:
        return local_path(file).suffix.lower() in (".npy", ".npz")
    return isinstance(getattr(source, f"{side}_factors", source), np.ndarray)


def _load_array(path: os.PathLike[str], name: str, side: str) -> NDArray[Any]:
    with reading(name, zipfile.BadZipFile), open(path, "rb") as file:
        try:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return loaded
            if f"{side}_factors" not in loaded.files and len(loaded.files) != 1:
                raise InputError(f"{name} has no array '{side}_factors' among {listed(loaded.files)}.")
            return np.asarray(loaded[f"{side}_factors" if len(loaded.files) > 1 else loaded.files[0]])
        except ValueError as error:
            if "pickle" in str(error):
                raise InputError(f"{name} is not an array of numbers, and a pickle is never opened.") from error
            raise error if isinstance(error, InputError) else OSError(str(error)) from None


def _from_array(array: NDArray[Any], side: str, name: str) -> tuple[pl.Series, NDArray[np.float32]]:
    if array.ndim != 2 or not array.size or array.dtype.kind not in "fiu":
        raise InputError(f"{name}: factors are numbers with a row for each {side}, not {array.dtype} {array.shape}.")
    check_limit("factors", array.shape[1], name)
    with np.errstate(over="ignore"):
        matrix = np.ascontiguousarray(array, np.float32)
    if (row := _first_not_finite(matrix)) is not None:
        raise InputError(f"{name}, row {row} (counting from 0): a factor is NaN or infinite.")
    return pl.Series(side, np.arange(len(matrix))), matrix


def _from_table(table: Table, side: str) -> tuple[pl.Series, NDArray[np.float32]]:
    chosen = table.choose(side, optional=["factors"])
    if "factors" in chosen:
        frame = table.load(chosen)
        vectors = _vectors(frame["factors"], table)
    else:
        numbered = _numbered_columns(table, chosen[side])
        frame = table.load(chosen | {column: column for column in numbered})
        columns = [cells.numbers(frame[column], table).cast(pl.Float32) for column in numbered]
        vectors = pl.DataFrame(columns).select(factors=pl.concat_arr(pl.all())).to_series()
    frame = pl.DataFrame([clean_ids(frame[side], table), vectors])
    matrix = np.ascontiguousarray(vectors.to_numpy(writable=True), np.float32)
    check_limit("factors", matrix.shape[1], table.name)
    if (row := _first_not_finite(matrix)) is not None:
        whose = f"{side} {frame[side][row]!r}"
        raise InputError(f"{table.name}, row {table.row(row):,}: a factor of {whose} is missing, NaN or infinite.")
    distinct = without_repeats(frame, [side], table, f"Keep one row for each {side}.")
    return distinct[side], matrix if len(distinct) == len(frame) else distinct["factors"].to_numpy(writable=True)


def _vectors(values: pl.Series, table: Table) -> pl.Series:
    """Arrays of one width, from lists or from text such as `[0.1, 0.2]`."""
    given = values
    if values.dtype == pl.String:
        values = values.str.extract_all(r"[^\s,;|\[\](){}]+")
    elif isinstance(values.dtype, pl.Array):
        values = values.arr.to_list()
    if not isinstance(values.dtype, pl.List) or values.dtype.inner.is_nested():
        raise InputError(f"{table.place(values)}: it holds {values.dtype}, not a list of numbers in each row.")
    lengths = values.list.len().fill_null(0)
    table.refuse(given, lengths == 0, "holds no factors")
    width = lengths.mode().max()
    assert isinstance(width, int)
    table.refuse(lengths, lengths != width, f"factors, where the other rows have {width}")
    return values.cast(pl.List(pl.Float32), strict=False).list.to_array(width)


def _numbered_columns(table: Table, id_column: str) -> list[str]:
    """Columns such as `f0, f1, ...`, in the order of their numbers."""
    others = [column for column in table.columns if column != id_column and not column.startswith("Unnamed: ")]
    parts = {column: match for column in others if (match := _NUMBERED.fullmatch(key(column)))}
    if len({match[1] for match in parts.values()}) != 1:
        raise InputError(
            f"{table.name}: there is no list column 'factors', nor one run of columns such as f0, f1, f2, among "
            f"{listed(table.columns)}."
        )
    if unused := [column for column in others if column not in parts]:
        table.warn(f"only the numbered columns are read as factors, not {listed(unused)}.")
    return sorted(parts, key=lambda column: int(parts[column][2]))


def _first_not_finite(matrix: NDArray[np.float32]) -> int | None:
    rows = np.flatnonzero(~np.isfinite(matrix).all(axis=1))
    return int(rows[0]) if len(rows) else None
