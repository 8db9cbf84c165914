"""How sums become an audit."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from evenhand.arrays import Array, Doubles
from evenhand.evaluation.allowances import allowances
from evenhand.evaluation.glossary import term
from evenhand.evaluation.intervals import SIGNED, TOO_FEW, estimate, margin
from evenhand.evaluation.metrics import by_item_group, item_mdg, measure, measure_groups, ratio, why_undefined
from evenhand.evaluation.result import Audit, GroupResult
from evenhand.evaluation.sums import ACCURACY, USER_COLUMNS, Catalogue, Sums
from evenhand.kernels.threads import in_parallel, spans

_CELLS_AT_ONCE = 1 << 18


def point_values(sums: Sums, catalogue: Catalogue, mdg_shares: Sequence[float] = ()) -> dict[str, float | None]:
    return {name: _or_none(value[0]) for name, value in measure(sums.total, catalogue, mdg_shares).items()}


def summarise(
    sums: Sums,
    catalogue: Catalogue,
    user_group_names: Sequence[str],
    items: pl.DataFrame,
    references: Mapping[str, Sums],
    mdg_shares: Sequence[float] = (),
) -> Audit:
    """`items` has a row for each item code: its id as `item`, and any columns that describe it."""
    total = sums.total
    occupied = np.flatnonzero(sums.of_users("graded")[:, -1] + sums.of_users("listed")[:, -1])

    def all_values(rows: Sums) -> tuple[dict[str, Doubles], ...]:
        return measure(rows, catalogue, mdg_shares), *measure_groups(rows, catalogue)

    batches = spans(len(occupied), max(1, _CELLS_AT_ONCE // len(catalogue.counts))) or [slice(0)]
    parts = [values := all_values(total)]
    if len(sums.users) > 1:
        parts = in_parallel(lambda batch: all_values(sums.without_each(occupied[batch])), batches, "Intervals")
    left_out = [{name: np.concatenate([part[n][name] for part in parts]) for name in values[n]} for n in range(3)]
    extra, metrics, replicates = allowances(total, catalogue, mdg_shares), {}, {}
    halves = [{name: margin(rows, extra[n].get(name, 0)) for name, rows in left_out[n].items()} for n in range(3)]
    why_none = TOO_FEW if len(sums.users) > 1 else "No interval was asked for."
    for name, value in values[0].items():
        bounds = 0, term(name).highest
        metrics[name] = estimate(value[0], float(halves[0][name]), bounds, why_undefined(name, total), why_none)
        replicates[name] = np.full(len(sums.users), value[0])
        replicates[name][occupied] = left_out[0][name]
    user_groups = _groups(user_group_names, _user_facts(total, references, catalogue), values[1], halves[1], why_none)
    item_groups = _groups(catalogue.groups.names, _item_facts(total, catalogue), values[2], halves[2], why_none)
    counts = _counts(total, catalogue)
    return Audit(
        catalogue.k,
        catalogue.mdg_depth,
        metrics,
        user_groups,
        item_groups,
        {name: point_values(theirs, catalogue, mdg_shares) for name, theirs in references.items()},
        counts,
        _notes(counts, user_groups, item_groups),
        _item_rows(items, total, catalogue),
        replicates,
        sums.of_users("graded")[:, -1],
        sums.of_users("unlisted")[:, -1],
        {name: float(amount) for name, amount in extra[0].items()},
    )


def _groups(
    names: Sequence[str],
    facts: Mapping[str, Array],
    values: Mapping[str, Doubles],
    halves: Mapping[str, Doubles],
    why_none: str,
) -> list[GroupResult]:
    bounds = {metric: SIGNED if metric.endswith("_gap") else (0, 1) for metric in values}
    return [
        GroupResult(
            name,
            {fact: _or_none(column[n]) for fact, column in facts.items()},
            {
                metric: estimate(
                    value[0, n], halves[metric][n], bounds[metric], "There is nothing to measure it on.", why_none
                )
                for metric, value in values.items()
            },
        )
        for n, name in enumerate(names)
    ]


def _user_facts(total: Sums, references: Mapping[str, Sums], catalogue: Catalogue) -> dict[str, Array]:
    facts: dict[str, Array] = {name: total.of_users(name)[0].astype(np.int64) for name in ("users", "graded")}
    for ranker, sums in references.items():
        rates = measure_groups(sums.total, catalogue)[0]
        facts |= {f"{ranker}_{name}": rates[name][0] for name in ACCURACY}
    return facts


def _item_facts(total: Sums, catalogue: Catalogue) -> dict[str, Array]:
    tables = np.stack([catalogue.inside, catalogue.counts, total.slots[0], total.tests[0], total.hits[0]])
    sizes = by_item_group(tables, catalogue)
    facts: dict[str, Array] = dict(
        zip(("items", "interactions", "slots", "tests", "hits"), sizes.astype(np.int64), strict=True)
    )
    return facts | {"item_share": sizes[0] / sizes[0, -1], "interaction_share": ratio(sizes[1], sizes[1, -1:])}


def _counts(total: Sums, catalogue: Catalogue) -> dict[str, int]:
    users = dict(zip(USER_COLUMNS, total.users[0, -1].astype(np.int64).tolist(), strict=True))
    return {
        "users": users["users"],
        "graded_users": users["graded"],
        "light_users": users["light"],
        "cold_users": users["cold"],
        "listed_users": users["listed"],
        "graded_users_without_list": users["unlisted"],
        "items": int(catalogue.inside.sum()),
        "new_items": int((catalogue.counts[catalogue.inside] == 0).sum()),
        "training_pairs": int(catalogue.counts.sum()),
        "test_pairs": int(total.tests.sum()),
        "slots": int(total.slots.sum()),
        "seen_slots": users["seen_slots"],
        "seen_test_pairs": users["seen_tests"],
        "slots_outside_pool": int(total.slots[0, ~catalogue.inside].sum()),
    }


def _notes(counts: Mapping[str, int], user_groups: list[GroupResult], item_groups: list[GroupResult]) -> list[str]:
    remarks = {
        "graded_users_without_list": "users with test items have no list, and score 0.",
        "seen_slots": "listed items are among their user's training or excluded items.",
        "seen_test_pairs": "test pairs are also in the training or excluded data.",
        "slots_outside_pool": "listed items are outside the pool; they keep their places and count as misses.",
    }
    notes = [f"{counts[name]:,} {remark}" for name, remark in remarks.items() if counts[name]]
    for groups, fact, lack in (
        (user_groups, "graded", "user groups have no user with a test item, and are left out of the gaps"),
        (item_groups, "items", "item groups have no item in the catalogue, and are left out of rsp"),
        (item_groups, "tests", "item groups have no test pair, and are left out of reo"),
    ):
        if empty := [group.name for group in groups if not group.facts[fact]]:
            notes.append(f"{len(empty):,} of {len(groups):,} {lack} (such as {empty[0]!r}).")
    return notes


def _item_rows(items: pl.DataFrame, total: Sums, catalogue: Catalogue) -> pl.DataFrame:
    columns = {"interactions": catalogue.counts, "head": catalogue.head, "slots": total.slots[0]}
    columns |= {"tests": total.tests[0], "hits": total.hits[0], "mdg": item_mdg(total)[0]}
    measured = pl.DataFrame(columns, nan_to_null=True)
    described = items.drop("item", *measured.columns, strict=False)
    return items.select("item").hstack(measured).hstack(described.get_columns()).filter(catalogue.inside)


def _or_none(value: np.generic) -> Any:
    return None if np.isnan(value) else value.item()
