"""Audit lists from any system, given as tables."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

import numpy as np
import polars as pl

from evenhand.data.dataset import DataOptions, Dataset, each, separated
from evenhand.data.ids import Ids
from evenhand.data.pairs import code_pairs, pair_sums, union
from evenhand.errors import InputError
from evenhand.evaluation.evaluator import Evaluator
from evenhand.evaluation.lists import list_matrix
from evenhand.evaluation.requirements import checked
from evenhand.evaluation.result import Audit
from evenhand.io.command_line import command_line
from evenhand.io.readers.event_rule import EventRule, RuleOptions
from evenhand.io.readers.logs import Log, LogSource, read_more
from evenhand.io.readers.tables import read_ids, read_lists, read_pairs
from evenhand.io.sources import Source, table_name, table_names

_BEYOND_CHANCE = 100
"""So many test pairs are not all repeats by accident."""


def audit(
    lists: Source,
    *,
    train: LogSource | Sequence[LogSource],
    test: LogSource,
    k: int = 10,
    exclude: Source | Sequence[Source] | None = None,
    pool: Source | None = None,
    candidates: Source | None = None,
    mdg_depth: int | None = None,
    require: str | Sequence[str] = (),
    mdg_shares: Sequence[float] = (),
    intervals: bool = True,
    references: bool = True,
    **options: Unpack[DataOptions],
) -> Audit:
    """Measure the accuracy and fairness of lists from any system, with 95% intervals.

    Args:
        lists: A table of `user, item`, and `rank` or `score`.
        train: What the system was trained on: one table or several.
        test: The held-out interactions. With a weight column, the audit also gives `hit_value`.
        k: The length at which lists are cut.
        exclude: More pairs that the lists had to leave out.
        pool: The only items that they could hold.
        candidates: The only pairs that they could hold.
        mdg_depth: How deep MDG looks; by default `k`.
        require: Bounds such as `gini<=0.8`; see `Audit.passed`.
        mdg_shares: More shares of the items to give MDG of, beyond the standard three.
        intervals: Whether to work out intervals.
        references: Whether to grade the Optimal and the Random ranker too.
        **options: The tables `users` and `items` with their columns `user_group` and `item_group` (see `SideTables`),
            and what counts as a positive (see `EventRule`).

    Returns:
        The `Audit`.

    Example:
        >>> lists = model.recommend(exclude=split.valid)
        >>> 0 < eh.audit(lists, train=split.train, exclude=split.valid, test=split.test)["gini"] < 1
        True
    """
    tables, rule = separated(options)
    requirements = check_options(require, mdg_shares)
    history, tested = _read_events(train, test, rule)
    listed = read_lists(lists, real_items=[history.positives["item"], tested["item"]])
    excluded = [read_pairs(source, what="the excluded pairs") for source in each(exclude)]
    pooled = [] if pool is None else [read_ids(pool, "item")]
    if pooled and pooled[0].is_empty():
        raise InputError("The pool has no items, so there is nothing to audit.")
    others = [tested, *excluded, listed]
    data = Dataset.read(
        history,
        more_users=[table["user"] for table in others],
        more_items=[*(table["item"] for table in others), *pooled],
        **tables,
    )
    values = tested["value"].to_numpy() if "value" in tested.columns else None
    evaluator = Evaluator.of(
        data,
        pair_sums(data.users.codes(tested["user"]), data.items.codes(tested["item"]), data.shape, values),
        k=k,
        mdg_depth=mdg_depth,
        seen=union(data.blocked, *(code_pairs(table, data.users, data.items) for table in excluded)),
        pool=data.pool(pooled[0]) if pooled else None,
        candidates=None if candidates is None else data.known_pairs(candidates, "the candidates"),
        valued=values is not None,
    )
    matrix = list_matrix(listed, data.users, data.items, evaluator.request.k)
    result = evaluator.audit(matrix, intervals=intervals, references=references, mdg_shares=mdg_shares)
    _require_matching_ids(result, evaluator, listed, tested, pooled)
    inputs = table_names(
        lists=lists, test=test, pool=pool, candidates=candidates, users=tables.get("users"), items=tables.get("items")
    )
    named = {role: ", ".join(map(table_name, each(given))) for role, given in (("train", train), ("exclude", exclude))}
    named |= {"user_group": data.user_group or "", "item_group": data.item_group or ""}
    inputs |= {role: name for role, name in named.items() if name}
    given = {"train": train, "test": test, "exclude": exclude, "pool": pool, "candidates": candidates}
    inputs["command"] = command_line("audit", lists, **given, **options, k=k, mdg_depth=mdg_depth, require=require)
    result = replace(result, notes=[*result.notes, *_remarks(result, evaluator, matrix.shape[1])], inputs=inputs)
    for note in result.notes:
        logging.getLogger("evenhand").warning(note)
    return result.require(*requirements)


def _read_events(
    train: LogSource | Sequence[LogSource], test: LogSource, options: RuleOptions
) -> tuple[Log, pl.DataFrame]:
    """The training data as bare pairs, and the test data's positives."""
    sources = each(train)
    if not sources:
        raise InputError("An audit needs the training data.")
    rule = sources[0].rule if isinstance(sources[0], Log) else EventRule.of(sources[0], **options)
    history = Log.joined([read_more(source, rule, "the training data", times=False) for source in sources])
    if history.positives.is_empty():
        raise InputError("The training data has no rows that are positives.")
    tested = read_more(test, history.rule.with_options(**options), "the test data", times=False).positives
    if (
        history.rule.min_rating is not None
        and all("rating" not in rows.columns for rows in (history.positives, tested))
        and "counted_as" not in tested.columns
    ):
        raise InputError("`min_rating` needs a rating column. Name it with `rating_column`.")
    return replace(history, positives=history.positives.select("user", "item")), tested


