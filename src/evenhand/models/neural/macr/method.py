"""MACR: take off each score what the item would have scored whoever the user was."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from evenhand.arrays import Floats, Mask
from evenhand.data.dataset import Dataset
from evenhand.data.pairs import row_codes
from evenhand.models.neural.autodebias.flat_sample import flat_grader
from evenhand.models.neural.training import torch_session, train_epochs
from evenhand.models.neural.training.settings import (
    BatchSize,
    Epochs,
    LearningRate,
    Patience,
    ValidateEvery,
    open_epochs,
)
from evenhand.models.neural.training.trainer import Factors, NetworkTrainer, Regularization, centred
from evenhand.ranking.scorers import FactorScorer
from evenhand.serving.model import Model

if TYPE_CHECKING:
    import torch

    from evenhand.models.neural.macr.network import MacrNetwork

_REFERENCES = tuple(step / 4 for step in range(13))
_USUAL_REFERENCE = 1.5


@dataclass(frozen=True, eq=False)
class Branches:
    """A trained network: how well a user and an item match, and the sigmoid of what each predicts alone."""

    match: FactorScorer
    user_gates: Floats
    item_gates: Floats
    warm: Mask

    def scorer(self, c: float) -> FactorScorer:
        """(match − c) × item gate × user gate, less each user's mean."""
        users, items = self.match.vectors
        users = np.hstack([users, users.any(axis=1, keepdims=True).astype(np.float32)]) * self.user_gates[:, None]
        items = np.column_stack([items, np.full(len(items), -c, np.float32)]) * self.item_gates[:, None]
        return FactorScorer(users, centred(items, self.warm))


class MACR(NetworkTrainer):
    """The epoch is chosen on the factual model, and then `reference`, which needs no more training."""

    name: ClassVar[str] = "macr"
    purpose: ClassVar[str] = "Counterfactual matrix factorisation that takes off the direct effect of popularity."
    source: ClassVar[str] = "Wei, Feng, Chen, Wu, Yi and He, KDD 2021"
    usual_epochs: ClassVar[int] = 40

    reference: float | None = Field(
        None,
        ge=0,
        le=1e6,
        description="The paper's c, in mean matches of the training pairs. 0 takes nothing off. If open: searched on "
        f"validation data, or {_USUAL_REFERENCE:g} without.",
    )
    item_weight: float = Field(1.0, ge=0, le=1e6, description="Weight of the loss of the item's own branch (alpha).")
    user_weight: float = Field(0.1, ge=0, le=1e6, description="Weight of the loss of the user's own branch (beta).")
    factors: Factors = 64
    regularization: Regularization = 3e-3
    learning_rate: LearningRate = 0.03
    batch_size: BatchSize = 8192
    epochs: Epochs | None = open_epochs(usual_epochs)
    validate_every: ValidateEvery = 2
    patience: Patience = 10

    def network(self, data: Dataset, device: "torch.device") -> "MacrNetwork":
        from evenhand.models.neural.macr.network import MacrNetwork

        return MacrNetwork(self, data, device)

    def learn(self, data: Dataset, valid: csr_array | None) -> Model:
        measure = None if valid is None else self.validator(data, valid)[0]
        validate = None if measure is None else lambda branches: measure(branches.scorer(0))
        with torch_session(self) as device:
            network = self.network(data, device)
            kept = train_epochs(self, network.epoch, network.branches, validate)
        branches, history, reference = kept.best, kept.history, self.reference
        unit = abs(float(branches.match.pairs(row_codes(data.train), data.train.indices).mean()))
        if reference is None and valid is not None:
            evaluator = flat_grader(data, valid)
            tried = {value: evaluator.ndcg(branches.scorer(value * unit)) for value in _REFERENCES}
            history = history + [{"reference": value, "flat_ndcg": ndcg} for value, ndcg in tried.items()]
            reference = max(tried, key=tried.__getitem__)
        reference = _USUAL_REFERENCE if reference is None else reference
        chosen = self.with_settings(epochs=kept.epoch, reference=reference)
        return chosen.model(data, branches.scorer(reference * unit), history=history)
