"""Turn content into stand-in factors by a mixture of experts, and train on both at random."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from evenhand.arrays import Floats, Mask
from evenhand.io.storage import stored
from evenhand.kernels.threads import spans
from evenhand.models.neural.cold_start.layers import Layer, Mapping, Towers, through
from evenhand.models.neural.cold_start.trainer import ColdTrainer, Learned, Lesson, RandomWeight, Width
from evenhand.models.neural.training import torch_session

_ITEMS_PER_BLOCK = 4096


@stored("heater")
@dataclass(frozen=True, eq=False)
class HeaterMapping(Mapping):
    towers: Towers
    gate: Layer
    experts: Layer
    """Side by side."""

    def users(self, factors: Floats) -> Floats:
        return self.towers.users(factors)

    def items(self, factors: Floats, content: csr_array, warm: Mask) -> Floats:
        inputs, new = self.towers.item_scaling(factors), np.flatnonzero(~warm)
        for rows in spans(len(new), _ITEMS_PER_BLOCK):
            read = self.towers.content(content[new[rows]])
            gates = self.gate(read)
            inputs[new[rows]] = np.tanh(np.einsum("ie,ief->if", gates, self.experts(read).reshape(*gates.shape, -1)))
        return through(self.towers.item, inputs)


class Heater(ColdTrainer):
    """Two towers learn the labels. An item's tower reads either its factors or the experts' version of its content.

    The choice is random in training, and a second loss keeps the two alike. A new item always takes the experts'.
    """

    name: ClassVar[str] = "heater"
    purpose: ClassVar[str] = "New items by randomised training and a mixture of experts on their content."
    source: ClassVar[str] = "Zhu, Sefati, Saadatpanah and Caverlee, SIGIR 2020"

    hidden: Width = 200
    experts: int = Field(5, ge=1, le=64, description="Networks in the mixture.")
    switch: float = Field(0.5, ge=0, le=1, description="Share of a step's items that are read from content alone.")
    similarity: float = Field(
        20, ge=0, description="Weight of the mean squared gap from the experts' output to factors."
    )
    negatives: RandomWeight = 20

    def mapped(self, lesson: Lesson) -> Learned:
        with torch_session(self) as device:
            from evenhand.models.neural.cold_start.networks import HeaterNetwork

            return HeaterNetwork(self, lesson).learned(device)
