"""Groups of users or items: by popularity, or by a column of a side table."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes, Mask
from evenhand.data.ids import Ids
from evenhand.data.pairs import column_counts, pair_matrix, row_codes
from evenhand.errors import InputError
from evenhand.io.readers.tables import find_column
from evenhand.io.sources import GroupColumns
from evenhand.io.storage import stored
from evenhand.limits import check_limit

HEAD_SHARE = 0.05
SEVERAL = ", "
"""Between the names of several group columns."""
POPULARITY_NAMES = {"user": ("active", "rest"), "item": ("head", "tail")}


@stored("groups")
@dataclass(frozen=True, eq=False)
class Groups:
    """Who is in which group. One can be in several (genres) or in none (no label)."""

    names: tuple[str, ...]
    members: csr_array
    """One row for each user or item, one column for each group."""
    column: str | None = None
    """The column that the labels came from; None for groups by popularity."""

    @classmethod
    def of_labels(cls, labels: Array, names: tuple[str, ...], column: str | None = None) -> Self:
        """Groups from one index into `names` for each member; −1 is no group."""
        return cls(names, pair_matrix(np.arange(len(labels)), labels, (len(labels), len(names))), column)

    @classmethod
    def by_popularity(cls, counts: Array, side: str, among: Mask | None = None) -> Self:
        """The top 5% by training count, and the rest."""
        return cls.of_labels(np.where(most_popular(counts, among=among), 0, 1), POPULARITY_NAMES[side])

    @classmethod
    def by_column(cls, values: pl.Series) -> Self:
        """A group for each value. Lists and `a|b` put a member in several."""
        rows, text = pl.DataFrame({"label": values}).with_row_index(), pl.col("label").cast(pl.String)
        if not isinstance(values.dtype, pl.List | pl.Array):
            rows = rows.with_columns(label=_labels_in(values.cast(pl.String)))
        rows = rows.explode("label").with_columns(text.str.strip_chars())
        rows = rows.filter(text != "")
        if rows.is_empty():
            raise InputError(f"The group column {values.name!r} is empty for every id in the data.")
        spellings = Ids.of(rows["label"])
        check_limit("groups", len(spellings))
        first_spelling = pl.col("label").first().over(text.str.to_lowercase().str.replace_all("’", "'"))
        canonical = spellings.labels.to_frame().select(first_spelling).to_series()
        names = Ids.of(canonical)
        if len(names) < len(spellings):
            logging.getLogger("evenhand").warning(
                f"Labels in {values.name!r} that differ only in letter case or apostrophes count as one group."
            )
        labels = names.codes(canonical)[spellings.codes(rows["label"])]
        members = pair_matrix(rows["index"].to_numpy(), labels, (len(values), len(names)))
        return cls(tuple(names.labels), members, values.name)

    @classmethod
    def crossed(cls, parts: Sequence[Groups]) -> Self:
        """The intersections of several columns' groups that have members, and then each column's own groups."""
        named = [
            pl.DataFrame(
                {
                    "member": row_codes(part.members),
                    "name": pl.Series([f"{part.column}={name}" for name in part.names]).gather(part.members.indices),
                }
            )
            for part in parts
        ]
        both = reduce(
            lambda a, b: a.join(b, on="member").select("member", name=pl.format("{} & {}", "name", "name_right")), named
        )
        rows = pl.concat([table.sort("name") for table in (both, *named)])
        names = rows["name"].unique(maintain_order=True)
        check_limit("groups", len(names))
        members = pair_matrix(
            rows["member"].to_numpy(), Ids(names).codes(rows["name"]), (parts[0].members.shape[0], len(names))
        )
        return cls(tuple(names), members, SEVERAL.join(str(part.column) for part in parts))

    @classmethod
    def chosen(
        cls, side: str, counts: Array, table: pl.DataFrame | None, column: str | None, among: Mask | None = None
    ) -> Self:
        """By the column of the table (a row for each code) where one is named, else by popularity."""
        if column is None:
            return cls.by_popularity(counts, side, among)
        if table is None:
            raise InputError(f"--{side}-group {column} needs the table that has that column: give --{side}s.")
        parts = [cls.by_column(table[name]) for name in group_columns(table, column, side)]
        return parts[0] if len(parts) == 1 else cls.crossed(parts)

    def __len__(self) -> int:
        return len(self.names)

    @property
    def sizes(self) -> Array:
        return column_counts(self.members)

    @property
    def labels(self) -> Codes:
        """One group for each member, for methods that allow no overlap: the first of several, −1 for none."""
        starts, has_one = self.members.indptr[:-1], np.diff(self.members.indptr) > 0
        labels = np.full(self.members.shape[0], -1, np.int32)
        labels[has_one] = self.members.indices[starts[has_one]]
        return labels


def as_one_name(columns: GroupColumns) -> str | None:
    return columns if columns is None or isinstance(columns, str) else SEVERAL.join(dict.fromkeys(columns)) or None


def group_columns(table: pl.DataFrame, name: str, side: str) -> list[str]:
    """The column of that name, or else the columns that it lists with commas."""
    names = [name] if name in table.columns else [part.strip() for part in name.split(",")]
    return list(dict.fromkeys(find_column(table, one, f"the {side}s table") for one in names))


def _labels_in(cells: pl.Series) -> pl.Series:
    """Split at bars. One between spaces is part of a name, unless most such parts are also labels by themselves."""
    labels = cells.str.extract_all(r"(?:\s\|\s|[^|])+")
    distinct = labels.explode().drop_nulls().str.strip_chars().unique()
    spaced = distinct.filter(distinct.str.contains("|", literal=True))
    if spaced.is_empty():
        return labels
    parts = spaced.str.split("|").explode().str.strip_chars().unique()
    separates = 2 * parts.is_in(distinct.implode()).sum() > len(parts)
    logging.getLogger("evenhand").warning(
        f"In {cells.name!r}, {spaced.sort()[0]!r} is read as {'several labels' if separates else 'one name'}. "
        "Several labels are always written a|b, without spaces."
    )
    return cells.str.split("|") if separates else labels


def most_popular(counts: Array, share: float = HEAD_SHARE, among: Mask | None = None) -> Mask:
    """The floor(share × n) with the highest counts, at least one, ties to the lower id."""
    eligible = np.arange(len(counts)) if among is None else np.flatnonzero(among)
    order = eligible[np.argsort(-counts[eligible], kind="stable")]
    top = np.zeros(len(counts), np.bool_)
    top[order[: max(1, whole_share(share, len(eligible)))]] = True
    return top


def whole_share(share: float, total: int) -> int:
    """floor(share × total), with 0.29 × 100 being 29."""
    return int(share * total + 1e-9)


def popularity_bands(counts: Array) -> Codes:
    """0 for the top items that hold 20% of the interactions, 2 for the bottom ones that hold 20%, 1 between."""
    order = np.argsort(-counts, kind="stable")
    fifths_before = 5 * (np.cumsum(counts[order]) - counts[order])
    bands = np.empty(len(counts), np.int32)
    bands[order] = (fifths_before >= counts.sum()).astype(np.int32) + (fifths_before >= 4 * counts.sum())
    return bands
