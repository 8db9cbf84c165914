"""From lists to sums that add across shards of users. Every metric is a function of these."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property, reduce
from typing import Self

import numpy as np
from scipy.sparse import coo_array, csr_array, vstack

from evenhand.arrays import Array, Codes, Doubles, Mask
from evenhand.data.groups import Groups, most_popular, popularity_bands
from evenhand.data.pairs import row_codes, values_at
from evenhand.kernels.hashing import scrambled
from evenhand.kernels.threads import in_parallel, spans
from evenhand.limits import check_memory

USER_COLUMNS = (
    *("precision", "recall", "hit_rate", "ndcg", "graded"),
    *("users", "listed", "unlisted", "upd", "with_upd", "seen_slots", "seen_tests"),
    *("light", "light_ndcg", "cold", "cold_ndcg", "hit_value"),
)
"""The last axis of `Sums.users`. `unlisted` counts graded users without a list."""
ACCURACY = USER_COLUMNS[:4]
FIRST_SLOT = 1 << 32
"""Whole numbers add up to the same in any order, so shards agree to the bit."""
_USERS_AT_ONCE = 1 << 15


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
    light_up_to: float = 0
    """The most training interactions of a light user."""
    valued: bool = False
    """Whether the test matrix holds what each pair is worth."""

    @cached_property
    def head(self) -> Mask:
        return most_popular(self.counts, among=self.inside)

    @cached_property
    def bottom80(self) -> Mask:
        return self.inside & ~most_popular(self.counts, 0.2, self.inside)

    @cached_property
    def bands(self) -> Codes:
        return popularity_bands(self.counts)

    @cached_property
    def members(self) -> csr_array:
        """[item group or (last) the whole catalogue, item]."""
        return vstack([self.groups.members.T.multiply(self.inside), csr_array(self.inside[None])], "csr", np.float64)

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
    exposure: Array
    """Slots, of which one at rank r counts 1 / log2(1 + r), in whole parts of `FIRST_SLOT`."""

    def __add__(self, other: Sums) -> Sums:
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
    """`lists` has a row for each user of the shard, best first, and ends in −1 where a list is short.

    This is NumPy and no kernel, so that an audit on a fresh machine, as in CI, has nothing to compile.
    """
    buckets, test, k = buckets_of(shard.keys, folds), shard.test, catalogue.k
    shape, cells = (folds, len(catalogue.counts)), folds * (len(shard.groups) + 1)
    check_memory(40 * folds * shape[1] + 24 * cells * len(USER_COLUMNS), "auditing so many items and user groups")

    def of_batch(users: slice) -> tuple[Doubles, Codes]:
        ranks = _ranks(lists[users], test[users])
        rows = _user_rows(lists[users, :k], ranks, shard, users, catalogue)
        return _by_user_group(rows, buckets[users], shard.groups.members[users], folds), ranks

    batches = spans(len(lists), max(_USERS_AT_ONCE, cells)) or [slice(0, 0)]
    tables, ranks_by_batch = zip(*in_parallel(of_batch, batches, "Auditing"), strict=True)
    users, ranks = reduce(np.add, tables), np.concatenate(ranks_by_batch)

    def offered() -> Array:
        if shard.candidates is not None:
            return _by_item(shard.candidates, buckets, folds)
        listed = users[:, -1, USER_COLUMNS.index("listed"), None].astype(np.int32)
        has_list = lists[:, 0] >= 0
        of_listed = shard.seen if has_list.all() else shard.seen[has_list]
        return np.asarray(listed - _by_item(of_listed, buckets[has_list], folds))

    shown = _as_pairs(lists[:, :k], shape[1])
    by_rank = np.round(FIRST_SLOT * _discounts(np.arange(k + 1), k)).astype(np.int64)
    item_tables: list[Callable[[], Array]] = [
        lambda: _by_item(shown, buckets, folds),
        offered,
        lambda: _by_item(test, buckets, folds),
        lambda: _by_item(test, buckets, folds, ((ranks > 0) & (ranks <= k)).astype(np.int32)),
        lambda: _by_item(test, buckets, folds, _discounts(ranks, catalogue.mdg_depth)),
        lambda: _by_item(shown, buckets, folds, by_rank[shown.data]),
    ]
    if len(batches) == 1:
        return Sums(users, *(table() for table in item_tables))
    return Sums(users, *in_parallel(lambda table: table(), item_tables, "Auditing"))


def user_accuracy(lists: Codes, test: csr_array, k: int, metric: str) -> Doubles:
    """Each user's value of one of `ACCURACY`, or of `hit_value`. It is zero for a user with no test item."""
    return accuracy_of_ranks(_ranks(lists, test), test, k, metric)


