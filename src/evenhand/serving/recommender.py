"""The one path from a query to lists: for known users, visitors with a history, cold users, and given scores."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes, Floats, Mask
from evenhand.data.dataset import Dataset
from evenhand.data.ids import Ids
from evenhand.data.pairs import row_codes, union, with_values
from evenhand.data.user_subset import UserSubset, scorer_of, with_users
from evenhand.errors import InputError
from evenhand.models.trainer import Trainer
from evenhand.ranking.engine import Ranked, Request, rank
from evenhand.ranking.scorers import Embeddings, FactorScorer, Scorer, TableScorer
from evenhand.serving.fallback import Fallback
from evenhand.serving.model import Model
from evenhand.serving.other_requests import OtherRequests, continued, weakened
from evenhand.serving.query import Query
from evenhand.serving.score_scale import ScoreScale
from evenhand.serving.short_cuts import ShortCuts
from evenhand.serving.steps import Step, steps_of

_log = logging.getLogger("evenhand")


@dataclass(frozen=True, eq=False)
class Recommender:
    """Keeps what is worked out for the first request of each kind, and changes nothing after."""

    model: Model

    def recommend(self, users: Any, k: int, *, exclude: Any, pool: Any, candidates: Any, history: Any) -> pl.DataFrame:
        if pool is None and candidates is None:
            lists = (
                self._short_cuts.for_known_user(users, k, exclude)
                if history is None
                else self._short_cuts.for_visitor(users, k, exclude, history)
            )
            if lists is not None:
                return lists
        query = Query.read(
            self.model.data, users, k, exclude=exclude, pool=pool, candidates=candidates, history=history
        )
        if query.pool is not None:
            self.model.require_scores(query.pool)
        return self._answer(query)

    def rerank(self, scores: Any, k: int, exclude: Any) -> pl.DataFrame:
        if exclude is None and (lists := self._short_cuts.reranked(scores, k)) is not None:
            return lists
        return self._answer(Query.of_scores(self.model.data, scores, k, exclude))

    def _answer(self, query: Query) -> pl.DataFrame:
        data, others = self.model.data, self._other_requests
        has_history = (
            np.zeros(len(query.codes), np.bool_) if query.history is None else np.diff(query.history.indptr) > 0
        )
        # One who is known from a side table alone is better served from their history.
        bounds = data.train.indptr
        known = (query.codes >= 0) & ~(has_history & (bounds[query.codes] == bounds[query.codes + 1]))
        cold = ~known & ~has_history & (not query.scored)
        if others is None or others.is_fitted(query.k, query.pool):
            ranked = self._ranked(query, known, cold)
        else:
            first, later = map(self._at, others.shares(query.k, query.pool))
            ranked = first._ranked(replace(query, k=min(query.k, others.depth)), known, cold)
            if query.k > others.depth:
                ranked = continued(
                    ranked,
                    query.k,
                    query.excluded,
                    len(data.items),
                    lambda k, excluded: later._ranked(replace(query, k=k, excluded=excluded), known, cold),
                )
        filled = ranked.items >= 0
        rows, places = np.nonzero(filled)
        columns = [
            (query.users.labels.new_from_index(0, len(rows)) if len(cold) == 1 else query.users.take(rows)).alias(
                "user"
            ),
            data.items.take(ranked.items[filled]).alias("item"),
            pl.Series("rank", (places + 1).astype(np.int32)),
            pl.Series("score", ranked.scores[filled]),
        ]
        if cold.any():
            columns.append(pl.Series("fallback", cold[rows]))
            _log.log(
                logging.WARNING if len(cold) > 1 else logging.INFO,
                f"The model knows nothing of {cold.sum():,} of the {len(cold):,} users asked for, such as "
                f"{query.users.labels[int(cold.argmax())]!r}. Their lists are a fallback: what is selling now.",
            )
        return pl.DataFrame(columns)

    def _ranked(self, query: Query, known: Mask, cold: Mask) -> Ranked:
        """A row for each user of the query."""
        kinds = (self._of_known, known), (self._of_visitors, ~known & ~cold), (self._of_cold, cold)
        parts = [(rows, serve(query, rows)) for serve, mask in kinds if len(rows := np.flatnonzero(mask))]
        if len(parts) == 1 and len(known) == 1:
            return parts[0][1]
        shape = len(known), max((part.items.shape[1] for _, part in parts), default=0)
        whole = Ranked(
            np.arange(len(known), dtype=np.int32), np.full(shape, -1, np.int32), np.full(shape, -np.inf, np.float32)
        )
        for rows, part in parts:
            places = rows[part.users], slice(part.items.shape[1])
            whole.items[places], whole.scores[places] = part.items, part.scores
        return whole

    def _of_known(self, query: Query, rows: Array) -> Ranked:
        model, data, codes = self.model, self.model.data, query.codes[rows]
        more = [query.excluded, None if data.rule.repeats else query.history]
        if len(codes) == len(data.users) and not query.scored:
            order = np.argsort(codes).astype(np.int32)
            ranked = model.rank(_request(query, rows[order], data, more))
            return replace(ranked, users=order[ranked.users])
        model.require_independent_lists()
        subset = UserSubset.of_known(data, codes)
        scorer = self._rescored(query, rows, codes, subset) if query.scored else scorer_of(model.scorer, codes)
        return rank(scorer, model.policy, subset, _request(query, rows, subset, more))

    def _of_visitors(self, query: Query, rows: Array) -> Ranked:
        self.model.require_independent_lists()
        subset = UserSubset.of(self.model.data, _some(query.users, rows), _rows(query.history, rows))
        scorer = self._rescored(query, rows, None, subset) if query.scored else self._from_history(subset)
        return rank(scorer, self.model.policy, subset, _request(query, rows, subset, [query.excluded]))

    def _of_cold(self, query: Query, rows: Array) -> Ranked:
        model = self.model
        subset = UserSubset.of(model.data, _some(query.users, rows))
        # Nothing is selling in a pool of new items, so there the average user's scores serve.
        by_average = query.pool is not None and not model.data.item_counts[query.pool].any()
        by_average = (
            by_average
            and isinstance(model.root.scorer, Embeddings)
            and all(step.serves_visitors for step in self._steps)
        )
        scorer = self._from_history(subset) if by_average else self._fallback.scorer(subset)
        return rank(
            scorer,
            model.policy if model.serves_one_user else None,
            subset,
            _request(query, rows, subset, [query.excluded]),
        )

    def _rescored(self, query: Query, rows: Array, codes: Codes | None, subset: UserSubset) -> Scorer:
        scores = _rows(query.candidates, rows)
        if self._steps or self.model.policy is not None:
            owners = None if codes is None else codes[row_codes(scores)]
            scores = with_values(scores, self._score_scale.fitted(scores.indptr, scores.data, owners, scores.indices))
        for step in self._steps:
            scores = step.rescored(scores, codes, subset)
        return TableScorer(scores)

    def _from_history(self, subset: UserSubset) -> Scorer:
        root, history = self.model.root, subset.train
        if not isinstance(root.scorer, Embeddings):
            raise InputError(
                f"This {root.recipe.method} model has no vectors from which to score a user whom it does not know. "
                "Pass your own scores to `rerank`, or add the user with `evenhand update`."
            )
        vectors = self._trainer.user_vectors(root, history)
        if (blank := np.diff(history.indptr) == 0).any():
            vectors = np.where(blank[:, None], self._average_user, vectors)
        scorer: Scorer
        if isinstance(root.scorer, FactorScorer):
            scorer = with_users(root.scorer, vectors)
        else:
            scorer = root.scorer.with_vectors(vectors, root.scorer.vectors[1])
        for step in self._steps:
            scorer = step.for_visitors(scorer, subset)
        return scorer

    def _at(self, share: float) -> "Recommender":
        """With this share of the prices."""
        return self if share == 1 else self._weaker(share)

    @cached_property
    def _weaker(self) -> Any:
        return lru_cache(4)(lambda share: Recommender(weakened(self.model, share)))

    @cached_property
    def _other_requests(self) -> OtherRequests | None:
        return OtherRequests.of(self.model)

    @cached_property
    def _short_cuts(self) -> ShortCuts:
        return ShortCuts(self.model, self._other_requests, self._steps, self._score_scale, self._from_history)

    @cached_property
    def _steps(self) -> list[Step]:
        return steps_of(self.model)

    @cached_property
    def _fallback(self) -> Fallback:
        return Fallback.of(self.model)

    @cached_property
    def _score_scale(self) -> ScoreScale:
        return ScoreScale(self.model.root)

    @cached_property
    def _trainer(self) -> Trainer:
        trainer: Trainer = self.model.root.recipe.build()
        return trainer

    @cached_property
    def _average_user(self) -> Floats:
        scorer = self.model.root.scorer
        assert isinstance(scorer, Embeddings)
        return np.asarray(scorer.vectors[0].mean(axis=0, dtype=np.float64), np.float32)


def _request(query: Query, rows: Array, users: Dataset, left_out: list[csr_array | None]) -> Request:
    seen = union(users.blocked, *(_rows(pairs, rows) for pairs in left_out if pairs is not None))
    return Request.everyone(seen, query.k, query.pool, None if query.scored else _rows(query.candidates, rows))


def _rows(pairs: csr_array | None, rows: Array) -> Any:
    return pairs if pairs is None or pairs.shape[0] == 1 else pairs[rows]


def _some(users: Ids, rows: Array) -> Ids:
    return users if len(users) == 1 else Ids(users.take(rows))
