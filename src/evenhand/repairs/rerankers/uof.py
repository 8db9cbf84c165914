"""User-oriented fairness: the highest total score at which the user groups' mean F1 differ by at most ε.

The published programme reads the test labels. Here a label is a probability of a hit, fitted on validation data.
"""

import logging
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array, hstack

from evenhand.arrays import Array, Codes, Doubles, Floats
from evenhand.data.dataset import Dataset
from evenhand.data.pairs import positions
from evenhand.data.user_subset import UserSubset
from evenhand.errors import InputError
from evenhand.io.storage import stored
from evenhand.kernels.decorators import kernel
from evenhand.kernels.heap import EMPTY, drain, key_of, replace_worst
from evenhand.ranking.engine import Ranked, top_k
from evenhand.repairs.budget.search import Validation
from evenhand.repairs.context import PreparedRepair, RepairContext, RepairResult
from evenhand.repairs.repair import Repair
from evenhand.repairs.rerankers.groups import active_from
from evenhand.repairs.rerankers.policies import Reordering, relevance
from evenhand.repairs.rerankers.score_scales import Depth, score_range, shortlist_depth

_CELLS = 1_000_000
"""About how many shortlisted pairs the fit reads."""
_MISSES = 100_000
_LOG_RANGE, _BISECTIONS = 16.0, 20


class UOF(Repair):
    """The strength is the share of the gap in expected F1 that is closed, of what the shortlists allow."""

    name = "uof"
    purpose = "Narrows the accuracy gap between user groups, at the better-served groups' expense."
    source = "Li, Chen, Fu, Ge and Zhang, WWW 2021"
    exportable = False

    depth: Depth = None
    hit_odds: tuple[float, float, float] | None = Field(
        None, description="Log odds of a hit: constant, per log rank, per log(1 + history). Default: from `valid`."
    )
    group_odds: dict[str, float] = Field({}, description="What each user group adds to those. Default: from `valid`.")

    def tuned(self, context: RepairContext, validation: Validation | None) -> Self:
        if validation is None or self.hit_odds is not None:
            return self
        from sklearn.linear_model import LogisticRegression

        evaluator, data, depth = validation.last, context.data, shortlist_depth(self.depth, context.k)
        users = _sample(data, depth, self.seed)
        short = top_k(context.model.scorer, replace(evaluator.request, k=depth, users=users))
        rows, places = np.nonzero(short.items >= 0)
        hits = positions(evaluator.known.shard.test, users[rows], short.items[rows, places]) >= 0
        if hits.all() or not hits.any():  # Nothing tells the groups apart.
            return self.with_settings(hit_odds=(0.0, 0.0, 0.0))
        share = min(1, _MISSES / len(hits))  # Misses are many and alike, so a weighted sample of them will do.
        kept = hits | (np.random.default_rng(self.seed).random(len(hits)) < share)
        rows, places, hits = rows[kept], places[kept], hits[kept]
        features = np.column_stack([np.log1p(places), np.log1p(data.user_counts[users[rows]])])
        centre, groups = features.mean(axis=0), data.user_groups
        members = groups.of_labels(groups.labels, groups.names).members[users[rows]]
        fit = LogisticRegression(tol=1e-7, max_iter=300)
        fit.fit(hstack([csr_array(features - centre), members]), hits, np.where(hits, 1, 1 / share))
        gradients = fit.coef_[0]
        return self.with_settings(
            hit_odds=(fit.intercept_[0] - centre @ gradients[:2], min(gradients[0], 0.0), gradients[1]),
            group_odds=dict(zip(groups.names, gradients[2:].tolist(), strict=True)),
        )

    def prepare(self, context: RepairContext) -> PreparedRepair:
        if self.hit_odds is None:
            raise InputError("uof needs validation data (`valid`) to tell which users are better served.")
        base, data, depth = context.model.scorer, context.data, shortlist_depth(self.depth, context.k)
        labels, n_groups = data.user_groups.labels, len(data.user_groups) + 1  # Users without a group are the last.
        added = np.array([*(self.group_odds.get(name, 0.0) for name in data.user_groups.names), 0.0])
        constant, per_rank, per_history = self.hit_odds
        policy = Lagrangian(
            depth, context.k, labels, active_from(data), constant + added, per_rank, per_history, np.zeros(n_groups)
        )
        short = top_k(base, replace(context.request, k=depth, users=_sample(data, depth, self.seed)))
        counted = (short.items[:, 0] >= 0) & (labels[short.users] >= 0)
        users, scores, unit = short.users[counted], short.scores[counted], score_range(context)[1]
        sizes = np.bincount(labels[users], minlength=n_groups)
        if np.count_nonzero(sizes) < 2:
            if len(users):
                logging.getLogger("evenhand").warning("All the users are in one group, so uof changes no list.")
            return lambda strength: RepairResult(base)

        def mean_f1(multipliers: Doubles, among: Array) -> Doubles:
            rows = np.flatnonzero(among[labels[users]])
            places = np.empty((len(rows), min(context.k, scores.shape[1])), np.int32)
            groups, counts = labels[users[rows]], data.user_counts[users[rows]]
            f1 = replace(policy, multipliers=multipliers).solve(groups, counts, scores[rows], places)
            return np.bincount(groups, f1, n_groups) / np.maximum(sizes, 1)

        start = mean_f1(np.zeros(n_groups), sizes)
        lowest = max(start[sizes > 0].min(), mean_f1(np.full(n_groups, unit * np.exp(_LOG_RANGE)), sizes).max())

        def at(strength: float) -> RepairResult:
            # A hit is likelier at a higher rank, so no list can be improved: the gap closes from above.
            ceiling = lowest + (1 - strength) * (start.max() - lowest)
            above, exponent, step = start > ceiling + 1e-12, np.full(n_groups, _LOG_RANGE), _LOG_RANGE
            for _ in range(_BISECTIONS):
                exponent -= step * (mean_f1(unit * np.exp(exponent - step), above) <= ceiling)
                step /= 2
            return RepairResult(base, replace(policy, multipliers=above * unit * np.exp(exponent)))

        return at


