"""Heater's network in training. It is frozen into the mapping that a model keeps."""

import torch
from torch import Tensor, nn

from evenhand.arrays import Array
from evenhand.models.neural.cold_start.parts import frozen
from evenhand.models.neural.cold_start.trainer import TrainingSet
from evenhand.models.neural.cold_start.two_towers import TwoTowers
from evenhand.models.neural.heater.mapping import HeaterMapping
from evenhand.models.neural.heater.settings import HeaterSettings


class HeaterNetwork(TwoTowers):
    def __init__(self, settings: HeaterSettings, examples: TrainingSet) -> None:
        factors = examples.factors.item_factors.shape[1]
        super().__init__(settings, examples, examples.data.train, factors, limit=1)  # The range of the experts' tanh.
        self.switch, self.similarity = settings.switch, settings.similarity
        self.gate = nn.Linear(settings.hidden, settings.experts)
        self.experts = nn.Linear(settings.hidden, settings.experts * factors)

    def transformed(self, content: Tensor) -> Tensor:
        gates = torch.tanh(self.gate(content))
        opinions = torch.tanh(self.experts(content)).view(*gates.shape, -1)
        return torch.tanh((gates[:, :, None] * opinions).sum(dim=1))

    def losses(self, items: Array) -> dict[str, Tensor]:
        factors, content = self.inputs(items)
        transformed = self.transformed(content)
        return {
            "loss": self.score_loss(items, torch.where(self.as_if_new(items, self.switch), transformed, factors)),
            "similarity_loss": self.similarity * (transformed - factors).square().mean(),
        }

    def frozen(self) -> HeaterMapping:
        return HeaterMapping(self.towers(), frozen(self.gate, "tanh"), frozen(self.experts, "tanh"))
