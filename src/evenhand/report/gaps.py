"""Which groups are behind everyone else by more than chance.

Among many groups some are behind by luck, so the intervals widen with their number (Bonferroni). A small group with no
hit has no spread of its own, so no interval is narrower than it would be were the group like everyone else, with an
allowance for the skew and the coarse steps of a mean of few values.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import stdtrit

from evenhand.arrays import Array, Doubles, Mask
from evenhand.evaluation.intervals import Estimate
from evenhand.evaluation.metrics import ratio
from evenhand.evaluation.result import Audit, GroupResult


@dataclass(frozen=True, eq=False)
class Gaps:
    groups: list[GroupResult]
    """Those that can be compared with everyone else."""
    gap: Doubles
    margin: Doubles
    """NaN where there are too few users to tell."""
    mirrored: bool
    """Whether there are just two groups, each the other's rest: that is one comparison."""

    @classmethod
    def of_users(cls, audit: Audit) -> Self:
        """By NDCG."""
        overall, graded = audit.metrics["ndcg"], audit.counts["graded_users"]
        variance = (_half_width(overall) / _quantile(audit, 1)) ** 2 * graded
        return cls._of(audit, audit.user_groups, "ndcg_gap", "graded", graded, overall.value or 0.0, variance)

    @classmethod
    def of_items(cls, audit: Audit) -> Self:
        """By the share of their test pairs that are hits."""
        tests = audit.counts["test_pairs"]
        rate = float(audit.items["hits"].sum()) / max(tests, 1)
        return cls._of(audit, audit.item_groups, "opportunity_gap", "tests", tests, rate, rate * (1 - rate))

    @classmethod
    def _of(
        cls, audit: Audit, groups: list[GroupResult], metric: str, size: str, total: int, mean: float, variance: float
    ) -> Self:
        groups = [group for group in groups if group.metrics[metric].value is not None]
        sizes = np.array([group.facts[size] for group in groups], np.float64)
        own_error = np.array([_half_width(group.metrics[metric]) for group in groups]) / _quantile(audit, 1)
        common_error = np.sqrt(variance * ratio(np.array(total), sizes * (total - sizes)))
        mirrored = len(groups) == 2 and float(sizes.sum()) == total
        quantile = _quantile(audit, 1 if mirrored else len(groups))
        # Cornish and Fisher's first term for values of 0 or 1, and half a step.
        allowance = (abs(2 * mean - 1) * (quantile**2 - 1) / 6 + 0.5) / np.minimum(sizes, total - sizes)
        margin = np.maximum(quantile * own_error, quantile * common_error + allowance)
        return cls(groups, np.array([group.metrics[metric].value for group in groups], np.float64), margin, mirrored)

    @property
    def behind(self) -> Mask:
        return self.gap + self.margin < 0

    @property
    def order(self) -> Array:
        """Those most surely behind first; after them, by the gap."""
        return np.lexsort((self.gap, np.where(self.behind, self.gap + self.margin, 0)))

    def estimate(self, n: int) -> Estimate:
        gap, margin = float(self.gap[n]), float(self.margin[n])
        return Estimate(gap) if np.isnan(margin) else Estimate(gap, gap - margin, gap + margin)


def _half_width(found: Estimate) -> float:
    if found.value is None or found.low is None or found.high is None:
        return np.nan
    return max(found.high - found.value, found.value - found.low)


def _quantile(audit: Audit, comparisons: int) -> float:
    return float(stdtrit(np.count_nonzero(audit.graded_by_bucket) - 1, 1 - 0.025 / max(comparisons, 1)))
