"""MACR's settings."""

from typing import ClassVar

from pydantic import Field

from evenhand.models.neural.training import settings as common
from evenhand.models.neural.training.trainer import NetworkTrainer

USUAL_REFERENCE = 1.5


class MACRSettings(NetworkTrainer):
    usual_epochs: ClassVar[int] = 40
    reference: float | None = Field(
        None,
        ge=0,
        le=1e6,
        description="The paper's c, in mean matches of the training pairs. 0 takes nothing off. If open: searched on "
        f"validation data, or {USUAL_REFERENCE:g} without.",
    )
    item_weight: float = Field(1.0, ge=0, le=1e6, description="Weight of the loss of the item's own branch (alpha).")
    user_weight: float = Field(0.1, ge=0, le=1e6, description="Weight of the loss of the user's own branch (beta).")
    factors: common.Factors = 64
    regularization: common.Regularization = 3e-3
    learning_rate: common.LearningRate = 0.03
    batch_size: common.BatchSize = 8192
    epochs: common.Epochs | None = common.open_epochs(usual_epochs)
    validate_every: common.ValidateEvery = 2
    patience: common.Patience = 10
