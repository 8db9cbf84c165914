"""Item content as numbers. How to read it is learned from the warm items, and then holds for any item."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np
import polars as pl
from pydantic import Field
from scipy import sparse
from scipy.sparse import csr_array

from evenhand.arrays import Array, Doubles, Floats, Mask
from evenhand.data.content.kinds import DETAILS, Kind, details_of, kind_of, numbers, terms, vectors
from evenhand.data.content.sentences import Sentences
from evenhand.data.dataset import Dataset
from evenhand.errors import InputError
from evenhand.io.readers.tables import find_column
from evenhand.io.storage import stored

_log = logging.getLogger("evenhand")

_MOST_TERMS = 50_000
_KNOTS = 16
_MANY_NUMBERS = 8  # More columns of numbers than this are read as the coordinates of one vector.
_CLIP = 5.0

Kinds = Annotated[
    dict[str, Kind] | None, Field(description='How to read columns where the guess is wrong: {"zone": "category"}.')
]
Encoder = Annotated[
    str | None,
    Field(description="A sentence-transformers model, by its hub name or folder, to read free text as well."),
]


@stored("content-terms")
@dataclass(frozen=True, eq=False)
class Terms:
    """Categories, tags or words, weighted by ln(1 + count) × inverse document frequency."""

    column: str
    kind: Kind
    separator: str
    vocabulary: pl.Series
    rarity: Floats

    @classmethod
    def fit(cls, column: pl.Series, kind: Kind, separator: str, least_items: int) -> Self | None:
        frequencies = terms(column, kind, separator).group_by("term").len("items")
        if kind == "category" and (frequencies["items"] == 1).all():
            return None  # An identifier.
        kept = frequencies.filter(pl.col("items").is_between(least_items, len(column) - 1))
        kept = kept.sort("items", "term", descending=[True, False]).head(_MOST_TERMS)
        rarity = 1 + np.log((1 + len(column)) / (1 + kept["items"].to_numpy()))
        return cls(column.name, kind, separator, kept["term"], rarity.astype(np.float32)) if len(kept) else None

    def describe(self) -> str:
        return f"{self.column} as {self.kind}"

    def encode(self, table: pl.DataFrame) -> csr_array:
        known = self.vocabulary.to_frame("term").with_row_index("place")
        found = terms(table[self.column], self.kind, self.separator).join(known, on="term")
        rows, places = (found[name].cast(pl.Int32).to_numpy() for name in ("row", "place"))
        weights = np.log1p(found["count"].to_numpy()) * self.rarity[places]
        return csr_array((weights, (rows, places)), shape=(len(table), len(known)))


@stored("content-number")
@dataclass(frozen=True, eq=False)
class Number:
    """A number, shared between the two nearest of a few quantiles: near values are alike, whatever the unit or skew."""

    column: str
    knots: Doubles
    detail: str | None = None
    """One of `DETAILS`, where the column is text."""

    @classmethod
    def fit(cls, column: pl.Series, detail: str | None = None) -> Self | None:
        values = numbers(column if detail is None else DETAILS[detail](column))
        values = values[~np.isnan(values)]
        knots = np.unique(values)
        if len(knots) > _KNOTS:
            knots = np.unique(np.quantile(values, np.linspace(0, 1, _KNOTS)))
        return cls(column.name, knots, detail) if len(knots) > 1 else None

    def describe(self) -> str:
        return f"{self.column} as a number" if self.detail is None else f"the {self.detail} in {self.column}"

    def encode(self, table: pl.DataFrame) -> csr_array:
        values = numbers(table[self.column] if self.detail is None else DETAILS[self.detail](table[self.column]))
        rows = np.flatnonzero(~np.isnan(values))
        position = np.interp(values[rows], self.knots, np.arange(len(self.knots)))
        below = np.minimum(position.astype(np.int64), len(self.knots) - 2)
        weights = np.concatenate([below + 1 - position, position - below])
        places = np.tile(rows, 2), np.concatenate([below, below + 1])
        return csr_array((weights, places), shape=(len(table), len(self.knots)))


@stored("content-vector")
@dataclass(frozen=True, eq=False)
class Vector:
    """A ready-made vector, taken as it is."""

    column: str
    width: int

    @classmethod
    def fit(cls, column: pl.Series) -> Self | None:
        found = vectors(column)
        return cls(column.name, found.shape[1]) if np.nan_to_num(found).any() else None

    def describe(self) -> str:
        return f"{self.column} as a vector ({self.width:,} numbers)"

    def encode(self, table: pl.DataFrame) -> csr_array:
        return csr_array(np.nan_to_num(vectors(table[self.column], self.width)))


@stored("content-spread")
@dataclass(frozen=True, eq=False)
class Spread:
    """One vector spread over columns: flags of 0 and 1 as they are, or other numbers standardised."""

    columns: tuple[str, ...]
    centre: Doubles
    scale: Doubles

    @classmethod
    def fit(cls, table: pl.DataFrame, *, flags: bool) -> Self:
        values = np.column_stack([numbers(column) for column in table])
        centre = np.zeros(table.width) if flags else np.nanmean(values, axis=0)
        return cls(tuple(table.columns), centre, np.ones(table.width) if flags else np.nanstd(values, axis=0))

    def describe(self) -> str:
        return f"{self.columns[0]} to {self.columns[-1]} as one vector ({len(self.columns):,} columns)"

    def encode(self, table: pl.DataFrame) -> csr_array:
        values = np.column_stack([numbers(table[name]) for name in self.columns])
        return csr_array(np.nan_to_num(np.clip((values - self.centre) / self.scale, -_CLIP, _CLIP)))


type Part = Terms | Number | Vector | Spread | Sentences


@stored("content")
@dataclass(frozen=True, eq=False)
class Content:
    """Turns rows of the items table into sparse vectors, in which each part has the same weight."""

    parts: tuple[Part, ...]

    @classmethod
    def fit(
        cls,
        data: Dataset,
        kinds: Mapping[str, Kind] | None = None,
        least_items: int = 1,
        *,
        details: bool = False,
        encoder: str | None = None,
    ) -> Self:
        """Learn from the warm items. A term that fewer than `least_items` of them have is passed over.

        With `details`, a text also gives its year and its length, which say more of popularity than of likeness.
        """
        if data.item_table is None:
            raise InputError("This model scores new items by their content: give an items table with `items`.")
        warm = data.item_table.select(pl.col(data.content) if data.content else pl.all()).filter(data.item_counts > 0)
        chosen = {find_column(warm, name, "the content"): kind for name, kind in (kinds or {}).items()}
        fitted = {column.name: _part(column, chosen.get(column.name), least_items) for column in warm}
        parts = _gathered([part for part in fitted.values() if part is not None], warm)
        texts = [warm[name] for name, part in fitted.items() if isinstance(part, Terms) and part.kind == "text"]
        texts = [text for text in texts if not text.dtype.is_nested()]
        if details:
            parts += filter(None, (Number.fit(text, detail) for text in texts for detail in details_of(text)))
        if encoder is not None:
            if not texts:
                raise InputError("The encoder reads free text, and no column of the content is. See the setting kinds.")
            parts += [Sentences.fit(text, encoder) for text in texts]
        unused = ", ".join(name for name, part in fitted.items() if part is None)
        if not parts:
            raise InputError(
                f"The items table has no content to learn from: for the training items, {unused} is empty, the same "
                "throughout or never repeats. Check that the table covers those items, under the same ids."
            )
        _log.info(f"Content: {'; '.join(part.describe() for part in parts)}.")
        if unused:
            say = _log.warning if data.content else _log.info
            say(f"Not used as content, being empty, constant or without repeats among the training items: {unused}.")
        return cls(tuple(parts)).knowing(data)

    def knowing(self, data: Dataset) -> Self:
        """With the encoder's vectors of all the items' texts."""
        assert data.item_table is not None
        table = data.item_table
        return replace(self, parts=tuple(p.knowing(table) if isinstance(p, Sentences) else p for p in self.parts))

    def encode(self, data: Dataset) -> csr_array:
        """A row of length 1 for each item, or an empty one for an item with no content that the warm items share."""
        assert data.item_table is not None
        blocks = [_unit_rows(part.encode(data.item_table)) for part in self.parts]
        encoded = _unit_rows(sparse.hstack(blocks, format="csr")).astype(np.float32)
        encoded.sort_indices()
        unknown = np.flatnonzero(blank_rows(encoded) & (data.item_counts == 0))
        if len(unknown):
            _log.warning(
                f"{len(unknown):,} new items, such as {data.items.take(unknown[:1])[0]!r}, have no content that the "
                "training items share. Each is scored as the average training item."
            )
        return encoded


def blank_rows(encoded: csr_array) -> Mask:
    blank: Mask = np.diff(encoded.indptr) == 0
    return blank


def _part(column: pl.Series, chosen: Kind | None, least_items: int) -> Part | None:
    if column.null_count() == len(column) or column.dtype in (pl.Binary, pl.Object):
        return None
    kind, separator = kind_of(column)
    match chosen or kind:
        case "number":
            return Number.fit(column)
        case "vector":
            return Vector.fit(column)
        case other:
            return Terms.fit(column, other, separator, least_items)


def _gathered(parts: Sequence[Part], warm: pl.DataFrame) -> list[Part]:
    """The parts, with flags joined into one and many numbers into another, so that they do not outweigh the rest."""
    flags = [part.column for part in parts if isinstance(part, Number) and part.knots.tolist() == [0, 1]]
    others = [part.column for part in parts if isinstance(part, Number) and part.column not in flags]
    joined = [Spread.fit(warm[flags], flags=True)] if len(flags) > 1 else []
    if len(others) > _MANY_NUMBERS:
        joined.append(Spread.fit(warm[others], flags=False))
    taken = {name for spread in joined for name in spread.columns}
    return [*(part for part in parts if not (isinstance(part, Number) and part.column in taken)), *joined]


def _unit_rows(matrix: csr_array) -> csr_array:
    matrix.eliminate_zeros()
    lengths: Array = np.sqrt(matrix.power(2).sum(axis=1))
    matrix.data /= np.repeat(lengths, np.diff(matrix.indptr))
    return matrix
