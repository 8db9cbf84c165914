"""Heater's settings."""

from pydantic import Field

from evenhand.models.neural.cold_start.trainer import RandomWeight, TwoTowerTrainer


class HeaterSettings(TwoTowerTrainer):
    experts: int = Field(5, ge=1, le=64, description="Networks in the mixture.")
    switch: float = Field(0.5, ge=0, le=1, description="Share of a step's items that are read from content alone.")
    similarity: float = Field(
        20, ge=0, description="Weight of the mean squared gap from the experts' output to factors."
    )
    negatives: RandomWeight = 20
