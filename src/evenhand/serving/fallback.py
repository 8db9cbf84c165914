"""Scores for users of whom nothing is known: what is selling now, with the model's repairs."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from evenhand.data.dataset import Dataset
from evenhand.data.trend import own_half_life, recent_counts
from evenhand.data.user_subset import UserSubset, scorer_of, with_users
from evenhand.ranking.levels import UserLevels
from evenhand.ranking.scorers import FactorScorer, Scorer
from evenhand.repairs.context import Adjustment
from evenhand.serving.model import Model

_SAMPLE_USERS, _DEPTH = 500, 10


@dataclass(frozen=True, eq=False)
class Fallback:
    """The scorers hold only the items' side, so a request does no work for each item."""

    trend: FactorScorer
    repairs: tuple[tuple[Adjustment, FactorScorer], ...] = ()
    """Each adjustment, and the items once it is applied."""

    @classmethod
    def of(cls, model: Model) -> "Fallback":
        if model.repair is None:
            return cls(_trend(model))
        return cls.of(model.repair.base).repaired(model.state)

    def repaired(self, state: object) -> Self:
        """With one more repair, if its `state` is an adjustment that can be worked out for any user."""
        if not isinstance(state, Adjustment) or not state.serves_any_user:
            return self
        items = state.of_items(self.repairs[-1][1] if self.repairs else self.trend)
        return type(self)(self.trend, (*self.repairs, (state, items)))

    def scorer(self, users: UserSubset) -> Scorer:
        scorer = with_users(self.trend, np.ones((len(users.users), 1), np.float32))
        for adjustment, items in self.repairs:
            scorer = adjustment.for_users(scorer, users).of_users(scorer, items)
        return scorer


def _trend(model: Model) -> FactorScorer:
    """Recent counts in the unit of the model's own scores, since prices are in that unit."""
    data: Dataset = model.data
    counts = recent_counts(data, own_half_life(data))
    sample = data.sample_of_users(_SAMPLE_USERS)
    heights = UserLevels.of(
        scorer_of(model.scorer, sample), data.blocked[sample], data.user_counts[sample], _DEPTH, None
    ).height
    own = np.sort(counts)[-_DEPTH:].mean() - counts.mean()
    scale = heights.mean() / own if own > 0 and heights.any() else 1.0
    return FactorScorer(np.empty((0, 1), np.float32), (scale * counts).astype(np.float32)[:, None])
