"""Audit what was really shown. It needs no model, and no training or test data."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Unpack, cast

import numpy as np
import polars as pl

from evenhand.data.alignment import overlaid
from evenhand.data.dataset import with_tables_read
from evenhand.data.groups import Groups
from evenhand.data.ids import Ids
from evenhand.data.pairs import no_pairs
from evenhand.errors import InputError
from evenhand.evaluation.exposure.metrics import GROW_WITH_THE_LOG, TERMS, Measured
from evenhand.evaluation.exposure.result import ExposureAudit, Figures
from evenhand.evaluation.exposure.sums import Tally
from evenhand.evaluation.metrics import ratio
from evenhand.evaluation.requirements import metric_of, require_metric
from evenhand.evaluation.result import GroupResult
from evenhand.io.command_line import command_line
from evenhand.io.readers.impressions import PERIODS, read_impressions
from evenhand.io.sources import SideTables, Source, table_names

_MOST_COMPARED = 20
_MOST_GROUP_FIGURES = 100_000
"""Over all parts. Past it, parts have the figures of the most shown groups alone."""


def exposure(
    impressions: Source, *, per: str | None = None, require: str | Sequence[str] = (), **tables: Unpack[SideTables]
) -> ExposureAudit:
    """Measure who got the exposure and the clicks in an impression log, with 95% intervals.

    Args:
        impressions: A row for each item shown: `item`, and any of `user, request, timestamp, position, click`.
        per: `hour`, `day`, `week`, `month` or a column, such as an experiment's arm. Each value gets its own figures.
        require: Bounds such as `gini_weighted<=0.8` or `exposure_share[small]>=8%`; see `ExposureAudit.passed`.
        **tables: `items`, which also tells of the items that were never shown, with its `item_group`; and `users` with
            its `user_group`. See `SideTables`.

    Returns:
        The `ExposureAudit`.

    Example:
        >>> shown = eh.exposure(model.recommend(), items=market.items, item_group="category")
        >>> round(sum(group.metrics["exposure_share"].value for group in shown.item_groups), 6)
        1.0
    """
    inputs = table_names(impressions=impressions, items=tables.get("items"), users=tables.get("users"))
    inputs["command"] = command_line("exposure", impressions, **tables, per=per, require=require)
    return audit_batches(read_impressions(impressions, per), per, require, tables, inputs)


def audit_batches(
    batches: Iterable[pl.DataFrame],
    per: str | None,
    require: str | Sequence[str],
    tables: SideTables,
    inputs: dict[str, str],
) -> ExposureAudit:
    requirements, tables = [require] if isinstance(require, str) else list(require), with_tables_read(tables)
    for text in requirements:
        if "[" not in metric_of(text):
            require_metric(text, TERMS)
    item_table, user_table = (cast(pl.DataFrame | None, tables.get(side)) for side in ("items", "users"))
    listed, users = (None if table is None else Ids.of(table.to_series()) for table in (item_table, user_table))
    _groups("item", listed, item_table, tables.get("item_group"))  # A wrong column is refused before the long part.
    tally = Tally(listed, users, _groups("user", users, user_table, tables.get("user_group")))
    for batch in batches:
        tally.add(batch)
    if tally.items is None or not tally.rows:
        raise InputError("The impressions have no rows of data.")
    if tables.get("user_group") and not tally.rows_in_a_user_group:
        raise InputError("No user of the impressions is in a group. Check that the users table uses the same ids.")

    items = Ids.of(tally.items.labels)
    order = tally.items.codes(items.labels)
    groups = _groups("item", items, item_table, tables.get("item_group")) or Groups((), no_pairs((len(items), 0)), None)
    whole = Measured(tally.whole.of_part(0, order), groups, "click" in tally.columns)
    rows = _item_rows(items, whole)
    if not rows["impressions"].sum():
        raise InputError("No row of the impressions is of an item that was shown.")
    if listed is not None:
        listed.require_overlap(rows.filter(pl.col("impressions") > 0)["item"], "the impressions", "the items table")

    some = _most_shown(whole, _MOST_GROUP_FIGURES // max(len(tally.by_part.names) + len(tally.by_user_group.names), 1))
    compares = per is not None and per.lower() not in PERIODS and len(tally.by_part.names) <= _MOST_COMPARED
    parts, differences, first = list[Figures](), [], None
    for name, sums in tally.parts(tally.by_part, order):
        parts.append(_figures(name, measured := replace(whole, sums=sums), some))
        if compares and first is not None:
            differences.append(_difference(f"{name} − {parts[0].name}", measured, first, some))
        first = first or measured
    of_users = [
        _figures(name, replace(whole, sums=sums), some) for name, sums in tally.parts(tally.by_user_group, order)
    ]

    notes = _notes(tally, whole, len(items) - len(listed or items), listed is not None)
    notes += [f"Each part has the figures of the {len(some):,} most shown groups."] * (len(some) < len(groups))
    for note in notes:
        logging.getLogger("evenhand").warning(note)
    inputs |= {name: str(value) for name, value in {"per": per, **tables}.items() if isinstance(value, str)}
    inputs["resampled"] = next((name for name in ("user", "request") if name in tally.columns), "row")
    figures = vars(_figures("all", whole, range(len(groups))))
    return ExposureAudit(
        **figures, items=rows, parts=parts, differences=differences, user_groups=of_users, notes=notes, inputs=inputs
    ).require(*requirements)


def _groups(side: str, ids: Ids | None, table: pl.DataFrame | None, column: object) -> Groups | None:
    aligned = None if ids is None or table is None else overlaid(None, table, ids)
    return None if column is None else Groups.chosen(side, np.zeros(0), aligned, str(column))


def _most_shown(whole: Measured, count: int) -> list[int]:
    return sorted(np.argsort(-whole.by_group[1][0, :-1], kind="stable")[:count].tolist())


def _figures(name: str, measured: Measured, groups: Sequence[int]) -> Figures:
    metrics, of_groups = measured.estimates(groups)
    impressions, _, clicks = (table[0].round().astype(np.int64) for table in measured.by_group)
    unshown, members = measured.sums.impressions.sum(axis=0) <= 0, measured.groups.members
    facts = {"items": measured.groups.sizes, "never_shown": (unshown @ members).astype(np.int64)}
    facts |= {"impressions": impressions, **({"clicks": clicks} if measured.has_clicks else {})}
    counts = {"impressions": impressions[-1], "clicks": clicks[-1], "items": len(unshown), "never_shown": unshown.sum()}
    counts["groups_never_shown"] = np.count_nonzero(impressions[:-1] == 0)
    results = [
        GroupResult(measured.groups.names[n], {fact: int(column[n]) for fact, column in facts.items()}, found)
        for n, found in zip(groups, of_groups, strict=True)
    ]
    return Figures(name, {fact: int(count) for fact, count in counts.items()}, metrics, results)


def _difference(name: str, part: Measured, first: Measured, groups: Sequence[int]) -> Figures:
    """The larger part is cut to the other's size, by users, for the metrics that depend on a log's length."""
    metrics, of_groups = part.estimates(groups, first)
    sizes = [each.sums.impressions.sum(axis=1).cumsum() for each in (part, first)]
    smaller = min(size[-1] for size in sizes)
    cut, first_cut = (
        replace(each, sums=each.sums.of_buckets(np.arange(len(size)) <= np.abs(size - smaller).argmin()))
        for each, size in zip((part, first), sizes, strict=True)
    )
    alike = cut.estimates((), first_cut)[0]
    results = [GroupResult(part.groups.names[n], {}, found) for n, found in zip(groups, of_groups, strict=True)]
    return Figures(name, {}, metrics | {one: alike[one] for one in GROW_WITH_THE_LOG}, results)


def _item_rows(items: Ids, whole: Measured) -> pl.DataFrame:
    impressions, exposed, clicks = (table.sum(axis=0).clip(0) for table in vars(whole.sums).values())
    columns = {
        "impressions": impressions.astype(np.int64),
        "exposure_share": ratio(exposed, exposed.sum(keepdims=True)),
    }
    columns |= {"clicks": clicks.astype(np.int64), "ctr": ratio(clicks, impressions)} if whole.has_clicks else {}
    return pl.DataFrame({"item": items.labels, **columns}, nan_to_null=True)


def _notes(tally: Tally, whole: Measured, n_unlisted: int, has_table: bool) -> list[str]:
    ungrouped = np.count_nonzero((whole.groups.labels < 0) & whole.sums.impressions.any(axis=0)) * bool(
        len(whole.groups)
    )
    remarks = {
        "The impressions have no positions, so each counts the same.": "position" not in tally.columns,
        "The impressions name no user or request, so the intervals treat rows as independent, and may be too narrow.": (
            tally.columns.isdisjoint({"user", "request"})
        ),
        "Without `items`, the items that were never shown are unknown, and Gini is too low.": not has_table,
        f"The items table lacks {n_unlisted:,} of the items that were shown.": n_unlisted,
        f"{ungrouped:,} items that were shown have no {whole.groups.column!r}, and are in no group.": ungrouped,
    }
    return [remark for remark, applies in remarks.items() if applies]
