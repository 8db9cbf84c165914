"""CFC's settings."""

from typing import ClassVar

from pydantic import Field, field_validator

from evenhand.models.neural.training import settings as common
from evenhand.models.neural.training.fine_tuner import FineTuner


class CFCSettings(FineTuner):
    usual_epochs: ClassVar[int] = 20
    attributes: tuple[str, ...] = Field(
        (), description="Columns of the users table that each get a filter. Without any, the user groups get one."
    )
    reveal: tuple[str, ...] = Field((), description="Those of the attributes whose filters the model leaves off.")
    fairness_weight: common.FairnessWeight = 0.5
    factors: common.Factors = 32
    adversary_widths: common.AdversaryWidths = (64, 32)
    adversary_steps: common.AdversarySteps = 3
    adversary_rate: common.AdversaryRate = 0.01
    negatives: common.Negatives = 1
    regularization: common.Regularization = 0.2
    learning_rate: common.LearningRate = 0.01
    batch_size: common.BatchSize = 8192
    epochs: common.Epochs | None = common.open_epochs(usual_epochs)
    validate_every: common.ValidateEvery = 2
    patience: common.Patience = 5

    @field_validator("attributes", "reveal", mode="before")
    @classmethod
    def _from_text(cls, names: object) -> object:
        """As typed after --set: gender,age."""
        return [name.strip() for name in names.split(",")] if isinstance(names, str) else names
