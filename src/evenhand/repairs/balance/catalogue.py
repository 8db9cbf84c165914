"""Prices for a whole catalogue: they spread exposure, even out the groups' opportunity and hold the targets.

An item's price falls as its exposure rises, and the height of that curve is solved for a Gini that the strength sets.
The prices are found by sweeps over shortlists; a real ranking now and then adds the pairs that those were missing.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from evenhand.arrays import Array, Codes, Doubles, Floats
from evenhand.data.pairs import row_codes
from evenhand.data.trend import recent_counts
from evenhand.evaluation.metrics import gini, ratio
from evenhand.ranking.engine import Ranked, top_k
from evenhand.ranking.levels import item_moments
from evenhand.ranking.scorers import FactorScorer, Scorer
from evenhand.repairs.balance.prices import JITTER, UserRule, UserSample, sample_size
from evenhand.repairs.balance.shortlists import Shortlists, best_users
from evenhand.repairs.balance.targets import Floors, Standing, Targets
from evenhand.repairs.context import RepairContext, RepairResult

TARGET_STRENGTH = 0.25
"""With targets: the strength that meets them. Above it, exposure spreads as well."""
_FULL_FORM = 0.125
"""Below this strength the form fades into the base score."""
_MOST_EVENNESS = 0.8
"""1 − Gini at strength 1."""
_SPREADS, _KNEES, _DECAYS = (0.09, 0.24), (0.15, 0.5), (1.0, 0.6)
"""The price curve is (1 + exposure / (knee × mean exposure)) ^ −decay. In a weak repair it is steep, and lifts only
items that are hardly shown, which is the cheapest evenness; in a stronger one it also reaches the head."""
_USER_POWER_SHARES = 0.6, 1.0
"""A weak repair needs few slots, and takes them where the model is least sure."""
_HIGHEST_CURVE = 6.0
_SWEEPS, _MOST_ROUNDS, _SETTLED = 24, 16, 0.006
_FAR_OFF = 0.03
"""Where the sweeps misplace this share of the slots, users are so alike that the same few overpriced items top every
list and hide the next ones. Asking each item for its most willing users finds them all at once."""


@dataclass(frozen=True)
class Form:
    """The shape of the score before prices. See the settings of `Balance`."""

    user_power: float = 0.75
    item_power: float = 0.2
    popularity: float = 1.0
    group_weight: float = 0.3
    activity_power: float = 0.0
    user_weights: dict[str, float] = field(default_factory=dict)


RECENT_FORM = Form(user_power=0.9, item_power=0.0, popularity=0.5, activity_power=0.05)
"""Where tuning starts on later data."""


class CatalogueSolver:
    def __init__(self, context: RepairContext, targets: Targets, seed: int, half_life: float | None = None) -> None:
        data = context.data
        # A floor must hold in the lists of all users, so targets take no sample.
        self.audience = UserSample(
            context, len(data.users) if targets else sample_size(len(data.items), context.k), seed
        )
        self._targets, self._pool, self._request = targets, context.request.items, self.audience.request
        self._inside = np.isin(np.arange(len(data.items)), self._pool)
        self._base_slots = self._slots_of(self.audience.lists)
        self._mean_slots = max(self._base_slots.sum(), 1) / len(self._pool)
        self._half_life = half_life
        self._describe_items(recent_counts(data, half_life) if half_life else data.item_counts)
        self._shortlists = Shortlists(self.audience.base.shape, min(context.k, len(self._pool)))
        self._start(RECENT_FORM if half_life else Form())
        self.floors = Floors(targets, context, self._base_slots, self._spreads)
        self.reached = {0.0: Standing(True, self.floors.describe(self._base_slots))}
        """By strength, where the last solution stood."""

    def solve(self, form: Form, strength: float) -> RepairResult:
        spread = self._shape(form, strength)
        for round_ in range(_MOST_ROUNDS):
            expected = self._sweeps(spread, only_up=round_ > 1)
            lists = self._rank()
            slots = self._slots_of(lists)
            self.reached[strength] = Standing(self.floors.met(slots), self.floors.describe(slots))
            missed = np.abs(slots - expected).sum() / 2 / max(slots.sum(), 1)
            if self.reached[strength].met and round_ >= (4 if missed > _SETTLED else 0):
                break
            if missed > _FAR_OFF:
                scorer = self.audience.scorer(self._rule, self._item_scale, self._price)
                willing = self._willing(scorer, self._shortlists.bars(self._price))
                self._shortlists.add(willing.items, self._pool[:, None])
            self._add(lists)
        base = self.audience.context.model.scorer
        result = RepairResult.of(
            self.audience.prices(self._rule, self._item_scale, self._price, self._spreading), self.audience.context
        )
        return result._replace(lists=lists) if self.audience.base is base else result

    def preview(self, form: Form, strength: float) -> Ranked:
        """Nearly the lists that `solve` would give, from the shortlists alone."""
        self._sweeps(self._shape(form, strength))
        items = self._shortlists.lists(self._price)
        return Ranked(self.audience.users, items, np.zeros(items.shape, np.float32))

    @property
    def _price(self) -> Doubles:
        return self._correction + self._spreading + self.floors.price

    def _describe_items(self, counts: Array) -> None:
        slots = self._base_slots + 1e-9
        mean, deviation = item_moments(self.audience.normalised, np.arange(len(counts), dtype=np.int32))
        logs = np.log(deviation + 0.01 * np.average(deviation, weights=slots) + 1e-9)
        self._log_deviation = logs - np.average(logs, weights=slots)
        # What turns an item's mean score into one in proportion to its count. Models flatten their best-sellers.
        in_proportion = counts * np.average(mean, weights=slots) / max(np.average(counts, weights=slots), 1e-9)
        self._to_proportion = np.where(counts > 0, in_proportion - mean, 0)
        self._members = self.audience.context.data.item_groups.members.multiply(self._inside[:, None]).tocsr()
        self._demand = (counts + 0.5) @ self._members
        self._memberships = np.maximum(self._members.sum(axis=1), 1)

    def _start(self, form: Form) -> None:
        """Shortlist each user's best items and each item's most willing users, and guess prices from the latter."""
        self._set_form(form, 1)
        self._spreading = np.zeros(len(self._inside))
        scorer = self.audience.scorer(self._rule, self._item_scale, self._correction)
        lists = top_k(scorer, replace(self._request, k=_deeper(self._request.k)))
        last = np.nan_to_num(lists.scores[:, : self._request.k][:, -1], neginf=0)
        willing = self._willing(scorer, np.maximum(last, np.quantile(last, 0.6)))
        width = willing.scores.shape[1]
        margins = np.nan_to_num(willing.scores[:, [(width - 1) // 4, -1]].astype(np.float64), neginf=-1)
        self._spreads = np.full(len(self._inside), JITTER / 2)
        self._spreads[self._pool] = np.clip((margins[:, 0] - margins[:, 1]) / np.log(4), JITTER / 4, 0.15)
        self._spreading[self._pool] = np.maximum(-margins[:, 0], 0)
        self._shortlists.add(willing.items, self._pool[:, None])
        self._shortlists.add(self.audience.lists.users[:, None], self.audience.lists.items)
        self._add(lists)
        earlier = self.audience.earlier_duals()
        if earlier is not None:
            self._spreading = np.where(np.isnan(earlier), self._spreading, earlier)
        self._curve = 1.2 * float(np.quantile(self._spreading[self._pool], 0.8))

    def _willing(self, scorer: Scorer, bar: Floats) -> Ranked:
        """For each item, the users for whom its score is furthest above their bar."""
        over_bar = scorer.adjusted(offset=FactorScorer(-bar[:, None], np.ones((len(self._inside), 1), np.float32)))
        return best_users(over_bar, self._request, int(min(max(6, 1.5 * self._mean_slots), 400)))

    def _set_form(self, form: Form, blend: float) -> None:
        weights = {name: weight**blend for name, weight in form.user_weights.items()}
        self._rule: UserRule = replace(
            self.audience.rule,
            user_power=form.user_power,
            activity_power=blend * form.activity_power,
            weights=weights,
            jitter=JITTER * blend**0.5,
        )
        self._item_scale = np.exp(blend * form.item_power * self._log_deviation)
        self._correction = blend * form.popularity * self._to_proportion
        self._group_weight = form.group_weight

    def _shape(self, form: Form, strength: float) -> float:
        """Take on a form and a strength, and give how far to spread exposure."""
        spread = max(0, (strength - TARGET_STRENGTH) / (1 - TARGET_STRENGTH)) if self._targets else strength
        # Where the past fades, low scores mean an old history and not an unsure model, so they are not taken first.
        share = 1.0 if self._half_life else float(np.interp(strength, _SPREADS, _USER_POWER_SHARES))
        user_power = form.user_power * share
        relief = float(np.interp(strength, _SPREADS, (0, 1)))  # A weak repair already spares the surest users.
        weights = {name: weight ** (relief if weight > 1 else 1) for name, weight in form.user_weights.items()}
        self._set_form(replace(form, user_power=user_power, user_weights=weights), min(1, strength / _FULL_FORM))
        self._score()
        self.floors.aim(min(1, strength / TARGET_STRENGTH))
        return spread

    def _score(self) -> None:
        self._shortlists.score(self.audience.scorer(self._rule, self._item_scale, np.zeros(len(self._inside))))

    def _rank(self) -> Ranked:
        scorer = self.audience.scorer(self._rule, self._item_scale, self._price)
        return top_k(scorer, replace(self._request, k=_deeper(self._request.k)))

    def _add(self, lists: Ranked) -> None:
        self._shortlists.add(lists.users[:, None], lists.items)
        self._score()
        # In proportion to the chance of a hit: it grows with the score, and with how much the user does.
        levels, rows = self.audience.levels, row_codes(self._shortlists.pairs)
        above = self._shortlists.scores_of(self.audience.base) - levels.centre.astype(np.float32)[rows]
        self._worth = np.maximum(above, 0) * np.sqrt(1 + levels.activity, dtype=np.float32)[rows]

    def _slots_of(self, lists: Ranked) -> Doubles:
        listed: Codes = lists.items[:, : self._request.k]
        return np.bincount(listed[listed >= 0], minlength=len(self._inside)).astype(np.float64)

    def _evenness(self, slots: Doubles) -> float:
        return 1 - float(np.nan_to_num(gini(slots[None, self._pool].astype(np.int32)))[0])

    def _sweeps(self, spread: float, *, only_up: bool = False) -> Doubles:
        """Move every price towards what the item's exposure earns it; give the slots where that ends."""
        start = self._evenness(self._base_slots)
        wanted = start + spread * max(_MOST_EVENNESS * min(1, self._mean_slots) - start, 0)
        knee, decay = np.interp(spread, _SPREADS, _KNEES), np.interp(spread, _SPREADS, _DECAYS)
        if not spread:
            self._spreading, self._curve = np.zeros_like(self._spreading), 0.0
        gain, (velocity, last_gap) = np.ones_like(self._spreads), np.zeros((2, len(self._spreads)))
        slots, worth = self._shortlists.sweep(self._price, self._worth)
        self.floors.begin(slots, self._shortlists.reach)
        for left in range(_SWEEPS, 0, -1):
            settling = min(1, left / (0.3 * _SWEEPS))
            self.floors.step(slots, only_up=only_up and settling < 1)
            if spread and not (only_up and self._targets):
                share = (1 + slots / (knee * self._mean_slots)) ** -decay
                lift = np.clip(0.35 * (wanted - self._evenness(slots)), -0.04, 0.04) * settling
                lift = float(np.clip(lift, -self._curve, _HIGHEST_CURVE - self._curve))
                self._curve += lift
                self._spreading = self._spreading + lift * share
                gap = self._curve * share + spread * self._group_price(worth) - self._spreading
                # A Newton step: a higher price wins slots, and those lower the price that is earned.
                stiffness = self._curve * decay * share * (slots + 1) / (knee * self._mean_slots + slots)
                gain = np.clip(gain * np.where(gap * last_gap < 0, 0.7, 1.1), 0.1, 2)
                limit = self._spreads * gain * settling
                step = np.clip(0.7 * gap * limit / (limit + stiffness), -limit, limit)
                # An item that has used up its shortlisted pairs cannot see what a higher price would do.
                velocity = np.where((slots < self._shortlists.reach) | (gap < 0), 0.6 * velocity + step, 0)
                self._spreading, last_gap = self._spreading + velocity, gap
            slots, worth = self._shortlists.sweep(self._price, self._worth)
        return slots

    def _group_price(self, worth: Doubles) -> Doubles:
        """For the items of a group whose expected hits are a smaller share of its demand than other groups' are."""
        opportunity = ratio(worth @ self._members, self._demand)
        if not np.nansum(opportunity):
            return np.zeros_like(worth)
        lag = np.clip(np.nan_to_num(1 - opportunity / np.nanmean(opportunity)), -1, 1)
        return np.asarray(self._group_weight * (self._members @ lag) / self._memberships)


def _deeper(k: int) -> int:
    return k + max(5, k // 3)
