"""Turn a loaded column into ids, numbers or descriptions, or say which cell stands in the way."""

import logging

import polars as pl

from evenhand.data.table import Table
from evenhand.errors import InputError

_log = logging.getLogger("evenhand")

SHEET_DIGITS = 15

_EXACT_BELOW = {pl.Float16: 2**11, pl.Float32: 2**24, pl.Float64: 10**SHEET_DIGITS}
_EXPORT_AGAIN = "Export the ids again as text or as integers."
_SPOILED_IDS = {
    r"^\d(\.\d+)?[eE]\+\d+$": "is an id that was rounded to a number with an exponent",
    r"^#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!)$": "is a spreadsheet's error, not an id",
}
_GROUPED = r"^[1-9]\d{0,2}([,.'\s]\d{3})+$"
_NO_VALUE = ["", "na", "n/a", "#n/a", "nan", "null", "none", "\\n", "-"]
_POINT = r"^[-+]?([1-9]\d{0,2}(,\d{3})+|\d*)(\.\d*)?(e[-+]?\d+)?$"
_COMMA = r"^[-+]?([1-9]\d{0,2}(\.\d{3})+|\d*)(,\d*)?(e[-+]?\d+)?$"


def ids(values: pl.Series, table: Table) -> pl.Series:
    """Integers or text, spelled as they came."""
    dtype = values.dtype
    if dtype.is_integer() and not values.has_nulls():
        return values
    if dtype.is_float():
        values = values.fill_nan(None)
    elif dtype in (pl.Categorical, pl.Enum, pl.Null) or (dtype == pl.Binary and _is_utf8(values)):
        values = values.cast(pl.String)
    elif dtype != pl.String and not dtype.is_numeric():
        raise InputError(f"{table.place(values)}: ids are integers or text, not {dtype}. {_EXPORT_AGAIN}")
    if values.dtype == pl.String and not table.typed:
        return _written_ids(values, table)
    _require_ids(values, table)
    if values.dtype == pl.String:
        return values
    table.refuse(values, values % 1 != 0, "is not a whole number, so it cannot be an id", _EXPORT_AGAIN)
    if dtype.is_float():
        too_long = values.abs() >= _EXACT_BELOW[dtype.base_type()]  # type: ignore[index]
        table.refuse(values, too_long, "is an id stored as a float, which has lost its last digits", _EXPORT_AGAIN)
        _log.warning(f"{table.place(values)}: the ids are floats, and are read as whole numbers.")
    whole = integers(values.cast(pl.Int128).cast(pl.String))
    assert whole is not None
    return whole


def _require_ids(values: pl.Series, table: Table) -> None:
    if values.has_nulls() or (values.dtype == pl.String and values.str.len_bytes().min() == 0):
        missing = values.is_null() | (values.cast(pl.String) == "")
        table.refuse(
            values, missing, f"is not an id: every row needs its {values.name}", "Fill it in or remove the row."
        )


def _is_utf8(values: pl.Series) -> bool:
    try:
        values.cast(pl.String)
    except pl.exceptions.PolarsError:
        return False
    return True


def _written_ids(values: pl.Series, table: Table) -> pl.Series:
    """Ids from a text file or a sheet. The checks look at each spelling once."""
    spellings = values.unique()
    stripped = spellings.str.strip_chars()
    if (stripped != spellings).any():
        values, stripped = values.str.strip_chars(), stripped.unique()
        if len(stripped) < len(spellings):
            _log.warning(f"{table.place(values)}: ids that differ only in the spaces around them count as one.")
    _require_ids(values, table)
    if (whole := integers(stripped)) is not None:
        return values.cast(whole.dtype)
    for pattern, cause in _SPOILED_IDS.items():
        if stripped.str.contains(pattern).any():
            table.refuse(values, values.str.contains(pattern), cause, _EXPORT_AGAIN)
    if _are_grouped(stripped):
        table.refuse(values, values.str.contains(_GROUPED), "is an id with a thousands separator", _EXPORT_AGAIN)
    if _are_floats(stripped):
        rounded = values.str.contains(r"\d{16}[.,]")
        table.refuse(values, rounded, "is an id saved as a float, which has lost its last digits", _EXPORT_AGAIN)
        _log.warning(f"{table.place(values)}: ids such as 12.0 are read as whole numbers, such as 12.")
        return _written_ids(values.str.replace(r"[.,]0+$", ""), table)
    words = stripped.filter(~stripped.str.contains(r"^-?\d+$"))
    if len(words) == 1 < len(stripped) - 2 and not words.str.contains(r"\d").any():
        place = table.place(values, values == words[0])
        _log.warning(f"{place}: {words[0]!r} is read as an id, though all the others are numbers.")
    return values


