"""DPR's settings."""

from pydantic import Field

from evenhand.models.neural.training import settings as common
from evenhand.models.neural.training.fine_tuner import FineTuner


class DPRSettings(FineTuner):
    fairness_weight: common.FairnessWeight = 2.0
    normality_weight: float = Field(0.3, ge=0, le=1e6, description="Pulls each user's scores to mean 0, variance 1.")
    adversary_widths: common.AdversaryWidths = (50, 50, 50, 50)
    adversary_steps: common.AdversarySteps = 10
    adversary_rate: common.AdversaryRate = 0.005
    negatives: common.Negatives = 5
    regularization: common.Regularization = 1e-3
    learning_rate: common.LearningRate = 0.01
    batch_size: common.BatchSize = 8192
