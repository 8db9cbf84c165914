"""Users' ids and the integer codes that stand for them everywhere inside."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from evenhand.arrays import Array, Codes
from evenhand.data.spelling import require_one_spelling
from evenhand.errors import InputError
from evenhand.io.storage import stored
from evenhand.kernels.threads import in_parallel, is_forked, spans
from evenhand.limits import check_limit

_WIDEST_TABLE = 1 << 25
_AT_ONCE = 1 << 16
"""Rows whose temporary arrays stay in the cache."""
_LOOKED_UP_AS_THEY_ARE = pl.Int64, pl.Int32
_FEW = 5_000
"""So few values that looking each up takes less time than a Polars query."""
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,38}")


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

    @classmethod
    def of_tables(cls, *columns: pl.Series) -> Self:
        """`of` the columns of several tables, refusing ids that those spell in two ways."""
        if all(column.dtype.is_integer() for column in columns):
            return cls.of(*columns)
        parts = [_distinct(column) for column in columns]
        for place in range(1, len(parts)):
            require_one_spelling(cls.of(*parts[:place]).labels, parts[place].alias(parts[0].name), "of two tables")
        return cls.of(*parts)

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, codes: Array) -> pl.Series:
        if self._numbers is not None:
            return pl.Series(self.labels.name, self._numbers.take(codes))
        return self.labels[pl.Series(np.asarray(codes, np.uint32))]  # `gather` would start a query.

    def codes(self, values: pl.Series) -> Codes:
        """The code of each value, or −1 for one that is not among the ids."""
        if not len(self) or not len(values):
            return np.full(len(values), -1, np.int32)
        if len(self) == 1 and len(values) <= _FEW:  # The one user of a request.
            text = str(self.labels[0])
            own = (text, int(text)) if _INTEGER.fullmatch(text) else (text,)
            return np.array([0 if value in own else -1 for value in values.to_list()], np.int32)
        if self._table is None or values.dtype not in _LOOKED_UP_AS_THEY_ARE or values.has_nulls():
            if len(values) <= _FEW or is_forked():
                return self.codes_of_list(values.to_list())
            values = _as_type(values, self.labels.dtype)
        if self._table is not None and not values.has_nulls():
            return _look_up(values.to_numpy(), *self._table)
        positions = pl.Series(np.arange(len(self), dtype=np.int32))
        return values.replace_strict(self.labels, positions, default=-1, return_dtype=pl.Int32).to_numpy(writable=True)

    def codes_of_list(self, values: Sequence[object]) -> Codes:
        if self._table is not None and (numbers := np.array(values)).dtype == np.int64:
            return _look_up(numbers, *self._table)
        return np.array([self.code(value) for value in values], np.int32)

    def require_overlap(self, values: pl.Series, theirs: str, ours: str) -> None:
        """Refuse ids of which none is known, or some only after respelling: results would be silently too low."""
        self.require_spelling(values, theirs, ours)
        if len(values) and len(self) and not (self.codes(values) >= 0).any():
            raise self.no_overlap(values, theirs, ours)

    def no_overlap(self, values: pl.Series, theirs: str, ours: str) -> InputError:
        return InputError(
            f"No {values.name} id of {theirs} is in {ours}: they have {values[0]!r} and {self.labels[0]!r}, "
            "for example. Check that both use the same ids, spelled the same way."
        )

    def require_spelling(self, values: pl.Series, theirs: str, ours: str = "the model") -> None:
        if not (values.dtype.is_integer() and self.labels.dtype.is_integer()):
            require_one_spelling(self.labels, values.unique(), f"of {theirs} and of {ours}")

    def code(self, value: object) -> int:
        """Of one id, or −1."""
        if type(value) is int and self._table is not None:
            table, lowest = self._table
            return table.item(value - lowest) if 0 <= value - lowest < len(table) else -1
        if type(value) is str and self.labels.dtype.is_integer():
            return self.code(int(value)) if _INTEGER.fullmatch(value) else -1
        if type(value) is int and self.labels.dtype == pl.String:
            value = str(value)
        return self._by_label.get(value, -1) if type(value) in (int, str) else -1

    @cached_property
    def _numbers(self) -> Array | None:
        return self.labels.to_numpy() if _fits_int64(self.labels) else None

    @cached_property
    def _by_label(self) -> dict[object, int]:
        return dict(zip(self.labels.to_list(), range(len(self)), strict=True))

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
    def look_up(some: Array) -> Codes:
        # Unsigned, a value under the lowest is past the end too.
        places = np.minimum(np.subtract(some, lowest, dtype=np.int64).view(np.uint64), len(table) - 1)
        return table.take(places.view(np.int64), mode="clip")

    if len(values) <= _AT_ONCE:
        return look_up(values)
    codes = np.empty(len(values), np.int32)
    in_parallel(
        lambda rows: np.copyto(codes[rows], look_up(values[rows])), spans(len(values), _AT_ONCE), "Matching ids"
    )
    return codes
