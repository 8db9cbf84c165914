"""FULTR's settings."""

from typing import ClassVar, Literal

from pydantic import Field

from evenhand.models.neural.training import settings as common
from evenhand.models.neural.training.fine_tuner import FineTuner


class FULTRSettings(FineTuner):
    aim: ClassVar[Literal["reo"]] = "reo"
    positives: int = Field(4, ge=1, le=1000, description="The user's own items among a query's candidates.")
    negatives: common.Negatives = 16
    samples: int = Field(8, ge=2, le=1024, description="Rankings drawn for each query.")
    entropy: float = Field(0.1, ge=0, le=1e6, description="Weight of the bonus for an undecided policy.")
    regularization: common.Regularization = 3e-3
    learning_rate: common.LearningRate = 0.01
    batch_size: common.BatchSize = 4096
