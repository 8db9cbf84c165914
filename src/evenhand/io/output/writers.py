"""Write a table in the format of its suffix, so that ids and names read back unchanged and never become formulas."""

import io
import logging
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Final

import polars as pl

from evenhand.errors import InputError
from evenhand.io.cells import SHEET_DIGITS
from evenhand.io.id_cells import reads_back
from evenhand.io.output.ownership import MARK

_SHEET_ROWS, _SHEET_COLUMNS, _CELL_LENGTH = 1_048_575, 16_384, 32_767
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_SIGNED_NUMBER = r"^[-+]\d+(\.\d+)?$"
_FORMATS = {
    suffix: suffixes[0]
    for suffixes in (
        (".parquet", ".pq", ".parq", ""),
        (".csv", ".csv.gz"),
        (".tsv", ".tsv.gz", ".txt", ".txt.gz"),
        (".jsonl", ".jsonl.gz", ".ndjson", ".ndjson.gz"),
        (".json",),
        (".arrow", ".feather", ".ipc"),
        (".xlsx",),
    )
    for suffix in suffixes
}
_NOT_WRITTEN = (".xls", ".xlsm", ".ods", ".html", ".npy", ".npz", ".pkl", ".zip", ".gz", ".bz2", ".xz", ".zst")
_CHOICES = ", ".join(dict.fromkeys(_FORMATS.values()))


def table_format(name: str) -> str:
    """The usual suffix of the format that a file of this name gets. Refuses a name that promises another format."""
    path = Path(name.lower())
    suffix = "".join(path.suffixes[-2:]) if path.suffix == ".gz" else path.suffix
    if suffix in _FORMATS:
        return _FORMATS[suffix]
    if path.suffix in _NOT_WRITTEN:
        raise InputError(f"{name}: a table is written as one of {_CHOICES}.")
    logging.getLogger("evenhand").warning(f"{name} is written as Parquet: {suffix} is none of {_CHOICES}.")
    return ".parquet"


def writer(frame: pl.DataFrame, name: str, notes: Mapping[str, str] | None = None) -> Callable[[Path], object]:
    """What writes the frame to a file with the suffix of `name`. Refuses a format that would change the frame."""
    compression: Final = "gzip" if name.lower().endswith(".gz") else "uncompressed"
    match table_format(name):
        case ".csv" | ".tsv" as suffix:
            write, separator = _as_cells(frame, name, formulas=True).write_csv, "," if suffix == ".csv" else "\t"
            return partial(write, separator=separator, compression=compression, check_extension=False)
        case ".jsonl":
            return partial(frame.write_ndjson, compression=compression, check_extension=False)
        case ".json":
            return frame.write_json
        case ".arrow":
            return partial(frame.write_ipc, compat_level=pl.CompatLevel.oldest())
        case ".xlsx":
            return partial(_write_sheet, _as_sheet(frame, name))
    return partial(frame.write_parquet, metadata={MARK: "1", **(notes or {})})


def _as_cells(frame: pl.DataFrame, name: str, *, formulas: bool) -> pl.DataFrame:
    """With lists as text. `formulas` says that a spreadsheet would run text that looks like one."""
    frame = pl.DataFrame([_flat(column, name) for column in frame])
    texts = [column.drop_nulls().unique() for column in frame if column.dtype == pl.String]
    for text in (pl.Series("header", frame.columns, pl.String), *texts):
        if formulas:
            active = text.str.contains(_FORMULA) & ~text.str.contains(_SIGNED_NUMBER)
            _refuse(text, active, name, "would run as a formula in a spreadsheet", ".xlsx, .jsonl or .parquet")
        _refuse(text, ~reads_back(text, ids=text.name in ("user", "item")), name, "would not read back as it is")
    return frame


def _flat(column: pl.Series, name: str) -> pl.Series:
    if column.dtype in (pl.Categorical, pl.Enum):
        return column.cast(pl.String)
    if isinstance(column.dtype, pl.List | pl.Array) and column.dtype.inner.is_numeric():
        return ("[" + column.cast(pl.List(pl.String)).list.join(", ") + "]").alias(column.name)
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
        raise InputError(
            f"{name}: a cell cannot hold {column.name!r}, which is {column.dtype}. Write .parquet instead."
        )
    return column


def _refuse(text: pl.Series, bad: pl.Series, name: str, cause: str, formats: str = ".jsonl or .parquet") -> None:
    if bad.any():
        raise InputError(f"{name}: the {text.name} {text.filter(bad)[0][:60]!r} {cause}. Write {formats} instead.")


def _as_sheet(frame: pl.DataFrame, name: str) -> pl.DataFrame:
    if frame.height > _SHEET_ROWS or frame.width > _SHEET_COLUMNS:
        raise InputError(
            f"{name}: a sheet holds {_SHEET_ROWS:,} rows of {_SHEET_COLUMNS:,} columns, and this table has "
            f"{frame.height:,} of {frame.width:,}. Write .csv or .parquet instead."
        )
    columns = []
    for column in _as_cells(frame, name, formulas=False):
        too_long = column.dtype.is_integer() and (column.cast(pl.Float64).abs() >= 10**SHEET_DIGITS).any()
        if too_long or column.dtype.is_temporal():
            column = column.cast(pl.String)
        elif column.dtype == pl.String:
            _refuse(column, column.str.len_chars() > _CELL_LENGTH, name, "is longer than a cell")
            # XlsxWriter takes <r>...</r> for markup, and a sheet has no exact form for control characters.
            unsafe = column.str.contains(r"(?s)^<r>.*</r>$|[\x00-\x08\x0b-\x1f\uFFFE\uFFFF]|_x[0-9a-fA-F]{4}_")
            _refuse(column, unsafe, name, "would not read back as it is")
        elif column.dtype.is_float():
            column = column.set(~column.is_finite().fill_null(False), None)
        columns.append(column)
    return pl.DataFrame(columns)


def _write_sheet(frame: pl.DataFrame, path: Path) -> None:
    from xlsxwriter import Workbook

    content = io.BytesIO()
    with Workbook(content, {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        sheet.add_write_handler(str, type(sheet).write_string)  # Or it would make formulas and links of some text.
        sheet.write_row(0, 0, frame.columns)
        digits = book.add_format({"num_format": "0"})  # Excel shows a long number with an exponent otherwise.
        for place, column in enumerate(frame):
            sheet.write_column(1, place, column.to_list(), digits if column.dtype.is_integer() else None)
        sheet.freeze_panes(1, 0)
    path.write_bytes(content.getvalue())
