"""Scores for users of whom nothing is known: what is selling now, through the model's stages."""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from evenhand.arrays import Mask
from evenhand.data.dataset import Dataset
from evenhand.data.trend import own_half_life, recent_counts
from evenhand.ranking.levels import UserLevels
from evenhand.ranking.scorers import FactorScorer, Scorer
from evenhand.serving.pipeline import Pipeline
from evenhand.serving.stages import Stage

_SAMPLE_USERS = 500
_LIST_LENGTH, _CANDIDATES = 10, 100


@dataclass(frozen=True, eq=False)
class Fallback:
    """The scorers hold only the items' side, so a request does no work for each item."""

    trend: FactorScorer
    candidates: Mask | None = None
    """The only items that a price may lift, where the model has candidates. An item that is among few users' candidates
    has a very high price, and would fill these lists."""
    stages: tuple[tuple[Stage, Scorer], ...] = ()
    """Each stage, and the items once it is applied."""

    @classmethod
    def of(cls, model: Pipeline) -> Fallback:
        trend, candidates = _trend(model.unrepaired), None
        if model.scorer.has_candidates:
            counts = trend.item_factors[:, 0]
            candidates = counts >= np.sort(counts)[-_CANDIDATES:][0]
        return reduce(cls.followed_by, model.stages, cls(trend, candidates))

    def followed_by(self, stage: Stage | None) -> Fallback:
        """With one more stage, if that can be worked out for any user."""
        if stage is None or not stage.serves_any_user:
            return self
        if self.candidates is not None and (own := stage.adjustment) is not None and own.price is not None:
            stage = replace(own, price=np.where(self.candidates, own.price, own.price.min()))
        items = stage.without_users().apply(self.stages[-1][1] if self.stages else self.trend)
        return replace(self, stages=(*self.stages, (stage, items)))

    def scorer(self, users: Dataset) -> Scorer:
        scorer: Scorer = self.trend.with_users(np.ones((len(users.users), 1), np.float32))
        for stage, items in self.stages:
            scorer = (stage.for_users(scorer, users) or stage).apply_to_users(scorer, items)
        return scorer


def _trend(model: Pipeline) -> FactorScorer:
    """Recent counts in the unit of the model's own scores, since prices are in that unit."""
    data = model.data
    counts = recent_counts(data, own_half_life(data))
    sample = data.sample_of_users(_SAMPLE_USERS)
    levels = UserLevels.of(
        model.scorer.of_users(sample), data.blocked[sample], data.user_counts[sample], _LIST_LENGTH, None
    )
    own = np.sort(counts)[-_LIST_LENGTH:].mean() - counts.mean()
    scale = levels.height.mean() / own if own > 0 and levels.height.any() else 1.0
    return FactorScorer(np.empty((0, 1), np.float32), (scale * counts).astype(np.float32)[:, None])
