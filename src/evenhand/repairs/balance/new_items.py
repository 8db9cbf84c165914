"""Prices for a pool of new items: they raise every item whose expected MDG is under a floor.

An item's expected MDG is the mean discount of its rank, with users weighted by the chance that they want it. Unless
the base gives that chance, it comes from a small logistic model that is fitted on other new items.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

from evenhand.arrays import Array, Doubles, Floats
from evenhand.data.pairs import positions, row_codes, with_values
from evenhand.kernels.threads import in_parallel, one_blas_thread, spans
from evenhand.ranking.engine import top_k
from evenhand.ranking.levels import item_moments
from evenhand.ranking.prices import Dual
from evenhand.ranking.scorers import Scorer, TableScorer
from evenhand.repairs.balance.shortlists import listed_pairs, pair_scores, widened
from evenhand.repairs.balance.stage import JITTER, UserRule, UserSample
from evenhand.repairs.context import RepairContext, RepairResult

UNFITTED_ODDS = (2.5, 0.4, 0.0, 0.0, 1.0, -5.0)
"""Weights, in the log odds of a user wanting an item, of: the score, the score standardised within the item, the
item's mean and log deviation, the user's log activity, and 1."""
_MOST_COST = 0.12
"""The share of the top k's base score that is given up at strength 1; at s it is s² of that. The floor is solved for
this cost, because the cost, unlike the floor, means the same in a pool of another size or mix."""
_FIRST_FLOOR, _HIGHEST_FLOOR = 1.1, 3.0
"""As multiples of the base model's mean expected MDG."""
_FLOOR_SLACK = 2.0
"""How far an item's own floor falls, in logs, for each unit of its price. A rigid floor that is just too high to hold
would push up every price at once."""
_FLATTENING = 0.8
"""A price comes with a smaller scale, so that it wins an item many middling ranks rather than a few first ones.
Chances of a hit need none."""
_ACTIVITY_POWER = 0.15
"""Heavy users hold most of the demand for niche items, so prices count for a little more with them."""
_FULL_SHAPE_STRENGTH, _USUAL_STRENGTH = 0.25, 0.375
_HIGHEST_PRICE = 2.0
_FIRST_PASSES, _LATER_PASSES = 18, 7
_FEWEST_EXAMPLES, _MOST_EXAMPLES = 50, 50_000


