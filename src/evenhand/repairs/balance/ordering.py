"""Prices decide which items are in a list. Where scores are chances of a hit, those decide their order."""

from dataclasses import dataclass, replace

import numpy as np

from evenhand.data.dataset import Dataset
from evenhand.io.storage import stored
from evenhand.ranking.engine import Policy, Ranked, Request, top_k
from evenhand.ranking.scorers import Scorer


@stored("by-chance")
@dataclass(frozen=True, eq=False)
class ByChance(Policy):
    """It reorders the first `k` places. Each place keeps its score, so that those still fall."""

    only_reorders = True

    k: int

    def rank(self, scorer: Scorer, data: Dataset, request: Request) -> Ranked:
        if 2 * len(request.users) > scorer.shape[0] > 1:
            scorer.unchanged.keep_candidates()  # Both steps need them.
        return self.reordered(top_k(scorer, replace(request, k=max(request.k, self.k))), scorer).cut(request.k)

    def reordered(self, lists: Ranked, scorer: Scorer) -> Ranked:
        items = lists.items.copy()
        first, chances = items[:, : self.k], np.full(items[:, : self.k].shape, -np.inf, np.float32)
        rows, places = np.nonzero(first >= 0)
        chances[rows, places] = scorer.unchanged.pairs(lists.users[rows], first[rows, places])
        first[:] = np.take_along_axis(first, np.argsort(-chances, axis=1, kind="stable"), axis=1)
        return replace(lists, items=items)
