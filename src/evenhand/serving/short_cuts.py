"""The commonest requests for one user, in the fewest calls: the calls take longer than the scan does.

Each gives the list that the general path gives, or None for a request that needs that path's checks.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, cast

import numpy as np
import polars as pl

from evenhand.arrays import Array, Codes, Floats
from evenhand.data.ids import Ids
from evenhand.data.pairs import one_row
from evenhand.data.user_subset import UserSubset
from evenhand.ranking.engine import best_of_one, top_k_of_one
from evenhand.ranking.scorers import FactorScorer, Scorer
from evenhand.serving.model import Model
from evenhand.serving.other_requests import OtherRequests
from evenhand.serving.score_scale import ScoreScale
from evenhand.serving.steps import Step

_PAIR_COLUMNS = ["user", "item"], ["user", "item", "score"], ["user", "item", "rank", "score"]
_FEW_ROWS = 5_000


@dataclass(frozen=True, eq=False)
class ShortCuts:
    model: Model
    other_requests: OtherRequests | None
    steps: list[Step]
    score_scale: ScoreScale
    from_history: Callable[[UserSubset], Scorer]

    def for_known_user(self, users: Any, k: int, exclude: Any) -> pl.DataFrame | None:
        scorer, data = self.model.scorer, self.model.data
        user = data.users.code(users[0] if type(users) is list and len(users) == 1 else users)
        if user < 0 or not isinstance(scorer, FactorScorer) or not self._is_top_k(k):
            return None
        seen = self._blocked(user)
        if exclude is not None:
            more = (
                [data.items.code(item) for item in exclude] if type(exclude) is list else self._items_of(user, exclude)
            )
            if -1 in more:
                return None
            seen = np.array(sorted({*seen.tolist(), *more}), seen.dtype)
        return self._table(self._labels[0], user, *top_k_of_one(scorer, user, seen, k))

    def for_visitor(self, user: Any, k: int, exclude: Any, history: Any) -> pl.DataFrame | None:
        data = self.model.data
        if exclude is not None or type(history) is not list or type(user) is not str or not user:
            return None
        items = sorted(set(map(data.items.code, history)))
        if not items or items[0] < 0 or data.users.code(user) >= 0:
            return None
        if not isinstance(self.model.scorer, FactorScorer) or not self._is_top_k(k):
            return None
        row = one_row(np.array(items, np.int32), np.ones(len(items), np.float32), len(data.items))
        subset = UserSubset.of(data, Ids(pl.Series("user", [user], pl.String)), row)
        scorer = cast(FactorScorer, self.from_history(subset))
        return self._table(subset.users.labels, 0, *top_k_of_one(scorer, 0, subset.blocked.indices, k))

    def reranked(self, table: Any, k: int) -> pl.DataFrame | None:
        if not _is_small_table(table) or table.width == 2 or not self._is_top_k(k):
            return None
        users, items, *_, scores = table.get_columns()
        if (
            (user := self.model.data.users.code(users[0])) < 0
            or len(set(users.to_list())) > 1
            or not scores.dtype.is_float()
        ):
            return None
        codes, values = self.model.data.items.codes(items), scores.to_numpy().astype(np.float32)
        if len({-1, *codes.tolist()}) <= len(codes) or not np.isfinite(values).all():
            return None
        if self.steps:
            owners = np.full(len(codes), user, np.int32)
            values = self.score_scale.fitted(np.array((0, len(codes)), np.int32), values, owners, codes)
            for step in self.steps:
                values = step.of_known(values, owners, codes)
        return self._table(self._labels[0], user, *best_of_one(codes, values, self._blocked(user), k))

    def _is_top_k(self, k: int) -> bool:
        """Whether such a list is simply the best of the model's own scores."""
        return self.model.policy is None and (self.other_requests is None or self.other_requests.is_fitted(k, None))

    def _items_of(self, user: int, table: Any) -> list[int]:
        """With a −1 unless it is a small table of this user's rows alone."""
        data = self.model.data
        if not _is_small_table(table) or [data.users.code(one) for one in set(table.to_series(0).to_list())] != [user]:
            return [-1]
        return cast(list[int], data.items.codes(table.to_series(1)).tolist())

    def _blocked(self, user: int) -> Array:
        blocked = self.model.data.blocked
        items: Array = blocked.indices[blocked.indptr[user] : blocked.indptr[user + 1]]
        return items

    def _table(self, users: pl.Series, place: int, items: Codes, scores: Floats) -> pl.DataFrame:
        columns = [self._labels[1][pl.Series(items.view(np.uint32))], _ranks(len(items)), pl.Series("score", scores)]
        return users.new_from_index(place, len(items)).to_frame().hstack(columns, in_place=True)

    @cached_property
    def _labels(self) -> tuple[pl.Series, pl.Series]:
        return self.model.data.users.labels.alias("user"), self.model.data.items.labels.alias("item")


def _is_small_table(table: Any) -> bool:
    return type(table) is pl.DataFrame and table.columns in _PAIR_COLUMNS and 0 < len(table) <= _FEW_ROWS


@lru_cache(maxsize=16)
def _ranks(length: int) -> pl.Series:
    return pl.Series("rank", np.arange(1, length + 1, dtype=np.int32))
