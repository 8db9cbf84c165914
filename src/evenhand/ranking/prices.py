"""Prices that follow exposure. The fit of `balance` and the live pacer take the same step."""

from typing import NamedTuple

import numpy as np

from evenhand.arrays import Array, Doubles

HIGHEST_PRICE = 20.0
"""In units of a user's best values. No list changes past it."""
_RATE_GROWTH, _RATE_CUT = 1.25, 0.5


class Dual(NamedTuple):
    """Prices that each have their own step size. It grows while they move one way, and shrinks when they turn."""

    value: Doubles
    rate: Doubles
    gap: Doubles
    """How far each was from its goal before its last step."""

    @classmethod
    def at(cls, value: Array, rate: float = 0.2) -> Dual:
        return cls(value, np.full(len(value), rate), np.zeros(len(value)))

    def moved(self, gap: Array, largest: float, lowest: float = 0, highest: Array | float = HIGHEST_PRICE) -> Dual:
        rate = np.minimum(self.rate * np.where(gap * self.gap < 0, _RATE_CUT, _RATE_GROWTH), 1)
        return Dual(np.clip(self.value + np.clip(rate * gap, -largest, largest), lowest, highest), rate, gap)


def shortfall(needed: Array, got: Array) -> Doubles:
    """The gap that moves a floor's price: a share of a large need, and a count for a small one.

    It is linear in what was got, so that the noise of a few requests does not bias the price.

    >>> shortfall(np.array([199.0, 0.25]), np.array([99.0, 0.0]))
    array([0.5, 0.2])
    """
    return np.asarray((needed - got) / (needed + 1))
