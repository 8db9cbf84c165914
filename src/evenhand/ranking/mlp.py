"""A multi-layer perceptron on the concatenated (user, item) pair, served without PyTorch."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from evenhand.arrays import Codes, Floats
from evenhand.io.storage import stored
from evenhand.kernels.decorators import kernel
from evenhand.kernels.threads import spans
from evenhand.ranking import cuda
from evenhand.ranking.scorers import Embeddings, FactorScorer, Scorer

_PAIRS_AT_ONCE = 2048
"""Few enough for a layer's activations to stay in cache."""


@stored("mlp")
@dataclass(frozen=True, eq=False)
class MlpScorer(Scorer):
    """A linear map of a concatenation is a user's part plus an item's, so the first layer is computed beforehand.

    With h = user_part[u] + item_part[i], each later layer makes h = leaky_relu(h) @ weights[n] + biases[n]. The last
    has one output, which is the score.
    """

    user_part: Floats
    """The first layer's output for each user, its bias included, before the activation."""
    item_part: Floats
    weights: tuple[Floats, ...]
    """Each is inputs × outputs: the transpose of PyTorch's."""
    biases: tuple[Floats, ...]
    slope: float = 0.0
    """Of the leaky ReLU below zero, from 0 (a ReLU) to 1."""
    dot: FactorScorer | None = None
    """A dot product that is added to the score."""
    film: tuple[Floats, Floats] | None = None
    """A user's row plus an item's give a scale for every hidden unit, layer after layer, then a shift for each. They
    apply before the activation."""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.user_part), len(self.item_part)

    def on_gpu(self) -> Scorer:
        return self if cuda.gpu() is None else _MlpOnGpu(**vars(self))

    def block(self, users: Codes, items: Codes) -> Floats:
        scores = self._network_block(users, items)
        return scores if self.dot is None else scores + self.dot.block(users, items)

    def pairs(self, users: Codes, items: Codes) -> Floats:
        scores = self._forward(users, items, _ordered_product)
        return scores if self.dot is None else scores + self.dot.pairs(users, items)

    def _network_block(self, users: Codes, items: Codes) -> Floats:
        scores = self._forward(np.repeat(users, len(items)), np.tile(items, len(users)), np.matmul)
        return scores.reshape(len(users), len(items))

    def _forward(self, users: Codes, items: Codes, product: Callable[[Floats, Floats], Floats]) -> Floats:
        scores = np.empty(len(users), np.float32)
        for part in spans(len(users), _PAIRS_AT_ONCE):
            hidden = _summed(self.user_part, self.item_part, users[part], items[part])
            bias, first_unit = np.zeros(hidden.shape[1], np.float32), 0
            for weights, next_bias in zip(self.weights, self.biases, strict=True):
                if self.film is not None:
                    _modulate(hidden, bias, *self.film, users[part], items[part], first_unit)
                    bias = np.zeros_like(bias)
                _activate(hidden, bias, np.float32(self.slope))
                hidden, bias, first_unit = product(hidden, weights), next_bias, first_unit + len(weights)
            scores[part] = hidden[:, 0] + bias[0]
        return scores


class _MlpOnGpu(MlpScorer):
    def _network_block(self, users: Codes, items: Codes) -> Floats:
        device, film = cuda.gpu(), self.film and (self.film[0][users], self.film[1][items])
        assert device is not None
        parts = self.user_part[users], self.item_part[items]
        return cuda.mlp_block(device, parts, film, self.weights, self.biases, self.slope)


@dataclass(frozen=True, eq=False)
class MlpEmbeddings(Embeddings):
    """Vectors from which an `MlpScorer` is made. They are kept apart, so that later users and items can get theirs."""

    users: Floats
    items: Floats

    @abstractmethod
    def network(self) -> MlpScorer: ...

    @cached_property
    def _network(self) -> MlpScorer:
        return self.network()

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.users), len(self.items)

    @property
    def vectors(self) -> tuple[Floats, Floats]:
        return self.users, self.items

    def with_vectors(self, users: Floats, items: Floats) -> Self:
        return replace(self, users=users.astype(np.float32), items=items.astype(np.float32))

    def on_gpu(self) -> Scorer:
        return self._network.on_gpu()

    def block(self, users: Codes, items: Codes) -> Floats:
        return self._network.block(users, items)

    def pairs(self, users: Codes, items: Codes) -> Floats:
        return self._network.pairs(users, items)


@kernel
def _summed(user_part: Floats, item_part: Floats, users: Codes, items: Codes) -> Floats:
    hidden = np.empty((len(users), user_part.shape[1]), np.float32)
    for row in range(len(users)):
        of_user, of_item = user_part[users[row]], item_part[items[row]]
        for unit in range(hidden.shape[1]):
            hidden[row, unit] = of_user[unit] + of_item[unit]
    return hidden


@kernel
def _modulate(
    hidden: Floats, bias: Floats, user_film: Floats, item_film: Floats, users: Codes, items: Codes, first_unit: int
) -> None:
    first_shift = first_unit + user_film.shape[1] // 2
    for row in range(len(hidden)):
        user_scale, item_scale = user_film[users[row], first_unit:], item_film[items[row], first_unit:]
        user_shift, item_shift = user_film[users[row], first_shift:], item_film[items[row], first_shift:]
        for unit in range(hidden.shape[1]):
            scaled = (hidden[row, unit] + bias[unit]) * (user_scale[unit] + item_scale[unit])
            hidden[row, unit] = scaled + user_shift[unit] + item_shift[unit]


@kernel
def _activate(hidden: Floats, bias: Floats, slope: np.float32) -> None:
    for row in range(len(hidden)):
        for unit in range(hidden.shape[1]):
            value = hidden[row, unit] + bias[unit]
            hidden[row, unit] = value if value > 0 else value * slope


@kernel
def _ordered_product(hidden: Floats, weights: Floats) -> Floats:
    """A matrix product that, unlike BLAS, rounds a row the same way whatever the other rows."""
    product = np.zeros((len(hidden), weights.shape[1]), np.float32)
    for row in range(len(hidden)):
        for unit in range(hidden.shape[1]):
            value = hidden[row, unit]
            for column in range(weights.shape[1]):
                product[row, column] += value * weights[unit, column]
    return product
