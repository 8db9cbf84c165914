"""Cells that hold several items, and the padding of lists that came out short."""

import polars as pl

from evenhand.io.table import Table

_BRACKETED = r"(?s)^\s*[\[{(].*[\]})]\s*$"
_QUOTED_OR_BARE = r"""'[^']*'|"[^"]*"|[^\s,;'"\[\]{}()]+"""
_NUMPY_SCALAR = r"np\.(?:u?int\d+|str_)\(([^()]*)\)"
_CODES = r"^\s*[^\s,;|]*\d[^\s,;|]*([\s,;|]+[^\s,;|]*\d[^\s,;|]*)*\s*$"
PADDING = -1


def several_items(cells: pl.Series, users: pl.Series, *, are_lists: bool) -> pl.Series | None:
    """Each cell's items as a list, or None where a cell is one item.

    Text is a list if it is in brackets or, where each user has one row, if it is separated. In a log, where an item
    may be a name of several words, the parts must then be codes with digits; cells that `are_lists` may be anything.
    """
    if isinstance(cells.dtype, pl.List | pl.Array):
        return cells.arr.to_list() if isinstance(cells.dtype, pl.Array) else cells
    if cells.dtype != pl.String or not cells.head(100).str.contains(r"[\s,;|\[{]").any():
        return None
    if cells.str.contains(_BRACKETED).all() and (cells.str.contains(r"^\s*\[").all() or cells.str.contains(",").any()):
        parts = cells.str.replace_all(_NUMPY_SCALAR, "$1").str.extract_all(_QUOTED_OR_BARE)
        return parts.list.eval(pl.element().str.replace(r"""(?s)^['"](.*)['"]$""", "$1"))
    if users.n_unique() < len(users) or not (are_lists or cells.str.contains(_CODES).all()):
        return None
    text = cells.str.strip_chars()
    for separator in ("|", ";", ",", " "):
        if text.str.contains(separator, literal=True).sum() > (0 if are_lists else len(text) / 2):
            return text.str.split(separator).list.eval(pl.element().str.strip_chars().filter(pl.element() != ""))
    return None


def one_item_a_row(frame: pl.DataFrame, table: Table) -> tuple[pl.DataFrame, Table]:
    """A log's rows, once for each item where a cell holds several."""
    items = several_items(frame["item"], frame["user"], are_lists=False) if len(frame) else None
    if items is None:
        return frame, table
    return frame.with_columns(item=items).explode("item").drop_nulls("item"), table.unnested()


def is_padding(items: pl.Series) -> pl.Series:
    """Item −1, with which indexes and rankers fill a list."""
    if items.dtype.is_signed_integer() or items.dtype.is_float():
        return (items == PADDING).fill_null(False)
    return (items == str(PADDING)).fill_null(False) if items.dtype == pl.String else items.is_null() & False
