"""Find the header among the first rows of a text file or a sheet, or name the columns of one that has none."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass

from evenhand.errors import InputError
from evenhand.io.columns import Wanted, listed

type Rows = Sequence[Sequence[str]]

SAMPLE_ROWS = 100
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")
_RATING_AND_TIME = re.compile(r"\d{1,2}([.,]\d+)? (\d{9,13}(\.0)?|\d{4}-\d\d-\d\d.*)")
_PRODUCT_AND_REVIEWER = re.compile(r"(B[0-9A-Z]{9}|\d{9}[\dX]) A[0-9A-Z]{8,}")


@dataclass(frozen=True)
class Header:
    names: list[str]
    start: int
    """How many rows come before the data."""


def header_row(rows: Rows, wanted: Wanted) -> int | None:
    """The row that names most of the wanted columns. Titles and export details above it are narrower."""
    best, best_claim, widest = None, (0, 0), 0
    for place, row in enumerate(rows):
        width = len(set(row) - {""})
        could_be_data = width <= widest and any(_NUMBER.fullmatch(cell) for cell in row)
        count = 0 if could_be_data else wanted.count(row)
        stands_out = count > 1 or width > widest or width == widest == 1 or not any(rows[place - 1])
        if count and stands_out and (count, len(row)) > best_claim:
            best, best_claim = place, (count, len(row))
        widest = max(widest, width)
    return best


def find_header(rows: Rows, wanted: Wanted, name: str) -> Header:
    filled = [row for row in rows if any(row)]
    if not filled:
        raise InputError(f"{name} is empty.")
    place = header_row(rows, wanted)
    if place is None:
        if (names := _given_names(filled[0], wanted) or _evident_names(filled, wanted, name)) is not None:
            return Header(names, 0)
        widest = max(filled, key=lambda row: sum(map(bool, row)))
        if any(_NUMBER.fullmatch(cell) for cell in widest[:3]) and widest[1:3] != ["0", "1"]:
            raise InputError(
                f"{name} has no header: it starts with {listed(widest)}. Name each of its {len(widest)} columns with "
                f"`columns`, such as `columns='{','.join(wanted.roles)}{',...' * (len(widest) > len(wanted.roles))}'`"
                + (
                    ", or `columns='user,items'` if each line is a user and their items"
                    * (len(wanted.roles) == 2 < len(widest))
                )
            )
        place = rows.index(widest)
    if above := [row for row in rows[:place] if any(row)]:
        logging.getLogger("evenhand").warning(
            f"{name}: the header is in row {place + 1}. Passed over what is above it, from {listed(above[0][:1])}."
        )
    return Header(_distinct(rows[place]), place + 1)


def _given_names(first: Sequence[str], wanted: Wanted) -> list[str] | None:
    """The layout of this file's width."""
    layouts = [
        names
        for names in wanted.options.column_names
        if len(names) <= len(first) and not any(first[len(names) :]) and wanted.fits(names)
    ]
    if len({tuple(names) for names in layouts}) > 1:
        raise InputError(f"`columns` gives two layouts for a file of {len(first)} columns. Give one for each width.")
    return _distinct(layouts[0]) if layouts else None


def _evident_names(rows: Rows, wanted: Wanted, name: str) -> list[str] | None:
    """For a bare list of numbers, for TREC runs, and for ratings laid out as MovieLens and Amazon publish them."""
    if len(wanted.roles) == 1:
        return list(wanted.roles) if all(len(row) == 1 for row in rows) and rows[0][0].isdecimal() else None
    if wanted.roles[:2] == ("user", "item") and all(len(row) == 6 and row[1] == "Q0" for row in rows):
        return ["user", "iteration", "item", "rank", "score", "run"]  # TREC's form of a run.
    # A layout for files of another width says which id comes first in this one too.
    if wanted.roles != ("user", "item") or any(names[:2] != ["user", "item"] for names in wanted.options.column_names):
        return None
    if not all(len(row) == 4 and _RATING_AND_TIME.fullmatch(" ".join(row[2:])) for row in rows[:5]):
        return None
    item_first = not wanted.options.column_names and all(
        _PRODUCT_AND_REVIEWER.fullmatch(" ".join(row[:2])) for row in rows
    )  # Amazon's files of 2018.
    names = [*(("item", "user") if item_first else ("user", "item")), "rating", "timestamp"]
    logging.getLogger("evenhand").warning(
        f"{name} has no header, and is read as {','.join(names)}. For another order, give `columns`."
    )
    return names


def _distinct(names: Sequence[str]) -> list[str]:
    """Unnamed columns get pandas' name for them; a repeated name gets a space, so it stays ambiguous."""
    distinct: dict[str, None] = {}
    for place, name in enumerate(names):
        name = name or f"Unnamed: {place}"
        while name in distinct:
            name += " "
        distinct[name] = None
    return list(distinct)
