"""One step of the live prices: towards each bound, and a little further while exposure is owed."""

import numpy as np

from evenhand.arrays import Doubles
from evenhand.data.share_bounds import ShareBounds
from evenhand.ranking.prices import Dual, shortfall
from evenhand.traffic.counters import Counters

_MARGIN = 0.015
"""How far past a bound it aims, as a share of that bound."""
_CATCH_UP = 0.3
"""The most that it aims past a bound while it makes up a shortfall."""
_SMALL_CATCH_UP = 0.002
"""More, for each request. A tiny floor would otherwise take very long to make up one slot."""
_REPAID_OVER, _MOST_OWED, _MOST_CREDIT = 200, 20_000, 100
"""In requests; the last two as the bound's exposure in so many."""
_LARGEST_STEP, _LOWEST_RATE, _HIGHEST_PRICE = 0.5, 0.07, 10.0
"""Prices are in standard deviations of a request's scores."""
_RECENT_EXPOSURE, _RECENT_FOR_A_FLOOR = 10_000, 50
"""What counts as recent: about 2,000 lists of ten, or as much as gives the lowest floor so many first places."""


def requests_in_a_step(n_groups: int) -> int:
    """A step takes time for each group, and with many groups a few requests say little of each."""
    return max(10, n_groups // 100)


def stepped(counters: Counters, bounds: ShareBounds) -> Counters:
    """Changes and gives back the counters, whose groups follow the first name. Too few requests change nothing."""
    columns, groups = counters.columns, slice(1, 1 + len(bounds.floors))
    requests, total = columns["requests"][0], columns["got"][0]
    if requests < requests_in_a_step(len(bounds.floors)) or total <= 0:
        return counters
    got = columns["got"][groups]
    for side, sign, shares, bounded in (
        ("floor", 1, bounds.floors, bounds.floors > 0),
        ("cap", -1, bounds.caps, bounds.caps < 1),
    ):
        if not bounded.any():
            columns[f"{side}_price"][groups] = columns[f"{side}_owed"][groups] = 0
            continue
        owed, put_off, *dual = (
            columns[f"{side}_{part}"][groups] for part in ("owed", "put_off", "price", "rate", "gap")
        )
        scale = np.minimum(shares, 1 - shares) * total
        aim = shares * total + sign * _MARGIN * scale
        owed[:] = bounded * np.clip(
            owed + sign * (aim - got), -1 - _MOST_CREDIT * scale / requests, 1 + _MOST_OWED * scale / requests
        )
        repaid = np.clip(
            owed * min(requests / _REPAID_OVER, 1), -_CATCH_UP * scale, _CATCH_UP * scale + _SMALL_CATCH_UP * requests
        )
        # A price that could buy no more must not rise, or it would flood the lists when the group is back.
        wanted = aim + sign * (repaid + put_off)
        needed = np.clip(wanted, columns["least"][groups], columns["most"][groups]).clip(0)
        put_off[:] = np.clip(sign * (wanted - needed), 0, 1 + 2 * scale)  # A group may be a candidate now and then.
        moved = _dual(*dual).moved(sign * shortfall(needed, got), _LARGEST_STEP, 0, _HIGHEST_PRICE * bounded)
        for old, new in zip(dual, moved, strict=True):
            old[:] = new
    kept = np.exp(
        -total / max(_RECENT_EXPOSURE, _RECENT_FOR_A_FLOOR / bounds.floors.min(where=bounds.floors > 0, initial=1))
    )
    for recent, latest in (("recent", "got"), ("recent_offered", "offered")):
        columns[recent] = kept * columns[recent] + columns[latest]
    for column in ("requests", "got", "most", "least", "offered"):
        columns[column][:] = 0
    return counters


def _dual(price: Doubles, rate: Doubles, gap: Doubles) -> Dual:
    """Noise turns a price often, which would shrink its steps to nothing. One that has yet to move takes large ones."""
    return Dual(price, np.where(rate == 0, 1, np.maximum(rate, _LOWEST_RATE)), gap)
