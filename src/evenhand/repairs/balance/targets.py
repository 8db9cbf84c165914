"""Targets in a business's words, as floors under the slots of sets of items, and the prices that hold them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array, eye_array, hstack

from evenhand.arrays import Array, Doubles, Mask
from evenhand.data.groups import most_popular
from evenhand.data.pairs import with_values
from evenhand.errors import InputError
from evenhand.repairs.context import RepairContext

_HIGHEST_PRICE = 20.0


@dataclass(frozen=True)
class Targets:
    max_head_share: float | None = None
    min_new_share: float | None = None
    min_group_share: float | None = None
    min_group_slots: int | None = None

    def __bool__(self) -> bool:
        return any(value is not None for value in vars(self).values())


class Standing(NamedTuple):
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
    def __init__(self, targets: Targets, context: RepairContext, base_slots: Doubles, spreads: Doubles) -> None:
        """`spreads` is the rise in each item's price that multiplies its slots by e."""
        self._floors, self._total = _floors(targets, context, float(base_slots.sum())), base_slots.sum()
        self._sets = hstack([floor.sets for floor in self._floors] or [csc_array((len(base_slots), 0))], format="csc")
        self._full = np.concatenate([np.empty(0), *(floor.needs for floor in self._floors)])
        self._base, sizes = base_slots @ self._sets, self._sets.sum(axis=0)
        self._spreads = spreads @ self._sets / np.maximum(sizes, 1)
        self._needs, self.duals = self._full, np.zeros(len(self._full))
        self._steps, self._signs = self._spreads.copy(), np.zeros(len(self._full))

    @property
    def price(self) -> Doubles:
        return np.asarray(self._sets @ self.duals)

    def aim(self, reach: float) -> None:
        """Go this share of the way from the base lists to the targets."""
        self._needs = np.minimum(self._full, self._base + reach * (self._full - self._base))

    def begin(self, slots: Doubles, pairs: Array) -> None:
        """Before some sweeps. A set with too few shortlisted `pairs` to reach its floor gets a lift, to find more."""
        self._within_sight = 0.8 * (pairs @ self._sets)
        blind = (slots @ self._sets < self._needs) & (slots @ self._sets >= self._within_sight)
        self.duals[blind] += np.maximum(self._spreads, 0.05)[blind]
        self._steps = np.maximum(self._spreads, 0.02)

    def step(self, slots: Doubles, *, only_up: bool) -> None:
        # A little above the floor, since lists shift when more items are excluded than these sweeps know of.
        aims = self._needs + 1.5 * np.sqrt(self._needs * np.maximum(1 - self._needs / self._total, 0))
        got = slots @ self._sets
        signs = np.where(got < aims, 1.0 * (got < self._within_sight), -1.0 * (not only_up))
        self._steps = np.clip(self._steps * np.where(signs * self._signs < 0, 0.5, 1.15), self._spreads / 20, 0.1)
        self.duals, self._signs = np.clip(self.duals + signs * self._steps, 0, _HIGHEST_PRICE), signs

    def met(self, slots: Doubles) -> bool:
        promised = [np.full(len(floor.needs), floor.describe is not None) for floor in self._floors]
        return not self._floors or bool((slots @ self._sets >= self._needs)[np.concatenate(promised)].all())

    def describe(self, slots: Doubles) -> str:
        return "; ".join(floor.describe(slots @ floor.sets) for floor in self._floors if floor.describe)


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
        # An even share, less the margin that `step` adds back.
        each = (np.sqrt(max(need[0] / max(new.sum(), 1), 0.5) + 0.5625) - 0.75) ** 2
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
