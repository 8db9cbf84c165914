"""P-MMF: users arrive one by one, and each provider's price moves so as to raise the worst-off provider's exposure."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pydantic import Field

from evenhand.arrays import Codes, Doubles, Floats
from evenhand.data.dataset import Dataset
from evenhand.io.storage import stored
from evenhand.kernels.decorators import kernel, summing_kernel
from evenhand.ranking.engine import Request
from evenhand.ranking.scorers import Scorer
from evenhand.repairs.context import PreparedRepair, RepairContext, RepairResult
from evenhand.repairs.repair import Repair
from evenhand.repairs.rerankers.groups import Providers, provider_labels
from evenhand.repairs.rerankers.policies import AllocationPolicy, blank_lists
from evenhand.repairs.rerankers.provider_candidates import best_with_bonus, offered_items, present, shortlists
from evenhand.repairs.rerankers.score_scales import score_range

_LIMIT_AT_HALF = 0.25


class PMMF(Repair):
    """Strength 1 is the published method. Below it, no price or spent budget moves a score by more than a limit."""

    name = "p-mmf"
    purpose = "Raises the worst-off provider's exposure online, with prices and budgets."
    source = "Xu, Chen, Xu, Shen, Zhang, Wang and Dong, WWW 2023"
    exportable = False
    serves_one_user = False

    providers: Providers = None
    target: Literal["interactions", "catalogue"] = Field(
        "interactions", description="A provider's due share of exposure follows its training interactions or its items."
    )
    horizon: int = Field(256, ge=1, description="Users after which prices and budgets start again (T).")
    fairness: float = Field(0.1, ge=0, description="The weight of the worst-off provider's exposure (λ).")
    learning_rate: float = Field(0.001, gt=0, description="The prices' step size, times the horizon's square root.")
    momentum: float = Field(0.1, gt=0, le=1, description="The newest gradient's weight in their moving mean (α).")

    def prepare(self, context: RepairContext) -> PreparedRepair:
        data, labels, unit = context.data, provider_labels(context, self.providers), score_range(context)[1]
        merit = data.item_counts + 1.0 if self.target == "interactions" else np.ones(len(labels))
        horizon = min(self.horizon, len(data.users))
        steps = horizon, self.fairness, self.learning_rate / horizon**0.5, self.momentum

        def at(strength: float) -> RepairResult:
            limit = None if strength == 1 else _LIMIT_AT_HALF * strength / (1 - strength)
            return RepairResult(context.model.scorer, DualDescent(context.k, labels, merit, unit, limit, *steps))

        return at


@stored("p-mmf")
@dataclass(frozen=True, eq=False)
class DualDescent(AllocationPolicy):
    labels: Codes
    merit: Doubles
    unit: float
    """The difference in score that a price of 1 makes."""
    limit: float | None
    horizon: int
    fairness: float
    step: float
    momentum: float

    def allot(self, scorer: Scorer, data: Dataset, request: Request) -> Codes:
        lists, items = blank_lists(request), offered_items(scorer, request)
        providers, count = present(self.labels, items)
        if not count:
            return lists.items
        merit = np.bincount(providers[items], self.merit[items])
        due, state = (1 + 1 / count) * merit / merit.sum(), np.zeros((3, count))
        settings = self.unit, np.inf if self.limit is None else self.limit, self.fairness, self.step, self.momentum
        for rows, shortlist in shortlists(scorer, request, providers, count):
            listed = lists.items[rows], lists.scores[rows]
            _serve(shortlist, rows.start, self.horizon, providers, due, settings, state, *listed)
        return lists.items


@kernel
def _serve(
    shortlist: Any,
    arrived: int,
    horizon: int,
    providers: Codes,
    due: Doubles,
    settings: tuple[float, ...],
    state: Doubles,
    items: Codes,
    values: Floats,
) -> None:
    unit, limit, fairness, step, momentum = settings
    weighted, gradient, budget = state[0], state[1], state[2]  # The first is each price times its provider's due.
    k, per_due = items.shape[1], 1 / due
    bonus, heap, base = np.empty(len(due), np.float32), np.empty((1, k), np.int64), np.empty(len(providers), np.float32)
    for row in range(len(items)):
        if (arrived + row) % horizon == 0:
            weighted[:], gradient[:], budget[:] = 0, 0, horizon * k * due
        barred = limit if limit < np.inf else _past_any_rival(shortlist, row, weighted * per_due, budget, unit)
        for provider in range(len(due)):
            price = min(max(weighted[provider] * per_due[provider], -limit), limit)
            bonus[provider] = -unit * (price if budget[provider] > 0 else barred)
        best_with_bonus(shortlist, row, providers, bonus, items, values, heap, base)
        for item in items[row]:
            if item >= 0:
                budget[providers[item]] -= 1
                gradient[providers[item]] -= momentum / k
        for provider in range(len(due)):
            moving = gradient[provider] + budget[provider] * (momentum / (horizon * k))
            weighted[provider] -= step * moving * per_due[provider]
            gradient[provider] = (1 - momentum) * moving  # Faded already, for the next user.
        project(weighted, fairness)


@kernel
def _past_any_rival(shortlist: Any, row: int, prices: Doubles, budget: Doubles, unit: float) -> float:
    """A price that puts a spent provider's items after all others, where they still fill a list that would be short."""
    top, bottom, dearest = -np.inf, np.inf, 0.0
    for score in shortlist.scores[shortlist.bounds[row] : shortlist.bounds[row + 1]]:
        if score > top or -np.inf < score < bottom:
            top, bottom = max(top, score), min(bottom, score)
    for provider in range(len(prices)):
        if prices[provider] > dearest and budget[provider] > 0:
            dearest = prices[provider]
    return dearest + max(top - bottom, 0.0) / unit + 1


@summing_kernel
def project(weighted: Doubles, most: float) -> None:
    """Move to the nearest point whose negative entries sum to at least −`most`, by Michelot's method."""
    lift = 0.0
    while True:
        total, count = 0.0, 0
        for provider in range(len(weighted)):
            below = weighted[provider] < -lift
            total += weighted[provider] if below else 0.0
            count += below
        if count == 0 or (-most - total) / count <= lift:
            break
        lift = (-most - total) / count
    if lift > 0:
        for provider in range(len(weighted)):
            weighted[provider] += min(max(-weighted[provider], 0.0), lift)
