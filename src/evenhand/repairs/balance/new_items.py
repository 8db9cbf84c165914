"""Prices for a pool of new items: they raise every item whose expected MDG is under a floor.

An item's expected MDG is the mean discount of its rank, with users weighted by the chance that they want it. That
chance comes from a small logistic model, fitted on other new items, so no label of these items is needed.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

from evenhand.arrays import Array, Doubles, Floats
from evenhand.data.pairs import positions, row_codes
from evenhand.kernels.threads import in_parallel, one_blas_thread, spans
from evenhand.ranking.engine import top_k
from evenhand.ranking.levels import item_moments
from evenhand.ranking.scorers import Scorer
from evenhand.repairs.balance.prices import JITTER, UserRule, UserSample
from evenhand.repairs.context import RepairContext, RepairResult

UNFITTED_ODDS = (2.5, 0.4, 0.0, 0.0, 1.0, -5.0)
"""Weights, in the log odds of a user wanting an item, of: the score, the score standardised within the item, the
item's mean and log deviation, the user's log activity, and 1."""
_MOST_COST = 0.12
"""The share of the top k's base score that is given up at strength 1; at s it is s² of that. The floor is solved for
this cost, because the cost, unlike the floor, means the same in a pool of another size or mix."""
_LOSS_PER_COST = 0.75
"""NDCG mostly falls by as much as the cost. One pool can gain from its few underrated items; the next need not."""
_HIGHEST_FLOOR = 3.0
"""As a multiple of the base model's mean expected MDG."""
_GIVE = 0.7
"""The floor gives way under a high price. Without that, one just too high to hold would push up every price at once."""
_FLATTENING = 0.8
"""A price comes with a smaller scale, so that it wins an item many middling ranks rather than a few first ones."""
_ACTIVITY_POWER = 0.15
"""Heavy users hold most of the demand for niche items, so prices count for a little more with them."""
_FULL_FORM = 0.25
_FIRST_PASSES, _LATER_PASSES = 18, 7
_FEWEST_EXAMPLES, _MOST_EXAMPLES = 50, 50_000


