"""DeepMusic's settings."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from evenhand.arrays import Floats
from evenhand.models.neural.cold_start.trainer import ColdTrainer, TrainingSet
from evenhand.models.neural.training import settings as common


class DeepMusicSettings(ColdTrainer):
    most_factors: ClassVar[int] = 384
    learning_rate: common.LearningRate = 1e-2
    hidden: int = Field(512, ge=0, le=4096, description="Width of the hidden layer; 0 is ridge regression.")
    weight_decay: float = Field(0.5, ge=0, le=100, description="Of AdamW.")
    penalty: float | None = Field(None, ge=0, description="Of ridge regression: 0.5, or chosen on validation data.")
    weighting: Literal["items", "interactions"] = Field("items", description="What counts equally in the regression.")

    def item_weights(self, examples: TrainingSet) -> Floats:
        counts = examples.warm if self.weighting == "items" else examples.data.item_counts
        weights: Floats = (counts / counts[examples.warm].mean()).astype(np.float32)
        return weights
