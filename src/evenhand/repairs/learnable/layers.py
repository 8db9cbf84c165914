"""Dense layers with their gradients. The networks are so small that a tensor library's overhead would dominate."""

import numpy as np

from evenhand.arrays import Floats

MOMENTUM = 0.9
START_SD = 0.01
_VARIANCE_FLOOR = 1e-3  # Batch normalisation's epsilon in the authors' program.


def starting_weights(rng: np.random.Generator, rows: int, columns: int) -> Floats:
    return START_SD * rng.standard_normal((rows, columns), dtype=np.float32)


class Parameter:
    """An array trained by SGD with momentum, with `l2` times its squared norm added to the loss."""

    def __init__(self, value: Floats, l2: float = 0.0) -> None:
        self.value = value
        self._l2 = l2
        self._velocity = np.zeros_like(value)

    def step(self, gradient: Floats, rate: float) -> None:
        self._velocity *= MOMENTUM
        self._velocity += gradient + 2 * self._l2 * self.value
        self.value -= rate * self._velocity


class NormalisedLayer:
    """A linear map followed by batch normalisation, which would cancel a bias, so it has none."""

    def __init__(self, rng: np.random.Generator, inputs: int, outputs: int, l2: float = 0.0) -> None:
        self.weights = Parameter(starting_weights(rng, inputs, outputs), l2)
        self.gain = Parameter(np.ones(outputs, np.float32))
        self.shift = Parameter(np.zeros(outputs, np.float32))

    def forward(self, batch: Floats) -> Floats:
        self._centred = batch - _column_means(batch)
        self._standard = np.dot(self._centred, self.weights.value)
        self._inverse_sd = _inverse_sd(self._standard)
        self._standard *= self._inverse_sd
        output: Floats = self._standard * self.gain.value
        output += self.shift.value
        return output

    def learn(self, gradient: Floats, rate: float) -> Floats:
        """Take one step, given the gradient at the last output; return the gradient at its input."""
        mean = _column_means(gradient)
        along = np.einsum("ij,ij->j", gradient, self._standard)
        inner = gradient - mean
        inner -= self._standard * (along / len(gradient))
        inner *= self.gain.value * self._inverse_sd
        at_input: Floats = inner @ self.weights.value.T
        self.weights.step(self._centred.T @ inner, rate)
        self.gain.step(along, rate)
        self.shift.step(mean * len(gradient), rate)
        return at_input

    def slope(self, population: Floats) -> Floats:
        """The linear part of the layer at inference, when it normalises by the statistics of `population`."""
        centred = (population - _column_means(population)) @ self.weights.value
        return self.weights.value * (self.gain.value * _inverse_sd(centred))


def _column_means(batch: Floats) -> Floats:
    means: Floats = np.full(len(batch), 1 / len(batch), np.float32) @ batch  # Several times as fast as mean(axis=0).
    return means


def _inverse_sd(centred: Floats) -> Floats:
    inverse: Floats = 1 / np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(centred) + _VARIANCE_FLOOR)
    return inverse
