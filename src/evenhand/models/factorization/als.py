"""Weighted matrix factorisation for implicit feedback."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, Self

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from evenhand.arrays import Array, Floats
from evenhand.coordinate_search import by_factor, coordinate_search
from evenhand.data.dataset import Dataset
from evenhand.data.pairs import with_values
from evenhand.data.update import DatasetUpdate
from evenhand.evaluation.evaluator import Evaluator
from evenhand.limits import check_memory
from evenhand.models.trainer import Fold, Trainer
from evenhand.ranking.scorers import FactorScorer, dot_product
from evenhand.serving.model import Model

_STEPS = {
    "half_life": by_factor(2, 3),
    "regularization": by_factor(2.5, 3),
    "alpha": by_factor(2.5, 3),
    "factors": by_factor(2, 1),
}
_FIRST_HALF_LIVES = 1 / 16, 1 / 4
"""Of the log's length. Where neither helps, nothing fades."""
_LEAST_KEPT = 0.01
"""Of a pair's strength, however old it is: a user who returns after a year still has a taste."""
_LEAST_SCORE = 0.005
"""An interaction's target is 1."""
_LEAST_GAIN = 1.005
"""A step must gain this much: smaller gains are mostly noise."""


class ALS(Trainer):
    """A pair's confidence is alpha × log2(1 + its strength), the paper's logarithmic form; see `Dataset.strengths`.

    Settings left open start from the data's size and density, and are then searched on validation data.
    """

    name = "als"
    purpose = "Matrix factorisation by alternating least squares: fast, and one dot product for a vector index."
    source = "Hu, Koren and Volinsky, ICDM 2008"

    factors: int | None = Field(None, ge=1, le=2048, description="Dimensions.")
    regularization: float | None = Field(None, gt=0, description="Weight of the vectors' squared lengths.")
    alpha: float | None = Field(None, gt=0, description="Weight of an interaction; every other pair has 1.")
    half_life: float | None = Field(
        None, gt=0, description="Days after which an event counts half. Left open without validation data: never."
    )
    iterations: int = Field(10, ge=1, le=10_000, description="Passes over users and items.")

    def learn(self, data: Dataset, valid: csr_array | None) -> Model:
        if valid is None or not self._open_settings(data):
            start = self._guessed(data)
            return start.model(data, start._solve(data))
        return self.learn_folds([(data, valid)])[0]

    def user_vectors(self, model: Model, history: csr_array) -> Floats:
        from evenhand.models.factorization.least_squares import solved  # It imports Numba, here and below.

        scorer = dot_product(model.scorer)
        return solved(self._confidences(history, history.data), scorer.item_factors, scorer.item_gram, self._penalty)

    def extend(self, model: Model, update: DatasetUpdate) -> Model:
        """Users and items whose confidences change get their exact solution, the other side held still."""
        from evenhand.models.factorization.least_squares import converged

        before, after, scorer = model.data, update.after, dot_product(model.scorer)
        users, items = update.carry("user", scorer.user_factors), update.carry("item", scorer.item_factors)
        users[update.carry("user", before.user_counts) == 0] = 0
        by_user = self._confidences(after.train, self._strengths(after))
        aged = self.half_life is not None and after.events.days and after.events.period[1] > before.events.period[1]
        changed_users, changed_items = (
            np.flatnonzero(update.with_new_events(side) | bool(aged)) for side in ("user", "item")
        )
        for own, others, pairs, rows in (
            (users, items, by_user, changed_users),
            (items, users, by_user.T.tocsr(), changed_items),
            (users, items, by_user, changed_users),
        ):
            own[rows] = converged(pairs[rows], others, self._penalty)
        return self.model(after, FactorScorer(users, items), history=model.history)

    def first_guess(self, data: Dataset) -> dict[str, Any]:
        pairs = max(data.train.nnz, 1)
        density = pairs / max(int(np.count_nonzero(data.user_counts) * np.count_nonzero(data.item_counts)), 1)
        alpha = self.alpha or float(f"{np.clip(0.1 / density, 3, 40):.2g}")
        # The penalty wipes out every direction weaker than itself, so very little data needs a smaller one.
        regularization = float(f"{min(30 + alpha, 0.05 * alpha * np.sqrt(pairs)):.2g}")
        return {"factors": 32 if pairs < 100_000 else 64, "regularization": regularization, "alpha": alpha}

    def _open_settings(self, data: Dataset) -> list[str]:
        return [name for name in _STEPS if getattr(self, name) is None and (name != "half_life" or data.events.days)]

    def _guessed(self, data: Dataset) -> Self:
        return self.with_settings(
            **{name: value for name, value in self.first_guess(data).items() if getattr(self, name) is None}
        )

    def learn_folds(self, folds: Sequence[Fold]) -> list[Model]:
        """The open settings are searched for the highest mean NDCG of the folds."""
        evaluators, latest = [Evaluator.of(*fold) for fold in folds], folds[-1][0]
        best, best_ndcg, history = self._guessed(latest), -1.0, list[dict[str, Any]]()
        best_scorers: list[FactorScorer] = []

        def improves(settings: dict[str, Any]) -> bool:
            nonlocal best, best_scorers, best_ndcg
            trial = best.with_settings(**settings)
            scorers = [trial._solve(data) for data, _ in folds]
            if best_scorers and any(map(_has_collapsed, scorers)):
                return False
            ndcg = fmean(evaluator.ndcg(scorer) for evaluator, scorer in zip(evaluators, scorers, strict=True))
            history.append({**trial.model_dump(include=set(_STEPS)), "ndcg": ndcg})
            if better := ndcg > best_ndcg * _LEAST_GAIN:
                best, best_scorers, best_ndcg = trial, scorers, ndcg
            return better

        improves({})
        names, days = self._open_settings(latest), latest.events.days
        firsts = ({"half_life": float(f"{share * days:.3g}")} for share in _FIRST_HALF_LIVES)
        if "half_life" in names and not any(map(improves, firsts)):
            names.remove("half_life")
        coordinate_search(best.model_dump(include=set(names)), {name: _STEPS[name] for name in names}, improves)
        return [
            best.model(data, scorer, history=history) for (data, _), scorer in zip(folds, best_scorers, strict=True)
        ]

    def _solve(self, data: Dataset) -> FactorScorer:
        from evenhand.models.factorization.least_squares import alternated

        assert self.factors is not None
        check_memory(16 * sum(data.shape) * self.factors + 24 * data.train.nnz, "training ALS")
        random = np.random.default_rng(self.seed)
        users, items = (random.random((n, self.factors), np.float32) * 0.01 for n in data.shape)
        confidences = self._confidences(data.train, self._strengths(data))
        return FactorScorer(*alternated(confidences, users, items, self._penalty, self.iterations))

    def _strengths(self, data: Dataset) -> Array:
        lasting = data.strengths()
        return lasting if self.half_life is None else np.maximum(data.strengths(self.half_life), _LEAST_KEPT * lasting)

    def _confidences(self, pairs: csr_array, strengths: Array) -> csr_array:
        assert self.alpha is not None
        return with_values(pairs, (self.alpha * np.log2(1 + strengths)).astype(np.float32))

    @property
    def _penalty(self) -> float:
        assert self.regularization is not None
        return self.regularization


def _has_collapsed(scorer: FactorScorer) -> bool:
    """Under too large a penalty the solution is zero. What is left after some passes can rank, but not be updated."""
    users, items = (np.linalg.norm(side, axis=1).max() for side in scorer.vectors)
    return bool(users * items < _LEAST_SCORE)
