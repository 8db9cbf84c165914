"""The simplest repair, as a yardstick for the others: take one amount off the score of every popular item."""

from dataclasses import replace

import numpy as np
from pydantic import Field

from evenhand.arrays import Mask
from evenhand.data.groups import HEAD_SHARE, most_popular
from evenhand.ranking.engine import top_k
from evenhand.repairs.context import PreparedRepair, RepairContext, RepairResult
from evenhand.repairs.repair import Repair
from evenhand.repairs.rerankers.score_scales import sampled_users
from evenhand.serving.stages import Adjustment

_SAMPLE = 2000


class HeadPenalty(Repair):
    """At strength 1 the penalty is enough for nine in ten of the head's slots to go to the tail."""

    name = "head-penalty"
    purpose = "Takes one amount off the score of every head item."
    source = "A common baseline"

    head_share: float = Field(HEAD_SHARE, gt=0, lt=1, description="The share of items, by popularity, that pay.")

    def prepare(self, context: RepairContext) -> PreparedRepair:
        data, pool = context.data, context.request.items
        head = most_popular(data.item_counts, self.head_share, np.isin(np.arange(len(data.items)), pool))
        most = displacing_penalty(context, head, 0.9)
        return lambda strength: RepairResult.of(Adjustment(price=-strength * most * head), context)


def displacing_penalty(context: RepairContext, head: Mask, share: float) -> float:
    """The amount off every head item's score at which this share of their slots goes to other items."""
    users, pool = sampled_users(context, _SAMPLE), context.request.items
    best_head, best_tail = (
        top_k(context.model.scorer, replace(context.request, users=users, pool=pool[part])).scores
        for part in (head[pool], ~head[pool])
    )
    # A user's best head item keeps its slot until it falls under their k-th tail item, the second until the (k-1)-th.
    width = min(best_head.shape[1], best_tail.shape[1])
    ahead, behind = best_head[:, :width], best_tail[:, ::-1][:, :width]
    leading = (ahead > behind) & np.isfinite(behind)
    return float(np.quantile(ahead[leading] - behind[leading], share)) if leading.any() else 0.0
