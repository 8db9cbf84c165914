"""Sheets of Excel and OpenDocument workbooks."""

import logging
from functools import partial
from pathlib import Path

import fastexcel
import polars as pl

from evenhand.errors import InputError
from evenhand.io.cells import whole
from evenhand.io.columns import Wanted, listed, named
from evenhand.io.formats.headers import SAMPLE_ROWS, Rows, find_header, header_row
from evenhand.io.table import Choice, Loaded, Table, blank_rows, reading, selected

# Without a handler, Python would print fastexcel's remark on every empty column.
logging.getLogger("fastexcel").addHandler(logging.NullHandler())


def open_workbook(name: str, content: Path | bytes, wanted: Wanted) -> Table:
    with reading(f"{name}, taken for a workbook,", fastexcel.FastExcelError):
        book = fastexcel.read_excel(content if isinstance(content, bytes) else content.read_bytes())
        sheet, rows = _sheet(book, name, wanted)
        header = find_header(rows, wanted, name)
        load = partial(book.load_sheet, sheet, header_row=None, skip_rows=header.start, schema_sample_rows=None)
        body = load().to_polars()
        if any(column.has_nulls() for column in body):  # Among numbers, fastexcel takes text such as NA for no value.
            as_text = load(dtypes="string").to_polars()
            body = pl.DataFrame([max(both, key=pl.Series.count) for both in zip(body, as_text, strict=True)])
    names = [*header.names, *(f"Unnamed: {place}" for place in range(len(header.names), body.width))]
    body = pl.DataFrame([whole(column).alias(name) for column, name in zip(body, names, strict=False)])

    def fetch(chosen: Choice) -> Loaded:
        blank = blank_rows(body)
        return selected(body, chosen).filter(~blank), blank.arg_true().to_list()

    return Table(name, names, fetch, wanted, False, header.start + 1)


def _sheet(book: fastexcel.ExcelReader, name: str, wanted: Wanted) -> tuple[str, Rows]:
    """The sheet that was named, or the only one that has the wanted columns, with its first rows."""
    given = wanted.options.sheet
    sheets = (named(book.sheet_names, given) if given else []) or book.sheet_names
    samples = {sheet: _first_rows(book, sheet) for sheet in sheets}
    filled = [sheet for sheet, rows in samples.items() if any(map(any, rows))] or sheets[:1]
    headers = {sheet: rows[at] for sheet, rows in samples.items() if (at := header_row(rows, wanted)) is not None}
    fitting = [sheet for sheet, names in headers.items() if wanted.fits(names)]
    found = fitting if fitting and not given else filled
    if len(found) > 1:
        missing = f"no sheet {given!r}, but " if given else ""
        raise InputError(f"{name} has {missing}the sheets {listed(found)}. Choose one with `sheet`.")
    return found[0], samples[found[0]]


def _first_rows(book: fastexcel.ExcelReader, sheet: str) -> Rows:
    cells = book.load_sheet(sheet, header_row=None, skip_rows=0, n_rows=SAMPLE_ROWS, dtypes="string").to_polars()
    return [[(cell or "").strip() for cell in row] for row in cells.rows()]
