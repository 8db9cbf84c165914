"""Open any source as a `Table`: a local file or folder by its format, or a frame that is already in memory."""

import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from functools import reduce
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from zipfile import BadZipFile

import polars as pl
from scipy.sparse import load_npz

from evenhand.errors import InputError
from evenhand.io.columns import Wanted, listed
from evenhand.io.formats.delimited import Text, open_delimited
from evenhand.io.sources import File, as_file
from evenhand.io.table import ROWS_IN_A_BATCH, Choice, Loaded, Table, reading, selected
from evenhand.limits import check_limit, check_memory

_NO_OPTIONS = File("")
_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_NOT_TABLES = {
    b"\x80": "a pickle, which can run code when opened",
    b"\x93NUMPY": "a NumPy array",
    b"BZh9": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"SQLite format": "a database",
    b"%PDF": "a PDF document",
    b"version https://git-lfs": "a Git LFS pointer to a file that was not fetched",
}


def local_path(file: File) -> Path:
    """An absolute path, which no library can take for a URL."""
    path = Path(os.path.expanduser(file.path)).absolute()
    if not os.fspath(file.path) or not os.path.exists(path):
        remote = " Only local files are read: download it first." if "://" in str(file.path) else ""
        raise InputError(f"{os.fspath(file.path) or 'A file with no name'} does not exist.{remote}")
    return path


def open_table(source: object, what: str, *roles: str) -> Table:
    """`roles` are the columns that the table must have, by which its header is told from a title."""
    file = as_file(source)
    if file is None:
        return _open_frame(source, what[:1].upper() + what[1:], Wanted(roles, _NO_OPTIONS))
    name, path, wanted = os.fspath(file.path), local_path(file), Wanted(roles, file)
    with reading(name):
        if path.is_dir():
            parts = _parts_in(name, path)
            if _is_parquet(path / parts[0]):
                return _open_lazy(_scan_parts(name, path, parts), name, wanted, counted=True)
            text = _joined_parts(name, path, parts, wanted)
        else:
            text = Text(name, path if path.is_file() else path.read_bytes(), file.encoding)
        with text.binary() as raw:
            start = raw.read(32)
        if start.startswith(b"PAR1"):
            return _open_lazy(pl.scan_parquet(text.content, glob=False), name, wanted, counted=True)
        if start.startswith(b"ARROW1"):
            return _open_lazy(pl.scan_ipc(text.content, glob=False), name, wanted, counted=True)
        if start.startswith(b"\xff\xff\xff\xff"):
            return _open_frame(pl.read_ipc_stream(text.content), name, wanted)
        if start.startswith(b"PK\x03\x04") and path.suffix.lower() == ".npz":
            return _open_frame(_saved_matrix(text), name, wanted)
        if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            from evenhand.io.formats.workbooks import open_workbook

            return open_workbook(name, text.content, wanted)
        if start[8:].startswith(b'{"__metadata__"'):
            raise InputError(f"{name} is a stored model, not a table. `recommend` writes its lists.")
        for signature, kind in _NOT_TABLES.items():
            if start.startswith(signature):
                raise InputError(f"{name} is {kind}. Give the table as Parquet, CSV, JSON Lines, Arrow or xlsx.")
        with text.opened() as opened:
            first = opened.read(10_000).lstrip("\ufeff \t\n")
            plain = start[:1] == b"{" and text.encoding is None and opened.newlines != "\r"
        if first.startswith(('{"', '[{"')) or (first and _JSON_SUFFIXES & set(Path(path.name.lower()).suffixes[-2:])):
            if first[0] == "[":
                return _open_json_array(text, wanted)
            return _open_json_lines(text, wanted, recode=not plain)
        return open_delimited(text, wanted)


def _open_json_array(text: Text, wanted: Wanted) -> Table:
    content = text.utf8()
    try:
        return _open_lazy(pl.read_json(content, infer_schema_length=None).lazy(), text.name, wanted)
    except pl.exceptions.PolarsError:
        _check_json(content, f"{text.name} is not JSON")
        raise


