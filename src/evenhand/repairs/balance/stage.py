"""A fitted balance: what it keeps for each item, and the rule that gives any user their part."""

import zlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from evenhand.arrays import Array, Codes, Doubles, Floats
from evenhand.data.dataset import Dataset
from evenhand.data.groups import POPULARITY_NAMES, Groups, most_popular
from evenhand.io.storage import migration, stored
from evenhand.kernels.decorators import kernel
from evenhand.kernels.hashing import uniform
from evenhand.ranking.engine import Ranked, Request, top_k
from evenhand.ranking.levels import UserLevels
from evenhand.ranking.scorers import FactorScorer, Scorer
from evenhand.repairs.budget.evaluator import sample_draws
from evenhand.repairs.context import RepairContext
from evenhand.serving.stages import Adjustment

JITTER = 0.015
"""Tail items score nearly the same for everyone, so a price alone would send one from no list to all of them. A fixed
random term of this size, itself a dot product, breaks those ties."""
_JITTER_WIDTH = 8


def sample_size(n_items: int, k: int = 10) -> int:
    """How many users the prices are fitted on: enough for ten slots an item."""
    return max(1_000_000, 10 * n_items) // k


@stored("balance-users")
@dataclass(frozen=True, eq=False)
class UserRule:
    """How much a user's own scores weigh against the prices."""

    k: int
    pool: Codes | None
    seed: int
    typical_height: float
    typical_activity: float
    active_from: int
    """The fewest interactions of an active user."""
    user_power: float = 1.0
    """At 1 every user gives up as much; under it, those whose lists are surest give up less."""
    activity_power: float = 0.0
    weights: dict[str, float] = field(default_factory=dict)
    """By user group."""
    jitter: float = JITTER

    def scales(self, levels: UserLevels, data: Dataset) -> Doubles:
        scales = levels.relative_height(self.typical_height) ** -self.user_power / self.typical_height
        scales *= ((1 + levels.activity) / self.typical_activity) ** -self.activity_power
        if self.weights:
            by_activity = Groups.of_labels(1 * (levels.activity < self.active_from), POPULARITY_NAMES["user"])
            groups = by_activity if data.user_group is None else data.user_groups
            logs = np.log([self.weights.get(name, 1.0) for name in groups.names])
            scales *= np.exp(groups.members @ logs / np.maximum(np.diff(groups.members.indptr), 1))
        return scales

    def vectors(self, scales: Doubles, levels: UserLevels, keys: Array) -> Floats:
        """The users' side of the offset: it takes off their centre, and adds the jitter."""
        jitter = directions(self.seed, keys) * self.jitter * np.sqrt(_JITTER_WIDTH)
        return np.column_stack([-scales * levels.centre, jitter]).astype(np.float32)


@stored("balance-prices")
@dataclass(frozen=True, eq=False, kw_only=True)
class BalanceStage(Adjustment):
    rule: UserRule
    user_keys: Array
    """What each user's jitter is drawn from. They stay the same through updates, so that lists do."""
    item_keys: Array

    @property
    def serves_any_user(self) -> bool:
        return True

    def for_users(self, scorer: Scorer, users: Dataset) -> Adjustment:
        assert self.offset is not None
        levels = UserLevels.of(scorer, users.blocked, users.user_counts, self.rule.k, self.rule.pool)
        scales, keys = self.rule.scales(levels, users), levels.keys
        if len(cold := np.flatnonzero(users.user_counts == 0)):  # Their scores are alike, so their ids tell them apart.
            keys[cold] += [zlib.crc32(str(user).encode()) for user in users.users.take(cold).to_list()]
        offset = self.offset.with_users(self.rule.vectors(scales, levels, keys))
        return Adjustment(self.item_scale, self.price, scales, offset)

    def without_users(self) -> Self:
        return replace(super().without_users(), user_keys=self.user_keys[:0])


