"""The one path from a query to lists: for known users, unknown ones with a history or without, and given scores."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from evenhand.arrays import Floats
from evenhand.data.dataset import Dataset
from evenhand.data.ids import Ids
from evenhand.data.pairs import row_codes, some_rows, union, with_values
from evenhand.data.user_subset import UserSubset
from evenhand.errors import InputError
from evenhand.ranking.engine import Ranked, Request, rank
from evenhand.ranking.scorers import Scorer, TableScorer
from evenhand.serving.fallback import Fallback
from evenhand.serving.other_requests import OtherRequests, continued, weakened
from evenhand.serving.pipeline import Pipeline, stage_for
from evenhand.serving.query import Query
from evenhand.serving.score_scale import ScoreScale

_log = logging.getLogger("evenhand")


@dataclass(frozen=True, eq=False)
class Recommender:
    """Keeps what is worked out for the first request of each kind, and changes nothing after."""

    model: Pipeline

    def answer(self, query: Query) -> pl.DataFrame:
        if query.pool is not None:
            self.model.require_scores(query.pool)
        ranked = self.ranked(query)
        rows, places = (filled := ranked.items >= 0).nonzero()
        columns = [
            self._item_ids.take(ranked.items[filled]),
            _ranks_of_one(len(rows)) if len(filled) == 1 else pl.Series("rank", places.astype(np.int32) + 1),
            pl.Series("score", ranked.scores[filled]),
        ]
        if (cold := query.cold) is not None:
            columns.append(pl.Series("fallback", cold[rows]))
            _log.log(
                logging.WARNING if len(cold) > 1 else logging.INFO,
                f"The model knows nothing of {cold.sum():,} of the {len(cold):,} users asked for, such as "
                f"{query.user_ids(np.flatnonzero(cold)[:1])[0]!r}. Their lists are a fallback: what is selling now.",
            )
        return query.user_ids(rows).to_frame().hstack(columns, in_place=True)

    def ranked(self, query: Query) -> Ranked:
        """A row for each user of the query, with weaker prices where the repair was fitted for other lists."""
        others = self._other_requests
        if others is None or others.is_fitted(query.k, query.pool):
            return self._by_kind_of_user(query)
        first, later = (self if share == 1 else self._weaker(share) for share in others.shares(query.k, query.pool))
        ranked = first._by_kind_of_user(query._replace(k=min(query.k, others.depth)))
        if query.k <= others.depth:
            return ranked

        def following(k: int, excluded: csr_array) -> Ranked:
            return later._by_kind_of_user(query._replace(k=k, excluded=excluded))

        return continued(ranked, query.k, query.excluded, len(self.model.data.items), following)

    def _by_kind_of_user(self, query: Query) -> Ranked:
        if query.unknown is None:
            return self._of_known(query)
        if len(query.codes) == 1:
            return self._of_unknown(query) if query.cold is None else self._of_cold(query)
        cold = np.zeros_like(query.unknown) if query.cold is None else query.cold
        kinds = (self._of_known, ~query.unknown), (self._of_unknown, query.unknown & ~cold), (self._of_cold, cold)
        parts = [(rows, serve(query.part(rows))) for serve, mask in kinds if len(rows := mask.nonzero()[0])]
        whole = Ranked.empty(np.arange(len(cold), dtype=np.int32), max(part.items.shape[1] for _, part in parts))
        for rows, part in parts:
            places = rows, slice(part.items.shape[1])
            whole.items[places], whole.scores[places] = part.items, part.scores
        return whole

    def _of_known(self, query: Query) -> Ranked:
        model, data, codes = self.model, self.model.data, query.codes
        history = None if data.rule.repeats else query.history
        if model.policy is None and query.excluded is history is query.candidates is None:
            return model.rank(Request(query.k, codes, data.blocked, query.pool))
        if len(codes) == len(data.users) and not query.scored:  # Some policies need everyone, in their own order.
            order = np.argsort(codes)
            ranked = model.rank(_request(query.part(order), data.blocked, None if history is None else history[order]))
            return Ranked(codes, ranked.items[codes], ranked.scores[codes])
        self._require_independent_lists()
        scorer = self._rescored(query, None) if query.scored else model.scorer.of_users(codes)
        users = data if not model.picks_items_together else UserSubset.of_known(data, codes)
        return rank(scorer, model.policy, users, _request(query, some_rows(data.blocked, codes), history))

    def _of_unknown(self, query: Query) -> Ranked:
        self._require_independent_lists()
        users = UserSubset.of(self.model.data, query.users, query.history)
        scorer = self._rescored(query, users) if query.scored else self._base_scorer(users)
        if scorer is None:
            raise InputError(
                f"This {self.model.trainer.method} model cannot score a user whom it does not know from their history. "
                "Pass your own scores to `rerank`, or add the user with `update`."
            )
        scorer = scorer if query.scored else self.model.scorers_for(users, scorer)[-1]
        return rank(scorer, self.model.policy, users, _request(query, users.blocked))

    def _of_cold(self, query: Query) -> Ranked:
        model, users = self.model, UserSubset.of(self.model.data, query.users)
        scorer = None
        # Nothing is selling in a pool of new items, so there the average user's scores serve.
        if query.pool is not None and not model.data.item_counts[query.pool].any():
            scorer = self._base_scorer(users)
        if scorer is not None and all(
            stage.serves_any_user or model.scorer.factors is not None for stage in model.stages
        ):
            scorer = model.scorers_for(users, scorer)[-1]
        else:
            scorer = self._fallback.scorer(users)
        return rank(scorer, model.policy if model.serves_one_user else None, users, _request(query, users.blocked))

    def _rescored(self, query: Query, unknown_users: Dataset | None) -> Scorer:
        """The caller's own scores, through the stages."""
        table = query.candidates
        assert table is not None
        if not self.model.repairs:
            return TableScorer(table)
        users = row_codes(table) if unknown_users is not None else query.codes.repeat(np.diff(table.indptr))
        scores: Floats = self._score_scale.fitted(
            table.indptr, table.data, users if unknown_users is None else None, table.indices
        )
        given = TableScorer(with_values(table, scores))
        for repair in self.model.repairs:
            if (stage := repair.stage) is not None:
                if unknown_users is not None:
                    stage = stage_for(repair, TableScorer(with_values(table, scores)), unknown_users)
                scores = stage.rescore(scores, users, table.indices)
        return _RescoredTable(with_values(table, scores), given)

    def _require_independent_lists(self) -> None:
        if not self.model.serves_one_user:
            raise InputError(
                f"{self.model.recipe.method} shares the items out among all users at once, so it cannot serve only "
                "some. Recommend for everyone and look the lists up, or use a repair such as balance."
            )

    @cached_property
    def _base_scorer(self) -> Callable[[Dataset], Scorer | None]:
        return partial(self.model.trainer.build().score_histories, self.model.unrepaired)

    @cached_property
    def _weaker(self) -> Callable[[float], Recommender]:
        return lru_cache(4)(lambda share: Recommender(weakened(self.model, share)))

    @cached_property
    def _other_requests(self) -> OtherRequests | None:
        return OtherRequests.of(self.model)

    @cached_property
    def _fallback(self) -> Fallback:
        return Fallback.of(self.model)

    @cached_property
    def _score_scale(self) -> ScoreScale:
        return ScoreScale(self.model.unrepaired)

    @cached_property
    def _item_ids(self) -> Ids:
        return Ids(self.model.data.items.labels.alias("item"))


@dataclass(frozen=True, eq=False)
class _RescoredTable(TableScorer):
    given: Scorer

    @property
    def unchanged(self) -> Scorer:
        return self.given


def _request(query: Query, blocked: csr_array, history: csr_array | None = None) -> Request:
    seen = union(blocked, *(pairs for pairs in (query.excluded, history) if pairs is not None))
    return Request.everyone(seen, query.k, query.pool, None if query.scored else query.candidates)


@lru_cache(maxsize=16)
def _ranks_of_one(length: int) -> pl.Series:
    return pl.Series("rank", np.arange(1, length + 1, dtype=np.int32))
