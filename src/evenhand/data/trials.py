"""What is known of new items, from their arrival until their clicks can speak."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from evenhand.arrays import Array, Doubles
from evenhand.data.ids import Ids
from evenhand.io.readers.logs import distinct_pairs
from evenhand.io.storage import stored

_LEAST_CLICK_RATE = 0.01
"""Without it, a log of nothing but non-clicks would say that no click was to be expected, and so say nothing."""
_FEWEST_TO_PASS = 20


@stored("trials")
@dataclass(frozen=True, eq=False)
class Trials:
    """In ids, so that an update need not move them."""

    arrivals: pl.Series
    """The items that came after the model was trained."""
    non_clicks: pl.DataFrame | None = None
    """The distinct `user, item` of those who saw a new item and did not click."""

    def after(self, items: Ids, counts: Array, new: Array, arrivals: Array, non_clicks: pl.DataFrame | None) -> Self:
        """With more `arrivals` and more non-clicks of `new` items, and without the items that have passed.

        An item passes when it is as well known as the most popular fifth of the catalogue.
        """
        still = counts < max(np.quantile(counts, 0.8), _FEWEST_TO_PASS)
        rows = distinct_pairs(self.non_clicks, non_clicks)
        if rows is not None:
            rows = rows.filter(np.append(still & (new | self.has_record(items)), False)[items.codes(rows["item"])])
        arrived = arrivals | self.has_arrived(items)
        return type(self)(items.labels.filter(arrived & still), rows if rows is not None and len(rows) else None)

    def has_arrived(self, items: Ids) -> Array:
        return np.bincount(items.codes(self.arrivals), minlength=len(items)) > 0

    def has_record(self, items: Ids) -> Array:
        return np.asarray(self.has_arrived(items) | (self.non_click_counts(items) > 0))

    def non_click_counts(self, items: Ids) -> Array:
        codes = np.zeros(0, np.int32) if self.non_clicks is None else items.codes(self.non_clicks["item"])
        return np.bincount(codes, minlength=len(items))


def usual_click_rate(clicks: Array, non_clicks: Array) -> float:
    return float(max(clicks.sum() / (clicks.sum() + non_clicks.sum() + 1 / _LEAST_CLICK_RATE), _LEAST_CLICK_RATE))


def uncertainty(clicks: Array, non_clicks: Array, usual_rate: float) -> Doubles:
    """The standard deviation of each item's click rate, as a share of what it was on arrival, and at most 1.

    The prior is exponential, with the usual rate as its mean, and clicks are a Poisson count.

    >>> uncertainty(np.array([0, 0, 3]), np.array([0, 30, 27]), 0.1)
    array([1.  , 0.25, 0.5 ])
    """
    return np.asarray(np.minimum(np.sqrt(1 + clicks) / (1 + usual_rate * (clicks + non_clicks)), 1))
