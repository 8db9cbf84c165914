"""Items' recent counts, and how quickly the past should fade from them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evenhand.arrays import Array, Doubles
from evenhand.data.dataset import Dataset

_HALF_LIFE_SHARES = tuple(2.0**-halvings for halvings in range(-2, 9))
"""Of the log's length. The longest hardly fades; the shortest is a day and a half of a year."""
_HELD_OUT_SHARE = 0.1
_DEPTH = 100
"""Counts are judged by their top items: deeper than a list, so that one lucky item decides little."""


def recent_counts(data: Dataset, half_life: float | None) -> Doubles:
    """Each item's users, or with repeats its events, each halved for every `half_life` days since."""
    return np.asarray(
        np.bincount(data.train.indices, data.strengths(half_life, weighted=False), len(data.items)), float
    )


def half_lives(data: Dataset) -> list[float]:
    """Those worth trying, in days, longest first."""
    return [float(f"{share * data.events.days:.3g}") for share in _HALF_LIFE_SHARES] if data.events.days else []


def best_half_life(folds: Sequence[tuple[Dataset, Array]]) -> float | None:
    """The one whose top items have most of each fold's held-out counts, discounted by rank. None without times."""

    def foretold(half_life: float) -> float:
        total = 0.0
        for data, later_counts in folds:
            top = np.argsort(-recent_counts(data, half_life), kind="stable")[:_DEPTH]
            total += float(later_counts[top] @ (1 / np.log2(2 + np.arange(len(top)))))
        return total

    return max(half_lives(folds[-1][0]), key=foretold, default=None)


def own_half_life(data: Dataset) -> float | None:
    """`best_half_life`, with the latest training events standing in for held-out ones."""
    times = data.events.times
    if times is None or not data.events.days:
        return None
    early = times <= np.quantile(times, 1 - _HELD_OUT_SHARE, method="lower")
    earlier = replace(data, events=data.events.only(early))
    later_counts = data.item_counts - earlier.item_counts
    if data.rule.repeats:
        later_counts = np.bincount(data.events.items[~early], minlength=len(data.items))
    return best_half_life([(earlier, later_counts)])
