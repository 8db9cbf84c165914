"""Matrix factorisation by Bayesian personalised ranking.

The `implicit` library's version draws negatives by popularity, not uniformly as published, and its threads race, so
one seed gives different models. This one is the published method, and repeats exactly.
"""

from typing import Any, ClassVar

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes, Floats, scramble, summing_kernel
from evenhand.auditing.grader import Grader
from evenhand.data.dataset import Dataset
from evenhand.data.pairs import position, row_codes
from evenhand.limits import check_memory
from evenhand.models.model import Model
from evenhand.models.trainer import Trainer
from evenhand.progress import track
from evenhand.ranking.scorers import FactorScorer

_CHECK_EVERY = 10


class BPR(Trainer):
    name: ClassVar[str] = "bpr"
    purpose: ClassVar[str] = "Matrix factorisation that learns to rank a user's items above random others."
    source: ClassVar[str] = "Rendle, Freudenthaler, Gantner and Schmidt-Thieme, UAI 2009"

    factors: int = Field(64, ge=1, le=2048, description="Dimensions.")
    learning_rate: float = Field(0.05, gt=0, le=10, description="Step size.")
    regularization: float = Field(0.01, ge=0, le=10, description="Weight decay of the vectors in each step.")
    epochs: int = Field(150, ge=1, le=100_000, description="The most passes; validation data picks the best.")
    patience: int = Field(40, ge=1, description="Epochs without a better validation NDCG before stopping.")

    def learn(self, data: Dataset, valid: csr_array | None) -> Model:
        check_memory(8 * sum(data.shape) * self.factors, "training BPR")
        random, train = np.random.default_rng(self.seed), data.train
        users, items = (
            random.standard_normal((len(counts), self.factors), np.float32) * np.float32(0.01) * (counts > 0)[:, None]
            for counts in (data.user_counts, data.item_counts)
        )
        pairs = row_codes(train), train.indptr, train.indices, np.flatnonzero(data.item_counts).astype(np.int32)
        grader = None if valid is None else Grader.of(data, valid)
        best, best_epoch, best_ndcg, history = None, self.epochs, -1.0, list[dict[str, Any]]()
        for epoch in track(range(1, self.epochs + 1), "Training BPR"):
            _epoch(users, items, *pairs, self.learning_rate, self.regularization, self.seed, epoch)
            if grader is not None and (epoch % _CHECK_EVERY == 0 or epoch == self.epochs):
                scorer = FactorScorer(users.copy(), items.copy())
                history.append({"epoch": epoch, "ndcg": grader.ndcg(scorer)})
                if history[-1]["ndcg"] > best_ndcg:
                    best, best_epoch, best_ndcg = scorer, epoch, history[-1]["ndcg"]
                elif epoch - best_epoch >= self.patience:
                    break
        return self.with_settings(epochs=best_epoch).model(data, best or FactorScorer(users, items), history=history)


@summing_kernel
def _epoch(
    users: Floats,
    items: Floats,
    rows: Codes,
    indptr: Array,
    liked: Array,
    warm: Codes,
    rate: float,
    decay: float,
    seed: int,
    epoch: int,
) -> None:
    kept = np.float32(1 - rate * decay)
    for step in range(len(rows)):
        pair = scramble(seed, 2 * epoch, step) % np.uint64(len(rows))
        user, better = rows[pair], liked[pair]
        worse = warm[scramble(seed, 2 * epoch + 1, step) % np.uint64(len(warm))]
        if position(indptr, liked, user, worse) >= 0:
            continue  # Not drawn again, so that a user who has seen everything cannot stall training.
        lead = np.float32(0)
        for d in range(users.shape[1]):
            lead += users[user, d] * (items[better, d] - items[worse, d])
        push = np.float32(rate / (1 + np.exp(lead)))
        taste, up, down = users[user], items[better], items[worse]
        for d in range(len(taste)):
            old = taste[d]
            taste[d] = kept * old + push * (up[d] - down[d])
            up[d] = kept * up[d] + push * old
            down[d] = kept * down[d] - push * old