def _sample(data: Dataset, depth: int, seed: int) -> Codes:
    """Of very many users, about as many from each group, so that a small group is measured as well as a large one."""
    labels = data.user_groups.labels + 1
    sizes = np.bincount(labels)
    each = max(100, _CELLS / depth / np.count_nonzero(sizes))
    return np.flatnonzero(np.random.default_rng(seed).random(len(labels)) * sizes[labels] < each).astype(np.int32)


@stored("uof")
@dataclass(frozen=True, eq=False)
class Lagrangian(Reordering):
    """With the constraint's multipliers fixed, users part: each takes the top k of score − multiplier × F1 added."""

    k: int
    labels: Codes
    active_from: int | None
    group_odds: Doubles
    per_rank: float
    per_history: float
    multipliers: Doubles

    def pick(self, data: Dataset, shortlists: Ranked, places: Codes) -> None:
        users, counts = shortlists.users, data.user_counts[shortlists.users]
        if isinstance(data, UserSubset):
            users = data.whole.users.codes(data.users.take(users))
        visitors = -1 if self.active_from is None else counts < self.active_from
        self.solve(np.where(users >= 0, self.labels[users], visitors), counts, shortlists.scores, places)

    def solve(self, groups: Array, counts: Array, scores: Floats, places: Codes) -> Doubles:
        """Fill `places` for users of these groups and history lengths, and give each one's expected F1."""
        by_user = np.exp(self.group_odds[groups] + self.per_history * np.log1p(counts))
        by_rank = np.arange(1.0, min(self.depth, scores.shape[1]) + 1) ** self.per_rank
        return _solve(scores, by_user, by_rank, self.multipliers[groups], self.k, places)


@kernel
def _solve(scores: Floats, by_user: Doubles, by_rank: Doubles, multipliers: Doubles, k: int, places: Codes) -> Doubles:
    f1, width = np.zeros(len(scores)), places.shape[1]
    heap, values = np.empty((1, width), np.int64), np.empty(places.shape, np.float32)
    hit, chosen = np.empty(len(by_rank)), np.zeros(len(by_rank), np.bool_)
    for row in range(len(scores)):
        size, expected = len(relevance(scores[row], len(by_rank))), 0.0
        for place in range(size):
            hit[place] = 1 - 1 / (1 + by_user[row] * by_rank[place])
            expected += hit[place]
        heap[:], per_hit = EMPTY, 2 / (k + expected)
        for place in range(size):
            key = key_of(scores[row, place] - multipliers[row] * per_hit * hit[place], place)
            if key > heap[0, 0]:
                replace_worst(heap, 0, width, key)
        drain(heap, places[row : row + 1], values[row : row + 1])
        for place in places[row, : min(k, size)]:
            chosen[place] = True
        rank = 0
        for place in range(size):  # The programme chooses a set, which is shown in score order.
            if chosen[place]:
                places[row, rank], chosen[place], rank = place, False, rank + 1
                f1[row] += per_hit * hit[place]
    return f1
