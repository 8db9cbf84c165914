"""LightGCN's settings."""

from typing import ClassVar

from pydantic import Field

from evenhand.models.neural.training import settings as common
from evenhand.models.neural.training.trainer import NetworkTrainer


class LightGCNSettings(NetworkTrainer):
    usual_epochs: ClassVar[int] = 50
    factors: common.Factors = 64
    layers: int = Field(3, ge=0, le=16, description="Rounds of averaging over neighbours.")
    negatives: common.Negatives = 4
    regularization: common.Regularization = 5e-4
    learning_rate: common.LearningRate = 0.025
    batch_size: common.BatchSize = 2**20
    epochs: common.Epochs | None = common.open_epochs(usual_epochs)
    validate_every: common.ValidateEvery = 3
    patience: common.Patience = 5