def check_options(require: str | Sequence[str], mdg_shares: Sequence[float]) -> Sequence[str]:
    """Refuse bad options before any table is read. Gives the requirements."""
    if not all(0 < share <= 1 for share in mdg_shares):
        raise InputError(f"Each of mdg_shares must be above 0 and at most 1, not {list(mdg_shares)}.")
    return checked(require, mdg_shares)


def _require_matching_ids(
    result: Audit, evaluator: Evaluator, listed: pl.DataFrame, tested: pl.DataFrame, pooled: list[pl.Series]
) -> None:
    """Refuse tables whose ids have nothing in common, where the result would be a silent zero."""
    counts, data = result.counts, evaluator.data
    if _BEYOND_CHANCE <= counts["test_pairs"] == counts["seen_test_pairs"] and not result["hit_rate"]:
        raise InputError(
            "Every test pair is also in the training or excluded data, so no list could hit one. "
            "Give `test` the pairs that were held out, or `repeats` if items are bought again."
        )
    if pooled and not counts["test_pairs"]:
        Ids.of(pooled[0]).require_overlap(tested["item"], "the test data", "the pool")
    if counts["graded_users"] == counts["graded_users_without_list"] and len(tested):
        Ids.of(tested["user"]).require_overlap(listed["user"], "the lists", "the test data")
    if not result["hit_rate"] and counts["slots"]:
        trained_on = data.items.take(np.flatnonzero(data.item_counts))
        Ids.of(tested["item"], trained_on, *pooled).require_overlap(listed["item"], "the lists", "the other tables")
        # Unless a pool or an items table vouches for new items, test items that no other table has are misspelt.
        if not pooled and data.item_table is None and tested["item"].n_unique() > evaluator.catalogue.k:
            Ids.of(trained_on, listed["item"]).require_overlap(tested["item"], "the test data", "the other tables")


def _remarks(result: Audit, evaluator: Evaluator, longest: int) -> list[str]:
    remarks, data = [], evaluator.data
    if result.counts["slots"] and longest < min(evaluator.request.k, result.counts["items"]):
        remarks.append(f"The longest list has {longest:,} items; the metrics look {evaluator.request.k:,} deep.")
    if evaluator.graded.any() and not data.user_counts[evaluator.graded].any():
        remarks.append("No user of the test data is in the training data. Check that both spell user ids the same way.")
    for side, groups, among in (
        ("user", data.user_groups, evaluator.graded),
        ("item", data.item_groups, data.item_counts if evaluator.request.pool is None else evaluator.catalogue.inside),
    ):
        if len(without := np.flatnonzero((groups.labels < 0) & (among > 0))) and groups.column is not None:
            one = getattr(data, f"{side}s").take(without[:1])[0]
            remarks.append(
                f"{len(without):,} {side}s, such as {side} {one!r}, have no {groups.column!r} and are in no group."
            )
    if result["new_share"] == 1 and evaluator.request.pool is None:
        remarks.append("No listed item is in the training data. If they are new items, give them as `pool`.")
    return remarks