def _open_json_lines(text: Text, wanted: Wanted, *, recode: bool) -> Table:
    try:
        with text.binary() as raw:  # By its path, Polars would take the file's name for a pattern.
            rows = pl.scan_ndjson(text.utf8() if recode else raw, infer_schema_length=None)
        return _open_lazy(rows, text.name, wanted)
    except pl.exceptions.PolarsError:
        with text.opened() as lines:
            for number, line in enumerate(lines, 1):
                _check_json(
                    line.lstrip("\ufeff").strip() or "{}", f"{text.name}, row {number:,} is not one JSON object"
                )
        raise


def _check_json(content: str | bytes, fault: str) -> None:
    """Polars does not say what is wrong with JSON, or where."""
    try:
        json.loads(content, parse_constant=_refuse_constant)
    except ValueError as error:
        line = getattr(error, "lineno", 1)
        raise InputError(f"{fault}: {getattr(error, 'msg', error)}{f' in line {line:,}' * (line > 1)}.") from error


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a finite number")


def _saved_matrix(text: Text) -> Any:
    """What SciPy's `save_npz` wrote. Its reader opens no pickle."""
    with (
        reading(f"{text.name}, taken for a SciPy sparse matrix,", ValueError, KeyError, BadZipFile),
        text.binary() as raw,
    ):
        matrix = load_npz(raw)
    if hasattr(matrix, "check_format"):
        with reading(text.name, ValueError):
            matrix.check_format()
    return matrix


def _is_parquet(path: Path) -> bool:
    with path.open("rb") as raw:
        return raw.read(4) == b"PAR1"


def _parts_in(name: str, folder: Path) -> list[Path]:
    inside = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    parts = sorted(path for path in inside if not any(step.startswith(("_", ".")) for step in path.parts))
    if (folder / "_delta_log").exists():
        raise InputError(f"{name} is a Delta table, whose folder also holds deleted rows. Export it as Parquet.")
    if not parts or {"train", "valid", "test"} & {part.stem for part in parts}:
        raise InputError(f"{name} is a folder, and not one table in parts. Name a file in it.")
    return parts


def _joined_parts(name: str, folder: Path, parts: list[Path], wanted: Wanted) -> Text:
    """The text files that Spark or Hadoop wrote as one table, with one header."""
    for part in parts:
        if not part.name.lower().startswith(("part", "0")) or part.parent.parts:
            raise InputError(f"{name} is a folder, and {part} in it is not a part of one table. Name one file.")
    texts = [Text(f"{name}/{part}", folder / part, wanted.options.encoding).utf8() for part in parts]
    texts = [text for text in texts if text.strip()] or [b""]
    header = texts[0].partition(b"\n")[0]
    if not header.startswith(b"{") and wanted.count(re.split(r"[,;|\t]", header.decode())):
        if any(text.partition(b"\n")[0] != header for text in texts):
            raise InputError(f"{name}: its parts do not all start with the header {header.decode()[:80]!r}.")
        texts[1:] = [text.partition(b"\n")[2] for text in texts[1:]]
    return Text(name, b"\n".join(text.removesuffix(b"\n") for text in texts if text) + b"\n", None)


def _scan_parts(name: str, folder: Path, parts: list[Path]) -> pl.LazyFrame:
    """The Parquet files in a folder as one table, with a column for each `key=value` in their paths."""
    scans = []
    for part in parts:
        if not _is_parquet(folder / part):
            raise InputError(f"{name} is a folder, and {part} in it is not a Parquet part. Name one file.")
        keys = (step.split("=", 1) for step in part.parent.parts if "=" in step)
        values = {key: None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in keys}
        scan = pl.scan_parquet(folder / part, glob=False, hive_partitioning=False)
        columns = scan.collect_schema()
        scans.append(scan.with_columns(**{k: pl.lit(v, pl.String) for k, v in values.items() if k not in columns}))
        first, last = (set(scans[place].collect_schema()) for place in (0, -1))
        if first != last:
            raise InputError(f"{name}: {parts[0]} and {part} differ in the columns {listed(sorted(first ^ last))}.")
    return pl.concat(scans, how="diagonal_relaxed")


