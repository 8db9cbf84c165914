"""The figures of an impression log, each with its value when a bucket of users is left out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evenhand.arrays import Array, Doubles
from evenhand.data.groups import Groups
from evenhand.evaluation.allowances import of_rate
from evenhand.evaluation.exposure.sums import ExposureSums
from evenhand.evaluation.glossary import Term, term
from evenhand.evaluation.intervals import SIGNED, Estimate, estimate, margin
from evenhand.evaluation.metrics import gini, ratio, relative_spread

TERMS = {
    "gini_weighted": term("gini_weighted"),
    "gini": term("gini"),
    "coverage": term("coverage"),
    "ctr": Term("Click rate", "Clicks over impressions.", "higher", np.inf),
    "least_share": Term("Least share", "The share of the exposure that the least shown group has.", "higher"),
    "click_spread": Term(
        "Exposure against clicks", "How unevenly the groups turn exposure into clicks; 0 is evenly.", None, np.inf
    ),
}
GROUP_METRICS = ("exposure_share", "click_share", "ctr", "exposure_over_clicks")
GROW_WITH_THE_LOG = ("gini_weighted", "gini", "coverage", "least_share", "click_spread")
"""A shorter log looks less even by these, whatever was served."""
_UNDEFINED = "The log has no clicks or no item groups to measure it on."


@dataclass(frozen=True, eq=False)
class Measured:
    """In each array, row 0 is of everyone, and row n is without bucket n − 1."""

    sums: ExposureSums
    groups: Groups
    has_clicks: bool

    @cached_property
    def of_items(self) -> dict[str, Doubles]:
        shown, exposure = _left_out(self.sums.impressions), _left_out(self.sums.exposure)
        impressions, _, clicks = (table[:, -1] for table in self.by_group)
        rates, shares = ratio(self.by_group[2], self.by_group[1])[:, :-1], self.of_groups["exposure_share"]
        return {
            "gini_weighted": gini(exposure),
            "gini": gini(shown),
            "coverage": (shown > 0).mean(axis=1),
            "ctr": ratio(clicks, impressions * self.has_clicks),
            "least_share": shares.min(axis=1) if len(self.groups) else np.full(len(shown), np.nan),
            "click_spread": relative_spread(rates),
        }

    @cached_property
    def of_groups(self) -> dict[str, Doubles]:
        impressions, exposure, clicks = self.by_group
        shares, click_shares = (ratio(table[:, :-1], table[:, -1:]) for table in (exposure, clicks))
        ctr = ratio(clicks, impressions * self.has_clicks)[:, :-1]
        return dict(zip(GROUP_METRICS, (shares, click_shares, ctr, ratio(shares, click_shares)), strict=True))

    @cached_property
    def by_group(self) -> list[Doubles]:
        """Impressions, exposure and clicks: [row, item group or (last) all items]."""
        tables = vars(self.sums).values()
        return [_left_out(np.column_stack([table @ self.groups.members, table.sum(axis=1)])) for table in tables]

    @cached_property
    def allowances(self) -> tuple[dict[str, Array], dict[str, Array]]:
        impressions, _, clicks = (table[0] for table in self.by_group)
        of_groups = {"ctr": of_rate(impressions[:-1]), "click_share": of_rate(clicks[-1:])}
        return {"ctr": of_rate(impressions[-1])}, of_groups

    @cached_property
    def occupied(self) -> Array:
        return np.asarray(self.sums.impressions.any(axis=1))

    def estimates(
        self, groups: Sequence[int], before: Measured | None = None
    ) -> tuple[dict[str, Estimate], list[dict[str, Estimate]]]:
        """Of the whole and of these item groups; or their differences from another part's."""
        whole, by_metric = self._estimates(0, [0], before), self._estimates(1, list(groups), before)
        of_groups = [{name: found[n] for name, found in by_metric.items()} for n in range(len(groups))]
        return {name: found[0] for name, found in whole.items()}, of_groups

    def _estimates(self, level: int, columns: list[int], before: Measured | None) -> dict[str, list[Estimate]]:
        occupied, found = self.occupied if before is None else self.occupied | before.occupied, {}
        for name, rows in self._values(level).items():
            allowance = self.allowances[level].get(name, 0.0)
            bounds = 0.0, TERMS[name].highest if name in TERMS else 1.0 if name.endswith("share") else np.inf
            if before is not None:  # A bucket is left out of both, which is right whether or not they share users.
                rows, bounds = rows - before._values(level)[name], SIGNED
                allowance = np.hypot(allowance, before.allowances[level].get(name, 0.0))
            halves = np.atleast_1d(margin(rows[1:][occupied], allowance))
            values = zip(np.atleast_1d(rows[0])[columns].tolist(), halves[columns].tolist(), strict=True)
            found[name] = [estimate(value, half, bounds, _UNDEFINED) for value, half in values]
        return found

    def _values(self, level: int) -> Mapping[str, Doubles]:
        return self.of_groups if level else self.of_items


def _left_out(table: Doubles) -> Doubles:
    total = table.sum(axis=0, keepdims=True)
    return np.asarray(np.vstack([total, total - table]).clip(0))
