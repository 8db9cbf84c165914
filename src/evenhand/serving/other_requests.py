"""Keep a budget for longer lists and other pools than the repair was fitted for.

Further down a list, and in a smaller pool, scores lie closer together, so the same prices cost more. There the prices
are weakened until the lists give up no larger a share of the unrepaired model's score than the fitted ones do.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Codes
from evenhand.data.pairs import pair_matrix, union
from evenhand.ranking.engine import Ranked, Request, top_k
from evenhand.ranking.levels import UserLevels
from evenhand.serving.pipeline import Pipeline

SAMPLE_USERS = 500
_HALVINGS = 4


def weakened(model: Pipeline, share: float) -> Pipeline:
    """With that share of each stage's effect on the items."""
    weaker = model if share == 1 else model.unrepaired
    for repair, earlier in zip(model.repairs, model.scorers[1:], strict=True) if share < 1 else ():
        adjustment = None if repair.stage is None else repair.stage.adjustment
        stage = adjustment and adjustment.weakened(share)
        scorer = weaker.scorer if stage is None else stage.apply_to_items(weaker.scorer, earlier)
        weaker = weaker.followed_by(replace(repair, stage=stage), scorer)
    return weaker


def continued(
    first: Ranked, k: int, excluded: csr_array | None, n_items: int, rank: Callable[[int, csr_array], Ranked]
) -> Ranked:
    """The lists made `k` long by `rank(places, pairs to leave out)`. Its scores are lowered so that all still fall."""
    rows, width = first.items.shape
    listed = pair_matrix(np.repeat(np.arange(rows), width), first.items.ravel(), (rows, n_items))
    rest = rank(k - first.items.shape[1], listed if excluded is None else union(listed, excluded))
    last, following = first.scores[:, -1:], rest.scores[:, :1]
    rise = np.subtract(following, last, out=np.zeros_like(last), where=np.isfinite(following) & np.isfinite(last))
    scores = np.minimum(rest.scores - np.maximum(rise, 0), last)
    return Ranked(first.users, np.hstack([first.items, rest.items]), np.hstack([first.scores, scores]))


@dataclass(frozen=True, eq=False)
class OtherRequests:
    model: Pipeline
    k: int
    depth: int
    """The places that the fitted prices fill."""
    pool: Codes | None

    @classmethod
    def of(cls, model: Pipeline) -> OtherRequests | None:
        """None unless it has a budget that is kept by scales and prices. Those for new items carry over as they are."""
        last = model.repair
        if last is None or last.max_loss is None or not last.adapts or model.picks_items_together:
            return None
        new_items = last.pool is not None and not model.data.item_counts[last.pool].any()
        if new_items or not model.stages or any(stage.adjustment is None for stage in model.stages):
            return None
        return cls(model, last.k, max(last.k, last.mdg_depth), last.pool)

    def is_fitted(self, k: int, pool: Codes | None) -> bool:
        return k <= self.depth and (pool is self.pool or self._is_own(pool))

    def shares(self, k: int, pool: Codes | None) -> tuple[float, float]:
        """Of the prices: for the first `depth` places, and for those after."""
        key = None if pool is None else pool.astype(np.int32).tobytes()
        first = 1.0 if self._is_own(pool) else self._remembered(key, self.k, None)
        return first, first if k <= self.depth else self._remembered(key, k, first)

    def _is_own(self, pool: Codes | None) -> bool:
        everything = len(self.model.data.items)
        if pool is None or self.pool is None:
            return all(one is None or len(one) == everything for one in (pool, self.pool))
        return np.array_equal(pool, self.pool)

    @cached_property
    def _remembered(self) -> Any:
        return lru_cache(64)(self._share)

    def _share(self, key: bytes | None, k: int, first: float | None) -> float:
        """For the whole list, or for what follows the places of the `first` share."""
        request = replace(self._request, k=k, pool=None if key is None else np.frombuffer(key, np.int32).copy())
        cost, top = self._cost(request), None if first is None else self._lists(first, replace(request, k=self.depth))

        def cost_at(share: float) -> float:
            def following(places: int, seen: csr_array) -> Ranked:
                return self._lists(share, replace(request, k=places, seen=seen))

            if top is None:
                return cost(following(k, request.seen))
            return cost(continued(top, k, request.seen, request.seen.shape[1], following))

        spent = 0.0 if top is None else cost_at(0)

        def is_within(share: float) -> bool:
            """No validation data stands behind these lists, so the further prices must fall, the less they may cost."""
            return cost_at(share) - spent <= share * (self._fitted_cost - spent)

        within, beyond = 0.0, 1.0 if first is None else first
        if is_within(beyond):
            return beyond
        for _ in range(_HALVINGS):
            middle = (within + beyond) / 2
            within, beyond = (middle, beyond) if is_within(middle) else (within, middle)
        return within

    def _cost(self, request: Request) -> Callable[[Ranked], float]:
        """The mean share of a user's discounted scores, above an ordinary item's, that some lists give up."""
        base = self.model.unrepaired.scorer.of_users(self._users)
        best = top_k(base, request)
        centre = UserLevels.of(base, request.seen, self._users, request.k, request.pool, best).centre

        def worth(lists: Ranked) -> Any:
            rows, places = np.nonzero(lists.items >= 0)
            above = base.pairs(rows.astype(np.int32), lists.items[rows, places]) - centre[rows]
            return np.bincount(rows, above / np.log2(2 + places), len(centre))

        whole = worth(best)
        return lambda lists: (
            float(1 - (worth(lists)[whole > 0] / whole[whole > 0]).mean()) if (whole > 0).any() else 0.0
        )

    def _lists(self, share: float, request: Request) -> Ranked:
        return top_k(weakened(self.model, share).scorer.of_users(self._users), request)

    @cached_property
    def _fitted_cost(self) -> float:
        return self._cost(self._request)(self._lists(1, self._request))

    @cached_property
    def _users(self) -> Codes:
        return self.model.data.sample_of_users(SAMPLE_USERS)

    @cached_property
    def _request(self) -> Request:
        return Request.everyone(self.model.data.blocked[self._users], self.k, self.pool)
