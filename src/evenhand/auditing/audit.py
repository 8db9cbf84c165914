"""Audit lists from any system, given as tables."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from evenhand.auditing.grader import Grader
from evenhand.auditing.lists import list_matrix
from evenhand.auditing.requirements import checked
from evenhand.auditing.result import Audit
from evenhand.data.dataset import Dataset, each
from evenhand.data.ids import Ids
from evenhand.data.pairs import code_pairs, union
from evenhand.data.sources import Source, table_name, table_names
from evenhand.data.tables import read_ids, read_lists, read_pairs
from evenhand.errors import InputError

_BEYOND_CHANCE = 100
"""So many test pairs are not all repeats by accident."""


def audit(
    lists: Source,
    *,
    train: Source,
    test: Source,
    k: int = 10,
    exclude: Source | Sequence[Source] | None = None,
    pool: Source | None = None,
    candidates: Source | None = None,
    mdg_depth: int | None = None,
    users: Source | None = None,
    items: Source | None = None,
    user_group: str | None = None,
    item_group: str | None = None,
    require: str | Sequence[str] = (),
    mdg_shares: Sequence[float] = (),
    intervals: bool = True,
    references: bool = True,
) -> Audit:
    """Measure the accuracy and fairness of `lists` (`user, item` and `rank` or `score`), with 95% intervals.

    `exclude`, `pool` and `candidates` say what the lists were allowed to hold. The groups are columns of the `users`
    and `items` tables, or else the top 5% by training count and the rest. `mdg_shares` adds MDG ends beyond the
    standard three. `intervals=False` and `references=False` (the Optimal and Random rankers) leave those out.
    """
    requirements = check_options(require, mdg_shares)
    listed, tested = read_lists(lists), read_pairs(test, what="the test data")
    excluded = [read_pairs(source, what="the excluded pairs") for source in each(exclude)]
    pooled = [] if pool is None else [read_ids(pool, "item")]
    if pooled and pooled[0].is_empty():
        raise InputError("The pool has no items, so there is nothing to audit.")
    others = [tested, *excluded, listed]
    data = Dataset.read(
        read_pairs(train, what="the training data"),
        users=users,
        items=items,
        user_group=user_group,
        item_group=item_group,
        more_users=[table["user"] for table in others],
        more_items=[*(table["item"] for table in others), *pooled],
    )
    grader = Grader.of(
        data,
        code_pairs(tested, data.users, data.items),
        k=k,
        mdg_depth=mdg_depth,
        seen=union(data.train, *(code_pairs(table, data.users, data.items) for table in excluded)),
        pool=data.pool(pooled[0]) if pooled else None,
        candidates=None if candidates is None else data.known_pairs(candidates, "the candidates"),
    )
    matrix = list_matrix(listed, data.users, data.items, grader.request.k)
    result = grader.audit(matrix, intervals=intervals, references=references, mdg_shares=mdg_shares)
    _require_matching_ids(result, grader, listed, tested, pooled)
    inputs = table_names(
        lists=lists, train=train, test=test, pool=pool, candidates=candidates, users=users, items=items
    )
    named = {"exclude": ", ".join(map(table_name, each(exclude))), "user_group": user_group, "item_group": item_group}
    inputs |= {role: name for role, name in named.items() if name}
    result = replace(result, notes=[*result.notes, *_remarks(result, grader, matrix.shape[1])], inputs=inputs)
    for note in result.notes:
        logging.getLogger("evenhand").warning(note)
    return result.require(*requirements)


def check_options(require: str | Sequence[str], mdg_shares: Sequence[float]) -> Sequence[str]:
    """Refuse bad options before any table is read. Gives the requirements."""
    if not all(0 < share <= 1 for share in mdg_shares):
        raise InputError(f"Each of mdg_shares must be above 0 and at most 1, not {list(mdg_shares)}.")
    return checked(require, mdg_shares)


def _require_matching_ids(
    result: Audit, grader: Grader, listed: pl.DataFrame, tested: pl.DataFrame, pooled: list[pl.Series]
) -> None:
    """Refuse tables whose ids have nothing in common, where the result would be a silent zero."""
    counts, data = result.counts, grader.data
    if _BEYOND_CHANCE <= counts["test_pairs"] == counts["seen_test_pairs"] and not result["hit_rate"]:
        raise InputError(
            "Every test pair is also in the training or excluded data, so no list could hit one. "
            "Give --test the pairs that were held out."
        )
    if pooled and not counts["test_pairs"]:
        Ids.of(pooled[0]).require_overlap(tested["item"], "the test data", "the pool")
    if counts["graded_users"] == counts["graded_users_without_list"] and len(tested):
        Ids.of(tested["user"]).require_overlap(listed["user"], "the lists", "the test data")
    if not result["hit_rate"] and counts["slots"]:
        trained_on = data.items.take(np.flatnonzero(data.item_counts))
        Ids.of(tested["item"], trained_on, *pooled).require_overlap(listed["item"], "the lists", "the other tables")
        # Unless a pool or an items table vouches for new items, test items that no other table has are misspelt.
        if not pooled and data.item_table is None and tested["item"].n_unique() > grader.catalogue.k:
            Ids.of(trained_on, listed["item"]).require_overlap(tested["item"], "the test data", "the other tables")


def _remarks(result: Audit, grader: Grader, longest: int) -> list[str]:
    remarks, data = [], grader.data
    if result.counts["slots"] and longest < min(grader.request.k, result.counts["items"]):
        remarks.append(f"The longest list has {longest:,} items; the metrics look {grader.request.k:,} deep.")
    if grader.graded.any() and not data.user_counts[grader.graded].any():
        remarks.append("No user of the test data is in the training data. Check that both spell user ids the same way.")
    for side, groups, among in (
        ("user", data.user_groups, grader.graded),
        ("item", data.item_groups, data.item_counts if grader.request.pool is None else grader.catalogue.inside),
    ):
        if len(without := np.flatnonzero((groups.labels < 0) & (among > 0))) and groups.column is not None:
            one = getattr(data, f"{side}s").take(without[:1])[0]
            remarks.append(
                f"{len(without):,} {side}s, such as {side} {one!r}, have no {groups.column!r} and are in no group."
            )
    if result["new_share"] == 1 and grader.request.pool is None:
        remarks.append("No listed item is in the training data. If they are new items, give them as --pool.")
    return remarks
