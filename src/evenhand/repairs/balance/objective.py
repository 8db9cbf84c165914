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
from scipy.sparse import csc_array, csr_array, hstack

from evenhand.arrays import Codes, Doubles, Mask
from evenhand.evaluation.metrics import gini, ratio
from evenhand.ranking.prices import HIGHEST_PRICE, Dual, shortfall

_USUAL_HEIGHT = 0.4


class Exposure(NamedTuple):
    """Of each item."""

    slots: Doubles
    hits: Doubles
    """Expected ones, in any unit."""
    weighted: Doubles
    """Slots by their position and their user's activity, where a floor counts those."""


class FloorSets(NamedTuple):
    """What each floor counts."""

    members: csc_array
    """[item, floor]."""
    signs: Doubles
    """−1 for a cap."""
    weighted: Mask

    def got(self, slots: Doubles, weighted: Doubles) -> Doubles:
        return np.asarray(np.where(self.weighted, weighted @ self.members, slots @ self.members))

    def item_prices(self, duals: Doubles) -> Doubles:
        return np.asarray(self.members @ (self.signs * duals))

    def followed_by(self, members: csc_array) -> FloorSets:
        """With more floors under plain slots."""
        more = 0, members.shape[1]
        signs = np.pad(self.signs, more, constant_values=1)
        return FloorSets(hstack([self.members, members], "csc"), signs, np.pad(self.weighted, more))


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
    floors: FloorSets
    floor_slots: Doubles
    claims: Doubles | float = 1.0
    """The weight of each item's utility."""

    def start(self, earlier: Prices | None = None) -> Prices:
        """Fresh step sizes, with the prices of a like objective or with none."""
        sizes = *self.members.shape, len(self.floor_slots)
        values = [dual.value for dual in earlier] if earlier else [np.array([_USUAL_HEIGHT]), *map(np.zeros, sizes)]
        if self.evenness is None:
            values[:3] = [0 * value for value in values[:3]]
        return Prices(*map(Dual.at, values))

    def item_prices(self, prices: Prices) -> Doubles:
        height, levels, groups, floors = (dual.value for dual in prices)
        return np.asarray(height * levels + self.members @ groups + self.floors.item_prices(floors))

    def step(self, prices: Prices, exposure: Exposure, largest: float) -> Prices:
        """Move each price towards what this exposure earns it, by `largest` at most."""
        gaps = self.floors.signs * shortfall(self.floor_slots, self.floors.got(exposure.slots, exposure.weighted))
        floors = prices.floors.moved(gaps, largest)
        if self.evenness is None:
            return prices._replace(floors=floors)
        marginal_utility = self.claims * (1 + exposure.slots / self.knee) ** -self.decay
        opportunity = np.nan_to_num(ratio(exposure.hits @ self.members, self.demand))
        lag = np.nan_to_num(1 - ratio(opportunity, np.mean(opportunity[self.demand > 0], keepdims=True))).clip(-1, 1)
        return Prices(
            prices.height.moved(2 * (self.evenness - evenness_of(exposure.slots[self.pool])), largest),
            prices.levels.moved(marginal_utility - prices.levels.value, largest),
            prices.groups.moved(self.group_weight * lag - prices.groups.value, largest, -HIGHEST_PRICE),
            floors,
        )


def evenness_of(slots: Doubles) -> Doubles:
    """1 − Gini, as one value."""
    return 1 - np.nan_to_num(gini(slots[None].astype(np.int32)))
