"""Requests that bring their own data: a visitor's history, or another ranker's scores."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from evenhand.arrays import Codes, Floats, Mask
from evenhand.data.dataset import each
from evenhand.data.event_rule import EventRule
from evenhand.data.ids import Ids
from evenhand.data.logs import Log, read_more
from evenhand.data.pairs import code_pairs, union
from evenhand.data.sources import Source, as_file
from evenhand.data.tables import read_pairs, read_scores
from evenhand.errors import InputError
from evenhand.models.cohort import Cohort, Pairs, scorer_of, with_users
from evenhand.models.model import Model, labelled
from evenhand.models.one_user import pairs_of_one, user_ids
from evenhand.models.trainer import Trainer
from evenhand.ranking.engine import Request, best_of_one, rank, top_k_of_one
from evenhand.ranking.scorers import Embeddings, FactorScorer, Scorer, TableScorer
from evenhand.repairs.fallback import Fallback
from evenhand.serving.steps import Step, steps_of

_Exclude = Source | Sequence[Source] | None
_FEW_TEXT_IDS, _FEW_SCORES = 50, 5_000
"""Past these, the general way is the quicker one."""
_OUR_COLUMNS = ["user", "item", "score"], ["user", "item", "rank", "score"]
_Serve = Callable[[Cohort, Codes | None], tuple[Scorer, Request]]
"""Takes some users, and their codes in the model or None for visitors."""


@dataclass(frozen=True, eq=False)
class Desk:
    """Keeps what is fitted for the first request, and changes nothing after."""

    model: Model

    def recommend(
        self, users: Any, k: int, history: Any, exclude: _Exclude, pool: Codes | None, candidates: Source | None
    ) -> pl.DataFrame:
        if pool is None and candidates is None and exclude is None:
            lists = self._one_visitor(users, k, history)
            if lists is not None:
                return lists
        data = self.model.data
        asked, log = _asked_with_history(users, history, data.rule)
        pairs = log.positives
        self._check_items(pairs, "the history")
        excluded = [*_excluded(exclude), *([] if log.rejected is None else [log.rejected])]
        offered = None if candidates is None else read_pairs(candidates, what="the candidates")
        if offered is not None:
            self._check_items(offered, "the candidates")
        codes = data.users.codes(asked)
        has_history = Ids.of(pairs["user"].filter(data.items.codes(pairs["item"]) >= 0)).codes(asked) >= 0
        # One who is known from a side table alone is better served from their history.
        known = (codes >= 0) & ~(has_history & (data.user_counts[codes] == 0))

        def serve(cohort: Cohort, codes: Codes | None) -> tuple[Scorer, Request]:
            # A visitor's history is their `train`.
            more = excluded if codes is None or data.rule.repeats else [pairs, *excluded]
            scorer = self._visitors(cohort) if codes is None else scorer_of(self.model.scorer, codes)
            return scorer, _request(cohort, k, more, pool, offered)

        served = known | has_history
        lists = (
            self._lists(asked.filter(served), known[served], serve, pairs) if served.any() or not len(asked) else None
        )
        return (
            cast(pl.DataFrame, lists)
            if served.all()
            else self._completed(lists, asked, ~served, k, excluded, pool, offered)
        )

    def with_fallback(
        self, asked: pl.Series, known: Mask, k: int, exclude: _Exclude, pool: Codes | None, candidates: Source | None
    ) -> pl.DataFrame:
        """For users of whom some are not in the model, and bring no history."""
        model, data, excluded, lists = self.model, self.model.data, _excluded(exclude), None
        offered = None if candidates is None else read_pairs(candidates, what="the candidates")
        if known.any():
            if known.sum() < len(data.users):
                model.require_independent_lists()
            *left_out, allowed = (
                None if pairs is None else (data.users.codes(pairs["user"]), data.items.codes(pairs["item"]))
                for pairs in (*excluded, offered)
            )
            codes = data.users.codes(asked.filter(known))
            lists = model.labelled(model.rank_with(k, codes, cast(list[Pairs], left_out), pool, allowed))
        return self._completed(lists, asked, ~known, k, excluded, pool, offered)

    def _completed(
        self,
        lists: pl.DataFrame | None,
        asked: pl.Series,
        cold: Mask,
        k: int,
        excluded: list[pl.DataFrame],
        pool: Codes | None,
        offered: pl.DataFrame | None,
    ) -> pl.DataFrame:
        """The others' `lists` and the fallback's for the `cold` users, in the order asked."""
        model, asked = self.model, self._as_answered(asked)
        cohort = Cohort.of(model.data, Ids(asked.filter(cold).sort()))
        new_items = pool is not None and not model.data.item_counts[pool].any()  # Nothing among them is selling.
        by_average = (
            new_items
            and isinstance(model.root.scorer, Embeddings)
            and all(step.serves_visitors for step in self._steps)
        )
        scorer = self._visitors(cohort) if by_average else self._fallback.scorer(cohort)
        ranked = rank(
            scorer,
            model.policy if model.serves_one_user else None,
            cohort,
            _request(cohort, k, excluded, pool, offered),
        )
        logging.getLogger("evenhand").log(
            logging.WARNING if len(asked) > 1 else logging.INFO,
            f"The model knows nothing of {cold.sum():,} of the {len(asked):,} users asked for, such as "
            f"{asked.filter(cold)[0]!r}. Their lists are a fallback: what is selling now.",
        )
        parts = [labelled(ranked, cohort).with_columns(fallback=True)]
        if lists is not None:
            parts.append(lists.with_columns(pl.col("user").cast(asked.dtype), fallback=False))
        return _in_order(asked, parts)

    def rerank(self, scores: Source, k: int, exclude: _Exclude) -> pl.DataFrame:
        if (lists := self._one_reranked(scores, k, exclude)) is not None:
            return lists
        table, excluded = read_scores(scores), _excluded(exclude)
        self.model.data.items.require_overlap(table["item"], "the scores", "the model")
        self._check_items(table, "the scores")

        def serve(cohort: Cohort, codes: Codes | None) -> tuple[Scorer, Request]:
            values = code_pairs(table, cohort.users, cohort.items, "score")
            for step in self._steps:
                values = step.rescored(values, codes, cohort)
            return TableScorer(values), _request(cohort, k, excluded, None, None)

        asked = table["user"].unique(maintain_order=True)
        return self._lists(asked, self.model.data.users.codes(asked) >= 0, serve, table.clear())

    def _one_visitor(self, user: Any, k: int, history: Any) -> pl.DataFrame | None:
        """A short cut for a clean request. Any other gets None, and goes the way that has the checks."""
        model, data = self.model, self.model.data
        if type(history) is not list or type(user) not in (int, str) or not isinstance(model.scorer, FactorScorer):
            return None
        if not history or (len(history) > _FEW_TEXT_IDS and type(history[0]) is str):
            return None
        asked, items = self._as_answered(user_ids(user)), sorted(set(map(data.items.code, history)))
        if model.policy is not None or (items and items[0] < 0) or data.users.codes(asked)[0] >= 0:
            return None
        seen = np.array(items, np.int32)
        row = csr_array(
            (np.ones(len(seen), np.float32), seen, np.array((0, len(seen)), np.int32)), (1, len(data.items))
        )
        cohort = Cohort.of(data, Ids(asked), row)
        scorer = cast(FactorScorer, self._visitors(cohort))
        return model.one_user.table(asked, *top_k_of_one(scorer, 0, cohort.blocked.indices, k))

    def _one_reranked(self, table: Any, k: int, exclude: _Exclude) -> pl.DataFrame | None:
        """As `_one_visitor`, for the scores of one known user."""
        model, one = self.model, self.model.one_user
        if model.policy is not None or not isinstance(table, pl.DataFrame) or table.columns not in _OUR_COLUMNS:
            return None
        users, items, scores = (table.get_column(name) for name in ("user", "item", "score"))
        if (
            not 0 < len(table) <= _FEW_SCORES
            or not scores.dtype.is_float()
            or items.dtype != model.data.items.labels.dtype
        ):
            return None
        user, codes, values = one.code(users[0]), model.data.items.codes(items), scores.cast(pl.Float32).to_numpy()
        distinct = len(set(users.to_list())) == 1 and len({-1, *codes.tolist()}) > len(codes)
        if user < 0 or not distinct or not np.isfinite(values).all():
            return None
        for step in self._steps:
            values = step.of_known(values, np.full(len(codes), user, np.int32), codes)
        return one.table(user, *best_of_one(codes, values.copy(), one.seen(user, exclude), k))

    def _as_answered(self, asked: pl.Series) -> pl.Series:
        """Integer ids in the type that other requests answer in, where they fit it."""
        dtype = self.model.data.users.labels.dtype
        narrowed = asked.cast(dtype, strict=False) if asked.dtype.is_integer() and dtype.is_integer() else asked
        return asked if narrowed.has_nulls() else narrowed

    def _lists(self, asked: pl.Series, known: Mask, serve: _Serve, history: pl.DataFrame) -> pl.DataFrame:
        model, data = self.model, self.model.data
        model.require_independent_lists()
        if not len(asked):
            return model.recommend([])
        asked, parts = self._as_answered(asked), []
        for are_known in np.unique(known):
            users = Ids(asked.filter(known == are_known).sort())
            codes = data.users.codes(users.labels) if are_known else None
            cohort = (
                Cohort.of(data, users, code_pairs(history, users, data.items))
                if codes is None
                else Cohort.of_known(data, codes)
            )
            scorer, request = serve(cohort, codes)
            lists = labelled(rank(scorer, model.policy, cohort, request), cohort)
            parts.append(lists if lists["user"].dtype == asked.dtype else lists.cast({"user": asked.dtype}))
        return _in_order(asked, parts)

    def _visitors(self, cohort: Cohort) -> Scorer:
        root, history = self.model.root, cohort.train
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
            scorer = step.for_visitors(scorer, cohort)
        return scorer

    def _check_items(self, pairs: pl.DataFrame, what: str) -> None:
        unknown = self.model.data.items.codes(pairs["item"]) < 0
        if unknown.any():
            logging.getLogger("evenhand").warning(
                f"Passed over {unknown.sum():,} of {len(pairs):,} rows of {what}: the model does not know their item "
                f"(such as {pairs['item'].filter(unknown)[0]!r}). Give it later items with `evenhand update`."
            )

    @cached_property
    def _steps(self) -> list[Step]:
        return steps_of(self.model)

    @cached_property
    def _fallback(self) -> Fallback:
        return Fallback.of(self.model)

    @cached_property
    def _trainer(self) -> Trainer:
        trainer: Trainer = self.model.root.recipe.build()
        return trainer

    @cached_property
    def _average_user(self) -> Floats:
        scorer = self.model.root.scorer
        assert isinstance(scorer, Embeddings)
        return scorer.vectors[0].mean(axis=0, dtype=np.float64).astype(np.float32)  # type: ignore[no-any-return]


def _asked_with_history(users: Any, history: Any, rule: EventRule) -> tuple[pl.Series, Log]:
    asked = None if users is None else user_ids(users)
    is_table = as_file(history) or isinstance(history, Mapping) or hasattr(history, "columns")
    is_records = isinstance(history, list) and history and isinstance(history[0], Mapping)
    if not is_table and not is_records:
        if asked is None or len(asked) != 1:
            raise InputError("A plain list of items is the history of one user: name them, or give a user, item table.")
        return asked, Log(pairs_of_one(asked, history, "the history"))
    log = read_more(history, rule, "the history", times=False)
    named = pl.concat([rows["user"] for rows in (log.positives, log.rejected) if rows is not None])
    if asked is None:
        return named.unique(maintain_order=True), log
    Ids(asked.sort()).require_overlap(named, "the history", "the users asked for")
    return asked, log


def _request(
    cohort: Cohort, k: int, excluded: list[pl.DataFrame], pool: Codes | None, offered: pl.DataFrame | None
) -> Request:
    seen = union(cohort.blocked, *(_rows(pairs, cohort) for pairs in excluded))
    return Request.everyone(seen, k, pool, None if offered is None else _rows(offered, cohort))


def _in_order(asked: pl.Series, parts: list[pl.DataFrame]) -> pl.DataFrame:
    return parts[0] if len(asked) == 1 else asked.to_frame().join(pl.concat(parts), "user", maintain_order="left_right")


def _excluded(exclude: _Exclude) -> list[pl.DataFrame]:
    return [read_pairs(source, what="the excluded pairs") for source in each(exclude)]


def _rows(pairs: pl.DataFrame, cohort: Cohort) -> csr_array:
    return code_pairs(pairs, cohort.users, cohort.items)
