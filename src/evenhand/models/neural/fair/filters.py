"""The adaptive fairness filter (Eq. 9-16)."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from evenhand.models.neural.fair.scorer import SLOPE
from evenhand.models.neural.fair.settings import FAiRSettings


def zeroed(layer: nn.Linear) -> nn.Linear:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class MatrixFilm(nn.Module):
    """Eq. 11-14: a d × d matrix α and a vector β for each input, which every layer shares.

    α is the output of an MLP, so it is the identity plus a mix of one matrix for each hidden unit. Applying those to a
    vector and then mixing gives αh without ever building an α.
    """

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(width, hidden)
        self.matrices = zeroed(nn.Linear(width, hidden * width, bias=False))
        self.shift = zeroed(nn.Linear(width, width))

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The mix that makes each input's α, and its β."""
        return torch.tanh(self.hidden(inputs)), self.shift(inputs)

    def scaled(self, mix: Tensor, vectors: Tensor) -> Tensor:
        each: Tensor = self.matrices(vectors).view(*mix.shape, -1)
        return vectors + (mix[:, :, None] * each).sum(1)


class Filter(nn.Module):
    """FiLM starts as the identity, and so does a whole residual filter."""

    def __init__(self, settings: FAiRSettings, width: int) -> None:
        super().__init__()
        hidden = width if settings.film == "matrix" else settings.filter_width
        self.widths = [*[hidden] * (settings.filter_layers - 1), width]
        self.residual = settings.filter_form == "residual"
        layers = [nn.Linear(*sizes) for sizes in pairwise([width, *self.widths])]
        if self.residual:
            zeroed(layers[-1])
        self.layers = nn.ModuleList(layers)
        self.norms = nn.ModuleList([] if self.residual else [nn.BatchNorm1d(size) for size in self.widths])
        self.film: nn.Module | None = None
        if settings.film == "matrix":
            self.film = MatrixFilm(width, settings.film_width)
        elif settings.film == "elementwise":
            self.film = nn.ModuleList(zeroed(nn.Linear(width, 2 * size)) for size in self.widths)

    def forward(self, inputs: Tensor) -> Tensor:
        if self.training and len(inputs) == 1:  # Batch norm refuses a single row.
            return self.forward(inputs.repeat(2, 1))[:1]
        hidden, film = inputs, self.film
        if isinstance(film, MatrixFilm):
            mix, shift = film(inputs)
        for depth, layer in enumerate(self.layers):
            hidden = layer(film.scaled(mix, hidden)) + shift if isinstance(film, MatrixFilm) else layer(hidden)
            if isinstance(film, nn.ModuleList):
                stretch, shift = film[depth](inputs).chunk(2, dim=1)
                hidden = torch.addcmul(hidden + shift, hidden, stretch)
            if not self.residual:
                hidden = self.norms[depth](hidden)
            if not self.residual or depth < len(self.layers) - 1:
                hidden = functional.leaky_relu(hidden, SLOPE, inplace=True)
        return inputs + hidden if self.residual else hidden
