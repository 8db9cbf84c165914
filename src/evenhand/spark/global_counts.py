"""What has to be counted over all shards before any one of them can be worked on."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import polars as pl
from pyspark import RDD

from evenhand.arrays import Array, Mask
from evenhand.data.groups import HEAD_SHARE, whole_share
from evenhand.data.ids import Ids
from evenhand.errors import InputError
from evenhand.evaluation.sums import light_limit
from evenhand.spark.shards import Rows


class Place(NamedTuple):
    """Where one shard's users stand among all."""

    least_active: int
    """The lowest training count among the most active users."""
    ties: int
    """How many of this shard's users with just that count are among them."""
    with_data_before: int
    without_data_before: int

    def active(self, counts: Array) -> Mask:
        """What `most_popular` would say of these users, given all."""
        tied = counts == self.least_active
        return np.where(tied, np.cumsum(tied) <= self.ties, counts > self.least_active)

    def keys(self, own: Array) -> Array:
        """The keys that a `Evaluator` of all users gives, from those of a evaluator of this shard."""
        return own + np.where(own > 0, self.with_data_before, -self.without_data_before)


class Users(NamedTuple):
    """Counts of one shard's users."""

    by_count: Counter[int]
    """How many have each number of training pairs."""
    with_data: int
    """How many have a training or a test pair."""
    with_factors: int
    graded_by_count: Counter[int]
    """`by_count` of those with a test pair."""


class GlobalCounts(NamedTuple):
    items: pl.DataFrame
    """`item, count` of distinct training pairs."""
    labels: pl.Series
    """The distinct values of the users' group column."""
    shards: dict[int, Users]

    @classmethod
    def taken(cls, rows: RDD[Rows], pool: Ids | None = None) -> GlobalCounts:
        """One pass. With a `pool`, only test pairs of its items count."""
        global_counts: GlobalCounts | None = rows.map(lambda shard: cls.of(shard, pool)).treeAggregate(
            None, _joined, _joined
        )
        if global_counts is None or not global_counts.items["count"].sum():
            raise InputError("The training data has no rows.")
        return global_counts

    @classmethod
    def of(cls, rows: Rows, pool: Ids | None) -> GlobalCounts:
        users, train = rows.users(), rows.tables["train"].unique()
        counts = np.bincount(users.codes(train["user"]), minlength=len(users))
        graded = np.zeros(len(users), np.bool_)
        if (test := rows.tables.get("test")) is not None:
            tested = test["user"] if pool is None else test["user"].filter(pool.codes(test["item"]) >= 0)
            graded[users.codes(tested)] = True
        with_data = graded | (counts > 0)
        named = [rows.tables[name] for name in ("test", "exclude", "lists") if name in rows.tables]
        items = _added(
            train.group_by("item").agg(count=pl.len().cast(pl.Int64)),
            *(table.select("item").unique().with_columns(count=pl.lit(0, pl.Int64)) for table in named),
        )
        labels = rows.tables["users"]["label"].unique() if "users" in rows.tables else pl.Series(dtype=pl.String)
        with_factors = len(rows.factors()[0]) if "factors" in rows.tables else 0
        return cls(
            items,
            labels,
            {rows.number: Users(_histogram(counts), int(with_data.sum()), with_factors, _histogram(counts[graded]))},
        )

    @property
    def light_up_to(self) -> float:
        graded = sum((users.graded_by_count for users in self.shards.values()), Counter[int]())
        return light_limit(np.repeat(np.array(list(graded), np.int32), list(graded.values())))

    def places(self) -> dict[int, Place]:
        """Of shards that are in order."""
        everyone = sum((users.by_count for users in self.shards.values()), Counter[int]())
        ties, least = max(1, whole_share(HEAD_SHARE, everyone.total())), 0
        for least in sorted(everyone, reverse=True):
            if everyone[least] >= ties:
                break
            ties -= everyone[least]
        places, with_data, without_data = {}, 0, 0
        for number, users in sorted(self.shards.items()):
            places[number] = Place(least, ties, with_data, without_data)
            ties -= users.by_count[least]
            with_data += users.with_data
            without_data += users.by_count.total() - users.with_data
        return places


def _histogram(counts: Array) -> Counter[int]:
    return Counter(dict(zip(*(part.tolist() for part in np.unique_counts(counts)), strict=True)))


def _joined(first: GlobalCounts | None, second: GlobalCounts | None) -> GlobalCounts | None:
    if first is None or second is None:
        return first or second
    labels = pl.concat([first.labels, second.labels]).unique()
    return GlobalCounts(_added(first.items, second.items), labels, first.shards | second.shards)


def _added(*counts: pl.DataFrame) -> pl.DataFrame:
    return pl.concat(counts).group_by("item").agg(pl.col("count").sum())
