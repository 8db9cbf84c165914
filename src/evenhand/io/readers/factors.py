"""Read factors: a table with a list column or numbered columns, a NumPy array, or implicit's model."""

import logging
import os
import re
import zipfile
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evenhand.errors import InputError
from evenhand.io import cells
from evenhand.io.columns import key, listed
from evenhand.io.duplicates import without_repeats
from evenhand.io.formats.opening import local_path, open_table
from evenhand.io.id_cells import clean_ids
from evenhand.io.sources import as_file
from evenhand.io.table import Table, reading
from evenhand.limits import check_limit

_NUMBERED = re.compile(r"(\D*)(\d+)")


class Factors(NamedTuple):
    ids: pl.Series
    vectors: NDArray[np.float32]
    bias: NDArray[np.float32] | None = None

    def widened(self, side: str) -> NDArray[np.float32]:
        """With two more dimensions, in which the dot product adds a user's bias and an item's."""
        bias, ones = np.zeros(len(self.ids)) if self.bias is None else self.bias, np.ones(len(self.ids))
        return np.column_stack([self.vectors, *((bias, ones) if side == "user" else (ones, bias))]).astype(np.float32)


def read_factors(source: Any, side: str, what: str | None = None) -> Factors:
    """Distinct ids, and a row of finite factors for each. An array has no ids, so its rows are numbered from 0."""
    what = what or f"the {side} factors"
    if not is_bare(source, side):
        return _from_table(open_table(_own_side(source, side), what, side), side)
    if (file := as_file(source)) is None:
        arrays = {
            name: value for name, value in getattr(source, "__dict__", {}).items() if isinstance(value, np.ndarray)
        }
        return _from_array(_own_side(source, side), _bias_among(arrays, side), side, what[:1].upper() + what[1:])
    name = os.fspath(file.path)
    found = _from_array(*_load_arrays(local_path(file), name, side), side, name)
    logging.getLogger("evenhand").info(f"{name} holds no ids: its rows are the {side}s 0 to {len(found.ids) - 1}.")
    return found


def _own_side(source: Any, side: str) -> Any:
    """The factors of a model such as implicit's, which keeps those of a GPU in a matrix of its own."""
    factors = getattr(source, f"{side}_factors", source)
    return factors.to_numpy() if type(factors).__module__.startswith("implicit.gpu") else factors


def _bias_among(arrays: Mapping[str, Any], side: str) -> NDArray[Any] | None:
    return next((np.asarray(arrays[name]) for name in arrays if key(name) in (f"{side}bias", f"{side}biases")), None)


def is_bare(source: Any, side: str) -> bool:
    """Whether these factors are an array, which has no ids."""
    if (file := as_file(source)) is not None:
        return local_path(file).suffix.lower() in (".npy", ".npz")
    return isinstance(_own_side(source, side), np.ndarray)


def _load_arrays(path: os.PathLike[str], name: str, side: str) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """The factors, and their bias if the file has one."""
    with reading(name, zipfile.BadZipFile), open(path, "rb") as file:
        try:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return loaded, None
            if f"{side}_factors" not in loaded.files and len(loaded.files) != 1:
                raise InputError(f"{name} has no array '{side}_factors' among {listed(loaded.files)}.")
            bias = _bias_among(loaded, side)
            if unread := [
                array
                for array in loaded.files
                if "bias" in array.lower() and not key(array).startswith(("userbias", "itembias", "globalbias"))
            ]:
                raise InputError(f"{name}: it is not known whose {unread[0]!r} is. Name it user_bias or item_bias.")
            return np.asarray(loaded[f"{side}_factors" if len(loaded.files) > 1 else loaded.files[0]]), bias
        except ValueError as error:
            if "pickle" in str(error):
                raise InputError(f"{name} is not an array of numbers, and a pickle is never opened.") from error
            raise error if isinstance(error, InputError) else OSError(str(error)) from None


def _from_array(array: NDArray[Any], bias: NDArray[Any] | None, side: str, name: str) -> Factors:
    if array.ndim != 2 or not array.size or array.dtype.kind not in "fiu":
        raise InputError(f"{name}: factors are numbers with a row for each {side}, not {array.dtype} {array.shape}.")
    check_limit("factors", array.shape[1], name)
    with np.errstate(over="ignore"):
        matrix = np.ascontiguousarray(array, np.float32)
    if (row := _first_not_finite(matrix)) is not None:
        raise InputError(f"{name}, row {row} (counting from 0): a factor is NaN or infinite.")
    if bias is not None and (bias.size != len(matrix) or bias.dtype.kind not in "fiu" or not np.isfinite(bias).all()):
        raise InputError(f"{name}: the {side} biases must be one finite number for each of the {len(matrix):,} rows.")
    return Factors(
        pl.Series(side, np.arange(len(matrix))), matrix, None if bias is None else bias.ravel().astype(np.float32)
    )


def _from_table(table: Table, side: str) -> Factors:
    chosen = table.choose(side, optional=["factors", "bias"])
    numbered = [] if "factors" in chosen else _numbered_columns(table, list(chosen.values()))
    others = [column for column in table.columns if column not in (*chosen.values(), *numbered)]
    frame = table.load(chosen | {f" {column}": column for column in (*numbered, *others)})
    for column in others:
        if _could_be_learned(frame[f" {column}"]):
            raise InputError(
                f"{table.name}: the column {column!r} may be a part of the model, which would be lost. Name it 'bias' "
                "if it is added to the score, make it a part of the factors, or else remove it."
            )
    if "factors" in chosen:
        vectors = _vectors(frame["factors"], table)
    else:
        columns = [cells.numbers(frame[f" {column}"], table).cast(pl.Float32) for column in numbered]
        vectors = pl.DataFrame(columns).select(factors=pl.concat_arr(pl.all())).to_series()
    bias = [cells.finite(frame["bias"], table, pl.Float32)] if "bias" in chosen else []
    frame = pl.DataFrame([clean_ids(frame[side], table), vectors, *bias])
    matrix = np.ascontiguousarray(vectors.to_numpy(writable=True), np.float32)
    check_limit("factors", matrix.shape[1], table.name)
    if (row := _first_not_finite(matrix)) is not None:
        whose = f"{side} {frame[side][row]!r}"
        raise InputError(f"{table.name}, row {table.row(row):,}: a factor of {whose} is missing, NaN or infinite.")
    distinct = without_repeats(frame, [side], table, f"Keep one row for each {side}.")
    if len(distinct) < len(frame):
        matrix = distinct["factors"].to_numpy(writable=True)
    return Factors(distinct[side], matrix, distinct["bias"].to_numpy() if bias else None)


def _could_be_learned(column: pl.Series) -> bool:
    """Whether it holds vectors or fractions of many digits, and not labels, counts or prices."""
    if isinstance(column.dtype, pl.List | pl.Array):
        return bool(column.dtype.inner.is_float())
    if not column.dtype.is_float() and column.dtype != pl.String:
        return False
    text = column.head(1000).cast(pl.String).drop_nulls()
    return len(text) > 0 and 2 * text.str.contains(r"^[\[\s]*-?\d+[.,]\d{3,}").sum() > len(text)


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


def _numbered_columns(table: Table, taken: list[str]) -> list[str]:
    """Columns such as `f0, f1, ...`, in the order of their numbers."""
    others = [column for column in table.columns if column not in taken and not column.startswith("Unnamed: ")]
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
