"""What a column of the items table holds, and its values in that form."""

import re
from collections.abc import Callable
from typing import Literal

import numpy as np
import polars as pl

from evenhand.arrays import Doubles
from evenhand.errors import InputError

type Kind = Literal["category", "tags", "text", "number", "vector"]

_NAMES_A_CODE = re.compile(
    r"\b(id|code|sku|ean|upc|isbn)s?$"
    r"|\b(aisle|artist|author|brand|(sub)?category|country|department|genre|publisher|seller|shop|store|type|vendor)\b"
    r"(?!.*\b(age|count|price|rank|rating|score|size|year)s?$)"
)
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_NUMBER_LIST = rf"^[\[({{]?\s*{_NUMBER}(?:[\s,;|]+{_NUMBER})+\s*[\])}}]?$"
_BRACKETED = r"(?s)^\[.*\]$"
_SEPARATORS = ("|", ";", ",")
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"  # Scripts without spaces: each character counts as a word.
_WORD = rf"[{_UNSPACED}]|[\w--{_UNSPACED}]{{2,}}"
DETAILS: dict[str, Callable[[pl.Series], pl.Series]] = {
    "year": lambda text: _cells(text).str.extract(r"(?s).*\b((?:18|19|20)\d\d)\b"),
    "length": lambda text: _cells(text).str.len_chars(),
}
_LONG_TEXT = 100
"""In characters. The length of a title says nothing."""


def details_of(text: pl.Series) -> list[str]:
    """Those of `DETAILS` that most cells have."""
    has = {"year": DETAILS["year"](text).is_not_null(), "length": DETAILS["length"](text) > _LONG_TEXT}
    return [name for name, cells in has.items() if 2 * cells.sum() > text.count()]