def _with_fields(rows: pl.LazyFrame, wanted: Wanted) -> pl.LazyFrame:
    """With a column for each field of a record that an option names, as `input.userId`."""
    schema = rows.collect_schema()
    for name in filter(
        None, map(wanted.option, ("user", "item", "rating", "timestamp", "rank", "score", "label", "event", "weight"))
    ):
        first, *fields = name.split(".")
        if fields and name not in schema and schema.get(first) == pl.Struct:
            rows = rows.with_columns(
                reduce(lambda record, field: record.struct.field(field), fields, pl.col(first)).alias(name)
            )
    return rows


def _open_lazy(rows: pl.LazyFrame, name: str, wanted: Wanted, *, counted: bool = False) -> Table:
    """`counted` says that the number of rows is known without reading them."""
    rows = _with_fields(rows, wanted)
    columns = rows.collect_schema().names()

    def fetch(chosen: Choice) -> Loaded:
        if counted:
            count = rows.select(pl.len()).collect().item()
            check_limit("rows", count, name)
            check_memory(4 * count * len(chosen), f"reading the {count:,} rows of {name}")
        return picked(chosen).collect(), ()

    def picked(chosen: Choice) -> pl.LazyFrame:
        return rows.select(pl.nth(columns.index(old)).alias(new) for new, old in chosen.items())

    def stream(chosen: Choice) -> Iterator[Loaded]:
        return ((batch, ()) for batch in picked(chosen).collect_batches(chunk_size=ROWS_IN_A_BATCH))

    return Table(name, columns, fetch, wanted, stream=stream)


def _open_frame(source: Any, name: str, wanted: Wanted) -> Table:
    if isinstance(source, pl.DataFrame):

        def stream(chosen: Choice) -> Iterator[Loaded]:
            return ((batch, ()) for batch in selected(source, chosen).iter_slices(ROWS_IN_A_BATCH))

        return Table(name, source.columns, lambda chosen: (selected(source, chosen), ()), wanted, stream=stream)
    pandas, sparse = sys.modules.get("pandas"), sys.modules.get("scipy.sparse")
    if pandas is not None and isinstance(source, pandas.DataFrame):
        return _open_pandas(source, name, wanted)
    if sparse is not None and sparse.issparse(source):
        pairs = source.tocoo(copy=True)
        pairs.sum_duplicates()
        source = pl.DataFrame({"user": pairs.row, "item": pairs.col, "rating": pairs.data}).filter(pairs.data != 0)
    with reading(name, TypeError, ValueError):
        if isinstance(source, pl.LazyFrame):
            return _open_lazy(source, name, wanted)
        records = isinstance(source, list) and bool(source) and isinstance(source[0], Mapping)
        if records or isinstance(source, Mapping) or hasattr(source, "__arrow_c_stream__"):
            return _open_frame(pl.DataFrame(source, infer_schema_length=None), name, wanted)
    raise InputError(f"{name}: give a path, or a pandas, Polars or Arrow table, not {type(source).__name__!r}.")


def _open_pandas(frame: Any, name: str, wanted: Wanted) -> Table:
    """Named levels of the index count as columns. Only the chosen columns are converted."""
    columns = {str(level): frame.index.get_level_values(level) for level in frame.index.names if level is not None}
    if frame.columns.has_duplicates:
        raise InputError(f"{name}: two columns are named {frame.columns[frame.columns.duplicated()][0]!r}.")
    columns |= {str(label): column for label, column in frame.items()}

    def converted(column: Any) -> pl.Series:
        try:
            return pl.Series(pl.from_pandas(column))
        except TypeError, ValueError, OverflowError:  # Objects of several types, such as 7 and "a7".
            return pl.Series(pl.from_pandas(column.astype("string")))

    def fetch(chosen: Choice) -> Loaded:
        return pl.DataFrame({new: converted(columns[old]) for new, old in chosen.items()}), ()

    return Table(name, list(columns), fetch, wanted)
