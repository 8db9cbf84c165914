"""Predict a new item's collaborative factors from its content."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from evenhand.arrays import Floats, Mask
from evenhand.io.storage import stored
from evenhand.models.neural.cold_start.layers import Layer, Mapping, through
from evenhand.models.neural.cold_start.ridge import ridge
from evenhand.models.neural.cold_start.trainer import ColdTrainer, Learned, Lesson
from evenhand.models.neural.training import torch_session
from evenhand.models.neural.training.settings import LearningRate

_FIRST_PENALTY, _STEP, _MOST_STEPS = 0.5, 3.0, 5


@stored("deepmusic")
@dataclass(frozen=True, eq=False)
class DeepMusicMapping(Mapping):
    layers: tuple[Layer, ...]

    def users(self, factors: Floats) -> Floats:
        return factors

    def items(self, factors: Floats, content: csr_array, warm: Mask) -> Floats:
        vectors = factors.copy()
        vectors[~warm] = through(self.layers, content[~warm])
        return vectors


class DeepMusic(ColdTrainer):
    """A network regresses the warm items' factors on their content. Users and warm items keep their own factors."""

    name: ClassVar[str] = "deepmusic"
    purpose: ClassVar[str] = "New items by predicting their factors from content; with hidden=0, without PyTorch."
    source: ClassVar[str] = "van den Oord, Dieleman and Schrauwen, NeurIPS 2013"
    most_factors: ClassVar[int] = 384

    learning_rate: LearningRate = 1e-2
    hidden: int = Field(512, ge=0, le=4096, description="Width of the hidden layer; 0 is ridge regression.")
    weight_decay: float = Field(0.5, ge=0, le=100, description="Of AdamW.")
    penalty: float | None = Field(None, ge=0, description="Of ridge regression: 0.5, or chosen on validation data.")
    weighting: Literal["items", "interactions"] = Field("items", description="What counts equally in the regression.")

    def item_weights(self, lesson: Lesson) -> Floats:
        counts = lesson.warm if self.weighting == "items" else lesson.data.item_counts
        weights: Floats = (counts / counts[lesson.warm].mean()).astype(np.float32)
        return weights

    def mapped(self, lesson: Lesson) -> Learned:
        if not self.hidden:
            return self._linear(lesson)
        with torch_session(self) as device:
            from evenhand.models.neural.cold_start.networks import DeepMusicNetwork

            return DeepMusicNetwork(self, lesson).learned(device)

    def _linear(self, lesson: Lesson) -> Learned:
        content, factors = lesson.content[lesson.warm], lesson.factors.item_factors[lesson.warm]
        weights = self.item_weights(lesson)[lesson.warm]
        history: list[dict[str, Any]] = []

        def solved(penalty: float) -> Learned:
            return Learned(
                DeepMusicMapping((ridge(content, factors, weights, penalty),)), {"penalty": penalty}, history
            )

        def ndcg(trial: Learned) -> float:
            history.append({**trial.chosen, **lesson.validate(trial.mapping)})
            return float(history[-1]["ndcg"])

        start = best = solved(_FIRST_PENALTY if self.penalty is None else self.penalty)
        if self.penalty is not None or lesson.valid is None:
            return best
        best_ndcg = ndcg(best)
        for step in (_STEP, 1 / _STEP):
            for _ in range(_MOST_STEPS):
                trial = solved(round(best.chosen["penalty"] * step, 6))
                if (value := ndcg(trial)) <= best_ndcg:
                    break
                best, best_ndcg = trial, value
            if best is not start:
                break
        return best
