"""Weighted matrix factorisation for implicit feedback."""

from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from evenhand.arrays import Floats
from evenhand.auditing.grader import Grader
from evenhand.data.dataset import Dataset
from evenhand.data.growth import Growth
from evenhand.limits import check_memory
from evenhand.models.model import Model
from evenhand.models.trainer import Trainer
from evenhand.progress import track
from evenhand.ranking.scorers import FactorScorer

_STEPS = {"regularization": 2.5, "alpha": 2.5, "factors": 2}
_MOST_STEPS = 3
_WORTHWHILE = 1.005
"""A step must gain this much: smaller gains are mostly noise."""


class ALS(Trainer):
    """Settings left open start from the data's size and density, and are then searched on validation data."""

    name: ClassVar[str] = "als"
    purpose: ClassVar[str] = "Matrix factorisation by alternating least squares: fast, strong, and the default."
    source: ClassVar[str] = "Hu, Koren and Volinsky, ICDM 2008"

    factors: int | None = Field(None, ge=1, le=2048, description="Dimensions.")
    regularization: float | None = Field(None, gt=0, description="Weight of the vectors' squared lengths.")
    alpha: float | None = Field(None, gt=0, description="Weight of an interaction; every other pair has 1.")
    iterations: int = Field(10, ge=1, le=10_000, description="Passes over users and items.")

    def learn(self, data: Dataset, valid: csr_array | None) -> Model:
        open_settings = [name for name in _STEPS if getattr(self, name) is None]
        guess = self.first_guess(data)
        start = self.with_settings(**{name: guess[name] for name in open_settings})
        if valid is None or not open_settings:
            return start.model(data, start._solve(data.train))
        return start._searched(open_settings, Grader.of(data, valid))

    def user_vectors(self, model: Model, history: csr_array) -> Floats:
        from evenhand.models.least_squares import solved  # It imports Numba, here and below.

        scorer = model.scorer
        assert isinstance(scorer, FactorScorer)
        return solved(history, scorer.item_factors, scorer.item_gram, *self._weights)

    def extend(self, model: Model, growth: Growth) -> Model:
        """Users and items with new interactions get their exact solution, the other side held still."""
        from evenhand.models.least_squares import converged

        assert isinstance(model.scorer, FactorScorer)
        users, items = growth.carry("user", model.scorer.user_factors), growth.carry("item", model.scorer.item_factors)
        users[growth.carry("user", model.data.user_counts) == 0] = 0
        train, by_item = growth.after.train, growth.after.train.T.tocsr()
        changed_users, changed_items = (np.flatnonzero(growth.with_new_pairs(side)) for side in ("user", "item"))
        for own, others, pairs, rows in (
            (users, items, train, changed_users),
            (items, users, by_item, changed_items),
            (users, items, train, changed_users),
        ):
            own[rows] = converged(pairs[rows], others, *self._weights)
        return self.model(growth.after, FactorScorer(users, items), history=model.history)

    def first_guess(self, data: Dataset) -> dict[str, Any]:
        pairs = max(data.train.nnz, 1)
        density = pairs / max(int(np.count_nonzero(data.user_counts) * np.count_nonzero(data.item_counts)), 1)
        alpha = self.alpha or float(f"{np.clip(0.1 / density, 3, 40):.2g}")
        # The penalty wipes out every direction weaker than itself, so very little data needs a smaller one.
        regularization = float(f"{min(30 + alpha, 0.05 * alpha * np.sqrt(pairs)):.2g}")
        return {"factors": 32 if pairs < 100_000 else 64, "regularization": regularization, "alpha": alpha}

    def _searched(self, names: list[str], grader: Grader) -> Model:
        """Step each setting up, or else down, for as long as that helps."""
        history = []

        def fitted(trial: Self) -> tuple[FactorScorer, float]:
            scorer = trial._solve(grader.data.train)
            ndcg = grader.ndcg(scorer)
            history.append({**trial.model_dump(include=set(_STEPS)), "ndcg": ndcg})
            return scorer, ndcg

        best, (best_scorer, best_ndcg) = self, fitted(self)
        for name in track(names, "Choosing ALS settings"):
            start = best
            for step in (_STEPS[name], 1 / _STEPS[name]):
                for _ in range(1 if name == "factors" else _MOST_STEPS):
                    trial = best.with_settings(**{name: round(getattr(best, name) * step, 6)})
                    scorer, ndcg = fitted(trial)
                    if ndcg <= best_ndcg * _WORTHWHILE:
                        break
                    best, best_scorer, best_ndcg = trial, scorer, ndcg
                if best is not start:
                    break
        return best.model(grader.data, best_scorer, history=history)

    def _solve(self, train: csr_array) -> FactorScorer:
        from evenhand.models.least_squares import alternated

        assert self.factors is not None
        check_memory(16 * sum(train.shape) * self.factors + 8 * train.nnz, "training ALS")
        random = np.random.default_rng(self.seed)
        users, items = (random.random((n, self.factors), np.float32) * 0.01 for n in train.shape)
        return FactorScorer(*alternated(train, users, items, *self._weights, self.iterations))

    @property
    def _weights(self) -> tuple[float, float]:
        assert self.alpha is not None
        assert self.regularization is not None
        return self.alpha, self.regularization
