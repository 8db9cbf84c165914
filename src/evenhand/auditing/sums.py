"""From lists to sums that add across shards of users. Every metric is a function of these."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes, Doubles, Mask, kernel, scramble
from evenhand.data.groups import Groups, most_popular, popularity_bands
from evenhand.data.pairs import position

USER_COLUMNS = (
    *("precision", "recall", "hit_rate", "ndcg", "graded"),
    *("users", "listed", "unlisted", "upd", "with_upd", "seen_slots", "seen_tests"),
)
"""The last axis of `Sums.users`. `unlisted` counts graded users without a list."""
ACCURACY = USER_COLUMNS[:4]


@dataclass(frozen=True, eq=False)
class Catalogue:
    """What every shard must know of the items, and the audit's settings."""

    counts: Array
    """Training interactions of each item."""
    inside: Mask
    """The pool, or every item."""
    groups: Groups
    k: int
    mdg_depth: int

    @cached_property
    def head(self) -> Mask:
        return most_popular(self.counts, among=self.inside)

    @cached_property
    def bands(self) -> Codes:
        return popularity_bands(self.counts)

    @property
    def folds(self) -> int:
        """How many buckets of users the intervals resample. Each has a table over the items, so fewer for more."""
        return 256 if len(self.counts) <= 4096 else 64 if len(self.counts) <= 65536 else 32


@dataclass(frozen=True, eq=False)
class Shard:
    """Some users' data, a row for each. `test` and `candidates` hold only items inside the catalogue."""

    keys: Array
    """A distinct integer for each user, which decides their bucket and their random draws."""
    train: csr_array
    seen: csr_array
    test: csr_array
    candidates: csr_array | None
    groups: Groups


@dataclass(frozen=True, eq=False)
class Sums:
    """The first axis of each array is the bucket of users."""

    users: Doubles
    """[bucket, user group or (last) everyone, `USER_COLUMNS`]."""
    slots: Array
    """[bucket, item], like the rest."""
    offered: Array
    """Candidate pairs."""
    tests: Array
    hits: Array
    gains: Doubles
    """The discounted gains behind MDG."""

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(*(mine + theirs for mine, theirs in zip(self.arrays, other.arrays, strict=True)))

    @property
    def arrays(self) -> list[Array]:
        return [getattr(self, field.name) for field in fields(self)]

    @cached_property
    def total(self) -> Self:
        """Everyone in one bucket."""
        return type(self)(*(array.sum(axis=0, keepdims=True) for array in self.arrays))

    def without_each(self, buckets: Array) -> Self:
        """For each of these buckets, the sums of all the others."""
        return type(self)(*(whole - part[buckets] for whole, part in zip(self.total.arrays, self.arrays, strict=True)))

    def of_users(self, column: str) -> Doubles:
        return self.users[:, :, USER_COLUMNS.index(column)]


def tally(lists: Codes, shard: Shard, catalogue: Catalogue, folds: int) -> Sums:
    """`lists` has a row for each user of the shard, best first, and ends in −1 where a list is short."""
    train, seen, test, members = shard.train, shard.seen, shard.test, shard.groups.members
    buckets, k = buckets_of(shard.keys, folds), catalogue.k
    shape = folds, len(catalogue.counts)
    ranks = _ranks(lists, test.indptr, test.indices)
    slots, tests, hits = (np.zeros(shape, np.int32) for _ in range(3))
    gains, users = np.zeros(shape), np.zeros((folds, len(shard.groups) + 1, len(USER_COLUMNS)))
    _add_users(
        (lists, k, buckets, catalogue.bands, _accuracy(ranks, test.indptr, k)),
        (train.indptr, train.indices, seen.indptr, seen.indices, test.indptr, test.indices),
        (members.indptr, members.indices, users, slots),
    )
    _add_tests(ranks, test.indptr, test.indices, buckets, k, catalogue.mdg_depth, tests, hits, gains)
    if shard.candidates is None:
        listed = users[:, -1, USER_COLUMNS.index("listed"), None].astype(np.int32)
        offered = listed - _count_pairs(seen.indptr, seen.indices, buckets, lists[:, 0] >= 0, shape)
    else:
        everyone = np.ones(len(lists), np.bool_)
        offered = _count_pairs(shard.candidates.indptr, shard.candidates.indices, buckets, everyone, shape)
    return Sums(users, slots, offered, tests, hits, gains)


def user_accuracy(lists: Codes, test: csr_array, k: int) -> Doubles:
    """[user, `ACCURACY`]. All zero for a user with no test item."""
    return _accuracy(_ranks(lists, test.indptr, test.indices), test.indptr, k)


@kernel
def discount(rank: int) -> float:
    return 1 / np.log2(1.0 + rank)  # type: ignore[no-any-return]