def kind_of(column: pl.Series) -> tuple[Kind, str]:
    """The column's kind, judged from its values, and the separator that its cells would have as tags."""
    if column.dtype.is_nested():
        return "vector" if _is_vector(_as_lists(column).drop_nulls()) else "tags", "|"
    coded = _NAMES_A_CODE.search(_words(column.name)) is not None
    if not _is_text(column):
        return "category" if coded else "number", "|"
    cells = _cells(column).drop_nulls()
    separator = _separator(cells)
    if not cells.cast(pl.Float64, strict=False).has_nulls():
        return "category" if coded else "number", "|"
    if cells.str.contains(_NUMBER_LIST).all() and _is_vector(_number_lists(cells)):
        return "vector", separator or " "
    if separator is not None:
        return "tags", separator
    words = cells.str.count_matches(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+").to_numpy().mean()
    return "text" if words >= 6 or (words >= 1.5 and 2 * cells.n_unique() > len(cells)) else "category", "|"


def terms(column: pl.Series, kind: Kind, separator: str) -> pl.DataFrame:
    """`row, term, count` for the categories, tags or words in each cell, whatever their letter case."""
    if column.dtype.is_nested():
        found = _as_lists(column).cast(pl.List(pl.String))
        if kind == "text":
            return terms(found.list.join(" "), kind, separator)
    elif kind == "text":
        found = _cells(column).str.extract_all(_WORD)
    elif kind == "tags":
        found = _pieces(_cells(column), separator)
    else:
        return _counted(pl.DataFrame({"term": _cells(column)}).with_row_index("row"))
    return _counted(pl.DataFrame({"term": found}).with_row_index("row").explode("term"))


def numbers(column: pl.Series) -> Doubles:
    """One number for each row, NaN where there is none. Dates count in days."""
    if column.dtype in (pl.Date, pl.Datetime):
        column = column.dt.epoch("s") / 86_400
    cells = _cells(column) if _is_text(column) else column
    values = cells.cast(pl.Float64, strict=False) if not column.dtype.is_nested() else cells.clear(len(cells))
    unread = values.is_null() & cells.is_not_null()
    if unread.any():
        raise InputError(
            f"The items' column {column.name!r} is read as numbers, but holds {cells.filter(unread)[0]!r}."
        )
    found = values.cast(pl.Float64).to_numpy()
    return np.where(np.isfinite(found), found, np.nan)


def vectors(column: pl.Series, width: int | None = None) -> Doubles:
    """One vector for each row, of NaN where there is none."""
    lists = _as_lists(column) if column.dtype.is_nested() else _number_lists(_cells(column))
    lengths = lists.list.len().fill_null(0).to_numpy()
    given = lengths > 0
    width = width or int(lengths.max(initial=0))
    if (lengths[given] != width).any():
        other = lengths[given][lengths[given] != width][0]
        raise InputError(f"The vectors in the items' column {column.name!r} have both {width} and {other} numbers.")
    found = np.full((len(column), width), np.nan)
    if given.any():
        found[given] = lists.filter(given).explode().cast(pl.Float64, strict=False).to_numpy().reshape(-1, width)
    if (np.isfinite(found).all(axis=1) == np.isnan(found).all(axis=1))[given].any():
        raise InputError(f"A vector in the items' column {column.name!r} has a value that is not a finite number.")
    return found


def _words(name: str) -> str:
    """`sellerId` and `seller_id` as `seller id`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).strip().lower()


def _counted(found: pl.DataFrame) -> pl.DataFrame:
    cleaned = found.with_columns(pl.col("term").str.strip_chars(" \t\r\n'\"").str.to_lowercase())
    return cleaned.filter(pl.col("term") != "").group_by("row", "term").len("count")


def _is_text(column: pl.Series) -> bool:
    return column.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Null)


def _cells(column: pl.Series) -> pl.Series:
    """The cells as text, null where blank. A code that a missing value has turned into 7.0 is still 7."""
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return column.cast(pl.String).str.normalize("NFKC").str.strip_chars().replace("", None)


def _as_lists(column: pl.Series) -> pl.Series:
    """Any nesting of lists, such as a product's paths of categories, as one list for each row."""
    if isinstance(column.dtype, pl.Array):
        return _as_lists(column.arr.to_list())
    if not isinstance(column.dtype, pl.List) or column.dtype.inner == pl.Struct:
        raise InputError(f"The items' column {column.name!r} holds records. Unnest it, or name others with `content`.")
    return _as_lists(column.list.eval(pl.element().explode())) if column.dtype.inner.is_nested() else column


def _number_lists(cells: pl.Series) -> pl.Series:
    found = cells.str.extract_all(rf"(?i){_NUMBER}|nan|inf")
    decimal = cells.str.contains(r"[.eE]").any()
    return found.cast(pl.List(pl.Float64 if decimal else pl.Int64), strict=False)


def _is_vector(lists: pl.Series) -> bool:
    """Lists of whole numbers are codes of tags, unless they have one length and repeat values, as counts do."""
    assert isinstance(lists.dtype, pl.List)
    if not lists.dtype.inner.is_numeric() and lists.dtype.inner != pl.Boolean:
        return False
    lengths = lists.list.len()
    same_length = lengths.filter(lengths > 0).n_unique() == 1
    if lists.dtype.inner.is_float():
        return same_length or bool((lists.explode() % 1 != 0).any())
    return same_length and 2 * (lists.list.n_unique() < lengths).sum() > (lengths > 0).sum()


def _pieces(cells: pl.Series, separator: str) -> pl.Series:
    unwrapped = cells.str.replace_all(r"[\[\]]", "").zip_with(cells.str.contains(_BRACKETED).fill_null(False), cells)
    return unwrapped.str.split(separator)


def _separator(cells: pl.Series) -> str | None:
    """A separator that cuts cells into short pieces which recur, as tags do and the clauses of a sentence do not."""
    if cells.str.contains(_BRACKETED).all():
        return ","
    for separator in _SEPARATORS:
        if not cells.str.contains(separator, literal=True).any():
            continue
        pieces = terms(cells, "tags", separator)["term"]
        short = len(pieces) > 0 and pieces.str.count_matches(r"\S+").to_numpy().mean() <= 3
        several = len(pieces) >= (1.02 if separator == "|" else 1.2) * len(cells)
        if short and several and (separator == "|" or pieces.is_duplicated().to_numpy().mean() >= 0.5):
            return separator
    return None
