"""A dataset without its users: what the driver holds, and what every executor joins to its own users."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from evenhand.arrays import Array
from evenhand.data.alignment import aligned, id_column
from evenhand.data.dataset import Dataset
from evenhand.data.event_rule import EventRule
from evenhand.data.events import Events
from evenhand.data.groups import Groups
from evenhand.data.ids import Ids
from evenhand.data.pairs import code_pairs, no_pairs, pair_matrix, union
from evenhand.data.tables import read_side_table
from evenhand.errors import InputError
from evenhand.models.cohort import Cohort
from evenhand.spark.census import Census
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
        census: Census,
        *more: pl.Series,
        items: Any,
        item_group: str | None,
        user_group: str | None,
        rule: EventRule,
    ) -> Self:
        """The items of the census, of the items table, and `more`."""
        table = None if items is None else read_side_table(on_driver(items, "the items table"), "item")
        ids = Ids.of(*more, census.items["item"], *id_column(table))
        counts = np.zeros(len(ids), np.int64)
        counts[ids.codes(census.items["item"])] = census.items["count"].to_numpy()
        spellings = Ids.of(census.labels)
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

    def cohort(self, rows: Rows, users: Ids) -> Cohort:
        """These users of a shard, with their training pairs and their groups."""
        cohort = Cohort.of(self, users, code_pairs(rows.tables["train"], users, self.items))
        if "rejected" in rows.tables:
            cohort = replace(
                cohort, unlisted=union(cohort.unlisted, code_pairs(rows.tables["rejected"], users, self.items))
            )
        if self.labels is None:
            return cohort
        (spellings, groups), table = self.labels, rows.tables["users"].unique()
        if len(twice := table["user"].filter(table["user"].is_duplicated())):
            raise InputError(f"The users table has two rows for user {twice[0]!r}. Write several labels as a|b.")
        labels = pair_matrix(users.codes(table["user"]), spellings.codes(table["label"]), (len(users), len(spellings)))
        theirs = replace(groups, members=(labels @ groups.members).sorted_indices())
        return _Grouped(**vars(replace(cohort, user_group=groups.column)), groups=theirs)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Grouped(Cohort):
    """Its groups are those of all users, whichever of them it has members of."""

    groups: Groups

    @cached_property
    def user_groups(self) -> Groups:
        return self.groups
