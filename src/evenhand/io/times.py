"""Timestamps, however they were written, as microseconds in UTC."""

from datetime import date, datetime
from typing import cast

import polars as pl

from evenhand.errors import InputError
from evenhand.io.cells import is_empty, numbers
from evenhand.io.columns import Wanted
from evenhand.io.sources import File
from evenhand.io.table import Table

TIME = pl.Datetime("us")

_SHEET_EPOCH = 25_569  # 1970-01-01
_ADVICE = "Give its form with `date_format`, such as '%d/%m/%Y %H:%M', or do without it: `timestamp_column='none'`."
_ISO = ("%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f%#z", "%Y-%m-%d")
_NUMBER = r"^-?(\d+|\d{1,3}([,. ]\d{3})+)([.,]\d+)?([eE]\+?\d+)?$"
_PARTS = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?<a>\d{1,4}|[a-z]{3,9})[-/., 年]+(?<b>\d{1,2}|[a-z]{3,9})[-/., 月]+(?<c>\d{1,4})[.日]?"
    r"(?:[t, ]+(?<hour>\d{1,2}):(?<minute>\d\d)(?::(?<second>\d\d(?:[.,]\d+)?))? ?(?<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?<zone>[-+]\d\d(?::?\d\d)?)?)?$"
)


def timestamps(values: pl.Series, table: Table) -> pl.Series:
    """Null where a cell has no time. A time without a zone counts as UTC."""
    if values.dtype == TIME:
        return values
    if values.dtype in (pl.Datetime, pl.Date, pl.Null):
        return values.cast(TIME)
    if values.dtype.is_numeric():
        return _from_numbers(values, table)
    if values.dtype not in (pl.String, pl.Categorical, pl.Enum):
        raise InputError(f"{table.place(values)}: it holds {values.dtype}, not dates. Name another `timestamp_column`.")
    text = values.cast(pl.String)
    given = table.wanted.options.date_format
    for form in (given, *_ISO) if given else _ISO:
        if _parsed(text.head(100), form) is not None and (found := _parsed(text, form)) is not None:
            return found
    text = text.str.normalize("NFKC").str.strip_chars().set(is_empty(text), None)
    if 2 * text.str.contains(_NUMBER).sum() > text.count():
        whole = text.cast(pl.Int64, strict=False)
        return _from_numbers(whole if whole.null_count() == text.null_count() else numbers(text, table, _ADVICE), table)
    return _from_local_spelling(text, table)


def moment(given: str | date, options: File | None) -> datetime:
    """One date or time that a user typed, read as a file's would be."""
    column = pl.Series("timestamp", [given])
    wanted = Wanted((), options or File(""))
    found: datetime | None = timestamps(column, Table("`test_from`", [], lambda _: (column.to_frame(), ()), wanted))[0]
    if found is None:
        raise InputError(f"`test_from` takes a date such as 2024-01-31, not {given!r}.")
    return found


def look_like_dates(text: pl.Series) -> bool:
    first = text.drop_nulls().head(20).str.to_lowercase()
    return (first.str.contains(_PARTS) & first.str.contains(r"\b(19|20)\d\d(\D|$)")).all()


def _parsed(text: pl.Series, form: str) -> pl.Series | None:
    """The times, if all have this form."""
    try:
        found = text.str.to_datetime(form, time_unit="us", strict=False).cast(TIME)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"`date_format={form!r}` is not a whole date format, such as '%d/%m/%Y %H:%M'.") from error
    whole_years = (found.dt.year() >= 1000).all()  # %Y would take 24 for the year 24.
    return found if whole_years and found.null_count() == text.null_count() else None