class NewItemSolver:
    def __init__(self, context: RepairContext, seed: int) -> None:
        self._pool, self._depth = context.request.items, context.mdg_depth
        self.audience = UserSample(context, max(20_000, 40 * len(self._pool) // self._depth), seed)
        self._mean, self._deviation = np.zeros((2, len(context.data.items)))
        self._mean[self._pool], self._deviation[self._pool] = item_moments(self.audience.normalised, self._pool)
        self._deviation += JITTER
        activity = np.log1p(self.audience.levels.activity)
        self._activity = activity - activity.mean()
        earlier = self.audience.earlier_duals()
        self._duals = np.zeros(len(self._pool)) if earlier is None else np.nan_to_num(earlier[self._pool])
        self._passes, self._odds = _FIRST_PASSES, tuple[float, ...]()
        self._floor, self._strength = 1.6, 1.0

    def fit_odds(self, valid: csr_array) -> tuple[float, ...]:
        """From validation pairs of this pool's items, against pairs drawn at random."""
        from sklearn.linear_model import LogisticRegression

        wanted, random = valid[self.audience.users], np.random.default_rng(self.audience.seed)
        examples = random.permutation(wanted.nnz)[:_MOST_EXAMPLES]
        drawn = 4 * len(examples)
        users = np.concatenate([row_codes(wanted)[examples], random.choice(self.audience.request.users, drawn)])
        items = np.concatenate([wanted.indices[examples], random.choice(self._pool, drawn)]).astype(np.int32)
        labels = np.arange(len(users)) < len(examples)
        scores = self.audience.normalised.pairs(users, items)
        usable = np.isfinite(scores) & (labels | (positions(wanted, users, items) < 0))
        if min((usable & labels).sum(), (usable & ~labels).sum()) < _FEWEST_EXAMPLES:
            return UNFITTED_ODDS
        features = np.column_stack(self._features(scores[usable], users[usable], items[usable]))
        fitted = LogisticRegression(solver="newton-cholesky").fit(features, labels[usable])
        oversampling = len(examples) / wanted.nnz * len(self.audience.users) * len(self._pool) / drawn
        return *fitted.coef_[0].tolist(), float(fitted.intercept_[0] - np.log(oversampling))

    def solve(self, odds: Sequence[float], strength: float) -> RepairResult:
        if tuple(odds) != self._odds:
            self._expect(tuple(odds))
        blend = min(1, strength / _FULL_FORM)
        rule = replace(self.audience.rule, activity_power=blend * _ACTIVITY_POWER, jitter=JITTER * blend)
        allowed, small = _MOST_COST * strength**2, 0.03 * self._base_mdg + 1e-9
        self._floor *= (strength / self._strength) ** 0.4
        gain, last = np.ones((2, len(self._pool)))
        for done in range(self._passes):
            mdg, cost = self._measure(rule)
            settling = min(1, (self._passes - done + 1) / 4)
            if done >= self._passes // 3:  # The prices must first catch up with the floor.
                change = np.clip(np.log(allowed / max(cost, allowed / 10)), -1.5, 1.5)
                self._floor = min(self._floor * np.exp(0.12 * change), _HIGHEST_FLOOR)
            gap = np.log((self._floor * self._base_mdg + small) / (mdg + small)) - _GIVE * self._duals
            gain, last = np.clip(gain * np.where(gap * last < 0, 0.7, 1.2), 0.2, 3), gap
            step = 0.5 * self._deviation[self._pool] * gain * settling
            self._duals = np.clip(self._duals + step * np.clip(gap, -1.5, 1.5), 0, 2)
        for _ in range(self._passes):
            if (cost := self._measure(rule)[1]) <= 1.05 * allowed:
                break
            self._duals *= (allowed / cost) ** 0.25
        self._passes, self._strength = _LATER_PASSES, strength
        scale, price = self._scale_and_price()
        result = RepairResult.of(self.audience.prices(rule, scale, price, price), self.audience.context)
        return result._replace(least_loss=_LOSS_PER_COST * cost)

    def _scale_and_price(self) -> tuple[Doubles, Doubles]:
        price = np.zeros(len(self._mean))
        price[self._pool] = self._duals
        return np.exp(-_FLATTENING * np.minimum(price, 1)), price

    def _features(self, scores: Floats, users: Array, items: Array) -> list[Array]:
        mean, deviation = self._mean[items], self._deviation[items]
        return [scores, (scores - mean) / deviation, mean, np.log(deviation), self._activity[users]]

    def _chance(self, scores: Floats, users: Array, items: Array) -> Doubles:
        features = self._features(np.nan_to_num(scores, neginf=0), users, items)
        *weights, intercept = self._odds
        return np.asarray(expit(sum(w * trait for w, trait in zip(weights, features, strict=True)) + intercept))

    def _expect(self, odds: tuple[float, ...]) -> None:
        self._odds, users = odds, self.audience.request.users

        def demand(part: slice) -> Doubles:
            scores = self.audience.normalised.block(users[part], self._pool)
            return np.asarray(self._chance(scores, users[part, None], self._pool).sum(axis=0))

        parts = spans(len(users), 1 + 200_000 // len(self._pool))
        with one_blas_thread():
            totals = in_parallel(lambda n: sum(map(demand, parts[n::8]), np.zeros(len(self._pool))), range(8), "Demand")
        self._demand = np.sum(totals, axis=0) + 1e-12
        mdg, self._base_score = self._expected(self.audience.base)
        self._base_mdg = float(mdg.mean())

    def _measure(self, rule: UserRule) -> tuple[Doubles, float]:
        """Each item's expected MDG at the present prices, and their cost."""
        mdg, score = self._expected(self.audience.scorer(rule, *self._scale_and_price()))
        return mdg, 1 - score / self._base_score if self._base_score > 0 else 0

    def _expected(self, scorer: Scorer) -> tuple[Doubles, float]:
        """Each item's expected MDG, and the discounted sum of the base scores in the top k."""
        request = self.audience.request
        lists = top_k(scorer, replace(request, k=max(request.k, self._depth))).items
        users, places = np.nonzero(lists >= 0)
        items, discounts = lists[users, places], 1 / np.log2(2.0 + np.arange(lists.shape[1]))[places]
        scores = self.audience.normalised.pairs(users.astype(np.int32), items)
        gains = self._chance(scores, users, items) * discounts * (places < self._depth)
        mdg = np.bincount(items, gains, len(self._mean))[self._pool] / self._demand
        return mdg, float((scores * discounts)[places < request.k].sum())
