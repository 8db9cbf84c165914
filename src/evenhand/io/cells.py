"""Turn a loaded column into numbers, or say which cell stands in the way."""

import polars as pl

from evenhand.errors import InputError
from evenhand.io.table import Table

SHEET_DIGITS = 15

_NO_VALUE = ["", "na", "n/a", "#n/a", "nan", "null", "none", "\\n", "-"]
_POINT = r"^[-+]?([1-9]\d{0,2}(,\d{3})+|\d*)(\.\d*)?(e[-+]?\d+)?$"
_COMMA = r"^[-+]?([1-9]\d{0,2}(\.\d{3})+|\d*)(,\d*)?(e[-+]?\d+)?$"


def integers(text: pl.Series) -> pl.Series | None:
    """The text as integers, if each is spelled as that integer is: `7`, but not `007` or `+7`."""
    for dtype in (pl.Int64, pl.UInt64):
        found = text.cast(dtype, strict=False)
        if found.null_count() == text.null_count():
            return found if (found.cast(pl.String) == text).all() else None
    return None


def whole(values: pl.Series) -> pl.Series:
    """Floats as integers, if each is whole and held exactly. Any other column stays as it is."""
    exact = values.dtype.is_float() and ((values % 1 == 0) & (values.abs() < 10**SHEET_DIGITS)).all()
    return values.cast(pl.Int64) if exact else values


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


def is_negative(values: pl.Series) -> pl.Series:
    """Of numbers, or of text in any spelling: `-2`, `−1,5 kg`, or `(2)` and `2-` as accountants write it."""
    if values.dtype in (pl.String, pl.Categorical, pl.Enum):
        return values.cast(pl.String).str.contains(r"^\s*[-−(]\s*[0.,]*[1-9]|[1-9][\d.,]*-\s*$").fill_null(False)
    return (values < 0).fill_null(False) if values.dtype.is_numeric() else pl.repeat(False, len(values), eager=True)


def finite(values: pl.Series, table: Table, dtype: type[pl.DataType] | None = None) -> pl.Series:
    """Numbers, refusing a cell that has none."""
    found = numbers(values, table)
    found = found if dtype is None else found.cast(dtype)
    if found.has_nulls() or not found.is_finite().all():
        table.refuse(values, ~found.is_finite().fill_null(False), "is not a finite number")
    return found
