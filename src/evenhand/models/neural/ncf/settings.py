"""NCF's settings."""

from typing import ClassVar

from pydantic import Field, field_validator

from evenhand.models.neural.training import settings as common
from evenhand.models.neural.training.trainer import NetworkTrainer


class NCFSettings(NetworkTrainer):
    most_graded = 2000
    usual_epochs: ClassVar[int] = 16
    factors: int = Field(64, ge=1, le=2048, description="Dimensions of the product branch.")
    widths: common.Widths = Field((64, 32, 16, 8), min_length=2, description="The perceptron's input, then its layers.")
    negatives: common.Negatives = 4
    regularization: common.Regularization = 0.008
    learning_rate: common.LearningRate = 0.007
    batch_size: common.BatchSize = 4096
    min_steps: common.MinSteps = 20
    epochs: common.Epochs | None = common.open_epochs(usual_epochs)
    validate_every: common.ValidateEvery = 2
    patience: common.Patience = 3

    @field_validator("widths")
    @classmethod
    def _even_input(cls, widths: common.Widths) -> common.Widths:
        if widths[0] % 2:
            raise ValueError("the first width is a user's embedding and an item's together, so it must be even")
        return widths
