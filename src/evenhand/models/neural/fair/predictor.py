"""The base recommendation model (Eq. 22): a dot product, an MLP on the concatenated pair, or their sum."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from evenhand.arrays import Floats
from evenhand.models.neural.fair.filters import zeroed
from evenhand.models.neural.fair.scorer import SLOPE, PredictorScorer
from evenhand.models.neural.fair.settings import FAiRSettings
from evenhand.models.neural.training import as_array
from evenhand.ranking.scorers import Embeddings, FactorScorer


class PairMlp(nn.Module):
    """The first layer and FiLM are linear in the pair, so each user and each item passes through them only once."""

    def __init__(self, settings: FAiRSettings, width: int) -> None:
        super().__init__()
        self.widths = list(settings.predictor_widths)
        self.adaptive = settings.predictor_film
        outputs = self.widths[0] + 2 * sum(self.widths) * self.adaptive
        self.from_user, self.from_item = nn.Linear(width, outputs), nn.Linear(width, outputs, bias=False)
        with torch.no_grad():
            for parameter in (*self.from_user.parameters(), *self.from_item.parameters()):
                parameter[self.widths[0] :] = 0
        layers = [nn.Linear(*sizes) for sizes in pairwise([*self.widths, 1])]
        if settings.predictor == "mlp+dot":
            zeroed(layers[-1])
        self.layers = nn.ModuleList(layers)

    def forward(self, summed_parts: Tensor) -> Tensor:
        hidden = summed_parts
        if self.adaptive:
            hidden, *film = torch.split(summed_parts, [self.widths[0], *self.widths, *self.widths], dim=-1)
        for depth, layer in enumerate(self.layers):
            if self.adaptive:
                hidden = hidden * (1 + film[depth]) + film[len(self.widths) + depth]
            hidden = layer(functional.leaky_relu(hidden, SLOPE))
        return hidden[..., 0]


class Predictor(nn.Module):
    def __init__(self, settings: FAiRSettings, width: int, dot_weight: float) -> None:
        super().__init__()
        self.dot_weight = 0.0 if settings.predictor == "mlp" else dot_weight
        self.mlp = None if settings.predictor == "dot" else PairMlp(settings, width)

    def forward(
        self, users: Tensor, items: Tensor, pairs: tuple[Tensor, Tensor], grid: tuple[Tensor, Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The scores of `pairs`, and of each of the grid's users on each of its items. Those are rows of the two."""

        def picked(of_users: Tensor, of_items: Tensor, rows: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            return of_users.index_select(0, rows[0]), of_items.index_select(0, rows[1])

        of_pairs = of_grid = users.new_zeros(())
        if self.dot_weight:
            grid_users, grid_items = picked(users, items, grid)
            of_pairs = self.dot_weight * torch.mul(*picked(users, items, pairs)).sum(1)
            of_grid = self.dot_weight * grid_users @ grid_items.T
        if self.mlp is not None:
            parts = self.mlp.from_user(users), self.mlp.from_item(items)
            grid_users, grid_items = picked(*parts, grid)
            of_pairs = of_pairs + self.mlp(torch.add(*picked(*parts, pairs)))
            of_grid = of_grid + self.mlp(grid_users[:, None] + grid_items)
        return of_pairs, of_grid

    def scorer(self, users: Floats, items: Floats) -> Embeddings:
        if self.mlp is None:
            return FactorScorer(users * np.float32(self.dot_weight), items)
        first = self.mlp.from_user.weight.T, self.mlp.from_item.weight.T, self.mlp.from_user.bias
        from_user, from_item, first_bias = map(as_array, first)
        weights = tuple(as_array(layer.get_parameter("weight").T) for layer in self.mlp.layers)
        biases = tuple(as_array(layer.get_parameter("bias")) for layer in self.mlp.layers)
        return PredictorScorer(users, items, from_user, from_item, first_bias, weights, biases, self.dot_weight)
