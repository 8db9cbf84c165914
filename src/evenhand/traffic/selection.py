"""One request's list at the pacer's prices."""

import math

import numpy as np

from evenhand.arrays import Array, Doubles
from evenhand.evaluation.sums import discounts

_MEMORY, _LARGEST_CHANGE = 64, 2.0
_HALVINGS = 5
_BY_PLACE = discounts(np.arange(1, 100_001))


class RunningSpread:
    """The usual standard deviation of a request's scores: the unit of the prices.

    One unit for all requests puts the cost on those that lose least by it. It is a mean of logs, and each moves it only
    so far, so that a request with wild scores does not change the lists of others.
    """

    def __init__(self) -> None:
        self._log, self._count = 0.0, 0

    def after(self, scores: Doubles) -> float:
        deviations = scores - scores.sum() / len(scores)
        if (variance := deviations @ deviations / len(scores)) > 1e-24 * scores[0] ** 2:
            change = math.log(variance) / 2 - self._log
            self._count = min(self._count + 1, _MEMORY)
            self._log += (
                min(max(change, -_LARGEST_CHANGE), _LARGEST_CHANGE) / self._count if self._count > 1 else change
            )
        return math.exp(self._log)


def priced_list(scores: Doubles, prices: Doubles, k: int, max_loss: float) -> tuple[Array, Doubles, bool]:
    """The places of the top k, their priced scores, and whether the prices had to be weakened.

    A list's loss is a share of the best list's discounted scores, counted from the lowest candidate's.
    """
    weights, falling = _BY_PLACE[: min(k, len(scores))], np.sort(scores)[::-1]
    best = falling[:k] @ weights
    allowed = max_loss * (best - falling[-1] * weights.sum()) + 1e-12 * abs(best)

    def at(share: float) -> tuple[Array, Doubles, bool]:
        priced = scores + share * prices
        places = (-priced).argsort(kind="stable")[:k]
        return places, priced[places], best - scores[places] @ weights <= allowed

    places, priced, is_within = at(1)
    if is_within:
        return places, priced, False
    within, beyond = 0.0, 1.0
    for _ in range(_HALVINGS):
        middle = (within + beyond) / 2
        within, beyond = (middle, beyond) if at(middle)[2] else (within, middle)
    return *at(within)[:2], True
