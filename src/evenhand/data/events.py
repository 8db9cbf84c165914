"""A model's positive events in codes. The matrix of distinct pairs is a view of them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes, Doubles, Floats, Mask
from evenhand.data.pairs import pair_keys, pair_matrix
from evenhand.io.storage import stored
from evenhand.io.times import TIME

MICROSECONDS_IN_A_DAY = 86_400_000_000
_DETAILS = ("timestamp", "weight", "rating", "counted_as")
_STRAY_SHARE = 0.001
"""So many of the times at either end may be typing errors, and do not stretch the log."""


@stored("events")
@dataclass(frozen=True, eq=False)
class Events:
    """Sorted by user and item, as in a CSR matrix, but a pair may recur. A detail that the log lacks is None."""

    indptr: Array
    items: Codes
    n_items: int
    times: Array | None = None
    """Microseconds since 1970."""
    weights: Floats | None = None
    ratings: Floats | None = None
    kinds: pl.Series | None = None

    @classmethod
    def of_pairs(cls, pairs: csr_array, ratings: Floats | None = None) -> Self:
        """One event for each pair of a matrix of ones."""
        events = cls(pairs.indptr, pairs.indices, pairs.shape[1], ratings=ratings)
        vars(events)["pairs"] = pairs
        return events

    @classmethod
    def of_rows(cls, users: Codes, items: Codes, rows: pl.DataFrame, shape: tuple[int, int], *, repeats: bool) -> Self:
        """From each row's codes, and the details that `rows` has."""
        details = rows.select(name for name in _DETAILS if name in rows.columns)
        if not details.width and not repeats:  # A second row of a pair then says nothing more.
            return cls.of_pairs(pair_matrix(users, items, shape))
        order = np.argsort(pair_keys(users, items), kind="stable")

        def column(name: str, dtype: type[np.generic]) -> Array | None:
            return details[name].to_physical().to_numpy()[order].astype(dtype) if name in details.columns else None

        return cls(
            np.cumsum(np.r_[0, np.bincount(users, minlength=shape[0])], dtype=np.int32),
            items[order],
            shape[1],
            column("timestamp", np.int64),
            column("weight", np.float32),
            column("rating", np.float32),
            details["counted_as"].gather(order) if "counted_as" in details.columns else None,
        )

    @property
    def details(self) -> dict[str, Array | pl.Series]:
        """The columns that `of_rows` took."""
        times = None if self.times is None else pl.Series(self.times).cast(TIME)
        columns = zip(_DETAILS, (times, self.weights, self.ratings, self.kinds), strict=True)
        return {name: values for name, values in columns if values is not None}

    def only(self, kept: Mask) -> Self:
        indptr = np.cumsum(np.r_[False, kept], dtype=np.int32)[self.indptr]
        details = {name: getattr(self, name) for name in ("times", "weights", "ratings")}
        details = {name: values[kept] for name, values in details.items() if values is not None}
        kinds = None if self.kinds is None else self.kinds.filter(kept)
        return replace(self, indptr=indptr, items=self.items[kept], kinds=kinds, **details)

    @property
    def users(self) -> Codes:
        return np.repeat(np.arange(len(self.indptr) - 1, dtype=np.int32), np.diff(self.indptr))

    @cached_property
    def pairs(self) -> csr_array:
        """A one for each distinct pair."""
        starts, shape = self._pair_starts, (len(self.indptr) - 1, self.n_items)
        if starts is None:
            return csr_array((np.ones(len(self.items), np.float32), self.items, self.indptr), shape)
        indptr = np.searchsorted(starts, self.indptr).astype(np.int32)
        return csr_array((np.ones(len(starts), np.float32), self.items[starts], indptr), shape)

    def by_pair(self, values: Array, combine: np.ufunc) -> Array:
        """A value for each event as one for each pair, in the order of `pairs.indices`."""
        return values if self._pair_starts is None else combine.reduceat(values, self._pair_starts)

    @cached_property
    def period(self) -> tuple[int, int]:
        """The first and the last time. The last is the model's present."""
        assert self.times is not None
        first, last = np.quantile(self.times, [_STRAY_SHARE, 1 - _STRAY_SHARE], method="nearest")
        return int(first), int(last)

    @property
    def days(self) -> float:
        """The length of the period; 0 without times."""
        return 0.0 if self.times is None else (self.period[1] - self.period[0]) / MICROSECONDS_IN_A_DAY

    def decay(self, half_life: float | None) -> Doubles:
        """For each event, 1 at present and half as much for each `half_life` days before it."""
        if half_life is None or self.times is None:
            return np.ones(len(self.items))
        halvings = np.maximum(self.period[1] - self.times, 0) / (half_life * MICROSECONDS_IN_A_DAY)
        return np.asarray(np.exp2(-np.minimum(halvings, 100)))  # More would be 0 in 32 bits.

    @cached_property
    def _pair_starts(self) -> Array | None:
        """Each pair's first event. None where no pair recurs."""
        first = np.ones(len(self.items) + 1, np.bool_)
        first[1:-1] = self.items[1:] != self.items[:-1]
        first[self.indptr] = True
        return None if first.all() else np.flatnonzero(first[:-1])
