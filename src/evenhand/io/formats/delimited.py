"""Text files with a separator. Polars reads every cell as text, in batches, and only the chosen columns are kept."""

import csv
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, TYPE_CHECKING, Final

import polars as pl

from evenhand.errors import InputError
from evenhand.io.columns import Wanted
from evenhand.io.formats.headers import SAMPLE_ROWS, Header, Rows, find_header, header_row
from evenhand.io.formats.movielens import LAYOUTS
from evenhand.io.table import ROWS_IN_A_BATCH, Choice, Loaded, Table, blank_rows, reading, selected

if TYPE_CHECKING:
    from _csv import Reader

_SEPARATORS = ("::", "\t", ";", ",", "|", " ")
_UNIT = "\x1f"  # Stands in for a separator of several bytes, which no CSV parser takes.
_SPARE = "\x1fspare"
_STREAMED_FROM = 1 << 27
"""Bytes. A smaller file is read whole, which also mends stray quotes."""
_WHOLE = ("user", "item", "rank", "timestamp")
_DECIMAL = ("rating", "score")


@dataclass(frozen=True)
class Text:
    """A local file, or the bytes that came from a pipe, as text."""

    name: str
    content: Path | bytes
    encoding: str | None

    def binary(self) -> IO[bytes]:
        return io.BytesIO(self.content) if isinstance(self.content, bytes) else self.content.open("rb")

    @contextmanager
    def opened(self) -> Iterator[io.TextIOWrapper]:
        with reading(self.name, zlib.error), self.binary() as raw:
            zipped = raw.read(2) == b"\x1f\x8b"
            raw.seek(0)
            try:
                text = io.TextIOWrapper(gzip.GzipFile(fileobj=raw) if zipped else raw, self.encoding or "utf-8")
            except LookupError:
                raise InputError(f"`encoding={self.encoding}` is not an encoding that Python knows.") from None
            try:
                with text:
                    yield text
            except UnicodeError as error:
                raise InputError(
                    f"{self.name} is not {self.encoding or 'UTF-8'} text. Name its encoding with `encoding`, such as "
                    "`encoding='latin-1'` (MovieLens), cp1252 (Excel on Windows) or utf-16."
                ) from error

    def utf8(self) -> bytes:
        with self.opened() as text:
            return text.read().removeprefix("\ufeff").encode()


def open_delimited(text: Text, wanted: Wanted) -> Table:
    with text.opened() as file:
        lines = list(islice(file, SAMPLE_ROWS))
        old_line_ends = "\r" in (file.newlines if isinstance(file.newlines, tuple) else [file.newlines])
    lines[:1] = [line.removeprefix("\ufeff") for line in lines[:1]]
    if lines and "\0" in lines[0]:
        raise InputError(
            f"{text.name} is not a table in a known format. If it is UTF-16 text, give `encoding='utf-16'`."
        )
    separator, names = LAYOUTS.get(Path(text.name).name.lower().removesuffix(".gz"), ("", []))
    published = bool(names and lines) and lines[0][0].isdecimal() and lines[0].count(separator) == len(names) - 1
    if published:
        header, skipped = Header(names, 0), 0
    elif (adjacency := _adjacency(text, lines, wanted)) is not None:
        return adjacency
    else:
        separator = _separator(lines, wanted)
        rows, ends = _sample(lines, separator)
        header = find_header(rows, wanted, text.name)
        skipped = ends[header.start - 1] if header.start else 0
    body = _Body(text, separator, header, skipped, quoted=not published and separator != "::")
    # Polars takes neither runs of spaces nor a space before a quote, and takes x^ at the start for zlib data.
    irregular = separator == " " or any(f'{separator} "' in line for line in lines) or lines[0].startswith("x^")
    irregular = irregular or any('\\"' in line for line in lines)

    def fetch(chosen: Choice) -> Loaded:
        if not irregular:
            with suppress(pl.exceptions.ComputeError, pl.exceptions.SchemaError):
                return body.load(body.direct(recode=old_line_ends), chosen)
        return body.load(body.requoted(), chosen)

    def stream(chosen: Choice) -> Iterator[Loaded]:
        return body.stream(body.direct(recode=old_line_ends), chosen)

    is_large = isinstance(text.content, Path) and text.content.stat().st_size > _STREAMED_FROM and not irregular
    return Table(
        text.name, header.names, fetch, wanted, False, header.start + 1, separator, stream if is_large else None
    )


