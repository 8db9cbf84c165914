"""A dataset without its users: what the driver holds, and what every executor joins to its own users."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from evenhand.arrays import Array
from evenhand.data.alignment import aligned, id_column
from evenhand.data.dataset import Dataset
from evenhand.data.events import Events
from evenhand.data.groups import Groups
from evenhand.data.ids import Ids
from evenhand.data.pairs import code_pairs, no_pairs, pair_matrix, union
from evenhand.data.user_subset import UserSubset
from evenhand.errors import InputError
from evenhand.io.readers.event_rule import EventRule
from evenhand.io.readers.tables import read_side_table
from evenhand.spark.global_counts import GlobalCounts
from evenhand.spark.shards import Rows
from evenhand.spark.tables import on_driver


@dataclass(frozen=True, eq=False, kw_only=True)
class Items(Dataset):
    counts: Array
    labels: tuple[Ids, Groups] | None
    """The distinct values of the users' group column, and the groups that each stands for."""

    @classmethod
    def counted(
        cls,
        global_counts: GlobalCounts,
        *more: pl.Series,
        items: Any,
        item_group: str | None,
        user_group: str | None,
        rule: EventRule,
    ) -> Self:
        """The items of the counts, of the items table, and `more`."""
        table = None if items is None else read_side_table(on_driver(items, "the items table"), "item")
        ids = Ids.of(*more, global_counts.items["item"], *id_column(table))
        counts = np.zeros(len(ids), np.int64)
        counts[ids.codes(global_counts.items["item"])] = global_counts.items["count"].to_numpy()
        spellings = Ids.of(global_counts.labels)
        labels = None if user_group is None else (spellings, Groups.by_column(spellings.labels.alias(user_group)))
        nobody, pairs = Ids(pl.Series("user", [], pl.Int64)), no_pairs((0, len(ids)))
        return cls(
            nobody,
            ids,
            Events.of_pairs(pairs),
            rule=rule,
            item_table=aligned(table, ids),
            item_group=item_group,
            counts=counts,
            labels=labels,
        )

    @cached_property
    def item_counts(self) -> Array:
        return self.counts

    def subset(self, rows: Rows, users: Ids) -> UserSubset:
        """These users of a shard, with their training pairs and their groups."""
        subset = UserSubset.of(self, users, code_pairs(rows.tables["train"], users, self.items))
        if "rejected" in rows.tables:
            subset = replace(
                subset, unlisted=union(subset.unlisted, code_pairs(rows.tables["rejected"], users, self.items))
            )
        if self.labels is None:
            return subset
        (spellings, groups), table = self.labels, rows.tables["users"].unique()
        if len(twice := table["user"].filter(table["user"].is_duplicated())):
            raise InputError(f"The users table has two rows for user {twice[0]!r}. Write several labels as a|b.")
        labels = pair_matrix(users.codes(table["user"]), spellings.codes(table["label"]), (len(users), len(spellings)))
        theirs = replace(groups, members=(labels @ groups.members).sorted_indices())
        return _Grouped(**vars(replace(subset, user_group=groups.column)), groups=theirs)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Grouped(UserSubset):
    """Its groups are those of all users, whichever of them it has members of."""

    groups: Groups

    @cached_property
    def user_groups(self) -> Groups:
        return self.groups
