"""95% intervals by the delete-a-group jackknife: each metric again without each bucket of users in turn.

Unlike the bootstrap it repeats no user, so it does not bias coverage, Gini and the lowest MDGs. `benchmarks.intervals`
measures how often the intervals hold the truth.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from evenhand.arrays import Doubles

SIGNED = -np.inf, np.inf
TOO_FEW = "Too few users for an interval."


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval. Where one is None, `reason` says why."""

    value: float | None
    low: float | None = None
    high: float | None = None
    reason: str | None = None

    @property
    def excludes_zero(self) -> bool:
        """For a signed gap or a difference: whether it is real, as far as this data can tell."""
        return self.low is not None and self.high is not None and (self.low > 0 or self.high < 0)

    def to_dict(self) -> dict[str, float | str | None]:
        reason = {} if self.reason is None else {"reason": self.reason}
        return {"value": self.value, "low": self.low, "high": self.high, **reason}


@cache
def students_t(freedom: int) -> float:
    """The 97.5% quantile. Importing SciPy's takes longer than a small audit does.

    With t = √freedom × tan(angle), the angle's density is in proportion to cos(angle) ^ (freedom − 1).
    """
    edges = np.linspace(0, np.pi / 2, 4097)
    below = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1))
    return float(np.sqrt(freedom) * np.tan(np.interp(0.95 * below[-1], below, edges[1:])))


def margin(replicates: Doubles, allowance: Doubles | float = 0) -> Doubles:
    """Half the interval's width, from a row for each bucket left out. NaN where any replicate is."""
    n = len(replicates)
    if n < 2:
        return np.full(replicates.shape[1:], np.nan)
    half: Doubles = np.hypot(students_t(n - 1) * np.sqrt(n - 1) * replicates.std(axis=0), allowance)
    return half


def estimate(
    value: float, half: float, bounds: tuple[float, float], why_undefined: str, why_none: str = TOO_FEW
) -> Estimate:
    if np.isnan(value):
        return Estimate(None, reason=why_undefined)
    if np.isnan(half):
        return Estimate(float(value), reason=why_none)
    return Estimate(float(value), float(max(value - half, bounds[0])), float(min(value + half, max(value, bounds[1]))))
