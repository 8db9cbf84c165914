"""The optimisation that `balance` solves on a catalogue, and one step towards its prices.

Choose everyone's lists so as to maximise

    Σ value(u, i) over the listed pairs  +  height × Σ utility(slots of i) over the items

where a pair's value is its expected accuracy, with more for a tail item's hit; `utility` is concave; `height` is the
least at which 1 − Gini reaches `evenness`; and each floor is met. At the optimum a list is the top k of value + price.
An item's price is `height` × its marginal utility, plus the duals of the floors that it counts for, plus a term for
each of its groups whose expected hits lag behind their demand.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array, csr_array

from evenhand.arrays import Array, Codes, Doubles
from evenhand.evaluation.metrics import gini, ratio

_HIGHEST_PRICE = 20.0
"""In units of a user's best values. No list changes past it."""
_RATE_GROWTH, _RATE_CUT = 1.25, 0.5
_USUAL_HEIGHT = 0.4


class Exposure(NamedTuple):
    """Of each item."""

    slots: Doubles
    hits: Doubles
    """Expected ones, in any unit."""


class Dual(NamedTuple):
    """Prices that each have their own step size. It grows while they move one way, and shrinks when they turn."""

    value: Doubles
    rate: Doubles
    gap: Doubles
    """How far each was from its goal before its last step."""

    @classmethod
    def at(cls, value: Array, rate: float = 0.2) -> "Dual":
        return cls(value, np.full(len(value), rate), np.zeros(len(value)))

    def moved(self, gap: Array, largest: float, lowest: float = 0, highest: Array | float = _HIGHEST_PRICE) -> "Dual":
        rate = np.minimum(self.rate * np.where(gap * self.gap < 0, _RATE_CUT, _RATE_GROWTH), 1)
        return Dual(np.clip(self.value + np.clip(rate * gap, -largest, largest), lowest, highest), rate, gap)


class Prices(NamedTuple):
    height: Dual
    """One value."""
    levels: Dual
    """Each item's price as a share of the height."""
    groups: Dual
    floors: Dual


@dataclass(frozen=True, eq=False)
class Objective:
    pool: Codes
    evenness: float | None
    """The least 1 − Gini. None leaves exposure as the floors make it."""
    knee: float
    decay: float
    """An item's marginal utility is (1 + slots / knee) ^ −decay."""
    members: csr_array
    """[item, group]. Each row sums to 1."""
    demand: Doubles
    """Of each group."""
    group_weight: float
    floor_sets: csc_array
    """[item, floor]."""
    floor_slots: Doubles

    def start(self, earlier: Prices | None = None) -> Prices:
        """Fresh step sizes, with the prices of a like objective or with none."""
        sizes = *self.members.shape, len(self.floor_slots)
        values = [dual.value for dual in earlier] if earlier else [np.array([_USUAL_HEIGHT]), *map(np.zeros, sizes)]
        if self.evenness is None:
            values[:3] = [0 * value for value in values[:3]]
        return Prices(*map(Dual.at, values))

    def item_prices(self, prices: Prices) -> Doubles:
        height, levels, groups, floors = (dual.value for dual in prices)
        return np.asarray(height * levels + self.members @ groups + self.floor_sets @ floors)

    def step(self, prices: Prices, exposure: Exposure, largest: float) -> Prices:
        """Move each price towards what this exposure earns it, by `largest` at most."""
        shortfall = np.log((self.floor_slots + 1) / (exposure.slots @ self.floor_sets + 1))
        floors = prices.floors.moved(shortfall, largest)
        if self.evenness is None:
            return prices._replace(floors=floors)
        marginal_utility = (1 + exposure.slots / self.knee) ** -self.decay
        opportunity = np.nan_to_num(ratio(exposure.hits @ self.members, self.demand))
        lag = np.nan_to_num(1 - ratio(opportunity, np.mean(opportunity[self.demand > 0], keepdims=True))).clip(-1, 1)
        return Prices(
            prices.height.moved(2 * (self.evenness - evenness_of(exposure.slots[self.pool])), largest),
            prices.levels.moved(marginal_utility - prices.levels.value, largest),
            prices.groups.moved(self.group_weight * lag - prices.groups.value, largest, -_HIGHEST_PRICE),
            floors,
        )


def evenness_of(slots: Doubles) -> Doubles:
    """1 − Gini, as one value."""
    return 1 - np.nan_to_num(gini(slots[None].astype(np.int32)))
