"""DropoutNet's settings."""

from pydantic import Field

from evenhand.models.neural.cold_start.trainer import RandomWeight, TwoTowerTrainer
from evenhand.models.neural.training import settings as common


class DropoutNetSettings(TwoTowerTrainer):
    learning_rate: common.LearningRate = 2e-3
    dropout: float = Field(0.5, gt=0, le=1, description="Share of a step's items whose factors are zeroed.")
    top_items: int = Field(50, ge=1, le=10_000, description="A user's best-scored items, which are the chosen pairs.")
    negatives: RandomWeight = 30
