"""The chance of a hit for items with few interactions or none, from their content and their seller's record."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array
from scipy.special import expit

from evenhand.arrays import Array, Codes, Doubles, Floats, Mask
from evenhand.data.content.features import blank_rows
from evenhand.data.dataset import Dataset
from evenhand.data.pairs import pair_matrix, row_codes, with_values
from evenhand.data.trials import usual_click_rate
from evenhand.io.storage import stored
from evenhand.models.blend.network import FEWEST_HITS
from evenhand.models.blend.signals import content_neighbours
from evenhand.models.content.knn import ProfileScorer
from evenhand.models.content.ridge import ridge
from evenhand.models.content.ties import untied
from evenhand.models.factorization.als import ALS
from evenhand.ranking.engine import Request, top_k
from evenhand.ranking.scorers import FactorScorer, Scorer, dot_product

_PENALTY = 1.0
_NEIGHBOURS, _ITEMS_FOR_A_TERM = 200, 3000
_SELLER_PRIOR = 3
"""A seller's record counts so many average items too."""
_HELD_OUT_SHARE, _MOST_HELD_OUT, _MOST_HITS, _MISSES = 0.25, 1500, 40_000, 200_000
_UNFITTED = (1.3, 0.8, 0.1, 0.0, 0.0)
_CANDIDATES = 20
"""Each user's best new items, and as many again whose content suits this user more than it suits others."""
_CLICKS_THAT_HALVE = 10
"""With so many clicks, seen or expected, an item's content counts as much as its interactions."""


@stored("blend-new-item-inputs")
@dataclass(frozen=True, eq=False)
class Inputs:
    """What content says of some items. The others' rows are empty."""

    mapped: FactorScorer
    """The factors that ridge regression gives them."""
    neighbours: ProfileScorer
    """The share of their nearest items by content that a user has had."""
    of_items: Floats
    """[item]: the likely log count, and the seller's mean log count, each less the usual one."""

    @classmethod
    def of(cls, data: Dataset, content: csr_array, factors: FactorScorer, items: Mask) -> Self:
        warm = (data.item_counts > 0) & ~data.on_trial
        warm = warm if warm.any() else data.item_counts > 0
        log_counts = np.log(np.maximum(data.item_counts, 1), dtype=np.float32)
        log_counts -= log_counts[warm].mean()
        unit = factors.item_factors[warm].std() + np.float32(1e-12)  # So that the solver stops on no one column.
        targets = np.column_stack([factors.item_factors, unit * log_counts])[warm]
        weights, bias = ridge(content[warm], targets, np.ones(len(targets), np.float32), _PENALTY)
        likely = np.where(blank_rows(content)[:, None], targets.mean(axis=0), content @ weights + bias) * items[:, None]
        near = content_neighbours(content, data.item_counts, _NEIGHBOURS, _ITEMS_FOR_A_TERM, items).power(2)
        near = with_values(near, near.data / (near.sum(axis=1) + np.float32(1e-3))[row_codes(near)])
        return cls(
            FactorScorer(factors.user_factors, untied(likely[:, :-1], data.items, factors.average_user)),
            ProfileScorer(data.train, sparse.eye_array(len(items), dtype=np.float32, format="csr"), near),
            np.column_stack([likely[:, -1] / unit, _sellers_records(data, log_counts, warm)]).astype(np.float32),
        )

    @cached_property
    def log_activity(self) -> Floats:
        return np.asarray(np.log1p(np.diff(self.neighbours.history.indptr)), np.float32)


@stored("blend-new-item-odds")
@dataclass(frozen=True, eq=False)
class Odds:
    """A logistic model of whether a user will ever have an item. Each scorer enters as asinh(score / its unit)."""

    units: tuple[float, float]
    weights: tuple[float, ...]
    """Of the two scorers, of `Inputs.of_items`, and of the user's log activity."""
    intercept: float

    @classmethod
    def fit(cls, data: Dataset, content: csr_array, als: ALS) -> Self:
        """Some warm items lose all their events and are scored as new. Those events are the labels."""
        from sklearn.linear_model import LogisticRegression

        random, warm = np.random.default_rng(als.seed), np.flatnonzero(data.item_counts)
        held = random.choice(warm, min(int(_HELD_OUT_SHARE * len(warm)), _MOST_HELD_OUT), replace=False)
        is_held = np.bincount(held, minlength=len(data.items)) > 0
        rest = replace(data, events=data.events.only(~is_held[data.events.items]))
        inputs = Inputs.of(rest, content, dot_product(als.learn(rest, None).scorer), is_held)
        labels = np.flatnonzero(is_held[data.train.indices])
        hits, held = random.permutation(labels)[:_MOST_HITS], held if len(held) else warm
        drawn = min(_MISSES, 20 * len(hits) + 1)
        users = np.r_[row_codes(data.train)[hits], random.integers(len(data.users), size=drawn)].astype(np.int32)
        items = np.r_[data.train.indices[hits], random.choice(held, drawn)].astype(np.int32)
        scores = [scorer.pairs(users, items) for scorer in (inputs.mapped, inputs.neighbours)]
        first, second = (max(float(each[len(hits) :].std()), 1e-6) for each in scores)
        base_rate = np.log(max(len(labels), 1) / (len(data.users) * len(held)))
        unfitted = cls((first, second), _UNFITTED, float(base_rate - 1))
        if len(hits) < FEWEST_HITS:
            return unfitted
        features = np.column_stack(unfitted._features(inputs, scores, users, items))
        fitted = LogisticRegression(solver="newton-cholesky").fit(features, np.arange(len(users)) < len(hits))
        intercept = fitted.intercept_[0] + base_rate - np.log(len(hits) / drawn)
        return cls((first, second), tuple(fitted.coef_[0].tolist()), float(intercept))

    def chances(self, inputs: Inputs, scores: list[Floats], users: Array, items: Array) -> Floats:
        features = self._features(inputs, scores, users, items)
        return np.asarray(expit(sum(w * each for w, each in zip(self.weights, features, strict=True)) + self.intercept))

    def _features(self, inputs: Inputs, scores: list[Floats], users: Array, items: Array) -> list[Floats]:
        squashed = [np.arcsinh(each / unit) for each, unit in zip(scores, self.units, strict=True)]
        return [*squashed, *inputs.of_items[items].T, inputs.log_activity[users]]


