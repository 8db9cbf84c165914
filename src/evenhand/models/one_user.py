"""The commonest request, one known user of a factor model, in the fewest calls: they take longer than the scan."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import polars as pl

from evenhand.data.dataset import Dataset, each
from evenhand.data.sources import Source
from evenhand.ranking.engine import top_k_of_one
from evenhand.ranking.scorers import FactorScorer


class OneUser:
    def __init__(self, data: Dataset, scorer: FactorScorer) -> None:
        self._data, self._scorer = data, scorer
        self._users, self._items = data.users.labels.alias("user"), data.items.labels.alias("item")

    def recommend(self, user: int, k: int, exclude: Source | Sequence[Source] | None) -> pl.DataFrame:
        train = self._data.train
        seen = train.indices[train.indptr[user] : train.indptr[user + 1]]
        for source in each(exclude):
            users, items = self._data.pair_codes(source, "the excluded pairs")
            seen = np.union1d(seen, items[(users == user) & (items >= 0)])
        items, scores = top_k_of_one(self._scorer, user, seen, k)
        lists = self._users.new_from_index(user, len(items)).to_frame()
        columns = [self._items[pl.Series(items.view(np.uint32))], _ranks(len(items)), pl.Series("score", scores)]
        return lists.hstack(columns, in_place=True)


@lru_cache(maxsize=16)
def _ranks(length: int) -> pl.Series:
    return pl.Series("rank", np.arange(1, length + 1, dtype=np.int32))
