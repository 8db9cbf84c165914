"""Compositional fairness constraints: filters that hide chosen attributes of the users from their vectors."""

import logging
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from pydantic import Field, field_validator

from evenhand.arrays import Codes
from evenhand.data.dataset import Dataset
from evenhand.data.groups import Groups
from evenhand.errors import InputError
from evenhand.models.neural.training.fine_tuner import FineTuner
from evenhand.models.neural.training.settings import (
    BatchSize,
    Epochs,
    LearningRate,
    Patience,
    ValidateEvery,
    open_epochs,
)
from evenhand.models.neural.training.trainer import (
    AdversaryRate,
    AdversarySteps,
    AdversaryWidths,
    Factors,
    FairnessWeight,
    Negatives,
    Network,
    Regularization,
)

if TYPE_CHECKING:
    import torch


class CFC(FineTuner):
    """The model keeps only the filtered vectors."""

    name: ClassVar[str] = "cfc"
    purpose: ClassVar[str] = "Adversarial filters that hide the users' group, or other attributes, from their vectors."
    source: ClassVar[str] = "Bose and Hamilton, ICML 2019"
    usual_epochs: ClassVar[int] = 20

    attributes: tuple[str, ...] = Field(
        (), description="Columns of the users table that each get a filter. Without any, the user groups get one."
    )
    reveal: tuple[str, ...] = Field((), description="Those of the attributes whose filters the model leaves off.")
    fairness_weight: FairnessWeight = 0.5
    factors: Factors = 32
    adversary_widths: AdversaryWidths = (64, 32)
    adversary_steps: AdversarySteps = 3
    adversary_rate: AdversaryRate = 0.01
    negatives: Negatives = 1
    regularization: Regularization = 0.2
    learning_rate: LearningRate = 0.01
    batch_size: BatchSize = 8192
    epochs: Epochs | None = open_epochs(usual_epochs)
    validate_every: ValidateEvery = 2
    patience: Patience = 5

    @field_validator("attributes", "reveal", mode="before")
    @classmethod
    def _from_text(cls, names: object) -> object:
        """As typed after --set: gender,age."""
        return [name.strip() for name in names.split(",")] if isinstance(names, str) else names

    def network(self, data: Dataset, device: "torch.device") -> Network:
        from evenhand.models.neural.cfc.network import CfcNetwork

        if unknown := [name for name in self.reveal if name not in self.attributes]:
            raise InputError(f"cfc: reveal names {unknown[0]!r}, which is not among its attributes.")
        labels = self._labels(data)
        return CfcNetwork(self, data, self.start(data), labels, device)

    def _labels(self, data: Dataset) -> dict[str, Codes]:
        """Each attribute's values among the users with interactions. One with a single value needs no filter."""
        if self.attributes and data.user_table is None:
            raise InputError("cfc: attributes names columns of the users table: give --users.")
        groups = {name: Groups.chosen("user", data.user_counts, data.user_table, name) for name in self.attributes}
        labels = {}
        for name, theirs in (groups or {data.user_group or "activity": data.user_groups}).items():
            values = np.where(data.user_counts > 0, theirs.labels, -1)
            if len(np.unique(values[values >= 0])) > 1:
                labels[name] = values
            else:
                logging.getLogger("evenhand").warning(f"cfc: the users do not differ in {name}; nothing to hide.")
        return labels
