"""AutoDebias's settings."""

from pathlib import Path
from typing import ClassVar

from pydantic import Field

from evenhand.models.neural.training import settings as common
from evenhand.models.neural.training.trainer import NetworkTrainer


class AutoDebiasSettings(NetworkTrainer):
    usual_epochs: ClassVar[int] = 20
    uniform: Path | None = Field(
        None,
        description="A table of user, item and rating for items that were shown at random. Without one, the "
        "pseudo-uniform variant is trained, which addresses popularity alone.",
    )
    liked_from: float = Field(4.0, description="The lowest rating in `uniform` that counts as liked.")
    held_out: float = Field(0.05, gt=0, le=0.5, description="Share of the training pairs in a pseudo-uniform set.")
    negatives: common.Negatives = 8
    meta_rate: float = Field(0.05, ge=0, le=10, description="Step size of the weights and labels; 0 is the backbone.")
    meta_regularization: float = Field(0.01, ge=0, le=1e6, description="Holds the learned weights near 1.")
    frozen_epochs: int = Field(4, ge=1, description="Epochs before the weights and labels start to learn.")
    imputation_weight: float = Field(
        8.0, gt=0, le=1e6, description="At the start, the weight of all pairs together over that of the observed ones."
    )
    factors: common.Factors = 32
    regularization: float = Field(
        1.0, ge=0, le=1e6, description="Weight decay, in units of sqrt(pairs per user) + sqrt(pairs per item)."
    )
    learning_rate: common.LearningRate = 0.05
    batch_size: int = Field(2**16, ge=1, le=2**24, description="Uniform pairs in a step of the weights.")
    min_steps: int = Field(5, ge=1, description="Steps in an epoch.")
    epochs: common.Epochs | None = common.open_epochs(usual_epochs)