def ndcg_and_exposure_by_item(lists: Codes, test: csr_array, k: int) -> tuple[Doubles, Doubles]:
    """Each item's part of the graded users' summed NDCG, and of the discounts of their slots."""
    sizes, n_items = np.diff(test.indptr), test.shape[1]
    gains = _discounts(_ranks(lists, test), k) / _best_gains(sizes, k)[row_codes(test)]
    shown = _as_pairs(lists[sizes > 0, :k], n_items)
    by_item = np.bincount(test.indices, gains, n_items), np.bincount(shown.indices, _discounts(shown.data, k), n_items)
    return by_item[0].astype(np.float64), by_item[1].astype(np.float64)


def light_limit(activity: Array) -> float:
    """The median of those of the graded users' training counts that are above 0."""
    return float(np.median(activity[activity > 0])) if activity.any() else 0.0


def accuracy_of_ranks(ranks: Codes, test: csr_array, k: int, metric: str) -> Doubles:
    """`user_accuracy` from the rank of each test pair."""
    if metric == "hit_value":
        return _value_of_hits(ranks, test, k)
    return np.asarray(_accuracy(ranks, test, k)[ACCURACY.index(metric)], np.float64)


def buckets_of(keys: Array, folds: int) -> Codes:
    return (scrambled(0, keys, 0) % np.uint64(folds)).astype(np.int32)


def _as_pairs(lists: Codes, n_items: int) -> csr_array:
    """The rank of each listed pair, with the columns in the lists' order."""
    filled = lists >= 0
    ranks = np.tile(np.arange(1, lists.shape[1] + 1, dtype=np.int32), len(lists))
    ends = np.cumsum(np.r_[0, filled.sum(axis=1)], dtype=np.int32)
    pairs = (ranks, lists.ravel()) if ends[-1] == lists.size else (ranks[filled.ravel()], lists[filled])
    return csr_array((*pairs, ends), shape=(len(lists), n_items))


def _ranks(lists: Codes, test: csr_array) -> Codes:
    """The rank of each test pair in its user's list, or 0."""
    return values_at(_as_pairs(lists, test.shape[1]), row_codes(test), test.indices)


def discounts(ranks: Array) -> Doubles:
    """How much a slot counts, by its rank from 1."""
    return np.asarray(1 / np.log2(1.0 + ranks))


def _discounts(ranks: Array, depth: int) -> Doubles:
    """With 0 for no rank, or one past `depth`."""
    return np.r_[0, discounts(np.arange(1, depth + 1)), 0].take(ranks, mode="clip")  # type: ignore[no-any-return]


def _accuracy(ranks: Codes, test: csr_array, k: int) -> list[Array]:
    testers, n_tests, discounts = row_codes(test), np.maximum(np.diff(test.indptr), 1), _discounts(ranks, k)
    hits, gains = (np.bincount(testers, amounts, test.shape[0]) for amounts in (discounts > 0, discounts))
    return [hits / k, hits / n_tests, hits > 0, gains / _best_gains(n_tests, k)]


