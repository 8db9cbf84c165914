"""Later users, items and interactions, and how a dataset's codes move to make room for them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes, Floats, Mask
from evenhand.data.alignment import aligned, id_column, overlaid
from evenhand.data.dataset import Dataset
from evenhand.data.ids import Ids
from evenhand.data.pairs import code_pairs, pair_matrix, positions, row_codes, union
from evenhand.data.sources import Side


@dataclass(frozen=True, eq=False)
class Growth:
    before: Dataset
    after: Dataset
    vectors: dict[Side, tuple[pl.Series, Floats]] = field(default_factory=dict)
    """Ids and factors that the caller supplies, for an imported model."""

    @classmethod
    def of(
        cls,
        before: Dataset,
        pairs: pl.DataFrame | None = None,
        users: pl.DataFrame | None = None,
        items: pl.DataFrame | None = None,
        vectors: dict[Side, tuple[pl.Series, Floats]] | None = None,
    ) -> Self:
        """From tables that are already read. A side table's rows replace what was known, column by column."""
        vectors = vectors or {}

        def ids(side: Side, known: Ids, table: pl.DataFrame | None) -> Ids:
            more: Sequence[pl.Series] = [] if pairs is None else [pairs[side]]
            return Ids.of(known.labels, *more, *id_column(table), *([vectors[side][0]] if side in vectors else []))

        user_ids, item_ids = ids("user", before.users, users), ids("item", before.items, items)
        moved = cls(before, replace(before, users=user_ids, items=item_ids))
        old = moved.carry_pairs(before.train if before.ratings is None else _with_data(before.train, before.ratings))
        train = _with_data(old, np.ones(old.nnz, np.float32))
        if pairs is not None:
            train = union(train, code_pairs(pairs, user_ids, item_ids))
        after = replace(
            moved.after,
            train=train,
            ratings=None if before.ratings is None else _ratings(train, old, pairs, user_ids, item_ids),
            user_table=_merged(before.user_table, before.users, users, user_ids),
            item_table=_merged(before.item_table, before.items, items, item_ids),
        )
        return cls(before, after, vectors)

    @cached_property
    def codes(self) -> dict[Side, Codes]:
        """The new code of each earlier user and item."""
        before, after = self.before, self.after
        return {"user": after.users.codes(before.users.labels), "item": after.items.codes(before.items.labels)}

    def carry(self, side: Side, values: Array, fill: float = 0) -> Array:
        """A row for each earlier user or item, moved to its new code. The later ones get `fill`."""
        moved = np.full((self.after.shape[side == "item"], *values.shape[1:]), fill, values.dtype)
        moved[self.codes[side]] = values
        return moved

    def carry_pairs(self, matrix: csr_array) -> csr_array:
        users, items = self.codes["user"][row_codes(matrix)], self.codes["item"][matrix.indices]
        return pair_matrix(users, items, self.after.shape, matrix.data)

    def later(self, side: Side) -> Mask:
        """Who was not known before."""
        return self.carry(side, np.zeros(len(self.codes[side]), np.bool_), True)

    def with_new_pairs(self, side: Side) -> Mask:
        counts = [data.item_counts if side == "item" else data.user_counts for data in (self.before, self.after)]
        return self.carry(side, counts[0]) < counts[1]


def _with_data(matrix: csr_array, data: Array) -> csr_array:
    return csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def _ratings(train: csr_array, old: csr_array, pairs: pl.DataFrame | None, users: Ids, items: Ids) -> Floats:
    """The latest rating of each pair; the mean for one that came without."""
    ratings = np.full(train.nnz, old.data.mean() if old.nnz else 1, np.float32)
    later = [code_pairs(pairs, users, items, "rating")] if pairs is not None and "rating" in pairs.columns else []
    for rated in (old, *later):
        ratings[positions(train, row_codes(rated), rated.indices)] = rated.data
    return ratings


def _merged(known: pl.DataFrame | None, old: Ids, given: pl.DataFrame | None, ids: Ids) -> pl.DataFrame | None:
    kept = None if known is None else aligned(known.select(old.labels.alias(""), pl.all()), ids)
    return overlaid(kept, given, ids)
