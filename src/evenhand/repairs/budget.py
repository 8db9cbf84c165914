"""The search that all repairs share: the strongest setting whose loss on validation data is within the budget."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Codes, Doubles, Mask
from evenhand.auditing.grader import Grader
from evenhand.auditing.sums import ndcg_of_ranks
from evenhand.data.pairs import keep_pairs, positions, row_codes, union
from evenhand.errors import InputError
from evenhand.models.model import Trial
from evenhand.progress import track
from evenhand.ranking.engine import Ranked, Request, rank, top_k
from evenhand.repairs.scene import Outcome, Scene

SAFETY = 2.0
"""Standard errors added to a loss. Later data differs from validation data by √2 of them, so this is one-sided 92%."""
_POOL_SPREAD = 6.0
"""Another pool of n new items may lose more by this over √n, as a share of the loss: its items are a sample too."""
MOST_USERS = 100_000
_GRID, _HALVINGS = 8, 4


def sample_draws(n_users: int, seed: int) -> Doubles:
    """A sample is the users whose draw is under its share, so samples with one seed lie within each other."""
    return np.random.default_rng(seed).random(n_users)


@dataclass(frozen=True, eq=False)
class Judge:
    """Grades a repair's lists on validation data, against the base model's."""

    scene: Scene
    """The scene of the validation data: for new items, with the validation items as its pool."""
    grader: Grader
    request: Request

    @classmethod
    def of(cls, scene: Scene, valid: csr_array, *, sample_seed: int | None = None) -> Self:
        """With a seed, very many users are judged by a sample, for methods whose lists do not depend on each other."""
        data = scene.data
        if scene.cold:
            items = np.unique(valid.indices).astype(np.int32)
            scene = replace(scene, pool=items[data.item_counts[items] == 0])
            if not len(scene.request.items):
                raise InputError("The pool holds new items, so the validation data must hold other new items.")
        if scene.seen is not None and (both := scene.seen.multiply(valid)).nnz:
            scene = replace(scene, seen=scene.seen - both)
        users = scene.request.users
        if sample_seed is not None and len(users) > MOST_USERS:
            share = MOST_USERS / max(int(np.count_nonzero(np.diff(valid.indptr))), MOST_USERS)
            draws = sample_draws(len(users), sample_seed)
            chosen = draws < np.where(np.diff(valid.indptr) > 0, share, MOST_USERS / len(users))
            users, valid = users[chosen], keep_pairs(valid, chosen[row_codes(valid)])
        grader = Grader.of(data, valid, k=scene.k, mdg_depth=scene.mdg_depth, seen=scene.seen, pool=scene.pool)
        if not grader.graded.any():
            raise InputError("No validation pair has an item of the pool, so the repair's cost cannot be measured.")
        return cls(scene, grader, replace(grader.request, users=users))

    @cached_property
    def base_lists(self) -> Ranked:
        return self.lists(Outcome(self.scene.model.scorer))

    @cached_property
    def base_ndcg(self) -> Doubles:
        """Each user's."""
        return self.grader.accuracy(self.base_lists)

    def lists(self, outcome: Outcome) -> Ranked:
        known, users = outcome.lists, self.request.users
        if known is not None and known.items.shape[1] >= self.request.k:
            return Ranked(users, known.items[users], known.scores[users]).cut(self.request.k)
        return rank(outcome.scorer, outcome.policy, self.scene.data, self.request)

    def loss(self, ndcg: Doubles, among: Mask | None = None) -> tuple[float, float]:
        """The share of the base NDCG that is lost, and its standard error, paired by user."""
        users = self.grader.graded if among is None else self.grader.graded & among
        return _lost(self.base_ndcg[users], ndcg[users])

    def trial(
        self,
        strength: float,
        outcome: Outcome | None = None,
        protected: Mask | None = None,
        budget: float | None = None,
    ) -> Trial:
        """Of the base model where there is no `outcome`. The `protected` users must keep the budget by themselves."""
        lists = self.base_lists if outcome is None else self.lists(outcome)
        ndcg = self.grader.accuracy(lists)
        loss, error = self.loss(ndcg)
        expected = loss if outcome is None or outcome.least_loss is None else max(loss, outcome.least_loss)
        # It costs another ranking, which a trial that has broken the budget already does not need.
        if outcome is not None and not self.scene.cold and (budget is None or self.bound(loss, error) <= budget):
            expected = max(expected, self._loss_later(outcome, loss))
        if protected is not None:
            theirs, their_error = self.loss(ndcg, protected)
            # A small group's own figure is mostly noise, so it is trusted only as far as groups plausibly differ.
            plausible = (abs(loss) / 2 + 0.005) ** 2
            expected += max(theirs - loss, 0) * plausible / (plausible + max(their_error**2 - error**2, 0))
        return Trial(strength, loss, error, self.bound(expected, error), self.grader.values(lists))

    def bound(self, loss: float, error: float) -> float:
        """The loss with its safety margin."""
        margin = SAFETY * error
        if self.scene.cold:
            margin += max(loss, 0) * min(1, _POOL_SPREAD / np.sqrt(len(self.scene.request.items)))
        return float(loss + margin)

    def _loss_later(self, outcome: Outcome, loss: float) -> float:
        if outcome.policy is None:
            return _lost(self.base_ndcg_later, self.ndcg_later(outcome))[0]
        # A policy has no score to rank a pair by. Taking out half of the items shows half of the effect.
        return 2 * _lost(self._base_ndcg_by_halves, self._ndcg_by_halves(outcome))[0] - loss

    @cached_property
    def _base_ndcg_by_halves(self) -> Doubles:
        return self._ndcg_by_halves(Outcome(self.scene.model.scorer))

    def _ndcg_by_halves(self, outcome: Outcome) -> Doubles:
        """Each half of the validation pairs is graded with the other half counted as seen."""
        valid, ndcg = self.grader.shard.test, np.zeros_like(self.base_ndcg)
        for half in (0, 1):
            seen = union(self.request.seen, keep_pairs(valid, np.arange(valid.nnz) % 2 == half))
            ndcg += self.grader.accuracy(
                rank(outcome.scorer, outcome.policy, self.scene.data, replace(self.request, seen=seen))
            )
        return ndcg

    @cached_property
    def base_ndcg_later(self) -> Doubles:
        return self.ndcg_later(Outcome(self.scene.model.scorer))

    def ndcg_later(self, outcome: Outcome) -> Doubles:
        """NDCG as it will be once the validation items count as seen: each is ranked with the others taken out.

        The places that they free go to the next in line, which in a repaired model are the items that it favours. So
        the plain loss on validation data is too low, on dense data by as much as half the usual budget.
        """
        valid, k = self.grader.shard.test, self.scene.k
        users = np.flatnonzero(self.grader.graded).astype(np.int32)
        rivals = self._without_valid(outcome, users)
        rows, scores = row_codes(valid[users]), outcome.scorer.pairs(row_codes(valid), valid.indices)
        ranks = np.where(np.isfinite(scores), 1, k + 1)
        for items, theirs in zip(rivals.items.T, rivals.scores.T, strict=True):
            ranks += (theirs[rows] > scores) | ((theirs[rows] == scores) & (items[rows] < valid.indices))
        return ndcg_of_ranks(ranks.astype(np.int32), valid, k)

    def _without_valid(self, outcome: Outcome, users: Codes) -> Ranked:
        """The top k that are not validation items: from the outcome's own lists, for whom those are deep enough."""
        valid, k, known = self.grader.shard.test, self.scene.k, outcome.lists
        request = replace(self.request, k=k, users=users, seen=union(self.request.seen, valid))
        if known is None or known.items.shape[1] <= k:
            return top_k(outcome.scorer, request)
        items, scores = known.items[users], known.scores[users]
        held = positions(valid, np.repeat(users, items.shape[1]), items.ravel()).reshape(items.shape) >= 0
        order = np.argsort(held, axis=1, kind="stable")[:, :k]
        rivals = Ranked(users, np.take_along_axis(items, order, 1), np.take_along_axis(scores, order, 1))
        short = (~held).sum(axis=1) < k
        if short.any():
            again = top_k(outcome.scorer, replace(request, users=users[short]))
            rivals.items[short], rivals.scores[short] = again.items, again.scores
        return rivals


