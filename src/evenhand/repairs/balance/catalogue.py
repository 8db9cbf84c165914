"""The driver that solves the `Objective` of a whole catalogue: sweeps over shortlists, checked by real rankings."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array

from evenhand.arrays import Doubles, Mask
from evenhand.data.pairs import keep_pairs, positions, row_codes, union
from evenhand.data.trend import recent_counts
from evenhand.ranking.engine import Ranked, top_k
from evenhand.ranking.levels import item_moments
from evenhand.repairs.balance.objective import Exposure, Objective, Prices, evenness_of
from evenhand.repairs.balance.ordering import ByChance
from evenhand.repairs.balance.shortlists import Shortlists, listed_pairs, pair_scores, widened
from evenhand.repairs.balance.stage import JITTER, UserRule, UserSample, sample_size
from evenhand.repairs.balance.targets import Floors, Targets, TargetStatus
from evenhand.repairs.balance.trial import TrialFloors
from evenhand.repairs.context import RepairContext, RepairResult

TARGET_STRENGTH = 0.25
"""With targets: the strength that meets them. Above it, exposure spreads as well."""
_MOST_EVENNESS = 0.8
"""1 − Gini at strength 1."""
_FULL_SHAPE_STRENGTH = 0.125
"""Below it the score's shape fades into the base score, so that a weak repair is near the base lists."""
_WEAK, _STRONG = 0.09, 0.24
_KNEES, _DECAYS, _SHARES_OF_USER_POWER = (0.15, 0.4), (1.0, 0.7), (0.6, 1.0)
"""From weak to strong. A weak repair needs few slots, and takes the cheapest: for items that are hardly shown, from the
users of whom the model is least sure. The knee is a share of an item's mean slots."""
_GROUP_PRICE = 1.35
"""Of a group without a hit, at strength 1 and a `group_weight` of 1."""
_USUAL_STRENGTH, _STRENGTH_GRID = 0.25, 8
_LARGEST_STEPS = np.geomspace(0.2, 0.002, 20)
"""For each sweep. Tail items score nearly the same for everyone, so the last steps must be tiny."""
_USERS_ADDED = 6, 400
"""The fewest and the most for an item, when shortlists widen."""
_MOST_ATTEMPTS = 10
_SETTLED = 0.02
"""The share of the slots that the sweeps may have put elsewhere than a real ranking does."""


@dataclass(frozen=True)
class ScoreShape:
    """How the base score becomes a pair's value. See the settings of `Balance`."""

    user_power: float = 0.75
    item_power: float = 0.2
    popularity: float = 1.0
    group_weight: float = 0.3
    activity_power: float = 0.0
    tail_weight: float = 0.0
    user_weights: dict[str, float] = field(default_factory=dict)


RECENT_SHAPE = ScoreShape(user_power=0.9, item_power=0.0, popularity=0.5, activity_power=0.05)
"""Where tuning starts on later data."""
CHANCE_SHAPE = ScoreShape(user_power=0.5, item_power=0.0, popularity=0.0, tail_weight=0.5)
"""For chances of a hit, which need no mending."""


class _Values(NamedTuple):
    """What turns base scores into values."""

    rule: UserRule
    item_scale: Doubles
    item_shift: Doubles


class _Solution(NamedTuple):
    pairs: csr_array
    prices: Prices
    lists: Ranked


