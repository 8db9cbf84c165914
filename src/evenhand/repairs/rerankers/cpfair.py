"""CPFair: the highest total score, less a price on the better-served users' lead and on the over-shown items' lead."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from pydantic import Field

from evenhand.arrays import Array, Doubles, Mask
from evenhand.data.dataset import Dataset
from evenhand.data.groups import Groups
from evenhand.errors import InputError
from evenhand.io.storage import stored
from evenhand.ranking.engine import top_k
from evenhand.ranking.scorers import Scorer
from evenhand.repairs.budget.search import Validation
from evenhand.repairs.context import PreparedRepair, RepairContext, RepairResult
from evenhand.repairs.repair import Repair
from evenhand.repairs.rerankers.groups import active_from, item_groups
from evenhand.repairs.rerankers.head_penalty import displacing_penalty
from evenhand.repairs.rerankers.score_scales import sampled_users, score_range
from evenhand.serving.stages import Adjustment

_SAMPLE = 20_000
_MOST_REMOVED = 0.75
"""Nearer to equal exposure, Gini and REO turn and rise again."""


class CPFair(Repair):
    """Nothing in the programme couples users, so its optimum is the top k of (1 − λ1 g_u) score − λ2 h_i.

    g and h are +1 for the advantaged and −1 for the others, and the score stands for relevance. At strength 1 the
    over-shown item groups lose about three quarters of the slots that they have beyond their share of the items.
    """

    name = "cpfair"
    purpose = "Shifts exposure to under-shown item groups; better-served users bear more of the cost."
    source = "Naghiaei, Rahmani and Deldjoo, SIGIR 2022"

    consumer_weight: float = Field(0.5, ge=0, lt=1, description="λ1 at strength 1. With 0 only the items' side acts.")
    advantaged: tuple[str, ...] | None = Field(
        None, description="The better-served user groups. Default: by NDCG on `valid`, else the more active."
    )

    def tuned(self, context: RepairContext, validation: Validation | None) -> Self:
        groups = context.data.user_groups
        if unknown := sorted(set(self.advantaged or ()) - set(groups.names)):
            raise InputError(f"cpfair: there is no user group {unknown[0]!r}.")
        if self.advantaged is not None or validation is None:
            return self
        ahead = _above_mean(groups, validation.last.base_ndcg, validation.last.known.graded)
        return self.with_settings(advantaged=tuple(np.array(groups.names)[ahead].tolist()))

    def prepare(self, context: RepairContext) -> PreparedRepair:
        base, data, pool = context.model.scorer, context.data, context.request.items
        users, items = data.user_groups, item_groups(context)
        if self.advantaged is None:
            ahead = _above_mean(users, data.user_counts, data.user_counts > 0)
        else:
            ahead = np.isin(users.names, self.advantaged)
        inside = np.isin(np.arange(len(data.items)), pool)
        listed = top_k(base, replace(context.request, users=sampled_users(context, _SAMPLE))).items
        slots = np.bincount(listed[listed >= 0], minlength=len(inside))
        if context.cold and items.column is None:  # New items have no head, so each is its own group.
            over = np.where(slots * len(pool) > slots.sum(), 1.0, -1.0)
        else:
            over = _signs(items, _above_mean(items, slots, inside))
        head = inside & (over > 0)
        price = 0.0
        if slots[head].any():
            excess = 1 - head.sum() / len(pool) * slots.sum() / slots[head].sum()
            price = (
                displacing_penalty(context, head, _MOST_REMOVED * max(excess, 0)) or 1e-3 * score_range(context)[1]
            ) / 2
        signs, threshold = _signs(users, ahead), active_from(data)
        unknown = np.zeros(2) if threshold is None else np.where(ahead, 1.0, -1.0)

        def at(strength: float) -> RepairResult:
            consumer = strength * self.consumer_weight
            stage = TwoSided(
                price=-strength * (1 + consumer) * price * over,  # It keeps up with the scores that λ1 raises.
                user_scale=1 - consumer * signs,
                active_from=threshold or 0,
                visitor_scales=1 - consumer * unknown,
            )
            return RepairResult.of(stage, context)

        return at


@stored("cpfair")
@dataclass(frozen=True, eq=False, kw_only=True)
class TwoSided(Adjustment):
    active_from: int
    visitor_scales: Doubles
    """For an active unknown user, and for another."""

    @property
    def serves_any_user(self) -> bool:
        return True

    def for_users(self, scorer: Scorer, users: Dataset) -> Adjustment:
        active = users.user_counts >= self.active_from
        return Adjustment(price=self.price, user_scale=self.visitor_scales[np.where(active, 0, 1)])


def _above_mean(groups: Groups, values: Array, counted: Mask) -> Mask:
    """The groups whose counted members' mean is above that of all members."""
    totals, sizes = (np.asarray(part, np.float64) @ groups.members for part in (values * counted, counted))
    return np.asarray(totals * sizes.sum() > totals.sum() * sizes * (1 + 1e-9))


def _signs(groups: Groups, ahead: Mask) -> Doubles:
    """+1 for a member of the groups that are ahead and −1 for the others; the mean for several groups, 0 for none."""
    return np.asarray(groups.members @ np.where(ahead, 1.0, -1.0) / np.maximum(np.diff(groups.members.indptr), 1))