def _from_numbers(values: pl.Series, table: Table) -> pl.Series:
    """Seconds, milliseconds, microseconds or nanoseconds since 1970, told apart by size. The order always holds."""
    if values.dtype.is_integer():
        values = values.cast(pl.Int64, strict=False)
    else:
        values = values.cast(pl.Float64).fill_nan(None)
        table.refuse(values, values.abs() > 9e18, "is not a time", _ADVICE)
    highest = max(abs(cast(float, end or 0)) for end in (values.min(), values.max()))
    for form, scale in (("%Y%m%d", 1), ("%Y%m%d%H%M%S", 10**6)):
        if 19e6 < highest / scale < 21e6 and (found := _parsed(values.cast(pl.String), form)) is not None:
            return found
    if not table.typed and 20_000 < highest < 80_000 and (values > 20_000).all():
        table.warn("the times are read as a spreadsheet's numbers of days.")
        return ((values - _SHEET_EPOCH) * 86_400_000.0).round().cast(pl.Int64).cast(pl.Datetime("ms")).cast(TIME)
    per_second = next((unit for unit in (1, 10**3, 10**6) if highest < 10**11 * unit), 10**9)
    if per_second > 1:
        coarser = values.is_between(10**5 * per_second, 10**7 * per_second)
        if coarser.any() and not values.is_between(10**7 * per_second, 10**8 * per_second).any():
            table.refuse(values, coarser, "is in another unit than the latest times", "Write all in one unit.")
    micro = values // 1000 if per_second == 10**9 else values * (10**6 // per_second)
    return (micro.round() if micro.dtype.is_float() else micro).cast(pl.Int64).cast(TIME)


def _from_local_spelling(text: pl.Series, table: Table) -> pl.Series:
    parts = text.str.to_lowercase().str.replace(r"(\d)(st|nd|rd|th)\b", "$1").str.extract_groups(_PARTS).struct.unnest()
    day_first, month_first = (parts.select(_assembled(order)).to_series().alias(text.name) for order in ("abc", "bac"))
    given = text.is_not_null()
    table.refuse(text, given & day_first.is_null() & month_first.is_null(), "is not a time in a known form", _ADVICE)
    form = table.wanted.options.date_format or ""
    if "%d" in form and "%m" in form and not form.lower().startswith("%y"):
        found = day_first if form.index("%d") < form.index("%m") else month_first
        table.refuse(text, given & found.is_null(), f"does not fit `date_format={form!r}`")
        return found
    found = min(day_first, month_first, key=pl.Series.null_count)
    table.refuse(text, given & found.is_null(), "has day and month in another order than the other rows")
    if day_first.null_count() == month_first.null_count():
        advice = "Say which with `date_format='%d/%m/%Y'` or `date_format='%m/%d/%Y'`."
        table.refuse(text, day_first != month_first, "could have the day or the month first", advice)
    return found


def _assembled(order: str) -> pl.Expr:
    """The time that the parts give with day, month and year in this order, where the cell itself does not settle it."""
    a, b, c = (pl.col(name) for name in "abc")

    def date_of(day: pl.Expr, month: pl.Expr, year: pl.Expr, form: str) -> pl.Expr:
        spelled = pl.concat_str(year, month.str.head(3), day, separator=" ")
        return pl.when(year.str.len_bytes() == 4).then(spelled.str.to_date(f"%Y {form} %d", strict=False))

    first, second, third = (pl.col(name) for name in order)
    named = (date_of(*parts, "%b") for parts in ((a, b, c), (b, a, c), (c, b, a)))
    day = pl.coalesce(date_of(c, b, a, "%m"), *named, date_of(first, second, third, "%m"))
    hour, minute = (pl.col(name).cast(pl.Int64, strict=False).fill_null(0) for name in ("hour", "minute"))
    seconds = pl.col("second").str.replace(",", ".").cast(pl.Float64, strict=False).fill_null(0)
    valid = (hour < 24) & (minute < 60) & (seconds < 61)
    hour = pl.when(pl.col("half").is_null()).then(hour).otherwise(hour % 12 + 12 * (pl.col("half") == "pm"))
    zone = pl.col("zone").str.replace(":", "").str.pad_end(5, "0").cast(pl.Int64, strict=False).fill_null(0)
    minutes = 60 * hour + minute - zone.sign() * (zone.abs() // 100 * 60 + zone.abs() % 100)
    since_midnight = 60_000_000 * minutes + (seconds * 1e6).round().cast(pl.Int64)
    return pl.when(valid).then(day.cast(TIME) + since_midnight.cast(pl.Duration("us")))
