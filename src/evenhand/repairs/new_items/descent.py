"""The gradient step that Gen's two networks share."""

import numpy as np

from evenhand.arrays import Floats

_MOMENTUM, _MEMORY = 0.8, 0.9


class Parameter:
    """An array trained by Adam with one scale for all its entries, so that a step's length is about the rate."""

    def __init__(self, value: Floats) -> None:
        self.value = value
        self._velocity = np.zeros_like(value)
        self._square, self._steps = 0.0, 0

    def step(self, gradient: Floats, rate: float) -> None:
        self._steps += 1
        self._square += (1 - _MEMORY) * (float(np.vdot(gradient, gradient)) - self._square)
        self._velocity *= _MOMENTUM
        self._velocity += gradient
        length = (self._square / (1 - _MEMORY**self._steps)) ** 0.5
        self.value -= rate * (1 - _MOMENTUM) / (length + 1e-12) * self._velocity
