"""Targets in a business's words, as floors under the slots of sets of items."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array, eye_array, hstack

from evenhand.arrays import Doubles, Mask
from evenhand.data.groups import most_popular
from evenhand.data.pairs import with_values
from evenhand.errors import InputError
from evenhand.repairs.context import RepairContext

_MARGIN = 1.5
"""Standard deviations of a count."""


@dataclass(frozen=True)
class Targets:
    max_head_share: float | None = None
    min_new_share: float | None = None
    min_group_share: float | None = None
    min_group_slots: int | None = None

    def __bool__(self) -> bool:
        return any(value is not None for value in vars(self).values())


class TargetStatus(NamedTuple):
    met: bool
    words: str


@dataclass(frozen=True, eq=False)
class Floor:
    sets: csc_array
    """A column for each set of items."""
    needs: Doubles
    describe: Callable[[Doubles], str] | None
    """The state of affairs, from each set's slots. None for a floor that only steers another."""
    names: Sequence[str] = ()
    """What to call each set."""


class Floors:
    """All the floors side by side. A `share` below 1 goes that part of the way from the base lists to them."""

    def __init__(self, targets: Targets, context: RepairContext, base_slots: Doubles) -> None:
        self.targets, self._total = targets, float(base_slots.sum())
        self._floors = _floors(targets, context, self._total)
        self.sets = hstack([floor.sets for floor in self._floors] or [csc_array((len(base_slots), 0))], format="csc")
        self._full = np.concatenate([np.empty(0), *(floor.needs for floor in self._floors)])
        self._base = base_slots @ self.sets

    def aims(self, share: float, attempt: int = 1) -> Doubles:
        """A little above the floors, since lists shift when more is excluded. Each attempt aims higher."""
        needs = self._needs(share)
        deviations: Doubles = np.sqrt(needs * np.maximum(1 - needs / max(self._total, 1), 0))
        return np.asarray(needs + (_MARGIN + attempt - 1) * deviations)

    def status(self, slots: Doubles, share: float) -> TargetStatus:
        promised = [floor.describe is not None for floor in self._floors for _ in floor.needs]
        words = "; ".join(floor.describe(slots @ floor.sets) for floor in self._floors if floor.describe)
        return TargetStatus(bool((slots @ self.sets >= self._needs(share))[promised].all()), words)

    def _needs(self, share: float) -> Doubles:
        return np.asarray(np.minimum(self._full, self._base + min(share, 1) * (self._full - self._base)))


def require_possible(targets: Targets, context: RepairContext) -> None:
    """Refuse at once the floors that no prices could meet, for want of candidates or of slots."""
    everything = csc_array(
        np.isin(np.arange(len(context.data.items)), context.request.items)[:, None].astype(np.float64)
    )
    total = float(_most_slots(context, everything)[0])
    for floor in (floor for floor in _floors(targets, context, total) if floor.names):
        most = _most_slots(context, floor.sets)
        if len(short := np.flatnonzero(most < floor.needs - 1e-6)):
            worst = short[np.argmin((most / floor.needs)[short])]
            has = (
                f"has candidates for only {most[worst]:,.0f}"
                if most[worst]
                else "has no candidates: no user has an unseen item of it with a score"
            )
            others = f" So it is with {len(short) - 1:,} other groups." * (len(short) > 1)
            needs = f"{floor.names[worst]} needs {np.ceil(floor.needs[worst]):,.0f} slots"
            raise InputError(f"These targets cannot be met: {needs}, and {has}.{others}")
        if (needed := floor.needs.sum()) > total * floor.sets.sum(axis=1).max() + 1e-6:
            raise InputError(
                f"These targets cannot be met: the groups need {needed:,.0f} slots, and all lists have {total:,.0f}."
            )


def _most_slots(context: RepairContext, sets: csc_array) -> Doubles:
    """For each set of items: its unseen, scored items for each user, at most k each, summed."""
    seen, scorer, k = context.request.seen, context.model.scorer, context.k
    if scorer.table is not None:
        scored = with_values(scorer.table, np.ones(scorer.table.nnz, np.float32))
        return np.asarray(((scored - scored.multiply(seen)) @ sets).minimum(k).sum(axis=0), np.float64)
    sizes, taken = sets.sum(axis=0), (seen @ sets).tocoo()
    fewer = np.minimum(sizes, k)[taken.col] - np.minimum(sizes[taken.col] - taken.data, k)
    return np.asarray(seen.shape[0] * np.minimum(sizes, k) - np.bincount(taken.col, fewer, len(sizes)), np.float64)


def _floors(targets: Targets, context: RepairContext, total: float) -> list[Floor]:
    data, floors = context.data, []
    inside = np.isin(np.arange(len(data.items)), context.request.items)
    if targets.max_head_share is not None:
        tail = inside & ~most_popular(data.item_counts, among=inside)
        need = np.array([(1 - targets.max_head_share) * total])
        floors.append(
            Floor(
                _one_set(tail), need, lambda got: f"the head takes {1 - got[0] / total:.1%} of the slots", ["the tail"]
            )
        )
    if targets.min_new_share is not None:
        new = inside & (data.item_counts == 0)
        if not new.any() and context.update is None and not context.refit:
            raise InputError(
                "min_new_share needs new items, and every item here has training interactions. "
                "Give the model the new ones, with `items` when training or with `update`."
            )
        need = np.array([targets.min_new_share * total * new.any()])
        floors.append(
            Floor(
                _one_set(new), need, lambda got: f"new items get {got[0] / total:.1%} of the slots", ["the new items"]
            )
        )
        # An even share, less the margin that `aims` adds back.
        each = (np.sqrt(max(need[0] / max(new.sum(), 1), 0.5) + _MARGIN**2 / 4) - _MARGIN / 2) ** 2
        floors.append(Floor(eye_array(len(new), format="csc")[:, new], np.full(new.sum(), each), None))
    if targets.min_group_share is not None or targets.min_group_slots is not None:
        members = csc_array(data.item_groups.members.multiply(inside[:, None]))
        sizes = members.sum(axis=0)
        names = [f"the group {name!r}" for name, size in zip(data.item_groups.names, sizes, strict=True) if size]
        members, sizes = members[:, sizes > 0], sizes[sizes > 0]
        even = total * sizes / inside.sum()
        needs = np.maximum((targets.min_group_share or 0) * even, targets.min_group_slots or 0)

        def describe(got: Doubles) -> str:
            return (
                f"{(got >= needs).sum():,} of {len(needs):,} item groups reach the floor, and the lowest get "
                f"{got.min():,.0f} slots and {(got / even).min():.0%} of an even share"
                f"; {names[np.argmin(got / needs)]} is furthest from it"
            )

        floors += [Floor(members, needs, describe, names)] if len(needs) else []
    return floors


def _one_set(members: Mask) -> csc_array:
    return csc_array(members[:, None].astype(np.float64))
