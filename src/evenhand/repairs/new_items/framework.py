"""What `scale` and `gen` share: train an autoencoder on the warm items' scores, then pass every item through it."""

import logging
from abc import abstractmethod
from typing import ClassVar

import numpy as np
from pydantic import Field

from evenhand.arrays import Floats
from evenhand.repairs.budget.search import Validation
from evenhand.repairs.context import PreparedRepair, RepairContext, RepairResult
from evenhand.repairs.new_items.autoencoder import Autoencoder
from evenhand.repairs.new_items.space import ScoreSpace
from evenhand.repairs.repair import Repair
from evenhand.serving.model import Model

PUBLISHED = 0.5
"""The strength that gives the autoencoder's own output. Others go less far from the base score, or further."""


class LearnableRepair(Repair):
    source = "Zhu, Kim, Nguyen, Fenton and Caverlee, SIGIR 2021"
    default_strength: ClassVar[float | None] = PUBLISHED

    hidden: int = Field(100, ge=1, le=2048, description="Width of the autoencoder.")
    l2: float = Field(3e-4, ge=1e-8, le=1e3, description="Penalty on the decoder's change from reconstruction.")

    @abstractmethod
    def trained(self, autoencoder: Autoencoder, space: ScoreSpace, rng: np.random.Generator) -> Floats:
        """The decoder's change."""

    def learn_validated(self, context: RepairContext, validation: Validation | None) -> Model:
        model = super().learn_validated(context, validation)
        assert model.repair is not None
        measured = {trial.strength: trial.metrics["mdg_min20"] or 0.0 for trial in model.repair.curve}
        if measured and measured[model.repair.strength] < measured[0]:
            logging.getLogger("evenhand").warning(
                f"{self.name} does not help here: on validation data the worst-off items' MDG (mdg_min20) fell from "
                f"{measured[0]:.4f} to {measured[model.repair.strength]:.4f}. Keep the base model, or try balance."
            )
        return model

    def prepare(self, context: RepairContext) -> PreparedRepair:
        rng = np.random.default_rng(self.seed)
        space = ScoreSpace.of(context.model.scorer, context.data.train, self.hidden, rng)
        autoencoder = Autoencoder(space, self.l2)
        corrected = autoencoder.corrected(self.trained(autoencoder, space, rng))
        return lambda strength: RepairResult.of_scorer(corrected(strength / PUBLISHED), context)
