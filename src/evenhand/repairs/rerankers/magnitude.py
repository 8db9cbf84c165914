"""Magnitude: pull the length of every item's vector towards the mean, and keep its direction."""

import numpy as np

from evenhand.arrays import Doubles
from evenhand.kernels.threads import spans
from evenhand.repairs.context import PreparedRepair, RepairContext, RepairResult
from evenhand.repairs.repair import Repair
from evenhand.repairs.rerankers.score_scales import sampled_users
from evenhand.serving.stages import Adjustment

_ITEMS_AT_ONCE = 4096


class Magnitude(Repair):
    """A length becomes (length + α × mean warm length) / (1 + α). The strength is α / (1 + α)."""

    name = "magnitude"
    purpose = "Evens out the lengths of the item vectors, which carry much of their popularity."
    source = "Meehan and Pauwels, RecSys 2025"

    def prepare(self, context: RepairContext) -> PreparedRepair:
        lengths, origin = _lengths(context)
        warm = lengths[(context.data.item_counts > 0) & (lengths > 0)]
        mean = warm.mean() if len(warm) else lengths.mean()
        to_mean = np.divide(mean, lengths, out=np.ones(len(lengths)), where=lengths > 1e-20 * mean)

        def at(strength: float) -> RepairResult:
            scale = 1 - strength + strength * to_mean
            return RepairResult.of(Adjustment(scale, origin * (1 - scale) if origin else None), context)

        return at


def _lengths(context: RepairContext) -> tuple[Doubles, float]:
    """Each item's, and the score of a vector of length 0.

    Without a dot product, an item's scores are its vector, and the lowest score of all is their origin.
    """
    scorer, n_items = context.model.scorer, len(context.data.items)
    if scorer.factors is not None:
        return np.linalg.norm(scorer.factors.item_factors.astype(np.float64), axis=1), 0.0
    if (table := scorer.table) is not None:
        scored = np.isfinite(table.data)
        items, scores = table.indices[scored], table.data[scored].astype(np.float64)
        origin = scores.min() if len(scores) else 0.0
        return np.sqrt(np.bincount(items, (scores - origin) ** 2, n_items) / scorer.shape[0]), float(origin)
    users, means, variances, origin = sampled_users(context), np.empty(n_items), np.empty(n_items), np.inf
    for part in spans(n_items, _ITEMS_AT_ONCE):
        block = scorer.block(users, np.arange(part.start, part.stop, dtype=np.int32)).astype(np.float64)
        means[part], variances[part], origin = block.mean(axis=0), block.var(axis=0), min(origin, block.min())
    return np.sqrt((means - origin) ** 2 + variances), float(origin)
