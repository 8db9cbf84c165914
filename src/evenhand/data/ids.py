"""Users' ids and the integer codes that stand for them everywhere inside."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from evenhand.arrays import Array, Codes
from evenhand.errors import InputError
from evenhand.limits import check_limit
from evenhand.storage import stored
from evenhand.threads import in_parallel, spans

_WIDEST_TABLE = 1 << 25
_AT_ONCE = 1 << 16
"""Rows whose temporary arrays stay in the cache."""
_LOOKED_UP_AS_THEY_ARE = pl.Int64, pl.Int32
_HANDFUL = 16
"""So few values that a search for each takes less time than starting a Polars query."""


@stored("ids")
@dataclass(frozen=True, eq=False)
class Ids:
    """Distinct ids in tie-breaking order: by number when all are integers, else by text. A code is a position.

    An integer matches the text that spells it, and no other: 7 is "7" but not "007".
    """

    labels: pl.Series

    @classmethod
    def of(cls, *columns: pl.Series) -> Self:
        """Every id in the columns, in the type of the first where that can hold them all."""
        parts = [_distinct(column) for column in columns if len(column)] or [columns[0]]
        if len({part.dtype for part in parts}) > 1:
            text = pl.concat([part.cast(pl.String) for part in parts])
            options = (_as_type(text, dtype) for dtype in (*(part.dtype for part in parts), pl.String()))
            parts = [next(option for option in options if not option.has_nulls())]
        labels = pl.concat(parts).unique().sort()
        if labels.dtype == pl.String:
            numbers = labels.cast(pl.Int128, strict=False)
            if not numbers.has_nulls():
                labels = labels.to_frame().sort(pl.lit(numbers), maintain_order=True).to_series()
        check_limit("ids", len(labels))
        return cls(labels.rechunk())

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, codes: Array) -> pl.Series:
        return self.labels[pl.Series(np.asarray(codes, np.uint32))]  # `gather` would start a query.

    def codes(self, values: pl.Series) -> Codes:
        """The code of each value, or −1 for one that is not among the ids."""
        if self._table is None or values.dtype not in _LOOKED_UP_AS_THEY_ARE or values.has_nulls():
            values = _as_type(values, self.labels.dtype)
        if not len(self) or not len(values):
            return np.full(len(values), -1, np.int32)
        if self._table is not None and not values.has_nulls():
            return _look_up(values.to_numpy(), *self._table)
        if len(values) <= _HANDFUL:
            return np.array([self.code(value) for value in values.to_list()], np.int32)
        if len(values) * 20 < len(self):  # Too few to pay for hashing every label.
            ordered, order = self._ordered
            place = ordered.search_sorted(values).clip(0, len(self) - 1)
            found = ordered.gather(place).eq_missing(values).to_numpy()
            return np.where(found, order[place.to_numpy()], np.int32(-1))
        positions = pl.Series(np.arange(len(self), dtype=np.int32))
        return values.replace_strict(self.labels, positions, default=-1, return_dtype=pl.Int32).to_numpy(writable=True)

    def require_overlap(self, values: pl.Series, theirs: str, ours: str) -> None:
        """Refuse ids of which none is known: every result from them would be a silent zero."""
        if len(values) and len(self) and not (self.codes(values) >= 0).any():
            raise InputError(
                f"No {values.name} id of {theirs} is in {ours}: they have {values[0]!r} and {self.labels[0]!r}, "
                "for example. Check that both use the same ids, spelled the same way."
            )

    def code(self, value: int | str | None) -> int:
        """Of one id in the labels' own type; −1 for any other value."""
        if type(value) is not self._type:
            return -1
        if self._table is not None and isinstance(value, int):
            table, lowest = self._table
            return table.item(value - lowest) if 0 <= value - lowest < len(table) else -1
        ordered, order = self._ordered
        place = bisect_left(ordered, value)  # type: ignore[type-var]
        return int(order[place]) if place < len(self) and ordered[place] == value else -1

    @cached_property
    def _type(self) -> type | None:
        return type(self.labels[0]) if len(self) else None

    @cached_property
    def _table(self) -> tuple[Codes, int] | None:
        """For integers in a narrow range: the code of each and then −1, and the lowest."""
        if not len(self) or not _fits_int64(self.labels):
            return None
        values = self.labels.to_numpy().astype(np.int64)
        lowest, width = int(values.min()), int(values.max()) - int(values.min()) + 1
        if width > min(100 * len(self), max(_WIDEST_TABLE, 2 * len(self))):
            return None
        table = np.full(width + 1, -1, np.int32)
        table[values - lowest] = np.arange(len(self))
        return table, lowest

    @cached_property
    def _ordered(self) -> tuple[pl.Series, Codes]:
        order = self.labels.arg_sort()
        return self.labels.gather(order), order.to_numpy().astype(np.int32)


def _as_type(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    """The ids in another type, with null for those that it cannot spell."""
    if values.dtype == dtype:
        return values
    converted = values.cast(dtype, strict=False)
    if values.dtype == pl.String and converted.null_count() < len(values):
        return pl.select(pl.when(converted.cast(pl.String) == values).then(converted).alias(values.name)).to_series()
    return converted


def _fits_int64(values: pl.Series) -> bool:
    return values.dtype.is_integer() and values.dtype not in (pl.UInt64, pl.Int128, pl.UInt128)


def _distinct(column: pl.Series) -> pl.Series:
    """Many integers in a narrow range are ticked off in a table, which is quicker than hashing them."""
    if len(column) < _AT_ONCE or not _fits_int64(column) or column.has_nulls():
        return column.unique()
    values = column.to_numpy()
    lowest, highest = int(values.min()), int(values.max())
    if highest - lowest > 4 * len(values):
        return column.unique()
    present = np.zeros(highest - lowest + 1, np.bool_)
    for rows in spans(len(values), _AT_ONCE):
        present[np.subtract(values[rows], lowest, dtype=np.int64)] = True
    return pl.Series(column.name, np.flatnonzero(present) + lowest).cast(column.dtype)


def _look_up(values: Array, table: Codes, lowest: int) -> Codes:
    codes = np.empty(len(values), np.int32)

    def look_up(rows: slice) -> None:
        # Unsigned, a value under the lowest is past the end too.
        places = np.minimum(np.subtract(values[rows], lowest, dtype=np.int64).view(np.uint64), len(table) - 1)
        table.take(places.view(np.int64), out=codes[rows], mode="clip")

    in_parallel(look_up, spans(len(values), _AT_ONCE), "Matching ids")
    return codes