def _lost(before: Doubles, after: Doubles) -> tuple[float, float]:
    if not before.any():
        return 0.0, 0.0
    kept = after.sum() / before.sum()
    return float(1 - kept), float(np.sqrt(((after - kept * before) ** 2).sum()) / before.sum())


def strongest_within(max_loss: float, judge: Judge, trial: Callable[[float], Trial]) -> tuple[float, list[Trial]]:
    """The strength, and the curve that was walked.

    It climbs until the budget is first broken and then narrows down, so a lucky dip further up is not taken. But
    a first step that fails by its margin alone says little of where the curve is going, so then it tries the second.
    """
    if not judge.base_ndcg.any():
        raise InputError(
            "The model has no hit on the validation data, so a share of its accuracy means nothing. "
            "Give more validation data, or choose a --strength."
        )
    curve = [judge.trial(0.0)]
    within, beyond, halvings = 0.0, None, 0
    for _ in track(range(_GRID + _HALVINGS), "Searching within the budget"):
        strength = within + 1 / _GRID if beyond is None else (within + beyond) / 2
        halvings += beyond is not None
        curve.append(trial(strength))
        if len(curve) == 2 and curve[-1].loss <= max_loss < curve[-1].bound:
            curve.append(trial(2 * strength))
        if curve[-1].bound <= max_loss:
            within = curve[-1].strength
        else:
            beyond = strength
        if within == 1 or halvings == _HALVINGS:
            break
    if within == 0:
        logging.getLogger("evenhand").warning(
            f"No strength is safely within a loss of {max_loss:.1%}, so the lists stay as they were. The weakest "
            f"tried lost {curve[-1].loss:.1%} ± {SAFETY * curve[-1].error:.1%} on validation data, and needs "
            f"--max-loss {np.ceil(1000 * curve[-1].bound) / 1000:g}."
        )
    return within, sorted(curve, key=lambda point: point.strength)
