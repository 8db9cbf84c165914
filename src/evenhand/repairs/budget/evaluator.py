"""A repair's lists on one window of validation data, against the unrepaired model's."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes, Doubles, Floats, Mask
from evenhand.data.pairs import keep_pairs, positions, row_codes, union
from evenhand.data.splitting.held_out import HeldOut
from evenhand.data.user_subset import UserSubset
from evenhand.errors import InputError
from evenhand.evaluation.evaluator import Evaluator
from evenhand.evaluation.sums import accuracy_of_ranks, ndcg_and_exposure_by_item
from evenhand.ranking.engine import Ranked, Request, rank, top_k
from evenhand.ranking.scorers import Scorer
from evenhand.repairs.budget.margin import between_items
from evenhand.repairs.context import RepairContext, RepairResult
from evenhand.serving.fallback import Fallback

MOST_USERS = 100_000


def sample_draws(n_users: int, seed: int) -> Doubles:
    """A sample is the users whose draw is under its share, so samples with one seed lie within each other."""
    return np.random.default_rng(seed).random(n_users)


@dataclass(frozen=True, eq=False)
class BudgetEvaluator:
    """Its arrays of accuracy have a row for each graded user: the known ones, and then the cold ones."""

    context: RepairContext
    """The context of the validation data: for new items, with the validation items as its pool."""
    known: Evaluator
    request: Request
    cold: Evaluator | None
    """Of the users whom the model does not know."""
    metric: str
    independent_lists: bool

    @classmethod
    def of(
        cls, context: RepairContext, valid: HeldOut, *, metric: str = "ndcg", sample_seed: int | None = None
    ) -> Self:
        """With a seed, very many users are judged by a sample, for methods whose lists do not depend on each other."""
        data, pairs, cold_pairs = context.data, valid.pairs, valid.cold_pairs
        if context.cold:
            items = np.unique(pairs.indices).astype(np.int32)
            context, cold_pairs = replace(context, pool=items[data.item_counts[items] == 0]), None
            if not len(context.request.items):
                raise InputError("The pool holds new items, so the validation data must hold other new items.")
        if context.seen is not None and (both := context.seen.multiply(pairs.sign())).nnz:
            context = replace(context, seen=union(data.blocked, context.seen - both))
        users = context.request.users
        if sample_seed is not None and len(users) > MOST_USERS:
            share = MOST_USERS / max(int(np.count_nonzero(np.diff(pairs.indptr))), MOST_USERS)
            draws = sample_draws(len(users), sample_seed)
            chosen = draws < np.where(np.diff(pairs.indptr) > 0, share, MOST_USERS / len(users))
            users, pairs = users[chosen], keep_pairs(pairs, chosen[row_codes(pairs)])
            if cold_pairs is not None:
                cold_pairs = keep_pairs(
                    cold_pairs, (sample_draws(cold_pairs.shape[0], sample_seed) < share)[row_codes(cold_pairs)]
                )
        known = Evaluator.of(
            data, pairs, k=context.k, mdg_depth=context.mdg_depth, seen=context.seen, pool=context.pool
        )
        cold = None
        if valid.cold_users is not None and cold_pairs is not None:
            cold = Evaluator.of(UserSubset.of(data, valid.cold_users), cold_pairs, k=context.k, pool=context.pool)
        evaluator = cls(context, known, replace(known.request, users=users), cold, metric, sample_seed is not None)
        if not len(evaluator.user_ids):
            raise InputError("No validation pair has an item of the pool, so the repair's cost cannot be measured.")
        return evaluator

    @cached_property
    def user_ids(self) -> pl.Series:
        """As text."""
        evaluators = [self.known] if self.cold is None else [self.known, self.cold]
        return pl.concat(
            [evaluator.data.users.labels.filter(evaluator.graded).cast(pl.String) for evaluator in evaluators]
        )

    def rows_of(self, users: Mask) -> Mask:
        """A mask of the model's users as one of the rows."""
        known = users[self.known.graded]
        return np.pad(known, (0, len(self.user_ids) - len(known)))

    @property
    def light_users(self) -> Mask:
        counts = self.context.data.user_counts
        return np.asarray((counts > 0) & (counts <= self.known.catalogue.light_up_to))

    @cached_property
    def base_lists(self) -> Ranked:
        """Before any repair, so that repairs of repairs share one budget."""
        self._unrepaired.scorer.among(self.request.items).keep_candidates()
        return self.lists(self._unrepaired)

    @cached_property
    def base_ndcg(self) -> Doubles:
        """Of each user of the model."""
        return self.known.accuracy(self.base_lists)

    @cached_property
    def base_accuracy(self) -> Doubles:
        return self._rows(self.base_lists, self._of_cold_users(self._unrepaired, repaired=False))

    @cached_property
    def base_accuracy_later(self) -> Doubles:
        return self.accuracy_later(self._unrepaired)

    def lists(self, result: RepairResult) -> Ranked:
        known, users = result.lists, self.request.users
        if known is not None and known.items.shape[1] >= self.request.k:
            return Ranked(users, known.items[users], known.scores[users]).cut(self.request.k)
        return rank(result.scorer, result.policy, self.context.data, self.request)

    def accuracy(self, lists: Ranked, result: RepairResult) -> Doubles:
        """Of the result's `lists`, and of its fallback for the cold users."""
        return self._rows(lists, self._of_cold_users(result, repaired=True))

    def error_over_items(self, lists: Ranked) -> float:
        """The standard error of the loss, where the pool's items are a sample of the pools to come."""
        known = self.known
        (before, shown_before), (after, shown_after) = (
            ndcg_and_exposure_by_item(known.rows(each), known.shard.test, self.context.k)
            for each in (self.base_lists, lists)
        )
        return between_items(after - before, shown_after - shown_before) / max(float(before.sum()), 1e-12)

    def accuracy_later(self, result: RepairResult) -> Doubles:
        """Of the known users, once the validation items count as seen: each is ranked with the others taken out.

        The places that they free go to the next in line, which in a repaired model are the items that it favours. So
        the plain loss on validation data is too low, on dense data by as much as half the usual budget.
        """
        valid, k = self.known.shard.test, self.context.k
        users = np.flatnonzero(self.known.graded).astype(np.int32)
        rivals = self._without_valid(result, users)
        rows = row_codes(valid[users])

        def ranks_among(scorer: Scorer, others: Codes, their_scores: Floats) -> Array:
            scores = scorer.pairs(row_codes(valid), valid.indices)
            ranks = np.where(np.isfinite(scores), 1, k + 1)
            for items, theirs in zip(others.T, their_scores.T, strict=True):
                ranks += (theirs[rows] > scores) | ((theirs[rows] == scores) & (items[rows] < valid.indices))
            return ranks

        ranks = ranks_among(result.scorer, rivals.items, rivals.scores)
        if result.policy is not None:  # It only reorders: a listed pair takes its place among the best k − 1 others.
            base, others = result.scorer.unchanged, rivals.items[:, : k - 1]
            scores = base.pairs(np.repeat(users, others.shape[1]), np.maximum(others, 0).ravel()).reshape(others.shape)
            ranks = np.where(ranks <= k, ranks_among(base, others, np.where(others < 0, -np.inf, scores)), ranks)
        return accuracy_of_ranks(ranks.astype(np.int32), valid, k, self.metric)[users]

    @cached_property
    def base_accuracy_by_halves(self) -> Doubles:
        return self.accuracy_by_halves(self._unrepaired)

    def accuracy_by_halves(self, result: RepairResult) -> Doubles:
        """Of the known users: each half of the validation pairs is graded with the other half counted as seen."""
        valid, total = self.known.shard.test, np.zeros_like(self.base_ndcg)
        for half in (0, 1):
            seen = union(self.request.seen, keep_pairs(valid, np.arange(valid.nnz) % 2 == half))
            lists = rank(result.scorer, result.policy, self.context.data, replace(self.request, seen=seen))
            total += self.known.accuracy(lists, self.metric)
        return total[self.known.graded]

    @property
    def _unrepaired(self) -> RepairResult:
        return RepairResult(self.context.model.unrepaired.scorer)

    def _rows(self, lists: Ranked, of_cold_users: Doubles) -> Doubles:
        return np.append(self.known.accuracy(lists, self.metric)[self.known.graded], of_cold_users)

    def _of_cold_users(self, result: RepairResult, *, repaired: bool) -> Doubles:
        if (evaluator := self.cold) is None:
            return np.zeros(0)
        fallback = self._fallback.followed_by(result.stage) if repaired else replace(self._fallback, stages=())
        request = replace(evaluator.request, users=np.flatnonzero(evaluator.graded).astype(np.int32))
        lists = rank(
            fallback.scorer(evaluator.data), result.policy if self.independent_lists else None, evaluator.data, request
        )
        return evaluator.accuracy(lists, self.metric)[evaluator.graded]

    @cached_property
    def _fallback(self) -> Fallback:
        return Fallback.of(self.context.model)

    def _without_valid(self, result: RepairResult, users: Codes) -> Ranked:
        """The top k that are not validation items: from the result's own lists, for whom those are deep enough."""
        valid: csr_array = self.known.shard.test
        k, known = self.context.k, result.lists
        request = replace(self.request, k=k, users=users, seen=union(self.request.seen, valid))
        if known is None or known.items.shape[1] <= k or result.policy is not None:
            return top_k(result.scorer, request)
        items, scores = known.items[users], known.scores[users]
        held = positions(valid, np.repeat(users, items.shape[1]), items.ravel()).reshape(items.shape) >= 0
        order = np.argsort(held, axis=1, kind="stable")[:, :k]
        rivals = Ranked(users, np.take_along_axis(items, order, 1), np.take_along_axis(scores, order, 1))
        short = (~held).sum(axis=1) < k
        if short.any():
            again = top_k(result.scorer, replace(request, users=users[short]))
            rivals.items[short], rivals.scores[short] = again.items, again.scores
        return rivals