def _adjacency(text: Text, lines: list[str], wanted: Wanted) -> Table | None:
    """Lines of a user and their items, between spaces: named `user,items`, or of numbers and of several lengths."""
    is_named = ["user", "items"] in wanted.options.column_names
    if wanted.roles != ("user", "item") or not all(
        re.fullmatch(r"[^,;|]*" if is_named else r"[\d\s]*", line) for line in lines
    ):
        return None
    if (
        not lines
        or (is_named and wanted.count(lines[0].split()))
        or any("\t" in line for line in lines[:1] if not is_named)
    ):
        return None
    if not is_named and len({tuple(line.split()[:1]) for line in lines if line.strip()}) < sum(
        bool(line.strip()) for line in lines
    ):
        return None
    cells = pl.Series(text.utf8().decode().splitlines()).str.extract_all(r"\S+")
    rows = pl.DataFrame({"user": cells.list.first(), "item": cells.list.slice(1)}).drop_nulls("user")
    if not is_named and (rows["item"].list.len().n_unique() < 2 or rows["user"].is_duplicated().any()):
        return None
    text_rows = Table(text.name, rows.columns, lambda chosen: (selected(rows, chosen), ()), wanted, typed=False)
    text_rows.warn("each line is read as a user and then their items.")
    return text_rows


def _records(
    lines: Iterator[str], separator: str, *, quoted: bool = True, strict: bool = False, escape: str | None = None
) -> Reader:
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 26))
    delimiter = separator if len(separator) == 1 else _UNIT
    lines = (line.replace(separator, delimiter) for line in lines)
    quoting: Final = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    return csv.reader(
        lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=strict, escapechar=escape
    )


def _sample(lines: list[str], separator: str) -> tuple[Rows, list[int]]:
    """The rows that the lines hold, and the line on which each ends."""
    records = _records(iter(lines), separator)
    found = [([cell.strip() for cell in record], records.line_num) for record in records]
    return [row for row, _ in found], [end for _, end in found]


def _separator(lines: list[str], wanted: Wanted) -> str:
    """The separator that gives a header with the wanted names, or else the most rows of one width."""
    given = wanted.options.separator
    given = "\t" if given in ("\\t", "tab") else given

    def merit(separator: str) -> tuple[int, bool, bool, int]:
        rows = _sample(lines, separator)[0]
        place = header_row(rows, wanted)
        widths = Counter(len(row) for row in rows[place:] if any(row))
        width, agreeing = widths.most_common(1)[0] if widths else (0, 0)
        if place is not None:
            width = len(rows[place])
            agreeing = widths[width]
        if separator == " " != given and (len(widths) > 1 or any(mark in lines[-1] for mark in _SEPARATORS[:-1])):
            return 0, False, False, 0  # Spaces are part of many names and values, so they must be the only choice.
        named = 0 if place is None else wanted.count(rows[place])
        return named, width > 1, width > 1 and separator == given, agreeing if width > 1 else separator == ","

    present = [mark for mark in (given, *_SEPARATORS) if mark and (mark == "," or any(mark in line for line in lines))]
    return max(present, key=merit)


