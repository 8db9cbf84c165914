"""Reproduce collaborative scores from factors and content, with the factors often withheld."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from evenhand.arrays import Floats, Mask
from evenhand.io.storage import stored
from evenhand.models.neural.cold_start.layers import Mapping, Towers, through
from evenhand.models.neural.cold_start.trainer import ColdTrainer, Learned, Lesson, RandomWeight, Width
from evenhand.models.neural.training import torch_session
from evenhand.models.neural.training.settings import LearningRate


@stored("dropoutnet")
@dataclass(frozen=True, eq=False)
class DropoutNetMapping(Mapping):
    towers: Towers

    def users(self, factors: Floats) -> Floats:
        return self.towers.users(factors)

    def items(self, factors: Floats, content: csr_array, warm: Mask) -> Floats:
        known = np.where(warm[:, None], self.towers.item_scaling(factors), 0)
        return through(self.towers.item, np.hstack([known, self.towers.content(content)]))


class DropoutNet(ColdTrainer):
    """Two towers learn the factors' own dot product, never the labels, on each user's top items and on random ones.

    An item's tower reads its factors beside its content. In training the factors are often zeroed, as a new item's are.
    """

    name: ClassVar[str] = "dropoutnet"
    purpose: ClassVar[str] = "New items by a network that learns to do without their collaborative factors."
    source: ClassVar[str] = "Volkovs, Yu and Poutanen, NeurIPS 2017"

    learning_rate: LearningRate = 2e-3
    hidden: Width = 200
    dropout: float = Field(0.5, gt=0, le=1, description="Share of a step's items whose factors are zeroed.")
    top_items: int = Field(50, ge=1, le=10_000, description="A user's best-scored items, which are the chosen pairs.")
    negatives: RandomWeight = 30

    def mapped(self, lesson: Lesson) -> Learned:
        with torch_session(self) as device:
            from evenhand.models.neural.cold_start.networks import DropoutNetNetwork

            return DropoutNetNetwork(self, lesson).learned(device)
