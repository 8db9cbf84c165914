"""Floors and caps on item groups' shares of the exposure."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from evenhand.arrays import Doubles
from evenhand.data.groups import Groups
from evenhand.errors import InputError
from evenhand.io.columns import listed

EVERY_GROUP = "*"


class ShareBounds(NamedTuple):
    floors: Doubles
    """For each group; 0 where it has none."""
    caps: Doubles
    """1 where it has none."""

    @classmethod
    def of(cls, groups: Groups, floors: Mapping[str, float] | None, caps: Mapping[str, float] | None) -> Self:
        """A group's own bound goes before that of every group. Bounds that no lists could keep are refused."""
        bounds = cls(_by_group(groups, floors or {}, "floor", 0), _by_group(groups, caps or {}, "cap", 1))
        if len(crossed := np.flatnonzero(bounds.floors > bounds.caps)):
            raise InputError(f"The floor of {groups.names[crossed[0]]!r} is above its cap.")
        memberships = np.diff(groups.members.indptr)
        if bounds.floors.sum() > memberships.max(initial=1) + 1e-9:
            raise InputError(f"The floors add up to {bounds.floors.sum():.1%} of the exposure.")
        if len(groups) and memberships.all() and bounds.caps.sum() < 1 - 1e-9:
            raise InputError(f"Every item is in a group, and the caps add up to only {bounds.caps.sum():.1%}.")
        return bounds


def _by_group(groups: Groups, given: Mapping[str, float], kind: str, unbounded: float) -> Doubles:
    has_items, codes = groups.sizes > 0, {name.lower(): code for code, name in enumerate(groups.names)}
    shares = np.where(has_items, given.get(EVERY_GROUP, unbounded), unbounded).astype(np.float64)
    for name, share in given.items():
        if not 0 <= share <= 1:
            raise InputError(f"The {kind} of {name!r} is a share from 0 to 1, such as 0.08, not {share!r}.")
        if name == EVERY_GROUP:
            continue
        if (code := codes.get(str(name).strip().lower())) is None or not has_items[code]:
            hint = "" if groups.column else " For other groups, give `items` and `item_group`."
            known = listed(groups.names) or "none"
            raise InputError(f"There is a {kind} for {name!r}, and no item is in it. The groups: {known}.{hint}")
        shares[code] = share
    return shares