class NewItemSolver:
    def __init__(self, context: RepairContext, seed: int) -> None:
        self._pool, self._depth = context.request.items, context.mdg_depth
        self.sample = UserSample(context, max(20_000, 40 * len(self._pool) // self._depth), seed)
        self._mean, self._deviation = np.zeros((2, len(context.data.items)))
        self._mean[self._pool], self._deviation[self._pool] = item_moments(self.sample.normalised, self._pool)
        self._deviation += JITTER
        activity = np.log1p(self.sample.levels.activity)
        self._activity = activity - activity.mean()
        self._odds, self._shortlisted = tuple[float, ...](), self._shortlists()
        self._normalised = self.sample.levels.normalised(self._shortlisted)

    def fit_odds(self, valid: csr_array) -> tuple[float, ...]:
        """From validation pairs of this pool's items, against pairs drawn at random."""
        from sklearn.linear_model import LogisticRegression

        wanted, random = valid[self.sample.users], np.random.default_rng(self.sample.seed)
        examples = random.permutation(wanted.nnz)[:_MOST_EXAMPLES]
        drawn = 4 * len(examples)
        users = np.concatenate([row_codes(wanted)[examples], random.choice(self.sample.request.users, drawn)])
        items = np.concatenate([wanted.indices[examples], random.choice(self._pool, drawn)]).astype(np.int32)
        labels = np.arange(len(users)) < len(examples)
        scores = self.sample.normalised.pairs(users, items)
        usable = np.isfinite(scores) & (labels | (positions(wanted, users, items) < 0))
        if min((usable & labels).sum(), (usable & ~labels).sum()) < _FEWEST_EXAMPLES:
            return UNFITTED_ODDS
        features = np.column_stack(self._features(scores[usable], users[usable], items[usable]))
        fitted = LogisticRegression(solver="newton-cholesky").fit(features, labels[usable])
        oversampling = len(examples) / wanted.nnz * len(self.sample.users) * len(self._pool) / drawn
        return *fitted.coef_[0].tolist(), float(fitted.intercept_[0] - np.log(oversampling))

    def solve(self, odds: Sequence[float], strength: float) -> RepairResult:
        """It starts from the solution for one usual strength, and so is the same whatever was solved before."""
        if tuple(odds) != self._odds:
            self._expect(tuple(odds))
            self._start = self._solved(_USUAL_STRENGTH, np.zeros(len(self._pool)), _FIRST_FLOOR, _FIRST_PASSES)
        duals, floor = self._start
        duals = self._solved(strength, duals, floor * (strength / _USUAL_STRENGTH) ** 0.4, _LATER_PASSES)[0]
        rule, allowed = self._rule(strength), _MOST_COST * strength**2
        for _ in range(_FIRST_PASSES):
            if (cost := self._measure(rule, duals)[1]) <= 1.05 * allowed:
                break
            duals = duals * (allowed / cost) ** 0.25
        result = RepairResult.of(self.sample.stage(rule, *self._scale_and_price(duals)), self.sample.context)
        # One pool can gain from its few underrated items, and the next need not. NDCG mostly falls as the score does.
        return result._replace(least_loss=cost)

    def _solved(self, strength: float, start: Doubles, floor: float, passes: int) -> tuple[Doubles, float]:
        """The prices, and the floor that they hold."""
        rule, allowed, small = self._rule(strength), _MOST_COST * strength**2, 0.03 * self._base_mdg + 1e-9
        spread = self._deviation[self._pool]
        duals = Dual.at(start / spread, rate=0.5)  # A price moves in units of its item's own spread of scores.
        for done in range(passes):
            mdg, cost = self._measure(rule, duals.value * spread)
            if done >= passes // 3:  # The prices must first catch up with the floor.
                floor = min(floor * np.clip(allowed / max(cost, 1e-12), 0.2, 5) ** 0.12, _HIGHEST_FLOOR)
            gap = np.log((floor * self._base_mdg + small) / (mdg + small)) - _FLOOR_SLACK * duals.value * spread
            duals = duals.moved(gap, largest=min(1, (passes - done) / 4), highest=_HIGHEST_PRICE / spread)
        return duals.value * spread, floor

    def _shortlists(self) -> Scorer:
        """The base scores. Where those are slow to rank, only of each user's best items and each item's best users."""
        base, request = self.sample.base, self.sample.request
        if base.factors is not None or base.has_candidates:
            return base
        depth = max(request.k, self._depth)
        pairs = listed_pairs(top_k(base, replace(request, k=2 * depth)), base.shape)
        count = 2 * depth * base.shape[0] // len(self._pool) + 1
        pairs = widened(pairs, self.sample.normalised, request, np.zeros(base.shape[0], np.float32), count)
        return TableScorer(with_values(pairs, pair_scores(base, pairs)))

    def _rule(self, strength: float) -> UserRule:
        share = min(1, strength / _FULL_SHAPE_STRENGTH)
        return replace(self.sample.rule, activity_power=share * _ACTIVITY_POWER, jitter=JITTER * share)

    def _scale_and_price(self, duals: Doubles) -> tuple[Doubles, Doubles]:
        price = np.zeros(len(self._mean))
        price[self._pool] = duals
        return np.exp(-_FLATTENING * (not self.sample.base.gives_chances) * np.minimum(price, 1)), price

    def _features(self, scores: Floats, users: Array, items: Array) -> list[Array]:
        mean, deviation = self._mean[items], self._deviation[items]
        return [scores, (scores - mean) / deviation, mean, np.log(deviation), self._activity[users]]

    def _chance(self, scores: Floats, users: Array, items: Array) -> Doubles:
        if self.sample.base.gives_chances:
            return np.asarray(np.maximum(scores, 0) * self.sample.levels.height[users])
        features = self._features(np.nan_to_num(scores, neginf=0), users, items)
        *weights, intercept = self._odds
        return np.asarray(expit(sum(w * trait for w, trait in zip(weights, features, strict=True)) + intercept))

    def _expect(self, odds: tuple[float, ...]) -> None:
        self._odds, users = odds, self.sample.request.users

        def demand(part: slice) -> Doubles:
            scores = self.sample.normalised.block(users[part], self._pool)
            return np.asarray(self._chance(scores, users[part, None], self._pool).sum(axis=0))

        parts = spans(len(users), 1 + 200_000 // len(self._pool))
        with one_blas_thread():
            totals = in_parallel(lambda n: sum(map(demand, parts[n::8]), np.zeros(len(self._pool))), range(8), "Demand")
        self._demand = np.sum(totals, axis=0) + 1e-12
        mdg, self._base_score = self._expected(self._shortlisted)
        self._base_mdg = float(mdg.mean())

    def _measure(self, rule: UserRule, duals: Doubles) -> tuple[Doubles, float]:
        """Each item's expected MDG at these prices, and their cost."""
        mdg, score = self._expected(self.sample.scorer(rule, *self._scale_and_price(duals), self._shortlisted))
        return mdg, 1 - score / self._base_score if self._base_score > 0 else 0

    def _expected(self, scorer: Scorer) -> tuple[Doubles, float]:
        """Each item's expected MDG, and the discounted sum of the base scores in the top k."""
        request = self.sample.request
        lists = top_k(scorer, replace(request, k=max(request.k, self._depth))).items
        users, places = np.nonzero(lists >= 0)
        items, discounts = lists[users, places], 1 / np.log2(2.0 + np.arange(lists.shape[1]))[places]
        scores = self._normalised.pairs(users.astype(np.int32), items)
        gains = self._chance(scores, users, items) * discounts * (places < self._depth)
        mdg = np.bincount(items, gains, len(self._mean))[self._pool] / self._demand
        return mdg, float((scores * discounts)[places < request.k].sum())
