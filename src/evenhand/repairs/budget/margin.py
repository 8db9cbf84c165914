"""From users' accuracy before and after a repair, in one or several windows, to a loss that later data should keep."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from evenhand.arrays import Array, Doubles, Mask

SAFETY = 2.0
"""Standard errors added to a loss. Later data differs from validation data by √2 of them, so this is one-sided 92%."""
_LEAST_GROUP_SPREAD = 0.005
"""Groups plausibly differ from everyone by half of the loss, and by this much more."""


class Loss(NamedTuple):
    value: float
    """The share of the accuracy that is lost."""
    error: float
    """Its standard error."""


@dataclass(frozen=True, eq=False)
class Paired:
    """A row for each graded user in each window."""

    before: Doubles
    after: Doubles
    users: Array
    """A number for each user, the same in every window."""
    windows: Array

    def __getitem__(self, rows: Mask) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    @property
    def loss(self) -> Loss:
        """Of all windows together. A user's rows are not independent, so they count as one in the error."""
        if not self.before.any():
            return Loss(0.0, 0.0)
        total = self.before.sum()
        kept = self.after.sum() / total
        residuals = np.bincount(self.users, self.after - kept * self.before)
        return Loss(float(1 - kept), float(np.linalg.norm(residuals) / total))

    @property
    def by_window(self) -> Doubles:
        """The loss in each window that has a hit to lose."""
        before, after = (np.bincount(self.windows, values) for values in (self.before, self.after))
        return np.asarray(1 - after[before > 0] / before[before > 0]) if before.any() else np.zeros(1)


def lasting(losses: Doubles) -> float:
    """The mean of the windows' losses, in which a gain counts only as far as every window shows it.

    >>> lasting(np.array([-0.25, -0.5])), lasting(np.array([-0.5, 0.25]))
    (-0.25, 0.125)
    """
    return float(np.maximum(losses, min(losses.max(), 0)).mean())


def between_windows(losses: Doubles) -> float:
    """The standard error of their mean. Periods differ by more than their users explain, and are a sample too.

    >>> between_windows(np.array([0.0, 0.5])), between_windows(np.array([0.5]))
    (0.25, 0.0)
    """
    return float(losses.std(ddof=1) / np.sqrt(len(losses))) if len(losses) > 1 else 0.0


def between_items(gains: Doubles, exposures: Doubles) -> float:
    """The standard error of the sum of `gains`, from each item's change in accuracy and in exposure.

    Exposure only moves between items, so what varies from pool to pool is what an item makes of it: beyond what the
    others that gain exposure do, or the others that lose it.

    >>> between_items(np.array([3.0, 1, -5, -3]), np.array([5.0, 5, -5, -5]))
    4.0
    """
    residuals = gains.copy()
    for side in (exposures > 0, exposures < 0):
        others_gain, others_exposure = gains[side].sum() - gains[side], exposures[side].sum() - exposures[side]
        residuals[side] -= exposures[side] * others_gain / np.where(others_exposure, others_exposure, np.inf)
    return float(np.linalg.norm(residuals))


def excess(everyone: Loss, group: Loss) -> float:
    """How much more a group loses than everyone."""
    return (group.value - everyone.value) * _reliability(everyone, group)


def group_between_windows(everyone: Paired, group: Paired) -> float:
    """`between_windows` for a group that loses more than everyone. Its loss can drift while everyone's stays."""
    if not group.before.any() or excess(everyone.loss, group.loss) <= 0:
        return 0.0
    everyone = everyone[np.isin(everyone.windows, group.windows[group.before > 0])]
    weight = _reliability(everyone.loss, group.loss)
    return between_windows(weight * group.by_window + (1 - weight) * everyone.by_window)


def _reliability(everyone: Loss, group: Loss) -> float:
    """The share of a group's difference from everyone that counts.

    A small group's own figure is mostly noise, so it is shrunk by the share of its square that noise explains (James
    and Stein), though never below what is plausible before the data is seen.
    """
    difference, noise = group.value - everyone.value, max(group.error**2 - everyone.error**2, 0)
    spread = max((abs(everyone.value) / 2 + _LEAST_GROUP_SPREAD) ** 2, difference**2 - noise)
    return spread / (spread + noise)
