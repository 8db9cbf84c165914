"""The result of an audit."""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self, get_args

import numpy as np
import polars as pl

from evenhand.arrays import Array, Doubles
from evenhand.errors import InputError
from evenhand.evaluation.intervals import SIGNED, Estimate, estimate, margin
from evenhand.evaluation.requirements import Verdict, judge
from evenhand.io.output.atomic import write_text
from evenhand.io.sources import Side
from evenhand.reportable import Reportable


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
class Audit(Reportable):
    """What `audit` measured. `result["ndcg"]` is one value, and `metrics` has each with its interval.

    Attributes:
        metrics: An `Estimate` for each metric.
        user_groups, item_groups: The sizes and rates of each group.
        counts: Of users, items, pairs and slots.
        notes: What was odd about the inputs.
        passed: Whether every requirement holds.

    Example:
        >>> result.metrics["gini"].low <= result["gini"] <= result.metrics["gini"].high
        True
    """

    _page = "evenhand.report:audit_page"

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
    unlisted_by_bucket: Array
    """The graded users without a list."""
    allowances: dict[str, float]
    """What each interval adds for events too rare for this sample to show."""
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
        """Check bounds on the metrics.

        Args:
            *requirements: Such as `gini<=0.8` for the value, or `gini.high<=0.8` for an end of its interval.

        Returns:
            A copy that also holds a verdict on each.

        Example:
            >>> result.require("gini<=0.01").passed
            False
        """
        return replace(self, requirements=[*self.requirements, *(judge(text, self.metrics) for text in requirements)])

    def difference(self, before: Audit) -> dict[str, Estimate]:
        """Compare with another audit on the same data. The intervals are paired: both leave out the same users.

        Args:
            before: The other audit.

        Returns:
            Each metric here, less that of `before`.

        Example:
            >>> result.difference(result)["ndcg"].value
            0.0
        """
        if not np.array_equal(self._footing, before._footing):
            raise InputError(
                "Two audits can be compared only when they have the same k, MDG depth, training data and test data."
            )
        unlisted = self.unlisted_by_bucket, before.unlisted_by_bucket
        if not np.array_equal(*unlisted) and max(each.sum() for each in unlisted) > 0.01 * self.counts["graded_users"]:
            raise InputError(
                f"These audits' lists are for different users: {unlisted[0].sum():,.0f} and {unlisted[1].sum():,.0f} "
                "users with test items have none. For the arms of an experiment, use `exposure` with `per`."
            )
        same_lists = self.items["slots"].equals(before.items["slots"]) and self.metrics == before.metrics
        return {
            name: estimate(
                _or_nan(self[name]) - _or_nan(before[name]),
                float(
                    margin(
                        self.replicates[name] - before.replicates[name],
                        0 if same_lists else max(audit.allowances.get(name, 0) for audit in (self, before)),
                    )
                ),
                SIGNED,
                "It is undefined in one of the audits.",
            )
            for name in self.metrics
            if name in before.metrics
        }

    def loss(self, before: Audit, metric: str = "ndcg") -> Estimate:
        """Measure what is lost against another audit on the same data.

        Args:
            before: The other audit.
            metric: What to compare.

        Returns:
            The share of `before`'s value that is lost here, with the paired interval of `difference`.

        Example:
            >>> result.loss(result).value
            0.0
        """
        whole, change = before[metric], self.difference(before)[metric]
        if not whole:
            return Estimate(None, reason="There was no hit to lose.")
        value, low, high = (None if x is None else 0 - x / whole for x in (change.value, change.high, change.low))
        return Estimate(value, low, high, change.reason)

    @property
    def _footing(self) -> list[float]:
        return [
            self.k,
            self.mdg_depth,
            self.counts["training_pairs"],
            self.counts["test_pairs"],
            *self.graded_by_bucket,
        ]

    def to_frame(self) -> pl.DataFrame:
        """Give the metrics as a table.

        Returns:
            A row for each.

        Example:
            >>> result.to_frame().columns
            ['metric', 'value', 'low', 'high']
        """
        rows = [(name, found.value, found.low, found.high) for name, found in self.metrics.items()]
        schema = {"metric": pl.String, **dict.fromkeys(("value", "low", "high"), pl.Float64)}
        return pl.DataFrame(rows, schema, orient="row")

    def group_frame(self, side: Side) -> pl.DataFrame:
        """Give the groups as a table.

        Args:
            side: `user` or `item`.

        Returns:
            A row for each group: its name, sizes and rates, each rate with its `_low` and `_high`.

        Example:
            >>> result.group_frame("item")["group"].to_list()
            ['head', 'tail']
        """
        if side not in get_args(Side.__value__):
            raise InputError(f"The groups are those of 'user' or 'item', not {side!r}.")
        return frame_of_groups(getattr(self, f"{side}_groups"))

    def to_dict(self) -> dict[str, Any]:
        """Give what `to_json` writes.

        Returns:
            Plain values, lists and dicts.

        Example:
            >>> result.to_dict()["k"]
            10
        """
        return {
            "k": self.k,
            "mdg_depth": self.mdg_depth,
            "metrics": {name: found.to_dict() for name, found in self.metrics.items()},
            "user_groups": [group.to_dict() for group in self.user_groups],
            "item_groups": [group.to_dict() for group in self.item_groups],
            "references": self.references,
            "counts": self.counts,
            "notes": self.notes,
            "requirements": [verdict.to_dict() for verdict in self.requirements],
        }

    def to_json(self, path: str | os.PathLike[str]) -> None:
        """Write the audit as JSON.

        Args:
            path: The file.

        Example:
            >>> result.to_json("audit.json")
        """
        write_json(self.to_dict(), path)


def frame_of_groups(groups: list[GroupResult]) -> pl.DataFrame:
    rows = [
        {"group": group.name, **group.facts}
        | {
            name + suffix: end
            for name, found in group.metrics.items()
            for suffix, end in (("", found.value), ("_low", found.low), ("_high", found.high))
        }
        for group in groups
    ]
    return pl.DataFrame(rows, infer_schema_length=None).cast({pl.Null: pl.Float64})


def write_json(content: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    """The first key marks the file as ours, so that a later run may replace it."""
    write_text(json.dumps({"evenhand": 1, **content}, indent=1, allow_nan=False, ensure_ascii=False) + "\n", path)


def _or_nan(value: float | None) -> float:
    return math.nan if value is None else value
