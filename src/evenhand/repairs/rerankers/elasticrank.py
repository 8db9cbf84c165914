"""ElasticRank: users arrive one by one, and a provider's bonus is its elastic distance from an anchor."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import Field, field_validator

from evenhand.arrays import Codes, Doubles, Floats
from evenhand.data.dataset import Dataset
from evenhand.io.storage import stored
from evenhand.kernels.decorators import kernel
from evenhand.ranking.engine import Policy, Ranked, Request
from evenhand.ranking.scorers import Scorer
from evenhand.repairs.context import PreparedRepair, RepairContext, RepairResult
from evenhand.repairs.repair import Repair
from evenhand.repairs.rerankers.groups import Providers, provider_labels
from evenhand.repairs.rerankers.policies import blank_lists
from evenhand.repairs.rerankers.provider_candidates import best_with_bonus, offered_items, present, shortlists
from evenhand.repairs.rerankers.score_scales import odds, score_range

_LARGEST_BONUS = 1e30
_LEAST_UTILITY = 0.05
"""Without it, a provider whose scores are very low would stay behind however many slots it was given."""


class ElasticRank(Repair):
    """The strength raises the paper's λ, in a unit that does not depend on t, the scores or the number of providers."""

    name = "elasticrank"
    purpose = "Evens out the providers' summed scores online, with a bonus for those behind."
    source = "Xu, Zhao, Wang, Pang, Xu, Chua and de Rijke, SIGIR 2025"
    exportable = False
    serves_one_user = False

    providers: Providers = None
    elasticity: float = Field(1.05, ge=0, le=5, description="The curve's exponent (t). It cannot be 1.")
    anchor: float = Field(1, ge=0, le=1, description="The quantile of providers whose bonus is 0 (the authors: 0.1).")

    @field_validator("elasticity")
    @classmethod
    def _acts(cls, elasticity: float) -> float:
        if elasticity == 1:
            raise ValueError("at 1 every bonus is 0")
        return elasticity

    def prepare(self, context: RepairContext) -> PreparedRepair:
        labels, (low, unit) = provider_labels(context, self.providers), score_range(context)
        curve = self.elasticity, self.anchor, low - unit, 2 * unit
        # More providers are further apart, so the same weight moves their scores more.
        most = 4 * unit / np.log2(max(present(labels, context.request.items)[1], 2))
        return lambda strength: RepairResult(
            context.model.scorer, Elastic(labels, most * odds(strength, 1 / 9), *curve)
        )


@stored("elasticrank")
@dataclass(frozen=True, eq=False)
class Elastic(Policy):
    labels: Codes
    weight: float
    """λ (1 − t)² G^(2t − 1): with shares near even, the bonus for each unit of log(anchor / share)."""
    elasticity: float
    anchor: float
    origin: float
    span: float
    """A listed item adds (score − origin) / span to its provider's utility."""

    def rank(self, scorer: Scorer, data: Dataset, request: Request) -> Ranked:
        lists = blank_lists(request)
        providers, count = present(self.labels, offered_items(scorer, request))
        if count:
            state, anchor = np.ones((4, count)), min(int(count * self.anchor), count - 1)
            settings = self.weight, self.elasticity, self.origin, self.span
            for rows, shortlist in shortlists(scorer, request, providers, count):
                _serve(shortlist, providers, anchor, settings, state, lists.items[rows], lists.scores[rows])
        return lists


@kernel
def _serve(
    shortlist: Any,
    providers: Codes,
    anchor: int,
    settings: tuple[float, ...],
    state: Doubles,
    items: Codes,
    values: Floats,
) -> None:
    """The bonus (1 − t)(a^(1−t) − x^(1−t)) x^−t, with the total taken out of the shares so that powers can be kept."""
    weight, t, origin, span = settings
    utility, ascending, curved, slope = state[0], state[1], state[2], state[3]
    bonus, base = np.empty(len(utility), np.float32), np.empty(len(providers), np.float32)
    heap, total = np.empty((1, items.shape[1]), np.int64), utility.sum()
    for row in range(len(items)):
        factor = weight / (1 - t) * (total / len(utility)) ** (2 * t - 1)
        level = ascending[anchor] ** -t * ascending[anchor]
        for provider in range(len(utility)):
            bonus[provider] = min(factor * (level - curved[provider]) * slope[provider], _LARGEST_BONUS)
        best_with_bonus(shortlist, row, providers, bonus, items, values, heap, base)
        for item in items[row]:
            if item >= 0:
                provider, gained = providers[item], max((base[item] - origin) / span, _LEAST_UTILITY)
                _raise(ascending, utility[provider], utility[provider] + gained)
                utility[provider] += gained
                total += gained
        for item in items[row]:
            provider = providers[item]
            if item >= 0 and curved[provider] != slope[provider] * utility[provider]:
                slope[provider] = utility[provider] ** -t
                curved[provider] = slope[provider] * utility[provider]


@kernel
def _raise(ascending: Doubles, old: float, new: float) -> None:
    """Replace one value by a higher one, and keep the order."""
    first, last = np.searchsorted(ascending, old, "right") - 1, np.searchsorted(ascending, new, "right") - 1
    for place in range(first, last):
        ascending[place] = ascending[place + 1]
    ascending[last] = new
