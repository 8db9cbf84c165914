"""DeepMusic's network in training. It is frozen into the mapping that a model keeps."""

import numpy as np
import torch
from torch import Tensor, nn

from evenhand.arrays import Array
from evenhand.models.neural.cold_start.layers import Layer
from evenhand.models.neural.cold_start.parts import ContentLayer, Network, frozen
from evenhand.models.neural.cold_start.trainer import TrainingSet
from evenhand.models.neural.deepmusic.mapping import DeepMusicMapping
from evenhand.models.neural.deepmusic.settings import DeepMusicSettings


class DeepMusicNetwork(Network):
    def __init__(self, settings: DeepMusicSettings, examples: TrainingSet) -> None:
        super().__init__(settings, examples)
        factors = examples.factors.item_factors
        self.weight_decay, self.item_weights = settings.weight_decay, settings.item_weights(examples)
        self.mean = factors[examples.warm].mean(axis=0)
        self.sd = (factors[examples.warm] - self.mean).std() + np.float32(1e-8)
        self.first = ContentLayer(examples.content.shape[1], settings.hidden, settings.content_dropout, sd=0.03)
        self.last = nn.Linear(settings.hidden, factors.shape[1])

    def losses(self, items: Array) -> dict[str, Tensor]:
        targets = self.tensor((self.examples.factors.item_factors[items] - self.mean) / self.sd)
        errors = self.last(torch.relu(self.first(self.examples.content[items]))) - targets
        return {"loss": (errors.square().mean(dim=1) * self.tensor(self.item_weights[items])).mean()}

    def frozen(self) -> DeepMusicMapping:
        last = frozen(self.last)
        return DeepMusicMapping(
            (frozen(self.first, "relu"), Layer(last.weights * self.sd, last.bias * self.sd + self.mean))
        )
