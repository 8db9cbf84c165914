"""Weighted matrix factorisation for implicit feedback, solved by the `implicit` library."""

from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array, csr_matrix

from evenhand.arrays import Array, Doubles, Floats, summing_kernel
from evenhand.auditing.grader import Grader
from evenhand.data.dataset import Dataset
from evenhand.data.growth import Growth
from evenhand.errors import InputError
from evenhand.limits import check_memory
from evenhand.models.model import Model
from evenhand.models.trainer import Trainer
from evenhand.progress import track
from evenhand.ranking.scorers import FactorScorer
from evenhand.threads import one_blas_thread, spans, worker_count

_STEPS = {"regularization": 2.5, "alpha": 2.5, "factors": 2}
_CELLS_AT_ONCE = 1 << 18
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
        scorer = model.scorer
        assert isinstance(scorer, FactorScorer)
        return self._least_squares(history, scorer.item_factors, scorer.item_gram)

    def extend(self, model: Model, growth: Growth) -> Model:
        """Users and items with new interactions get their exact solution, the other side held still."""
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
            own[rows] = self._least_squares(pairs[rows], others, (others.T @ others).astype(np.float64))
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
        from implicit.cpu.als import AlternatingLeastSquares
        from implicit.recommender_base import ModelFitError

        check_memory(8 * sum(train.shape) * (self.factors or 0) + 24 * train.nnz, "training ALS")
        steps = track(range(self.iterations), "Training ALS")
        with one_blas_thread():
            solver = AlternatingLeastSquares(
                self.factors,
                self.regularization,
                self.alpha,
                iterations=self.iterations,
                num_threads=worker_count(),
                random_state=self.seed,
            )
            try:
                solver.fit(csr_matrix(train), show_progress=False, callback=lambda *_: next(steps))
            except ModelFitError as error:
                raise InputError(
                    "ALS gave factors that are not finite. Lower alpha, or raise regularization."
                ) from error
        next(steps, None)
        return FactorScorer(solver.user_factors, solver.item_factors)

    def _least_squares(self, pairs: csr_array, others: Floats, gram: Doubles) -> Floats:
        assert self.alpha is not None
        assert self.regularization is not None
        width = others.shape[1]
        vectors, penalised = np.empty((pairs.shape[0], width), np.float32), gram + self.regularization * np.eye(width)
        for rows in spans(len(vectors), 1 + _CELLS_AT_ONCE // width**2):
            outer, sums = _moments(pairs.indptr[rows.start : rows.stop + 1], pairs.indices, others)
            vectors[rows] = np.linalg.solve(penalised + (self.alpha - 1) * outer, self.alpha * sums[..., None])[..., 0]
        return vectors


@summing_kernel
def _moments(indptr: Array, indices: Array, others: Floats) -> tuple[Doubles, Doubles]:
    """For each row, the sum of its vectors' outer products, and of the vectors."""
    n, width = len(indptr) - 1, others.shape[1]
    outer, sums = np.zeros((n, width, width)), np.zeros((n, width))
    for row in range(n):
        for pair in range(indptr[row], indptr[row + 1]):
            vector = others[indices[pair]]
            for first in range(width):
                value, line = np.float64(vector[first]), outer[row, first]
                sums[row, first] += value
                for second in range(width):
                    line[second] += value * vector[second]
    return outer, sums
