"""The audit on a cluster: executors make the sums, and the driver turns them into the result."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import add, attrgetter
from typing import Any, Unpack

import numpy as np
from scipy.sparse import csr_array, vstack

from evenhand.arrays import Array, Codes
from evenhand.data.groups import POPULARITY_NAMES, Groups
from evenhand.data.ids import Ids
from evenhand.data.pairs import pair_sums, union
from evenhand.errors import InputError
from evenhand.evaluation.audit import check_options
from evenhand.evaluation.evaluator import REFERENCES, Evaluator, reference_lists
from evenhand.evaluation.lists import list_matrix
from evenhand.evaluation.result import Audit
from evenhand.evaluation.sums import Shard, Sums, buckets_of, tally
from evenhand.io.readers.event_rule import EventRule, RuleOptions
from evenhand.io.readers.tables import read_ids, read_lists
from evenhand.spark import tables
from evenhand.spark.global_counts import GlobalCounts, Place
from evenhand.spark.items import Items
from evenhand.spark.shards import Rows, kept, one_table, plain_errors, shards, shared
from evenhand.spark.tables import SparkSource

_Piece = tuple[Codes, Shard]


def audit(
    lists: SparkSource,
    *,
    train: SparkSource,
    test: SparkSource,
    k: int = 10,
    exclude: SparkSource | Sequence[SparkSource] | None = None,
    pool: Any = None,
    candidates: SparkSource | None = None,
    mdg_depth: int | None = None,
    users: SparkSource | None = None,
    items: Any = None,
    user_group: str | None = None,
    item_group: str | None = None,
    require: str | Sequence[str] = (),
    mdg_shares: Sequence[float] = (),
    intervals: bool = True,
    references: bool = True,
    **rule: Unpack[RuleOptions],
) -> Audit:
    """Audit lists on a cluster, with the same result and intervals as on one machine.

    Args:
        lists, train, test, exclude, candidates, users: Spark DataFrames, or paths of Parquet.
        k, pool, mdg_depth, items, user_group, item_group, require, mdg_shares, intervals, references, **rule: As in
            `evenhand.audit`.

    Returns:
        The `Audit`.

    Example:
        >>> ehs.audit(lists, train=train, test=test)["gini"]  # doctest: +SKIP
    """
    requirements = check_options(require, mdg_shares)
    excluded = tables.excluded(exclude)
    event_rule = EventRule.of(train, **rule)
    history, rejected = tables.events(train, "the training data", event_rule)
    given = {
        "lists": tables.without_padding(tables.lists(lists), history),
        "train": history.select("user", "item"),
        "rejected": rejected,
        "test": (tested := tables.events(test, "the test data", event_rule)[0]),
        "exclude": one_table(excluded) if excluded else None,
        "candidates": None if candidates is None else tables.pairs(candidates, "the candidates"),
        "users": None if users is None and user_group is None else tables.user_labels(users, user_group),
    }
    pooled = [] if pool is None else [read_ids(tables.on_driver(pool, "the pool"), "item")]
    if pooled and pooled[0].is_empty():
        raise InputError("The pool has no items, so there is nothing to audit.")
    rows = shards({name: frame for name, frame in given.items() if frame is not None}, ordered=True)
    with plain_errors(), kept(rows):
        global_counts = GlobalCounts.taken(rows, Ids.of(*pooled) if pooled else None)
        data = Items.counted(
            global_counts, *pooled, items=items, item_group=item_group, user_group=user_group, rule=event_rule
        )
        evaluator = Evaluator.of(
            data, data.train, k=k, mdg_depth=mdg_depth, pool=data.pool(pooled[0]) if pooled else None
        )
        catalogue = replace(
            evaluator.catalogue, light_up_to=global_counts.light_up_to, valued="value" in tested.columns
        )
        evaluator = replace(evaluator, catalogue=catalogue)
        plan = _Plan(data, evaluator, global_counts.places(), intervals, REFERENCES if references else ())
        with shared(rows.context, plan) as sent:
            # A bucket has tables over all the items, so a task takes whole buckets and not a part of every one.
            pieces = rows.flatMap(lambda shard: sent.value.pieces(shard))
            buckets = pieces.groupByKey(min(evaluator.catalogue.folds, rows.getNumPartitions()))
            found = dict(buckets.flatMap(lambda bucket: sent.value.sums(*bucket)).reduceByKey(add).collect())
    theirs = {ranker: found.pop(ranker) for ranker in plan.rankers}
    names = POPULARITY_NAMES["user"] if data.labels is None else data.labels[1].names
    result = evaluator.summary(
        _by_bucket(found, evaluator.catalogue.folds if intervals else 1), theirs, names, mdg_shares
    )
    _require_matching_ids(result, vouched=bool(pooled) or items is not None)
    for note in result.notes:
        logging.getLogger("evenhand").warning(note)
    return result.require(*requirements)


@dataclass(frozen=True, eq=False)
class _Plan:
    """What every executor is sent."""

    data: Items
    evaluator: Evaluator
    """Of no users."""
    places: dict[int, Place]
    intervals: bool
    rankers: tuple[str, ...]

    def pieces(self, rows: Rows) -> Iterator[tuple[int, _Piece]]:
        """A shard's lists and data in codes, cut up by bucket."""
        users, items, place = rows.users(), self.data.items, self.places[rows.number]
        subset, pairs = self.data.subset(rows, users), rows.pairs(users, items, "exclude", "candidates")
        tested = rows.tables["test"]
        values = tested["value"].to_numpy() if "value" in tested.columns else None
        shard = Evaluator.of(
            subset,
            pair_sums(users.codes(tested["user"]), items.codes(tested["item"]), subset.shape, values),
            seen=union(subset.blocked, pairs["exclude"]) if "exclude" in pairs else None,
            pool=self.evaluator.request.pool,
            candidates=pairs.get("candidates"),
        ).shard
        by_activity = Groups.of_labels(np.where(place.active(subset.user_counts), 0, 1), POPULARITY_NAMES["user"])
        groups = by_activity if subset.user_group is None else subset.user_groups
        shard = replace(shard, keys=place.keys(shard.keys), groups=groups)
        listed, lists = rows.tables["lists"], np.full((len(users), self.evaluator.request.k), -1, np.int32)
        if len(listed):
            matrix = list_matrix(
                read_lists(listed, "a shard of the lists", [listed["item"]]), users, items, lists.shape[1]
            )
            lists[:, : matrix.shape[1]] = matrix
        buckets = buckets_of(shard.keys, self.evaluator.catalogue.folds)
        for bucket in np.unique(buckets).tolist():
            chosen = np.flatnonzero(buckets == bucket)
            yield bucket, (lists[chosen], _some(shard, chosen))

    def sums(self, bucket: int, pieces: Iterable[_Piece]) -> Iterator[tuple[int | str, Sums]]:
        lists, parts = zip(*pieces, strict=True)
        shard, catalogue = _stacked(parts), self.evaluator.catalogue
        yield bucket if self.intervals else 0, tally(np.concatenate(lists), shard, catalogue, 1)
        for ranker in self.rankers:
            yield ranker, tally(reference_lists(ranker, shard, catalogue), shard, catalogue, 1)


