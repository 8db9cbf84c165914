"""A re-ranker's weight means something only against a scale of scores. These are the scales."""

from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from evenhand.arrays import Codes, evenly_spaced
from evenhand.ranking.engine import top_k
from evenhand.repairs.context import RepairContext

_SAMPLE = 256

Depth = Annotated[
    int | None, Field(ge=1, description="How many of a user's best items are re-ranked. Default: 10 k, at least 100.")
]


def shortlist_depth(asked: int | None, k: int) -> int:
    return max(100, 10 * k) if asked is None else asked


def sampled_users(context: RepairContext, most: int = _SAMPLE) -> Codes:
    return context.request.users[evenly_spaced(len(context.data.users), most)].copy()


def score_range(context: RepairContext) -> tuple[float, float]:
    """The mean score of a user's last shortlisted item, and how far above that their first is (never 0)."""
    request = replace(context.request, k=shortlist_depth(None, context.k), users=sampled_users(context))
    scores = top_k(context.model.scorer, request).scores.astype(np.float64)
    scores = scores[np.isfinite(scores[:, 0])]
    if not len(scores):
        return 0.0, 1.0
    last = np.where(np.isfinite(scores), scores, np.inf).min(axis=1)
    return float(last.mean()), float((scores[:, 0] - last).mean() or abs(last.mean()) or 1)


def odds(strength: float, weight: float) -> float:
    """The λ of (1 − λ) × score + λ × fairness, where at strength ½ fairness counts `weight` times the score."""
    return weight * strength / (weight * strength + 1 - strength)
