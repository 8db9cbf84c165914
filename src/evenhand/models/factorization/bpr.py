"""Matrix factorisation by Bayesian personalised ranking.

The `implicit` library's version draws negatives by popularity, not uniformly as published, and its threads race, so
one seed gives different models. This one is the published method, and repeats exactly.
"""

from typing import Any

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from evenhand.data.dataset import Dataset
from evenhand.evaluation.evaluator import Evaluator
from evenhand.limits import check_memory
from evenhand.models.trainer import Trainer
from evenhand.progress import track
from evenhand.ranking.scorers import FactorScorer
from evenhand.serving.model import Model

_CHECK_EVERY = 10


class BPR(Trainer):
    name = "bpr"
    purpose = "Matrix factorisation that learns to rank a user's items above random others."
    source = "Rendle, Freudenthaler, Gantner and Schmidt-Thieme, UAI 2009"

    factors: int = Field(64, ge=1, le=2048, description="Dimensions.")
    learning_rate: float = Field(0.05, gt=0, le=10, description="Step size.")
    regularization: float = Field(0.01, ge=0, le=10, description="Weight decay of the vectors in each step.")
    epochs: int = Field(150, ge=1, le=100_000, description="The most passes; validation data picks the best.")
    patience: int = Field(40, ge=1, description="Epochs without a better validation NDCG before stopping.")

    def learn(self, data: Dataset, valid: csr_array | None) -> Model:
        from evenhand.models.factorization.pairwise import Descent  # It imports Numba.

        check_memory(16 * sum(data.shape) * self.factors + 36 * data.train.nnz, "training BPR")
        random = np.random.default_rng(self.seed)
        users, items = (
            random.standard_normal((len(counts), self.factors), np.float32) * np.float32(0.01) * (counts > 0)[:, None]
            for counts in (data.user_counts, data.item_counts)
        )
        descent = Descent(data.train, users, items, self.seed)
        evaluator = None if valid is None else Evaluator.of(data, valid)
        best, best_epoch, best_ndcg, history = None, self.epochs, -1.0, list[dict[str, Any]]()
        for epoch in track(range(1, self.epochs + 1), "Training BPR"):
            descent.epoch(epoch, self.learning_rate, self.regularization)
            if evaluator is not None and (epoch % _CHECK_EVERY == 0 or epoch == self.epochs):
                scorer = FactorScorer(*descent.vectors)
                history.append({"epoch": epoch, "ndcg": evaluator.ndcg(scorer)})
                if history[-1]["ndcg"] > best_ndcg:
                    best, best_epoch, best_ndcg = scorer, epoch, history[-1]["ndcg"]
                elif epoch - best_epoch >= self.patience:
                    break
        scorer = best or FactorScorer(*descent.vectors)
        return self.with_settings(epochs=best_epoch).model(data, scorer, history=history)
