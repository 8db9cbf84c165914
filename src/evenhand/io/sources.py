"""What the Python interface accepts wherever it takes a table. Kept free of heavy imports for the command line."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypedDict

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True)
class File:
    """A local file with the options for reading it. It serves wherever a table is taken.

    An option that does not apply to the file is passed over, so one set of options can serve every file of a job.

    Args:
        path: A file, or a folder of files.
        encoding: Of a text file, such as `latin-1`. The default is UTF-8.
        separator: Of a text file.
        sheet: The name of a workbook's sheet.
        date_format: Of timestamps written as text, such as `%d/%m/%Y`.
        user_column, item_column, rating_column, timestamp_column, rank_column, score_column: The name of that column,
            where it is not a usual one; or `none`, to do without it.
        label_column, event_column, weight_column, events, min_rating, user_to_user: As in `EventRule`.
        columns: Names for the columns of a file without a header: a sequence, or one text with commas. Several such
            texts serve files of several widths.

    Example:
        >>> split.train.rename({"item": "StockCode"}).write_csv("log.csv")
        >>> eh.Popular().fit(eh.File("log.csv", item_column="StockCode")).methods
        ['popular']
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    encoding: str | None = None
    separator: str | None = None
    sheet: str | None = None
    date_format: str | None = None
    user_column: str | None = None
    item_column: str | None = None
    rating_column: str | None = None
    timestamp_column: str | None = None
    rank_column: str | None = None
    score_column: str | None = None
    label_column: str | None = None
    event_column: str | None = None
    weight_column: str | None = None
    events: Mapping[str, float] | str | None = None
    min_rating: float | None = None
    user_to_user: bool | None = None
    columns: Sequence[str] | str | None = None

    @property
    def column_names(self) -> list[list[str]]:
        """For each layout in `columns`."""
        given = [self.columns] if isinstance(self.columns, str) else list(self.columns or ())
        layouts = [text.split(",") for text in given] if any("," in text for text in given) else [given]
        return [[name.strip() for name in layout] for layout in layouts if layout]


class ArrowTable(Protocol):
    """Any table with the Arrow stream interface: pandas, PyArrow, DuckDB and others."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


type Source = str | os.PathLike[str] | File | pl.DataFrame | pl.LazyFrame | ArrowTable | Mapping[str, Any]
type GroupColumns = str | Sequence[str] | None
"""A column of a table of users or items. Several give the groups of each, and their intersections."""
type Side = Literal["user", "item"]


class SideTables(TypedDict, total=False):
    """The keyword arguments that describe users and items.

    `users` and `items` are tables with an id column. `user_group` and `item_group` name the column of each that holds
    their groups, or several, for intersections. Without one, the groups are the top 5% by training count and the rest.
    """

    users: Source | None
    items: Source | None
    user_group: GroupColumns
    item_group: GroupColumns


def as_file(source: object) -> File | None:
    """None for a table in memory."""
    return File(source) if isinstance(source, str | os.PathLike) else source if isinstance(source, File) else None


def table_name(source: object) -> str:
    """A file's name without its folders, to show in a report."""
    return "a table" if (file := as_file(source)) is None else Path(file.path).resolve().name


def table_names(**sources: object) -> dict[str, str]:
    """`table_name` of each that was given."""
    return {role: table_name(source) for role, source in sources.items() if source is not None}
