"""Turn a loaded column into ids: integers or text, spelled as they came, unless a program has spoiled the spelling."""

import logging
from collections.abc import Iterator
from contextlib import suppress

import polars as pl

from evenhand.errors import InputError
from evenhand.io.cells import SHEET_DIGITS, integers
from evenhand.io.table import Table

_log = logging.getLogger("evenhand")

_EXACT_BELOW = {pl.Float16: 2**11, pl.Float32: 2**24, pl.Float64: 10**SHEET_DIGITS}
_EXPORT_AGAIN = "Export the ids again as text or as integers."
_ROUNDED = "is an id that was stored as a float, and has lost its last digits"
_INTEGER = r"^-?[0-9]+$"
_FLOAT = r"^-?(0|[1-9][0-9]*)[.,]0{1,2}$"
_EXPONENT = r"^[1-9](\.[0-9]+)?[eE]\+[0-9]+$"
_GROUPED = r"^[1-9][0-9]{0,2}([,.'\s][0-9]{3})+$"
_TOTAL = r"(?i)^((grand )?totals?|sum):?$"
_SHEET_ERROR = r"^#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!)$"


def clean_ids(values: pl.Series, table: Table) -> pl.Series:
    dtype = values.dtype
    if dtype.is_integer() and not values.has_nulls():
        return values
    if dtype.is_float():
        values = values.fill_nan(None)
    elif dtype in (pl.Categorical, pl.Enum, pl.Null, pl.Binary):
        with suppress(pl.exceptions.PolarsError):
            values = values.cast(pl.String)
    if values.dtype == pl.String:
        return _present(values, table) if table.typed else _written_ids(values, table)
    if not dtype.is_numeric():
        raise InputError(f"{table.place(values)}: ids are integers or text, not {dtype}. {_EXPORT_AGAIN}")
    _present(values, table)
    table.refuse(values, values % 1 != 0, "is not a whole number, so it cannot be an id", _EXPORT_AGAIN)
    if dtype.is_float() and len(values):
        too_long = values.abs() >= _EXACT_BELOW[dtype.base_type()]  # type: ignore[index]
        table.refuse(values, too_long, _ROUNDED, _EXPORT_AGAIN)
        _log.warning(f"{table.place(values)}: the ids are floats, and are read as whole numbers.")
    digits = values.cast(pl.Int128).cast(pl.String)
    return digits if (whole := integers(digits)) is None else whole


def is_blank(values: pl.Series, *, typed: bool) -> pl.Series:
    """Where a cell holds no id."""
    if values.dtype.is_float():
        return values.is_nan().fill_null(True)
    if values.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return values.is_null()
    text = values.cast(pl.String)
    return ((text if typed else text.str.strip_chars()) == "").fill_null(True)


def reads_back(spellings: pl.Series, *, ids: bool) -> pl.Series:
    """Which of these distinct texts would come out of a text file or a sheet as they went in."""
    same = (spellings.str.strip_chars() == spellings) & ~spellings.str.contains("[\r\0]|^\ufeff")
    if ids:
        for changed in (spellings == "", _floats(spellings), *(bad for bad, _ in _spoiled(spellings))):
            same &= ~changed
    return same


def _present(values: pl.Series, table: Table) -> pl.Series:
    if values.has_nulls() or (values.dtype == pl.String and (values == "").any()):
        missing = values.is_null() | (values.cast(pl.String) == "")
        table.refuse(values, missing, f"is no id: each row needs its {values.name}", "Fill it in or remove the row.")
    return values


def _written_ids(values: pl.Series, table: Table) -> pl.Series:
    """Ids from a text file or a sheet. The checks look at each spelling once."""
    given = values.unique()
    spellings = given.str.strip_chars()
    if (spellings != given).any():
        values, spellings = values.str.strip_chars(), spellings.unique()
        if len(spellings) < len(given):
            _log.warning(f"{table.place(values)}: ids that differ only in the spaces around them count as one.")
    _present(values, table)
    if (whole := integers(spellings)) is not None:
        return values.cast(whole.dtype)
    if values.tail(1).str.contains(_TOTAL).all() and (last := values == values[-1]).sum() == 1:
        table.refuse(values, last, "starts a row of totals", "Remove the row or, if that is an id, move it up.")
    for bad, cause in _spoiled(spellings):
        if bad.any():
            table.refuse(values, values.is_in(spellings.filter(bad).implode()), cause, _EXPORT_AGAIN)
    if len(floats := spellings.filter(_floats(spellings)).sort()):
        digits = _value(floats).cast(pl.Int64).cast(pl.String)
        _log.warning(f"{table.place(values)}: ids such as {floats[0]} are read as whole numbers, such as {digits[0]}.")
        return _written_ids(values.replace(floats, digits), table)
    words = spellings.filter(~spellings.str.contains(_INTEGER))
    if 0 < 4 * len(words) < len(spellings) and len(words) <= 3:
        place = table.place(values, odd := values.is_in(words.implode()))
        _log.warning(f"{place}: {values.filter(odd)[0]!r} is read as an id, though nearly all others are numbers.")
    return values


def _value(spellings: pl.Series) -> pl.Series:
    return spellings.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)


def _floats(spellings: pl.Series) -> pl.Series:
    """Among ids that are all numbers, those written as pandas and R write a float: `12.0` and `1e+05`."""
    floats = spellings.str.contains(f"{_FLOAT}|{_EXPONENT}")
    return floats & (floats | spellings.str.contains(_INTEGER)).all()


def _spoiled(spellings: pl.Series) -> Iterator[tuple[pl.Series, str]]:
    """Spellings that would silently match no id of another file, with the cause."""
    yield spellings.str.contains(_SHEET_ERROR), "is a spreadsheet's error, not an id"
    plain = spellings.str.contains(_INTEGER)
    floats = _floats(spellings) | spellings.str.contains(_EXPONENT)
    if floats.any():
        value = _value(spellings)
        shown = spellings.str.extract(r"^([0-9.]+)E").str.replace(".", "", literal=True).str.len_bytes()
        cut_short = (value.log10().floor() >= shown).fill_null(False)  # A spreadsheet writes E, and rounds.
        yield floats & (cut_short | (value.abs() >= 10**SHEET_DIGITS) | (value % 1 != 0)), _ROUNDED
    if plain.any() or spellings.str.contains(_GROUPED).all():
        grouped = spellings.str.contains(_GROUPED)
        short = plain & (spellings.str.len_bytes() <= 3)
        yield grouped & (grouped | short).all(), "is an id with a thousands separator"
        odd = spellings.str.contains(r"^[^\p{L}\p{N}]+$|^\d+$") & ~plain  # Bare marks, or digits of another script.
        yield odd & (plain | odd).all(), "is no id, where the others are plain numbers"