@dataclass(frozen=True)
class _Body:
    """The rows below the header."""

    text: Text
    separator: str
    header: Header
    skipped_lines: int
    quoted: bool

    def direct(self, *, recode: bool) -> pl.LazyFrame:
        content, separator = self.text.content, self.separator
        if recode or self.text.encoding is not None or len(separator.encode()) > 1:
            content, separator = self.text.utf8(), separator if len(separator.encode()) == 1 else _UNIT
            content = content.replace(self.separator.encode(), separator.encode())
        return self._scan(content, separator, self.skipped_lines, quoted=self.quoted)

    def requoted(self) -> pl.LazyFrame:
        """By way of the csv module, which takes a quote inside a value (12" vinyl) and can say which row is wrong."""
        try:
            return self._scan(self._rewritten(quoted=self.quoted), ",", 1, quoted=True)
        except InputError:
            with suppress(InputError):  # MySQL and Spark write a quote inside a value as \".
                return self._scan(self._rewritten(quoted=self.quoted, escape="\\"), ",", 1, quoted=True)
            if self.separator not in ("\t", "|"):
                raise
        return self._scan(self._rewritten(quoted=False), ",", 1, quoted=True)  # Such files often never quote.

    def load(self, rows: pl.LazyFrame, chosen: Choice) -> Loaded:
        """Columns of plain numbers become numbers batch by batch, so that a large file is never held as text."""
        plain = [name for name in chosen if name in _WHOLE + _DECIMAL]
        while True:
            parts: list[pl.DataFrame] = []
            left_out: list[int] = []
            cells = {name: pl.nth(self.header.names.index(chosen[name])) for name in plain}
            numbers = {_UNIT + name: _plain_number(cell, whole=name in _WHOLE) for name, cell in cells.items()}
            for batch in self._batches(rows.with_columns(**numbers), left_out):
                held = [name for name in plain if batch[_UNIT + name].count() == batch[chosen[name]].count()]
                start_again, plain = bool(parts) and held != plain, held
                if start_again:
                    break
                parts.append(selected(batch, {**chosen, **{name: _UNIT + name for name in plain}}))
            else:
                return pl.concat(parts) if parts else pl.DataFrame(schema=dict.fromkeys(chosen, pl.String)), left_out

    def stream(self, rows: pl.LazyFrame, chosen: Choice) -> Iterator[Loaded]:
        left_out: list[int] = []
        start = 0
        for batch in self._batches(rows, left_out, ROWS_IN_A_BATCH):
            yield selected(batch, chosen), [row - start for row in left_out]
            start += len(batch) + len(left_out)
            left_out.clear()

    def _batches(self, rows: pl.LazyFrame, left_out: list[int], size: int | None = None) -> Iterator[pl.DataFrame]:
        # Every column is parsed: asked for a few, Polars passes over surplus cells and rows after a stray quote.
        offset, names = 0, self.header.names
        for batch in rows.collect_batches(chunk_size=size):
            first, start = batch.to_series(0), offset
            offset += len(batch)
            spare = batch[_SPARE]
            if spare.null_count() < len(spare) and len(long := (spare.str.strip_chars() != "").arg_true()):
                raise self._too_long(start + long[0])
            if first.has_nulls() or ((first < "!") | (first == names[0])).any():
                no_data = blank_rows(batch)
                if self.header.start and len(names) > 1:  # Files joined end to end repeat their header.
                    no_data |= first.eq_missing(names[0]) & batch.to_series(1).eq_missing(names[1])
                left_out.extend(start + place for place in no_data.arg_true())
                batch = batch.filter(~no_data)
            yield batch

    def _scan(self, content: Path | bytes, separator: str, skipped_lines: int, *, quoted: bool) -> pl.LazyFrame:
        return pl.scan_csv(
            content,
            has_header=False,
            separator=separator,
            quote_char='"' if quoted else None,
            skip_lines=skipped_lines,
            schema=dict.fromkeys([*self.header.names, _SPARE], pl.String),
            missing_columns="insert",
            raise_if_empty=False,
            glob=False,
        )

    def _rewritten(self, *, quoted: bool, escape: str | None = None) -> bytes:
        width, done = len(self.header.names), 0
        output = io.StringIO()
        output.write("\n")  # A line to skip, so that no id is taken for the signature of compressed data.
        writer = csv.writer(output, lineterminator="\n")
        with self.text.opened() as file:
            lines = (line.lstrip("\ufeff") for line in islice(file, self.skipped_lines, None))
            try:
                for record in _records(lines, self.separator, quoted=quoted, strict=True, escape=escape):
                    if any(cell.strip() for cell in record[width:]):
                        raise self._too_long(done)
                    writer.writerow(record[:width])
                    done += 1
            except csv.Error as error:
                raise InputError(
                    f"{self.text.name}, row {self.header.start + done + 1:,}: a value starts with a quote that does "
                    'not end it. Put the whole value in quotes, and write a quote inside it as "".'
                ) from error
        return output.getvalue().encode()

    def _too_long(self, position: int) -> InputError:
        return InputError(
            f"{self.text.name}, row {self.header.start + position + 1:,}: there are more values than the "
            f"{len(self.header.names)} columns. Put quotes around a value that holds {self.separator!r}, or give the "
            "right `separator`."
        )


def _plain_number(cell: pl.Expr, *, whole: bool) -> pl.Expr:
    """Null unless the number loses nothing that matters. Signs and leading zeros sort below "1"."""
    if whole:
        return pl.when((cell >= "1") | (cell == "0")).then(cell.cast(pl.Int64, strict=False))
    return cell.cast(pl.Float64, strict=False)
