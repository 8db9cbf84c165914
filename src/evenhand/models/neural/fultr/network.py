"""FULTR's policy: Plackett-Luce over the dot products of a user and their candidates."""

from collections.abc import Iterator

import numpy as np
import torch

from evenhand.arrays import Array, Codes, Doubles
from evenhand.data.dataset import Dataset
from evenhand.models.neural.fultr.plackett_luce import policy_gradient
from evenhand.models.neural.fultr.settings import FULTRSettings
from evenhand.models.neural.training import as_array
from evenhand.models.neural.training.dots import dots
from evenhand.models.neural.training.examples import Examples
from evenhand.models.neural.training.loop import Losses
from evenhand.models.neural.training.optimiser import Optimiser, Table
from evenhand.ranking.scorers import FactorScorer


def disparities(groups: Codes, merit: Array, exposure: Array, n_groups: int) -> Doubles:
    """For each group, the mean over queries of (the others' merit × its exposure − its merit × theirs).

    The arrays have a row for each query. Candidates in group −1 count on neither side.
    """
    inside = groups >= 0
    merit, exposure = merit * inside, exposure * inside
    excess = merit.sum(1, keepdims=True) * exposure - merit * exposure.sum(1, keepdims=True)
    return np.bincount(groups[inside], excess[inside], n_groups) / len(groups)


def exposure_prices(groups: Codes, merit: Array, disparity: Doubles) -> Doubles:
    """The gradient, in each candidate's exposure, of a quarter of the sum of squared disparities.

    Two groups have opposite disparities ξ, so that is the published ξ² / 2.
    """
    inside = groups >= 0
    theirs, merit = disparity[groups], merit * inside
    prices: Doubles = merit.sum(1, keepdims=True) * theirs - (merit * theirs).sum(1, keepdims=True)
    return prices * inside / 2


class FultrNetwork:
    def __init__(self, settings: FULTRSettings, data: Dataset, start: FactorScorer, device: torch.device) -> None:
        self.settings, self.examples = settings, Examples(data, settings)
        self.users, self.items = (Table(torch.tensor(side, device=device)) for side in start.vectors)
        self.groups, self.n_groups = data.item_groups.labels, len(data.item_groups)
        ranks = np.arange(1, settings.positives + settings.negatives + 1)
        # Lower ranks hold random items that no real list would show. Counted, they make the tail look over-exposed.
        self.attention = (ranks <= settings.positives) / ranks
        self.optimiser = Optimiser(settings.learning_rate)

    def epoch(self) -> Iterator[Losses]:
        settings = self.settings
        for user_codes, item_codes in self.examples.by_user(settings.negatives, settings.positives):
            users, items = self.optimiser.gather(self.users, user_codes), self.optimiser.gather(self.items, item_codes)
            scores = dots(users.vectors, items.vectors, users.places, items.places)
            gradients, measures = self._reward_gradients(as_array(scores), self.groups[item_codes])
            log_chances = scores.log_softmax(1)
            gain = scores * torch.as_tensor(gradients).to(scores) - settings.entropy * log_chances.exp() * log_chances
            penalty = settings.regularization * (users.penalty() + items.penalty())
            self.optimiser.descend(penalty - gain.sum(1).mean())
            yield measures

    def _reward_gradients(self, scores: Array, groups: Codes) -> tuple[Doubles, Losses]:
        """The disparity is this batch's, from rankings of its own. A moving mean lags, and the policy then swings."""
        settings, (n_queries, n) = self.settings, scores.shape
        merit = np.zeros(scores.shape)
        merit[:, : settings.positives] = 1
        first, second = (
            self.examples.random.standard_exponential((n_queries, samples, n), np.float32)
            for samples in (2, settings.samples)
        )
        exposure = policy_gradient(scores, merit, np.zeros(scores.shape), self.attention, first)[1]
        disparity = disparities(groups, merit, exposure, self.n_groups)
        prices = settings.fairness_weight * exposure_prices(groups, merit, disparity)
        gradients, _, utility = policy_gradient(scores, merit, prices, self.attention, second)
        return gradients, {"dcg": utility, "disparity": np.abs(disparity).max()}

    def scorer(self) -> FactorScorer:
        return FactorScorer(self.users.array(), self.items.array())