def _some(shard: Shard, users: Array) -> Shard:
    candidates = None if shard.candidates is None else shard.candidates[users]
    groups = replace(shard.groups, members=shard.groups.members[users])
    return Shard(shard.keys[users], shard.train[users], shard.seen[users], shard.test[users], candidates, groups)


def _stacked(parts: Sequence[Shard]) -> Shard:
    def matrix(name: str) -> csr_array:
        return vstack([attrgetter(name)(part) for part in parts], format="csr")

    candidates = None if parts[0].candidates is None else matrix("candidates")
    groups = replace(parts[0].groups, members=matrix("groups.members"))
    keys = np.concatenate([part.keys for part in parts])
    return Shard(keys, matrix("train"), matrix("seen"), matrix("test"), candidates, groups)


def _by_bucket(found: dict[Any, Sums], folds: int) -> Sums:
    """Empties `found` as it goes, so that the tables are not held twice."""
    whole = Sums(*(np.zeros((folds, *array.shape[1:]), array.dtype) for array in next(iter(found.values())).arrays))
    while found:
        bucket, sums = found.popitem()
        for table, row in zip(whole.arrays, sums.arrays, strict=True):
            table[bucket] = row[0]
    return whole


def _require_matching_ids(result: Audit, *, vouched: bool) -> None:
    """Refuse tables with no id in common, where the result would be a silent zero. New items may be `vouched` for."""
    counts = result.counts
    trained, listed, tested = (result.items[column] > 0 for column in ("interactions", "slots", "tests"))
    for mismatch, message in (
        (not counts["test_pairs"], "No item of the test data is in the catalogue"),
        (counts["graded_users"] == counts["graded_users_without_list"], "No user of the lists is in the test data"),
        (not (listed & (trained | tested)).any(), "No item of the lists is in the other tables"),
        (not vouched and not (tested & (trained | listed)).any(), "No item of the test data is in the other tables"),
    ):
        if mismatch:
            raise InputError(f"{message}. Check that all the tables use the same ids, spelled the same way.")
