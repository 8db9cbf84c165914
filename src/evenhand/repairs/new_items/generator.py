"""Gen's generator: a small network that turns normal noise into samples of one distribution of scores.

It is so small that a tensor library's overhead would be most of its cost, so its gradients are written out.
"""

import numpy as np
from scipy.special import ndtri

from evenhand.arrays import Array, Floats
from evenhand.repairs.new_items.descent import Parameter

_WIDTH, _SAMPLES = 50, 256
_START_SD = 0.01
_VARIANCE_FLOOR = 1e-3
_NOISE = ndtri((np.arange(_SAMPLES)[:, None] + 0.5) / _SAMPLES).astype(np.float32)
"""Evenly spaced normal quantiles, which stand for the noise better than many more random draws."""


class _Layer:
    """A linear map, batch normalisation and ReLU."""

    def __init__(self, inputs: int, rng: np.random.Generator) -> None:
        self.weights = Parameter(rng.standard_normal((inputs, _WIDTH), dtype=np.float32) / inputs**0.5)
        self.gain, self.shift = Parameter(np.ones(_WIDTH, np.float32)), Parameter(np.zeros(_WIDTH, np.float32))

    def forward(self, batch: Floats) -> Floats:
        self._centred = batch - batch.mean(axis=0)
        linear = self._centred @ self.weights.value
        self._sd = np.sqrt((linear * linear).mean(axis=0) + _VARIANCE_FLOOR)
        self._standard = linear / self._sd
        output: Floats = np.maximum(self._standard * self.gain.value + self.shift.value, 0)
        self.output = output
        return output

    def learn(self, gradient: Floats, rate: float) -> Floats:
        """Take one step, given the gradient at the last output; return the gradient at its input."""
        gradient = np.where(self.output > 0, gradient, np.float32(0))
        at_shift, at_gain = gradient.sum(axis=0), (gradient * self._standard).sum(axis=0)
        inner: Array = (gradient - (at_shift + self._standard * at_gain) / len(gradient)) * (self.gain.value / self._sd)
        at_input: Floats = inner @ self.weights.value.T
        self.weights.step(self._centred.T @ inner, rate)
        self.gain.step(np.asarray(at_gain, np.float32), rate)
        self.shift.step(at_shift, rate)
        return at_input


class Generator:
    """Noise → 50 → 50 → 1."""

    def __init__(self, centre: float, rng: np.random.Generator) -> None:
        self.layers = [_Layer(1, rng), _Layer(_WIDTH, rng)]
        self.weights = Parameter(_START_SD * rng.standard_normal(_WIDTH, dtype=np.float32))
        self.bias = Parameter(np.full(1, centre, np.float32))

    def sample(self) -> Floats:
        signal = _NOISE
        for layer in self.layers:
            signal = layer.forward(signal)
        sample: Floats = signal @ self.weights.value + self.bias.value
        return sample

    def learn(self, gradient: Floats, rate: float) -> None:
        """Take one step, given the gradient at the last sample."""
        inner: Floats = np.outer(gradient, self.weights.value)
        self.weights.step(gradient @ self.layers[-1].output, rate)
        self.bias.step(gradient.sum(keepdims=True), rate)
        for layer in reversed(self.layers):
            inner = layer.learn(inner, rate)
