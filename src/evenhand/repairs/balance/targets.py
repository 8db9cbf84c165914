"""Targets in a business's words, as floors under the slots of sets of items."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array, csr_array, eye_array, hstack

from evenhand.arrays import Array, Doubles, Mask
from evenhand.data.groups import most_popular
from evenhand.data.pairs import with_values
from evenhand.data.share_bounds import ShareBounds
from evenhand.errors import InputError
from evenhand.evaluation.sums import discounts
from evenhand.ranking.engine import Ranked
from evenhand.repairs.balance.objective import FloorSets
from evenhand.repairs.context import RepairContext

_MARGIN = 1.5
"""Standard deviations of a count."""


@dataclass(frozen=True)
class Targets:
    max_head_share: float | None = None
    min_new_share: float | None = None
    min_group_share: float | None = None
    min_group_slots: int | None = None
    floors: tuple[tuple[str, float], ...] | None = None
    caps: tuple[tuple[str, float], ...] | None = None

    def __bool__(self) -> bool:
        return any(value is not None for value in vars(self).values())

    @property
    def has_shares(self) -> bool:
        """Whether some target counts a slot by its position, so that prices must decide the order too."""
        return bool(self.floors or self.caps)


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
    weighted: bool = False
    sign: int = 1
    """−1 for a cap."""


class Floors:
    """All the floors side by side. A `share` below 1 goes that part of the way from the base lists to them."""

    def __init__(self, targets: Targets, context: RepairContext, base_lists: Ranked) -> None:
        self.targets, self._context = targets, context
        base = self._slots(base_lists), self.weighted(base_lists)
        self._floors = floors = _floors(targets, context, base[0].sum()) + _shares(targets, context, base[1].sum())
        sizes = [len(floor.needs) for floor in floors]
        self.sets = FloorSets(
            hstack([floor.sets for floor in floors] or [csc_array((len(base[0]), 0))], format="csc"),
            np.repeat(np.array([floor.sign for floor in floors], np.float64), sizes),
            np.repeat(np.array([floor.weighted for floor in floors], np.bool_), sizes),
        )
        self._full = np.concatenate([np.empty(0), *(floor.needs for floor in floors)])
        self._base, self._totals = self.sets.got(*base), np.where(self.sets.weighted, base[1].sum(), base[0].sum())

    def aims(self, share: float, attempt: int = 1) -> Doubles:
        """A little above the floors, since lists shift when more is excluded. Each attempt aims higher."""
        needs = self._needs(share)
        deviations: Doubles = np.sqrt(needs * np.maximum(1 - needs / np.maximum(self._totals, 1), 0))
        return np.asarray(needs + self.sets.signs * (_MARGIN + attempt - 1) * deviations).clip(0)

    def status(self, lists: Ranked, share: float) -> TargetStatus:
        counted = self._slots(lists), self.weighted(lists)
        promised = [floor.describe is not None for floor in self._floors for _ in floor.needs]
        words = "; ".join(one.describe(counted[one.weighted] @ one.sets) for one in self._floors if one.describe)
        beyond = self.sets.signs * (self.sets.got(*counted) - self._needs(share))
        return TargetStatus(bool((beyond >= 0)[promised].all()), words)

    def weighted(self, lists: Ranked) -> Doubles:
        """Each item's exposure, from everyone's lists."""
        if not self.targets.has_shares:
            return np.zeros(len(self._context.data.items))
        items = lists.items[:, : self._context.k]
        amounts = _visits(self._context)[:, None] * discounts(np.arange(1, items.shape[1] + 1))
        return np.bincount(items[items >= 0], amounts[items >= 0], len(self._context.data.items)).astype(np.float64)

    def _slots(self, lists: Ranked) -> Doubles:
        items = lists.items[:, : self._context.k]
        return np.bincount(items[items >= 0], minlength=len(self._context.data.items)).astype(np.float64)

    def _needs(self, share: float) -> Doubles:
        part_way = self._base + min(share, 1) * (self._full - self._base)
        return np.asarray(self.sets.signs * np.minimum(self.sets.signs * self._full, self.sets.signs * part_way))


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


def has_candidates_to_spare(targets: Targets, context: RepairContext) -> bool:
    """Whether each floor can be met from a third of its group's candidates, and so among users who may want them."""
    floors = (floor for floor in _shares(targets, context, len(context.data.users) * context.k) if floor.sign > 0)
    return all(
        (
            _most_slots(context, floor.sets) >= np.minimum(3 * floor.needs, 0.9 * len(context.data.users) * context.k)
        ).all()
        for floor in floors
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
                _one_set(tail),
                need,
                lambda got: (
                    f"the head takes {1 - got[0] / total:.1%} of the slots (at most {targets.max_head_share:.1%})"
                ),
                ["the tail"],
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
                _one_set(new),
                need,
                lambda got: f"new items get {got[0] / total:.1%} of the slots (at least {targets.min_new_share:.1%})",
                ["the new items"],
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

        bounds = (targets.min_group_slots, "{:,} slots"), (targets.min_group_share, "{:.0%} of an even share")
        asked = " and ".join(form.format(bound) for bound, form in bounds if bound)

        def describe(got: Doubles) -> str:
            return (
                f"{(got >= needs).sum():,} of {len(needs):,} item groups reach the floor ({asked}), and the lowest get "
                f"{got.min():,.0f} slots and {(got / even).min():.0%} of an even share"
                f"; {names[np.argmin(got / needs)]} is furthest from it"
            )

        floors += [Floor(members, needs, describe, names)] if len(needs) else []
    return floors


def _shares(targets: Targets, context: RepairContext, total: float) -> list[Floor]:
    """Of the `floors` and the `caps`."""
    if not targets.has_shares:
        return []
    groups, inside = context.data.item_groups, np.isin(np.arange(len(context.data.items)), context.request.items)
    groups = replace(groups, members=csr_array(groups.members.multiply(inside[:, None])))
    groups.members.eliminate_zeros()
    bounds = ShareBounds.of(groups, dict(targets.floors or ()), dict(targets.caps or ()))

    def of_side(sign: int, shares: Doubles, chosen: Array) -> Floor:
        def describe(got: Doubles) -> str:
            worst = np.argmin(sign * (got / total - shares[chosen]) / np.maximum(shares[chosen], 1e-9))
            bound = f"{'floor' if sign > 0 else 'cap'} of {shares[chosen[worst]]:.3%}"
            return f"{groups.names[chosen[worst]]!r} gets {got[worst] / total:.3%} of the exposure, against a {bound}"

        return Floor(csc_array(groups.members[:, chosen]), total * shares[chosen], describe, (), True, sign)

    sides = (1, bounds.floors, np.flatnonzero(bounds.floors > 0)), (-1, bounds.caps, np.flatnonzero(bounds.caps < 1))
    return [of_side(*side) for side in sides if len(side[2])]


def _visits(context: RepairContext) -> Doubles:
    """Each user's activity, in a unit that gives a sum over users about the variance of a count."""
    activity = context.data.user_counts.astype(np.float64)
    return np.asarray(activity * activity.sum() / max(float(activity @ activity), 1))


def _one_set(members: Mask) -> csc_array:
    return csc_array(members[:, None].astype(np.float64))
