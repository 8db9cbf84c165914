"""Let a new item's trial fade with the clicks and non-clicks that arrive while a model is served."""

from typing import Any

import numpy as np

from evenhand.arrays import Doubles
from evenhand.data.dataset import Dataset
from evenhand.data.trials import usual_click_rate


class LiveTrials:
    """An item on trial stays among a request's candidates as often as its likely click rate has held up."""

    def __init__(self, data: Dataset) -> None:
        codes = np.flatnonzero(data.arrivals)
        self.items: list[Any] = data.items.take(codes).to_list()
        self._clicks, self._non_clicks = data.item_counts[codes], data.non_click_counts[codes]
        # A model that has learned of more events starts new counts, so that none is counted twice.
        known = zip(self.items, self._clicks + self._non_clicks, strict=True)
        self.names = tuple(f"item:{item}:{events}" for item, events in known)
        self._kept: dict[Any, float] = {}
        self._random = np.random.default_rng(0)

    def update(self, clicks: Doubles, reported: Doubles) -> None:
        """From the live counts of `items`."""
        clicks, shown = self._clicks + clicks, self._clicks + self._non_clicks + reported
        usual = usual_click_rate(clicks, shown - clicks)
        before = (1 + self._clicks) / (1 + usual * (self._clicks + self._non_clicks))
        kept = (1 + clicks) / (1 + usual * shown) / before
        self._kept = {self.items[n]: kept[n] for n in np.flatnonzero(kept < 1)}

    def passed_over(self, items: list[Any]) -> list[int]:
        """Places among one request's candidates."""
        kept = self._kept
        return [place for place, item in enumerate(items) if item in kept and self._random.random() > kept[item]]
