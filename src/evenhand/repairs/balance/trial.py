"""The exposure that an arrival earns by the uncertainty of its click rate."""

import numpy as np

from evenhand.arrays import Codes, Doubles
from evenhand.data.dataset import Dataset

_ON_ARRIVAL = 40.0
"""An item's slots at strength 1, as a multiple of the mean item's."""
_MOST_SHARE = 0.2
"""Of all slots at strength 1, however many items arrive."""
_SPREADING_GIVEN_UP = 0.5
"""When trials take all that they may, so that an update with many arrivals costs about as much as one with none."""
_SCORE_HEIGHT, _DEVIATIONS, _LARGEST_SCALE = 0.7, 2.5, 100.0


class TrialFloors:
    """Its `items` each get a floor under their slots."""

    def __init__(self, data: Dataset, pool: Codes, total_slots: float) -> None:
        self.items = pool[data.arrivals[pool]]
        earned = _ON_ARRIVAL * total_slots / len(pool) * data.item_uncertainty[self.items]
        fullness = earned.sum() / (_MOST_SHARE * max(total_slots, 1))
        self.slots: Doubles = earned / max(fullness, 1)
        """At strength 1."""
        self.left_for_spreading = float(1 - _SPREADING_GIVEN_UP * min(fullness, 1))

    def scales(self, mean: Doubles, deviation: Doubles) -> Doubles:
        """For each item of the catalogue, from the moments of its normalised scores.

        An item with few clicks has small scores, so its price alone would give it the users with the weakest lists.
        Scaled up, it goes to those who score it highest.
        """
        scales, top = np.ones(len(mean)), (mean + _DEVIATIONS * deviation)[self.items]
        scales[self.items] = np.clip(_SCORE_HEIGHT / np.maximum(top, 1e-9), 1, _LARGEST_SCALE)
        return scales
