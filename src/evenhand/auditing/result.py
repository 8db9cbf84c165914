"""The result of an audit, and how sums become one."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np
import polars as pl

from evenhand.arrays import Array, Doubles
from evenhand.auditing.glossary import term
from evenhand.auditing.intervals import Estimate, estimate, margin
from evenhand.auditing.metrics import by_item_group, item_mdg, measure, measure_groups, ratio, why_undefined
from evenhand.auditing.requirements import Verdict, judge
from evenhand.auditing.sums import ACCURACY, USER_COLUMNS, Catalogue, Sums
from evenhand.data.output import write_text
from evenhand.errors import InputError
from evenhand.registry import resolve
from evenhand.threads import in_parallel, spans

_SIGNED = -math.inf, math.inf
_CELLS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class GroupResult:
    name: str
    facts: dict[str, float | None]
    """Sizes and shares that need no interval; for a user group also the reference rankers' accuracy."""
    metrics: dict[str, Estimate]
    """A name that ends in `_gap` is this group's value less everyone else's, with its sign."""

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.name, **self.facts, **{name: value.to_dict() for name, value in self.metrics.items()}}


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    k: int
    mdg_depth: int
    metrics: dict[str, Estimate]
    user_groups: list[GroupResult]
    item_groups: list[GroupResult]
    references: dict[str, dict[str, float | None]]
    """The metrics of the `optimal` and the `random` ranker on the same data."""
    counts: dict[str, int]
    notes: list[str]
    items: pl.DataFrame
    """A row for each item of the catalogue: `item, interactions, head, slots, tests, hits, mdg`, and its table's."""
    replicates: dict[str, Doubles]
    """Each metric without each bucket of users."""
    graded_by_bucket: Array
    requirements: list[Verdict] = field(default_factory=list)
    inputs: dict[str, str] = field(default_factory=dict)
    """For the report: the name of each table that was given, and of the `user_group` and `item_group` columns."""

    def __getitem__(self, metric: str) -> float | None:
        return self.metrics[metric].value

    def __repr__(self) -> str:
        shown = (f"{name} {self[name]:.4f}" for name in ("ndcg", "gini", "reo", "coverage") if self[name] is not None)
        return f"<evenhand audit at k={self.k}: {', '.join(shown)}>"

    @property
    def passed(self) -> bool:
        return all(verdict.passed for verdict in self.requirements)

    def require(self, *requirements: str) -> Self:
        """A copy that also holds a verdict on each, such as `gini<=0.8` or `gini.high<=0.8`."""
        return replace(self, requirements=[*self.requirements, *(judge(text, self.metrics) for text in requirements)])

    def difference(self, before: "Audit") -> dict[str, Estimate]:
        """Each metric here less that of `before`. The intervals are paired: both leave out the same users."""
        if self.k != before.k or not np.array_equal(self.graded_by_bucket, before.graded_by_bucket):
            raise InputError("Two audits can be compared only when they have the same k, training data and test data.")
        return {
            name: estimate(
                _or_nan(self[name]) - _or_nan(before[name]),
                float(margin(self.replicates[name] - before.replicates[name])),
                _SIGNED,
                "It is undefined in one of the audits.",
            )
            for name in self.metrics
            if name in before.metrics
        }

    def to_frame(self) -> pl.DataFrame:
        """`metric, value, low, high`."""
        rows = [(name, found.value, found.low, found.high) for name, found in self.metrics.items()]
        schema = {"metric": pl.String, **dict.fromkeys(("value", "low", "high"), pl.Float64)}
        return pl.DataFrame(rows, schema, orient="row")

    def to_dict(self) -> dict[str, Any]:
        return {
            "k": self.k,
            "mdg_depth": self.mdg_depth,
            "metrics": {name: found.to_dict() for name, found in self.metrics.items()},
            "user_groups": [group.to_dict() for group in self.user_groups],
            "item_groups": [group.to_dict() for group in self.item_groups],
            "references": self.references,
            "counts": self.counts,
            "notes": self.notes,
            "requirements": [asdict(verdict) for verdict in self.requirements],
        }

    def to_json(self, path: str | os.PathLike[str]) -> None:
        write_json(self.to_dict(), path)

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write the report: one file that opens offline."""
        write_text(resolve("evenhand.report:audit_page")(self), path)

    def _repr_html_(self) -> str:
        return str(resolve("evenhand.report:inline")(resolve("evenhand.report:audit_page")(self)))


def write_json(content: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    """The first key marks the file as ours, so that a later run may replace it."""
    write_text(json.dumps({"evenhand": 1, **content}, indent=1, allow_nan=False, ensure_ascii=False) + "\n", path)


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
    parts = in_parallel(lambda batch: all_values(sums.without_each(occupied[batch])), batches, "Intervals")
    values = all_values(total)
    left_out = [{name: np.concatenate([part[n][name] for part in parts]) for name in values[n]} for n in range(3)]
    metrics, replicates = {}, {}
    for name, value in values[0].items():
        half = float(margin(left_out[0][name]))
        metrics[name] = estimate(value[0], half, (0, term(name).highest), why_undefined(name, total))
        replicates[name] = np.full(len(sums.users), value[0])
        replicates[name][occupied] = left_out[0][name]
    user_groups = _groups(user_group_names, _user_facts(total, references, catalogue), values[1], left_out[1])
    item_groups = _groups(catalogue.groups.names, _item_facts(total, catalogue), values[2], left_out[2])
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
    )


def _groups(
    names: Sequence[str], facts: Mapping[str, Array], values: Mapping[str, Doubles], left_out: Mapping[str, Doubles]
) -> list[GroupResult]:
    halves = {metric: margin(replicates) for metric, replicates in left_out.items()}
    bounds = {metric: _SIGNED if metric.endswith("_gap") else (0, 1) for metric in values}
    return [
        GroupResult(
            name,
            {fact: _or_none(column[n]) for fact, column in facts.items()},
            {
                metric: estimate(value[0, n], halves[metric][n], bounds[metric], "There is nothing to measure it on.")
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
        "graded_users_without_list": "graded users have no list, and score 0.",
        "seen_slots": "listed items are among their user's training or excluded items.",
        "seen_test_pairs": "test pairs are also in the training or excluded data.",
        "slots_outside_pool": "listed items are outside the pool; they keep their places and count as misses.",
    }
    notes = [f"{counts[name]:,} {remark}" for name, remark in remarks.items() if counts[name]]
    for groups, fact, lack in (
        (user_groups, "graded", "user groups have no graded user, and are left out of the gaps"),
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


def _or_nan(value: float | None) -> float:
    return math.nan if value is None else value
