"""The result of auditing an impression log."""

import os
from dataclasses import dataclass, field, replace
from typing import Any, Self

import polars as pl

from evenhand.evaluation.intervals import Estimate
from evenhand.evaluation.requirements import Verdict, judge, spelled
from evenhand.evaluation.result import GroupResult, frame_of_groups, write_json
from evenhand.reportable import Reportable


@dataclass(frozen=True, eq=False)
class Figures:
    """Of the whole log, of a part of it, or of one part less another."""

    name: str
    counts: dict[str, int]
    metrics: dict[str, Estimate]
    item_groups: list[GroupResult]

    def __getitem__(self, metric: str) -> float | None:
        return self.metrics[metric].value

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "counts": self.counts,
            "metrics": {name: found.to_dict() for name, found in self.metrics.items()},
            "item_groups": [group.to_dict() for group in self.item_groups],
        }


@dataclass(frozen=True, eq=False, repr=False)
class ExposureAudit(Figures, Reportable):
    """What `exposure` measured. `result["ctr"]` is one value, and `metrics` has each with its interval.

    Attributes:
        metrics, item_groups, counts: Of the whole log.
        items: A row for each item, shown or not: `item, impressions, exposure_share, clicks, ctr`.
        parts, user_groups: The same figures for each value of `per`, and for each group of users.
        differences: Each part less the first, where `per` is a column.
        passed: Whether every requirement holds.

    Example:
        >>> shown = eh.exposure(model.recommend())
        >>> shown.metrics["gini"].low <= shown["gini"] < shown["gini_weighted"]
        True
    """

    _page = "evenhand.report.exposure:exposure_page"

    items: pl.DataFrame
    parts: list[Figures]
    differences: list[Figures]
    user_groups: list[Figures]
    notes: list[str]
    inputs: dict[str, str]
    requirements: list[Verdict] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"<evenhand exposure of {self.counts['impressions']:,} impressions: gini {self['gini_weighted']:.4f}>"

    @property
    def passed(self) -> bool:
        return all(verdict.passed for verdict in self.requirements)

    def require(self, *requirements: str) -> Self:
        """Check bounds on the whole log's figures.

        Args:
            *requirements: Such as `gini_weighted<=0.8`, or `exposure_share[small]>=8%` for an item group.

        Returns:
            A copy that also holds a verdict on each.

        Example:
            >>> eh.exposure(model.recommend()).require("coverage>=1%").passed
            True
        """
        groups = self.item_groups if requirements else []
        known = self.metrics | {spelled(f"{n}[{g.name}]"): found for g in groups for n, found in g.metrics.items()}
        return replace(self, requirements=[*self.requirements, *(judge(text, known) for text in requirements)])

    def group_frame(self) -> pl.DataFrame:
        """Give the item groups as a table.

        Returns:
            A row for each: its name, counts and shares, each share with its `_low` and `_high`.

        Example:
            >>> eh.exposure(model.recommend(), items=market.items, item_group="category").group_frame().columns[:2]
            ['group', 'items']
        """
        return frame_of_groups(self.item_groups)

    def to_dict(self) -> dict[str, Any]:
        """What `to_json` writes."""
        lists = {
            name: [one.to_dict() for one in getattr(self, name)] for name in ("parts", "differences", "user_groups")
        }
        verdicts = [verdict.to_dict() for verdict in self.requirements]
        return (
            super().to_dict() | lists | {"per": self.inputs.get("per"), "notes": self.notes, "requirements": verdicts}
        )

    def to_json(self, path: str | os.PathLike[str]) -> None:
        """Write the audit as JSON.

        Args:
            path: The file.

        Example:
            >>> eh.exposure(model.recommend()).to_json("exposure.json")
        """
        write_json(self.to_dict(), path)
