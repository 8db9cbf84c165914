"""Trained networks as NumPy arrays, so that a stored model takes later users and items without PyTorch."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Floats, Mask
from evenhand.io.storage import stored

type Activation = Literal["none", "relu", "tanh"]


@stored("cold-layer")
@dataclass(frozen=True, eq=False)
class Layer:
    """A linear map, with any batch normalisation folded into it, and its activation."""

    weights: Floats
    bias: Floats
    activation: Activation = "none"

    def __call__(self, rows: Floats | csr_array) -> Floats:
        output: Floats = rows @ self.weights + self.bias
        if self.activation == "none":
            return output
        return np.tanh(output) if self.activation == "tanh" else np.maximum(output, 0)


def through(layers: tuple[Layer, ...], rows: Floats | csr_array) -> Floats:
    for layer in layers:
        rows = layer(rows)
    return rows


@stored("cold-standardiser")
@dataclass(frozen=True, eq=False)
class Standardiser:
    mean: Floats
    sd: Floats
    limit: float

    @classmethod
    def of(cls, trained: Floats, limit: float = 5.0) -> Self:
        return cls(trained.mean(axis=0), trained.std(axis=0) + np.float32(1e-8), limit)

    def __call__(self, factors: Floats) -> Floats:
        standard: Floats = np.clip((factors - self.mean) / self.sd, -self.limit, self.limit)
        return standard


class Mapping(ABC):
    """From collaborative factors and content to the vectors whose dot product is the score."""

    @abstractmethod
    def users(self, factors: Floats) -> Floats: ...

    @abstractmethod
    def items(self, factors: Floats, content: csr_array, warm: Mask) -> Floats:
        """The factors of an item that is not `warm` are never read."""


@stored("cold-towers")
@dataclass(frozen=True, eq=False)
class Towers:
    """The two sides of DropoutNet or Heater, and the layer through which the items' side reads content."""

    user_scaling: Standardiser
    item_scaling: Standardiser
    content: Layer
    user: tuple[Layer, ...]
    item: tuple[Layer, ...]

    def users(self, factors: Floats) -> Floats:
        return through(self.user, self.user_scaling(factors))