class CatalogueSolver:
    """A solution is the same whatever was solved before it, since its way there is fixed.

    It starts from that of the nearest eighth, and a strong eighth from the one below. So a search repeats little work.
    """

    def __init__(self, context: RepairContext, targets: Targets, seed: int, half_life: float | None = None) -> None:
        data = context.data
        # A floor must hold in the lists of all users, so targets take no sample.
        self.sample = UserSample(context, len(data.users) if targets else sample_size(len(data.items), context.k), seed)
        self._context, self._half_life = context, half_life
        self._counts = recent_counts(data, half_life) if half_life else data.item_counts
        self._base_slots = self._slots(self.sample.lists)
        self._floors = Floors(targets, context, self.sample.lists)
        self._trial = TrialFloors(data, context.request.items, self._base_slots.sum())
        self._policy = ByChance(context.k) if context.model.scorer.gives_chances and not targets.has_shares else None
        self._latest: dict[tuple[str, float], _Solution] = {}

    def solve(self, shape: ScoreShape, strength: float) -> tuple[RepairResult, TargetStatus]:
        nearest = max(round(strength * _STRENGTH_GRID), 1) / _STRENGTH_GRID
        solution = self._on_grid(shape, nearest)
        solution = solution if strength == nearest else self._solved(shape, strength, solution, is_near=True)
        rule, item_scale, item_shift = self._values(shape, strength)
        price = item_shift + self._objective(shape, strength).item_prices(solution.prices)
        result = RepairResult.of(self.sample.stage(rule, item_scale, price), self._context)
        status = self._floors.status(solution.lists, strength / TARGET_STRENGTH)
        lists = self._in_order(solution.lists) if self.sample.is_everyone else None
        return result._replace(policy=self._policy, lists=lists), status

    def preview(self, shape: ScoreShape, strength: float) -> Ranked:
        """Nearly the lists that `solve` would give, from the first shortlists alone."""
        swept = self._swept(self._objective(shape, strength), self._values(shape, strength), self._start)
        lists = self._in_order(replace(swept.lists, users=self.sample.request.users))
        return replace(lists, users=self.sample.users)

    def _in_order(self, lists: Ranked) -> Ranked:
        return lists if self._policy is None else self._policy.reordered(lists, self.sample.base)

    def _on_grid(self, shape: ScoreShape, strength: float) -> _Solution:
        if (key := (repr(shape), strength)) not in self._latest:
            weaker = strength - 1 / _STRENGTH_GRID
            start = self._start if strength <= _USUAL_STRENGTH else self._on_grid(shape, weaker)
            solution = self._solved(shape, strength, start, is_near=False)
            self._latest = dict(list(self._latest.items())[-1:]) | {key: solution}
        return self._latest[key]

    def _solved(self, shape: ScoreShape, strength: float, start: _Solution, *, is_near: bool) -> _Solution:
        """Sweep, and widen the shortlists, until a real ranking agrees with the sweeps and meets the floors."""
        values, objective, request = (
            self._values(shape, strength),
            self._objective(shape, strength),
            self.sample.request,
        )
        swept = self._swept(objective, values, start, fine=is_near)
        for attempt in range(_MOST_ATTEMPTS):
            if attempt or not is_near:
                fine = attempt < 2 and not self._floors.targets
                swept = self._swept(objective, values, self._widened(swept, values), fine=fine)
            price = values.item_shift + objective.item_prices(swept.prices)
            scorer = self.sample.scorer(values.rule, values.item_scale, price)
            lists = top_k(scorer, replace(request, k=request.k + max(5, request.k // 3)))
            slots = self._slots(lists)
            is_settled = np.abs(slots - self._slots(swept.lists)).sum() / 2 <= _SETTLED * slots.sum()
            if objective.evenness is not None and attempt < 2:  # Some scorers cannot reach it, so do not insist.
                is_settled &= abs(evenness_of(slots[objective.pool])[0] - objective.evenness) < _SETTLED
            if is_settled and self._floors.status(lists, strength / TARGET_STRENGTH).met:
                break
            if is_settled:
                objective = replace(objective, floor_slots=self._floor_slots(strength, attempt + 2))
            if not scorer.has_candidates:
                swept = swept._replace(pairs=union(swept.pairs, listed_pairs(lists, scorer.shape)))
        return swept._replace(lists=lists)

    def _swept(self, objective: Objective, values: _Values, start: _Solution, *, fine: bool = False) -> _Solution:
        """`fine` leaves out the large steps."""
        levels, pairs, prices = self.sample.levels, start.pairs, objective.start(start.prices)
        # The chance of a hit grows with the base score, and with how much the user does.
        unscaled = levels.relative_height(levels.typical_height) ** values.rule.user_power
        scorer, k = self.sample.scorer(*values), min(self._context.k, len(objective.pool))
        scores = pair_scores(scorer, pairs) if scorer.table is None else scorer.table.data
        scores = scores if len(scores) == pairs.nnz else scores[self._allowed]
        shortlists = Shortlists(pairs, scores, unscaled * np.sqrt(1 + levels.activity), k)

        def swept(prices: Prices) -> Exposure:
            slots, hits = shortlists.sweep(objective.item_prices(prices))
            is_weighted = objective.floors.weighted.any()
            return Exposure(
                slots, hits, self._floors.weighted(shortlists.lists(self.sample.users)) if is_weighted else slots
            )

        exposure = swept(prices)
        for largest in _LARGEST_STEPS[fine * len(_LARGEST_STEPS) // 3 :]:
            prices = objective.step(prices, exposure, largest)
            exposure = swept(prices)
        return _Solution(pairs, prices, shortlists.lists(self.sample.users))

    def _widened(self, solution: _Solution, values: _Values) -> _Solution:
        if self.sample.base.has_candidates:
            return solution
        bars = np.nan_to_num(solution.lists.scores[:, : self._context.k][:, -1], neginf=0)
        count = int(np.clip(1.2 * self._mean_slots, *_USERS_ADDED))
        scorer, request, trial = self.sample.scorer(*values), self.sample.request, self._trial
        pairs = widened(solution.pairs, scorer, request, bars, count)
        if (needs := _USUAL_STRENGTH * trial.slots).max(initial=0) > count:
            pairs = widened(pairs, scorer, replace(request, pool=trial.items[needs > count]), bars, int(needs.max()))
        return solution._replace(pairs=pairs)

    @cached_property
    def _allowed(self) -> Mask:
        """Which of the base's candidates may be listed."""
        table, request = self.sample.base.table, self.sample.request
        assert table is not None
        in_pool = np.isin(np.arange(table.shape[1]), request.items)
        return np.asarray((positions(request.seen, row_codes(table), table.indices) < 0) & in_pool[table.indices])

    @cached_property
    def _start(self) -> _Solution:
        """A rough solution for the default shape at a usual strength."""
        shape, request = RECENT_SHAPE if self._half_life else ScoreShape(), self.sample.request
        if (table := self.sample.base.table) is not None:  # Its candidates are all the pairs that there are.
            pairs = table if self._allowed.all() else keep_pairs(table, self._allowed)
            return _Solution(pairs, self._objective(shape, 1).start(), self.sample.lists)
        values, objective = self._values(shape, _USUAL_STRENGTH), self._objective(shape, _USUAL_STRENGTH)
        lists = top_k(self.sample.scorer(*values), replace(request, k=2 * request.k))
        pairs = union(*(listed_pairs(each, request.seen.shape) for each in (lists, self.sample.lists)))
        # Tail items will soon fill the lists with the lowest scores, so those are not where to look for their users.
        scores = np.maximum(lists.scores, np.quantile(np.nan_to_num(lists.scores, neginf=0), 0.6, axis=0))
        solution = _Solution(pairs, objective.start(), replace(lists, scores=scores.astype(np.float32)))
        for _ in range(2):
            solution = self._swept(objective, values, self._widened(solution, values))
        return solution

    def _objective(self, shape: ScoreShape, strength: float) -> Objective:
        pool, groups = self._context.request.items, self._context.data.item_groups.members
        spread = self._spread(strength) * self._trial.left_for_spreading
        start = evenness_of(self._base_slots[pool])[0]
        evenness = start + spread * max(_MOST_EVENNESS * min(1, self._mean_slots) - start, 0) if spread else None
        weights = np.isin(np.arange(groups.shape[0]), pool) / np.maximum(groups.sum(axis=1), 1)
        members = csr_array(diags_array(weights) @ groups)
        of_arrivals = eye_array(groups.shape[0], format="csc")[:, self._trial.items]
        floors = self._floors.sets.followed_by(of_arrivals), self._floor_slots(strength)
        demand = (self._counts + 0.5) @ members
        # The default groups are the head and the tail, which `tail_weight` evens out at a lower cost.
        has_groups = self._context.data.item_group is not None or shape.tail_weight <= 0
        group_weight = _GROUP_PRICE * spread * shape.group_weight * has_groups
        knee, decay = (float(np.interp(spread, (_WEAK, _STRONG), ends)) for ends in (_KNEES, _DECAYS))
        claims = np.where(self._context.data.on_trial, self._context.data.item_uncertainty, 1)
        return Objective(pool, evenness, knee * self._mean_slots, decay, members, demand, group_weight, *floors, claims)

    def _spread(self, strength: float) -> float:
        """The part of the strength that the targets leave."""
        return max(0, (strength - TARGET_STRENGTH) / (1 - TARGET_STRENGTH)) if self._floors.targets else strength

    def _floor_slots(self, strength: float, attempt: int = 1) -> Doubles:
        of_targets = self._floors.aims(strength / TARGET_STRENGTH, attempt)
        return np.append(of_targets, self._spread(strength) * self._trial.slots)

    def _values(self, shape: ScoreShape, strength: float) -> _Values:
        share, nothing = min(1, strength / _FULL_SHAPE_STRENGTH), np.zeros(len(self._counts))
        log_deviation, to_proportion = self._item_terms if shape.item_power or shape.popularity else (nothing, nothing)
        # Where the past fades, low scores mean an old history and not an unsure model.
        of_power = 1 if self._half_life else float(np.interp(strength, (_WEAK, _STRONG), _SHARES_OF_USER_POWER))
        rule = replace(
            self.sample.rule,
            user_power=of_power * shape.user_power,
            activity_power=share * shape.activity_power,
            weights={name: weight**share for name, weight in shape.user_weights.items()},
            jitter=JITTER * share**0.5,
        )
        for_the_tail = strength**0.5 * shape.tail_weight * self._tail_shares
        item_scale = np.exp(share * shape.item_power * log_deviation + for_the_tail)
        if len(self._trial.items) and not self.sample.base.gives_chances:
            item_scale = np.where(self._context.data.arrivals, self._trial.scales(*self._moments) ** share, item_scale)
        return _Values(rule, item_scale, share * shape.popularity * to_proportion)

    @cached_property
    def _tail_shares(self) -> Doubles:
        """1 for an item that nobody has, a half for one at the edge of the most popular 20%, and less for those."""
        counts = self._context.data.item_counts
        edge = max(np.quantile(counts[self._context.request.items], 0.8), 1)
        return np.asarray(1 / (1 + (counts / edge) ** 2))

    @cached_property
    def _item_terms(self) -> tuple[Doubles, Doubles]:
        """The log spread of each item's scores, and what would bring its mean score into proportion with its count."""
        counts, slots = self._counts, self._base_slots + 1e-9
        mean, deviation = self._moments
        logs = np.log(deviation + 0.01 * np.average(deviation, weights=slots) + 1e-9)
        in_proportion = counts * np.average(mean, weights=slots) / max(np.average(counts, weights=slots), 1e-9)
        return logs - np.average(logs, weights=slots), np.where(self._context.data.on_trial, 0, in_proportion - mean)

    @cached_property
    def _moments(self) -> tuple[Doubles, Doubles]:
        return item_moments(self.sample.normalised, np.arange(len(self._counts), dtype=np.int32))

    @property
    def _mean_slots(self) -> float:
        return float(max(self._base_slots.sum(), 1) / len(self._context.request.items))

    def _slots(self, lists: Ranked) -> Doubles:
        listed = lists.items[:, : self._context.k]
        return np.bincount(listed[listed >= 0], minlength=len(self._context.data.items)).astype(np.float64)
