"""From batches of impressions to sums by item and by bucket of users. Memory does not grow with the rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from evenhand.arrays import Array, Codes, Doubles
from evenhand.data.groups import Groups
from evenhand.data.ids import Ids
from evenhand.data.pairs import row_codes
from evenhand.errors import InputError
from evenhand.evaluation.sums import discounts
from evenhand.io.readers.impressions import LAST_POSITION, NO_VALUE
from evenhand.kernels.threads import spans
from evenhand.limits import check_memory

BUCKETS = 64
_MOST_CELLS = 1 << 25
"""Of one table. Past it, buckets are joined in pairs, and intervals get a little wider."""
_MOST_PARTS = 5_000
_ROWS_AT_ONCE = 1 << 16
_MIXING = np.uint64(0xD1342543DE82EF95), np.uint64(0xBF58476D1CE4E5B9)
_AMOUNTS = 1 + 1j * discounts(np.arange(LAST_POSITION + 1).clip(1))
"""By position. As a complex number, an impression and its exposure are added in one pass."""


@dataclass(frozen=True, eq=False)
class ExposureSums:
    """Each is [bucket of users, item]."""

    impressions: Doubles
    exposure: Doubles
    clicks: Doubles

    def of_buckets(self, kept: Array) -> Self:
        """With nothing in the others."""
        return type(self)(*(table * kept[:, None] for table in vars(self).values()))


class Totals:
    """Sums for each part of the log, in tables that grow as parts and items turn up."""

    def __init__(self) -> None:
        self.names: dict[object, int] = {}
        self._shown, self._clicks = np.zeros((0, 0, BUCKETS), np.complex128), np.zeros((0, 0, BUCKETS))

    def add(self, parts: Array | None, items: Codes, buckets: Array, batch: pl.DataFrame, n_items: int) -> None:
        self._grow(max(len(self.names), 1), n_items)
        _, room, folds = self._shown.shape
        positions, shown, clicks = (
            batch[n].to_numpy() if n in batch.columns else None for n in ("position", "shown", "click")
        )
        for rows in spans(len(items), _ROWS_AT_ONCE):
            cells = items[rows].astype(np.int64) if parts is None else parts[rows] * np.int64(room) + items[rows]
            cells *= folds
            cells += buckets[rows] & (folds - 1)
            amounts = _AMOUNTS[1] if positions is None else _AMOUNTS.take(positions[rows])
            np.add.at(self._shown.ravel(), cells, amounts if shown is None else amounts * shown[rows])
            if clicks is not None:
                clicked = np.flatnonzero(clicks[rows] != 0)
                np.add.at(self._clicks.ravel(), cells[clicked], clicks[rows][clicked].astype(np.float64))

    def codes(self, values: pl.Series) -> Array:
        """Of each row's part."""
        distinct = values.unique()
        codes = [self.names.setdefault(NO_VALUE if value is None else value, len(self.names)) for value in distinct]
        if len(self.names) > _MOST_PARTS:
            raise InputError(f"`per` gives over {_MOST_PARTS:,} parts. Name a column with fewer values, or a period.")
        return values.replace_strict(distinct, codes, return_dtype=pl.Int32).to_numpy()

    def of_part(self, code: int, order: Array) -> ExposureSums:
        self._grow(max(len(self.names), 1), len(order))
        shown, clicks = self._shown[code, order].T, self._clicks[code, order].T
        return ExposureSums(*(np.ascontiguousarray(table) for table in (shown.real, shown.imag, clicks)))

    def _grow(self, n_parts: int, n_items: int) -> None:
        *had, folds = self._shown.shape
        if n_parts <= had[0] and n_items <= had[1]:
            return
        shape = [old if need <= old else need + need // 8 for need, old in zip((n_parts, n_items), had, strict=True)]
        while folds > 1 and shape[0] * shape[1] * folds > _MOST_CELLS:
            folds //= 2
        check_memory(24 * shape[0] * shape[1] * folds, f"the exposure of {n_items:,} items in {n_parts:,} parts")
        for name in ("_shown", "_clicks"):
            old = getattr(self, name)
            table = np.zeros((*shape, folds), old.dtype)
            for buckets in spans(old.shape[2], folds):
                table[: had[0], : had[1]] += old[:, :, buckets]
            setattr(self, name, table)


class Tally:
    def __init__(self, items: Ids | None, users: Ids | None, user_groups: Groups | None) -> None:
        self.items, self._users, self._user_groups = items, users, user_groups
        self.whole, self.by_part, self.by_user_group = Totals(), Totals(), Totals()
        self.columns: set[str] = set()
        self.rows = self.rows_in_a_user_group = 0
        if user_groups is not None:
            self.by_user_group.names.update({name: code for code, name in enumerate(user_groups.names)})

    def add(self, batch: pl.DataFrame) -> None:
        """As `read_impressions` gives it, or rows of such that are summed within a `bucket`."""
        items, buckets = self._codes(batch["item"]), buckets_of(batch, self.rows)
        assert self.items is not None
        self.whole.add(None, items, buckets, batch, len(self.items))
        if "part" in batch.columns:
            self.by_part.add(self.by_part.codes(batch["part"]), items, buckets, batch, len(self.items))
        if self._user_groups is not None:
            rows, groups = self._memberships(batch)
            self.by_user_group.add(groups, items[rows], buckets[rows], batch[rows], len(self.items))
            self.rows_in_a_user_group += len(rows)
        self.columns |= set(batch.columns)
        self.rows += len(batch)

    def parts(self, totals: Totals, order: Array) -> Iterator[tuple[str, ExposureSums]]:
        for value in sorted(totals.names, key=lambda value: (isinstance(value, str), value)):
            yield str(value), totals.of_part(totals.names[value], order)

    def _codes(self, values: pl.Series) -> Codes:
        """Items that turn up come after those known, so codes stay as they are."""
        if self.items is None:
            self.items = Ids.of(values)
        codes = self.items.codes(values)
        if codes.min() < 0:
            later = values.filter(codes < 0).unique()
            self.items.require_spelling(later, "the impressions", "the items table")
            labels = pl.concat([self.items.labels.to_frame(), later.to_frame()], how="vertical_relaxed")
            self.items = Ids(labels.to_series().rechunk())
            codes = self.items.codes(values)
        return codes

    def _memberships(self, batch: pl.DataFrame) -> tuple[Array, Array]:
        assert self._users is not None
        assert self._user_groups is not None
        if "user" not in batch.columns:
            raise InputError("`user_group` needs the impressions' users. Name their column with `user_column`.")
        codes = self._users.codes(batch["user"])
        known = np.flatnonzero(codes >= 0)
        members = self._user_groups.members[codes[known]]
        return known[row_codes(members)], members.indices


def buckets_of(batch: pl.DataFrame, rows_before: int) -> Array:
    """By user, or else by request; and a row that has neither by itself. An integer is the text that spells it."""
    if "bucket" in batch.columns:
        return batch["bucket"].to_numpy()
    ids = next((batch[name] for name in ("user", "request") if name in batch.columns), None)
    if ids is not None and not ids.dtype.is_integer():
        ids = ids.cast(pl.Int64, strict=False).fill_null(ids.hash().reinterpret(signed=True)).set(ids.is_null(), None)
    if ids is None or ids.has_nulls():
        rows = pl.Series(np.arange(rows_before, rows_before + len(batch)))
        ids = rows if ids is None else ids.cast(pl.Int64, wrap_numerical=True).fill_null(rows)
    keys, buckets = ids.to_numpy(), np.empty(len(batch), np.uint8)
    for part in spans(len(keys), _ROWS_AT_ONCE):
        bits = keys[part].astype(np.uint64)
        bits *= _MIXING[0]
        bits ^= bits >> np.uint64(32)
        bits *= _MIXING[1]
        buckets[part] = bits >> np.uint64(58)
    return buckets