@migration("balance-prices", from_format=1)
def _without_duals(duals: Doubles, **others: object) -> dict[str, object]:
    """They were where an update started from, and are part of `price`."""
    return others


class UserSample:
    """The users that prices are fitted on: all of them, or a sample of very many."""

    def __init__(self, context: RepairContext, size: int, seed: int) -> None:
        data, base = context.data, context.model.scorer.among(context.request.items)
        self.context, self.seed = context, seed
        self.mask = sample_draws(len(data.users), seed) * len(data.users) < size
        self.users = np.flatnonzero(self.mask).astype(np.int32)
        self.is_everyone = everyone = len(self.users) == len(data.users)
        self.base = base if everyone else base.of_users(self.users)
        seen = context.request.seen
        self.request = Request.everyone(seen if everyone else seen[self.users], context.k, context.pool)
        self.base.keep_candidates()
        lists = top_k(base, context.request)
        self.lists = Ranked(self.request.users, lists.items[self.users], lists.scores[self.users])
        self._all_levels = UserLevels.of(base, data.blocked, data.user_counts, context.k, context.pool, lists)
        self.levels = self._all_levels[self.users]
        self.previous = (
            context.previous if isinstance(context.previous, BalanceStage) and context.update is not None else None
        )
        self._user_keys, self._item_keys = self._keys()

    @cached_property
    def normalised(self) -> Scorer:
        return self.levels.normalised(self.base)

    @cached_property
    def rule(self) -> UserRule:
        """To be given a shape with `dataclasses.replace`."""
        activity = self.levels.activity
        typical = self.levels.typical_height, float(np.exp(np.log1p(activity).mean()))
        return UserRule(
            self.context.k, self.context.pool, self.seed, *typical, int(activity[most_popular(activity)].min())
        )

    def scorer(self, rule: UserRule, item_scale: Doubles, price: Doubles, base: Scorer | None = None) -> Scorer:
        """The repaired scores of these users. `base` may hold some of their pairs only."""
        return self._adjustment(rule, item_scale, price, self.users).apply(base or self.base)

    def stage(self, rule: UserRule, item_scale: Doubles, price: Doubles) -> BalanceStage:
        """The repair for all users."""
        adjustment = self._adjustment(rule, item_scale, price, self.context.request.users)
        return BalanceStage(**vars(adjustment), rule=rule, user_keys=self._user_keys, item_keys=self._item_keys)

    def _adjustment(self, rule: UserRule, item_scale: Doubles, price: Doubles, users: Codes) -> Adjustment:
        scales = rule.scales(self._all_levels, self.context.data)[users]
        user_side = rule.vectors(scales, self._all_levels[users], self._user_keys[users])
        item_side = np.column_stack([item_scale, directions(self.seed + 1, self._item_keys)]).astype(np.float32)
        return Adjustment(item_scale, price, scales, FactorScorer(user_side, item_side))

    def _keys(self) -> tuple[Array, Array]:
        users, items = self._all_levels.keys, np.arange(len(self.context.data.items))
        order = np.argsort(users, kind="stable")
        users[order] += (np.arange(len(users)) - np.searchsorted(users[order], users[order])) << 24  # Twins differ.
        update, previous = self.context.update, self.previous
        if previous is not None and update is not None:
            items = update.carry("item", previous.item_keys)
            items[update.later("item")] = np.arange(len(previous.item_keys), len(items))
            if len(previous.user_keys):
                users[update.codes["user"]] = previous.user_keys
        return users, items


@kernel
def directions(seed: int, keys: Array) -> Floats:
    """A random unit vector for each key."""
    vectors = np.empty((len(keys), _JITTER_WIDTH), np.float32)
    for row, key in enumerate(keys):
        square = 0.0
        for dimension in range(_JITTER_WIDTH):
            vectors[row, dimension] = uniform(seed, key, dimension) - 0.5
            square += vectors[row, dimension] ** 2
        for dimension in range(_JITTER_WIDTH):
            vectors[row, dimension] /= np.sqrt(square)
    return vectors
