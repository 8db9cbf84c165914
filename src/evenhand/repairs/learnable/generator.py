"""Gen's generator: a small network that turns normal noise into samples of one distribution of scores."""

import numpy as np

from evenhand.arrays import Floats
from evenhand.repairs.learnable.layers import NormalisedLayer, Parameter, starting_weights

_WIDTH, _SAMPLES = 50, 1000


class Generator:
    """Noise → 50 → 50 → 1, with batch normalisation and ReLU."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self.layers = [NormalisedLayer(rng, 1, _WIDTH), NormalisedLayer(rng, _WIDTH, _WIDTH)]
        self.weights = Parameter(starting_weights(rng, 1, _WIDTH)[0])
        self.bias = Parameter(np.zeros(1, np.float32))

    def sample(self) -> Floats:
        self._outputs = []
        signal = self._rng.standard_normal((_SAMPLES, 1), dtype=np.float32)
        for layer in self.layers:
            signal = np.maximum(layer.forward(signal), 0)
            self._outputs.append(signal)
        return signal @ self.weights.value + self.bias.value

    def learn(self, gradient: Floats, rate: float) -> None:
        """Take one step, given the gradient at the last sample."""
        inner = np.outer(gradient, self.weights.value).astype(np.float32, copy=False)
        self.weights.step(gradient @ self._outputs[-1], rate)
        self.bias.step(gradient.sum(keepdims=True), rate)
        for layer, output in zip(reversed(self.layers), reversed(self._outputs), strict=True):
            inner = layer.learn(inner * (output > 0), rate)