@stored("blend-new-items")
@dataclass(frozen=True, eq=False)
class NewItemScorer(Scorer):
    """Its part of an item's chance. The network's part grows as this one's falls."""

    inputs: Inputs
    odds: Odds
    shares: Floats
    """[item]: 1 for one that was never shown, less with each click or non-click, and 0 for one that is not on trial."""
    unsold: Mask
    rates: Floats
    """[item]: from the chance that a user ever has it to the network's scale."""

    @classmethod
    def of(cls, data: Dataset, content: csr_array, factors: FactorScorer, odds: Odds, rates: Floats) -> Self:
        clicks, non_clicks = data.item_counts * data.on_trial, data.non_click_counts
        evidence = clicks + usual_click_rate(clicks, non_clicks) * non_clicks
        shares = (data.on_trial / (1 + evidence / _CLICKS_THAT_HALVE)).astype(np.float32)
        return cls(Inputs.of(data, content, factors, data.on_trial), odds, shares, data.item_counts == 0, rates)

    @property
    def shape(self) -> tuple[int, int]:
        return self.inputs.mapped.shape

    @property
    def gives_chances(self) -> bool:
        return True

    def with_users(self, vectors: Floats, histories: csr_array) -> Self:
        mapped, neighbours = self.inputs.mapped.with_users(vectors), replace(self.inputs.neighbours, history=histories)
        other = replace(self, inputs=Inputs(mapped, neighbours, self.inputs.of_items))
        vars(other).update(_items=self._items, _distinctive=self._distinctive)
        return other

    def pairs(self, users: Codes, items: Codes) -> Floats:
        scores = [scorer.pairs(users, items) for scorer in (self.inputs.mapped, self.inputs.neighbours)]
        return self.odds.chances(self.inputs, scores, users, items) * self.rates[items] * self.shares[items]

    def block(self, users: Codes, items: Codes) -> Floats:
        scores = [scorer.block(users, items) for scorer in (self.inputs.mapped, self.inputs.neighbours)]
        return self.odds.chances(self.inputs, scores, users[:, None], items) * self.rates[items] * self.shares[items]

    def blended(self, chances: Floats, users: Codes, items: Codes) -> Floats:
        """The network's `chances` of these pairs, with this scorer's part."""
        new = np.flatnonzero(self.shares[items])
        chances[new] = (1 - self.shares[items[new]]) * chances[new] + self.pairs(users[new], items[new])
        return chances

    def proposed(self, users: Codes, blocked: csr_array) -> csr_array:
        """A row of candidates for each user."""
        request, mapped = Request(_CANDIDATES, users, blocked, self._items), self.inputs.mapped
        items = np.hstack(
            [top_k(each, request).items for each in (mapped, self._distinctive.with_users(mapped.vectors[0]))]
        )
        return pair_matrix(np.repeat(np.arange(len(users)), items.shape[1]), items.ravel(), (len(users), self.shape[1]))

    @cached_property
    def _items(self) -> Codes:
        return np.flatnonzero(self.shares).astype(np.int32)

    @cached_property
    def _distinctive(self) -> FactorScorer:
        users, items = self.inputs.mapped.vectors
        centred = items - items[self._items].mean(axis=0)
        return FactorScorer(users[:0], centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-20))


def _sellers_records(data: Dataset, log_counts: Floats, warm: Mask) -> Doubles:
    if data.item_group is None:
        return np.zeros(len(warm))
    members = data.item_groups.members
    records = (log_counts * warm) @ members / (warm @ members + _SELLER_PRIOR)
    return np.asarray(members @ records / np.maximum(members.sum(axis=1), 1))