def _are_grouped(spellings: pl.Series) -> bool:
    return spellings.str.contains(rf"^\d{{1,3}}$|{_GROUPED}").all() and spellings.str.contains(_GROUPED).any()


def _are_floats(spellings: pl.Series) -> bool:
    return spellings.str.contains(r"^-?(0|[1-9]\d*)([.,]0{1,2})?$").all() and spellings.str.contains("[.,]").any()


def reads_back(text: pl.Series, *, ids: bool) -> pl.Series:
    """Which of these distinct texts would come out of a text file or a sheet as they went in."""
    same = (text.str.strip_chars() == text) & ~text.str.contains("[\r\0]|^\ufeff")
    if not ids:
        return same
    if _are_grouped(text) or _are_floats(text):
        return same & text.str.contains(r"^-?\d+$")
    return same & (text != "") & ~text.str.contains("|".join(_SPOILED_IDS))


def integers(text: pl.Series) -> pl.Series | None:
    """The text as integers, if each is spelled as that integer is: `7`, but not `007` or `+7`."""
    for dtype in (pl.Int64, pl.UInt64):
        whole = text.cast(dtype, strict=False)
        if whole.null_count() == text.null_count():
            return whole if (whole.cast(pl.String) == text).all() else None
    return None


def is_empty(text: pl.Series) -> pl.Series:
    """Where a cell that should hold a number or a time says that it has none."""
    return text.str.strip_chars().str.to_lowercase().is_in(_NO_VALUE).fill_null(True)


def numbers(values: pl.Series, table: Table, advice: str = "") -> pl.Series:
    """Floats, null or NaN where a cell has none. Text may have a decimal comma and thousands separators."""
    if values.dtype in (pl.Float32, pl.Float64):
        return values
    if values.dtype.is_numeric() or values.dtype in (pl.Boolean, pl.Null):
        return values.cast(pl.Float64)
    if values.dtype not in (pl.String, pl.Categorical, pl.Enum):
        raise InputError(f"{table.place(values)}: it holds {values.dtype}, not numbers. {advice}".rstrip())
    values = values.cast(pl.String)
    plain = values.cast(pl.Float64, strict=False)
    if plain.null_count() == values.null_count():
        return plain
    text = values.str.normalize("NFKC").str.strip_chars().str.to_lowercase().str.replace("−", "-", literal=True)
    text = text.str.replace_all(r"[ '’](\d{3})\b", "$1").set(is_empty(text), None)
    readings = {
        _POINT: text.str.replace_all(",", "", literal=True),
        _COMMA: text.str.replace_all(".", "", literal=True).str.replace(",", ".", literal=True),
    }
    point, comma = (
        digits.cast(pl.Float64, strict=False).set(~text.str.contains(rf"{form}|inf").fill_null(False), None)
        for form, digits in readings.items()
    )
    best = min((comma, point) if table.separator == ";" else (point, comma), key=pl.Series.null_count)
    table.refuse(values, text.is_not_null() & point.is_null() & comma.is_null(), "is not a number", advice)
    rewrite = "Save the numbers with a decimal point and no thousands separator."
    table.refuse(values, text.is_not_null() & best.is_null(), "has another decimal mark than the other rows", rewrite)
    if point.null_count() == comma.null_count():
        if table.separator != ";":
            table.refuse(values, point != comma, "could have a decimal mark or a thousands separator", rewrite)
        return comma if text.str.contains(",", literal=True).any() else point
    return best


def finite(values: pl.Series, table: Table, dtype: type[pl.DataType] | None = None) -> pl.Series:
    """Numbers, refusing a cell that has none."""
    found = numbers(values, table)
    found = found if dtype is None else found.cast(dtype)
    if found.has_nulls() or not found.is_finite().all():
        table.refuse(values, ~found.is_finite().fill_null(False), "is not a finite number")
    return found


def description(values: pl.Series, table: Table) -> pl.Series:
    """A column of a users or items table. From text, it gets a type only where no label would change its meaning."""
    if values.dtype in (pl.Categorical, pl.Enum):
        return values.cast(pl.String)
    if table.typed or values.dtype != pl.String:
        return values
    text = values.str.normalize("NFC").str.replace_all("\xa0", " ", literal=True).str.strip_chars().replace("", None)
    if text.null_count() == len(text):
        return text
    if (whole := integers(text)) is not None:
        return whole
    decimals = text.str.replace(",", ".", literal=True) if table.separator == ";" else text
    if decimals.str.contains(r"^-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d+)?$").all():
        found = decimals.cast(pl.Float64, strict=False)
        return found if found.n_unique() == text.n_unique() else text
    if text.str.contains(r"^\d{4}-\d\d-\d\d$").all():
        dates = text.str.to_date("%Y-%m-%d", strict=False)
        return dates if dates.null_count() == text.null_count() else text
    return text
