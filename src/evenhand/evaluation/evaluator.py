"""Held-out data in codes, ready to grade any number of lists."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from evenhand.arrays import Codes, Doubles, Mask
from evenhand.data.dataset import Dataset
from evenhand.data.groups import Groups
from evenhand.data.pairs import keep_pairs, no_pairs, union
from evenhand.data.sampling import fill_at_random
from evenhand.evaluation.result import Audit
from evenhand.evaluation.summary import point_values, summarise
from evenhand.evaluation.sums import Catalogue, Shard, Sums, light_limit, tally, user_accuracy
from evenhand.limits import check_memory
from evenhand.ranking.engine import Ranked, Request, check_k, top_k
from evenhand.ranking.scorers import Scorer

REFERENCES = ("optimal", "random")


def reference_lists(ranker: str, shard: Shard, catalogue: Catalogue, seed: int = 0) -> Codes:
    """`optimal` ranks each user's test items first, in random order; `random` ranks all unseen items at random."""
    pool = np.flatnonzero(catalogue.inside).astype(np.int32)
    shape = len(shard.keys), min(max(catalogue.k, catalogue.mdg_depth), len(pool))
    check_memory(16 * shape[0] * shape[1], f"the {ranker} ranker's {shape[1]:,} items for {shape[0]:,} users")
    lists = np.full(shape, -1, np.int32)
    avoid = shard.seen
    if ranker == "optimal":
        fill_at_random(lists, shard.test, no_pairs(avoid.shape), seed + 1, shard.keys)
        avoid = union(avoid, shard.test)
    return fill_at_random(lists, pool if shard.candidates is None else shard.candidates, avoid, seed, shard.keys)


@dataclass(frozen=True, eq=False)
class Evaluator:
    data: Dataset
    catalogue: Catalogue
    shard: Shard

    @classmethod
    def of(
        cls,
        data: Dataset,
        held_out: csr_array,
        *,
        k: int = 10,
        mdg_depth: int | None = None,
        seen: csr_array | None = None,
        pool: Codes | None = None,
        candidates: csr_array | None = None,
        valued: bool = False,
    ) -> Self:
        """`seen` defaults to the blocked pairs, and must hold them. If `valued`, `held_out` holds values."""
        mdg_depth = k if mdg_depth is None else mdg_depth
        check_k(k)
        check_k(mdg_depth)
        inside = np.full(len(data.items), pool is None)
        if pool is None:
            groups = data.item_groups
        else:
            inside[pool] = True
            groups = Groups.chosen("item", data.item_counts, data.item_table, data.item_group, inside)
            held_out = keep_pairs(held_out, inside[held_out.indices])
            candidates = None if candidates is None else keep_pairs(candidates, inside[candidates.indices])
        # Keys pass over users whom only the lists name, so that two audits of one split resample alike.
        with_data = (data.user_counts > 0) | (np.diff(held_out.indptr) > 0)
        keys = np.where(with_data, np.cumsum(with_data), -np.cumsum(~with_data))
        shard = Shard(keys, data.train, data.blocked if seen is None else seen, held_out, candidates, data.user_groups)
        light_up_to = light_limit(data.user_counts[np.diff(held_out.indptr) > 0])
        return cls(data, Catalogue(data.item_counts, inside, groups, k, mdg_depth, light_up_to, valued), shard)

    @cached_property
    def graded(self) -> Mask:
        return np.asarray(np.diff(self.shard.test.indptr) > 0)

    @cached_property
    def request(self) -> Request:
        """For everyone's lists, deep enough for every metric."""
        catalogue = self.catalogue
        pool = None if catalogue.inside.all() else np.flatnonzero(catalogue.inside).astype(np.int32)
        return Request.everyone(self.shard.seen, max(catalogue.k, catalogue.mdg_depth), pool, self.shard.candidates)

    def ndcg(self, scorer: Scorer, most_users: int = 20_000) -> float:
        """The quick measure for choosing epochs and settings: graded users only, and a fixed sample of very many."""
        users = np.flatnonzero(self.graded).astype(np.int32)
        if len(users) > most_users:
            users = np.sort(np.random.default_rng(0).choice(users, most_users, replace=False))
        request = Request(self.catalogue.k, users, self.shard.seen, self.request.pool, self.shard.candidates)
        return float(self.accuracy(top_k(scorer, request))[users].sum() / max(len(users), 1))

    def accuracy(self, lists: Ranked | Codes, metric: str = "ndcg") -> Doubles:
        """Each user's own value; 0 for one who is not graded."""
        return user_accuracy(self.rows(lists), self.shard.test, self.catalogue.k, metric)

    def sums(self, lists: Ranked | Codes, folds: int = 1) -> Sums:
        return tally(self.rows(lists), self.shard, self.catalogue, folds)

    def values(self, lists: Ranked | Codes) -> dict[str, float | None]:
        """Every metric, without intervals."""
        return point_values(self.sums(lists), self.catalogue)

    def audit(
        self,
        lists: Ranked | Codes,
        *,
        intervals: bool = True,
        references: bool = True,
        mdg_shares: Sequence[float] = (),
    ) -> Audit:
        """Every metric with its interval, the groups' tables and the reference rankers."""
        sums = self.sums(lists, self.catalogue.folds if intervals else 1)
        rankers = REFERENCES if references else ()
        theirs = {ranker: self.sums(reference_lists(ranker, self.shard, self.catalogue)) for ranker in rankers}
        return self.summary(sums, theirs, self.shard.groups.names, mdg_shares)

    def summary(
        self, sums: Sums, references: dict[str, Sums], user_groups: Sequence[str], mdg_shares: Sequence[float]
    ) -> Audit:
        """The audit of these sums, wherever they were made."""
        items = pl.DataFrame({"item": self.data.items.labels})
        if self.data.item_table is not None:
            items = items.hstack(self.data.item_table.drop("item", strict=False).get_columns())
        return summarise(sums, self.catalogue, user_groups, items, references, mdg_shares)

    def rows(self, lists: Ranked | Codes) -> Codes:
        """A list for every user."""
        if not isinstance(lists, Ranked):
            return lists
        rows = np.full((len(self.data.users), lists.items.shape[1]), -1, np.int32)
        rows[lists.users] = lists.items
        return rows