@kernel
def divergence(first: Doubles, second: Doubles) -> float:
    """Jensen-Shannon divergence, in bits, between two sets of counts."""
    total, first_sum, second_sum = 0.0, first.sum(), second.sum()
    for band in range(len(first)):
        shares = first[band] / first_sum, second[band] / second_sum
        for share in shares:
            if share > 0:
                total += share * np.log2(2 * share / (shares[0] + shares[1])) / 2
    return max(total, 0.0)


@kernel
def buckets_of(keys: Array, folds: int) -> Codes:
    buckets = np.empty(len(keys), np.int32)
    for user, key in enumerate(keys):
        buckets[user] = scramble(0, key, 0) % np.uint64(folds)
    return buckets


@kernel
def _ranks(lists: Codes, indptr: Array, tested: Array) -> Codes:
    """The rank of each test pair in its user's list, or 0."""
    ranks = np.zeros(len(tested), np.int32)
    for user in range(len(lists)):
        if indptr[user] < indptr[user + 1]:
            for place in range(lists.shape[1]):
                pair = position(indptr, tested, user, lists[user, place])
                if pair >= 0:
                    ranks[pair] = place + 1
    return ranks


@kernel
def _accuracy(ranks: Codes, indptr: Array, k: int) -> Doubles:
    accuracy = np.zeros((len(indptr) - 1, 4))
    for user in range(len(accuracy)):
        hits, gain, n_tests = 0, 0.0, indptr[user + 1] - indptr[user]
        for pair in range(indptr[user], indptr[user + 1]):
            if 0 < ranks[pair] <= k:
                hits, gain = hits + 1, gain + discount(ranks[pair])
        if hits:
            best = 0.0
            for rank in range(1, min(k, n_tests) + 1):
                best += discount(rank)
            accuracy[user] = hits / k, hits / n_tests, 1.0, gain / best
    return accuracy


@kernel
def _add_users(
    ranking: tuple[Codes, int, Codes, Codes, Doubles], pairs: tuple[Array, ...], tables: tuple[Array, ...]
) -> None:
    lists, k, buckets, bands, accuracy = ranking
    train_indptr, trained, seen_indptr, seen, test_indptr, tested = pairs
    group_indptr, groups, users, slots = tables
    row, history_mix, list_mix = np.empty(users.shape[2]), np.empty(3), np.empty(3)
    for user, bucket in enumerate(buckets):
        history_mix[:], list_mix[:] = 0, 0
        seen_slots = seen_tests = 0
        for place in range(min(k, lists.shape[1])):
            item = lists[user, place]
            if item >= 0:
                slots[bucket, item] += 1
                list_mix[bands[item]] += 1
                seen_slots += position(seen_indptr, seen, user, item) >= 0
        for pair in range(train_indptr[user], train_indptr[user + 1]):
            history_mix[bands[trained[pair]]] += 1
        for pair in range(test_indptr[user], test_indptr[user + 1]):
            seen_tests += position(seen_indptr, seen, user, tested[pair]) >= 0
        graded, listed = test_indptr[user] < test_indptr[user + 1], lists[user, 0] >= 0
        with_upd = listed and train_indptr[user] < train_indptr[user + 1]
        for column in range(4):
            row[column] = accuracy[user, column]
        row[4], row[5], row[6], row[7] = graded, 1, listed, graded and not listed
        row[8], row[9] = divergence(history_mix, list_mix) if with_upd else 0, with_upd
        row[10], row[11] = seen_slots, seen_tests
        for membership in range(group_indptr[user], group_indptr[user + 1] + 1):
            group = groups[membership] if membership < group_indptr[user + 1] else users.shape[1] - 1
            for column in range(len(row)):
                users[bucket, group, column] += row[column]


@kernel
def _add_tests(
    ranks: Codes,
    indptr: Array,
    tested: Array,
    buckets: Codes,
    k: int,
    mdg_depth: int,
    tests: Array,
    hits: Array,
    gains: Doubles,
) -> None:
    for user, bucket in enumerate(buckets):
        for pair in range(indptr[user], indptr[user + 1]):
            tests[bucket, tested[pair]] += 1
            if 0 < ranks[pair] <= k:
                hits[bucket, tested[pair]] += 1
            if 0 < ranks[pair] <= mdg_depth:
                gains[bucket, tested[pair]] += discount(ranks[pair])


@kernel
def _count_pairs(indptr: Array, items: Array, buckets: Codes, counted: Mask, shape: tuple[int, int]) -> Array:
    counts = np.zeros(shape, np.int32)
    for user, bucket in enumerate(buckets):
        if counted[user]:
            for pair in range(indptr[user], indptr[user + 1]):
                counts[bucket, items[pair]] += 1
    return counts