def _best_gains(n_tests: Array, k: int) -> Array:
    return np.asarray(np.cumsum(_discounts(np.arange(k + 1), k)).take(n_tests, mode="clip"))


def _value_of_hits(ranks: Codes, test: csr_array, k: int) -> Doubles:
    return np.asarray(np.bincount(row_codes(test), test.data * ((ranks > 0) & (ranks <= k)), test.shape[0]), float)


def _user_rows(lists: Codes, ranks: Codes, shard: Shard, users: slice, catalogue: Catalogue) -> Doubles:
    """[user, `USER_COLUMNS`]."""
    train, test, shown = shard.train[users], shard.test[users], _as_pairs(lists, len(catalogue.counts))
    graded, listed = np.diff(test.indptr) > 0, lists[:, 0] >= 0
    with_upd = listed & (np.diff(train.indptr) > 0)
    upd = _divergence(_band_mix(train, catalogue.bands), _band_mix(shown, catalogue.bands)) * with_upd
    seen_pairs = []
    for pairs in (shown, test):
        rows = row_codes(pairs)
        seen = values_at(shard.seen, rows + users.start, pairs.indices) > 0
        seen_pairs.append(np.bincount(rows[seen], minlength=len(lists)))
    standing = graded, np.ones(len(lists)), listed, graded & ~listed
    accuracy, activity = _accuracy(ranks, test, catalogue.k), np.diff(train.indptr)
    light, cold = graded & (activity > 0) & (activity <= catalogue.light_up_to), graded & (activity == 0)
    by_activity = light, light * accuracy[-1], cold, cold * accuracy[-1]
    value = _value_of_hits(ranks, test, catalogue.k) if catalogue.valued else np.zeros(len(lists))
    return np.array([*accuracy, *standing, upd, with_upd, *seen_pairs, *by_activity, value]).T


def _band_mix(pairs: csr_array, bands: Codes) -> Doubles:
    """[band, user]: the shares of head, mid and tail items."""
    by_band = csr_array((np.ones(pairs.nnz, np.int32), bands[pairs.indices], pairs.indptr), (pairs.shape[0], 3))
    return np.asarray(np.ascontiguousarray(by_band.toarray().T) / np.maximum(np.diff(pairs.indptr), 1))


def _divergence(first: Doubles, second: Doubles) -> Doubles:
    """Jensen-Shannon divergence, in bits, between the columns."""

    def entropy(shares: Doubles) -> Doubles:
        return np.asarray(-(shares * np.log2(np.maximum(shares, 1e-300))).sum(axis=0))

    return np.maximum(entropy((first + second) / 2) - (entropy(first) + entropy(second)) / 2, 0)


def _by_user_group(rows: Doubles, buckets: Codes, members: csr_array, folds: int) -> Doubles:
    users, width = np.r_[row_codes(members), : len(rows)], members.shape[1] + 1
    cells = buckets[users] * np.int64(width) + np.r_[members.indices, np.full(len(rows), width - 1)]
    summed = coo_array((np.ones(len(users)), (cells, users)), (folds * width, len(rows))) @ rows
    return np.asarray(summed).reshape(folds, width, len(USER_COLUMNS))


def _by_item(pairs: csr_array, buckets: Codes, folds: int, amounts: Array | None = None) -> Array:
    """[bucket, item]: the number of pairs, or the sum of their amounts. In batches, as fresh memory is slow."""
    table = np.zeros((folds, pairs.shape[1]), np.int32 if amounts is None else amounts.dtype)
    for users in spans(len(buckets), _USERS_AT_ONCE):
        bounds = pairs.indptr[users.start : users.stop + 1]
        theirs = slice(bounds[0], bounds[-1])
        cells = pairs.indices[theirs]
        if folds > 1:
            cells = cells + np.repeat(buckets[users] * np.int64(pairs.shape[1]), np.diff(bounds))
        np.add.at(table.ravel(), cells, np.int32(1) if amounts is None else amounts[theirs])
    return table
