"""Maximum mean discrepancy between samples of numbers, under the kernel exp(−(x − y)²), in linear time.

Each sample is shared out over an even grid by linear interpolation. Kernel sums are then products with the grid's own
kernel matrix, and gradients are read back by the same interpolation. Errors are of the order of the squared spacing.
"""

import numpy as np

from evenhand.arrays import Array, Floats
from evenhand.kernels.decorators import kernel

_SPACING = 1 / 32
_LIMIT = 4.0  # This bounds the grid. It is 22 standard deviations of the scores.


class Grid:
    """Covers `low` to `high`; a number outside counts as the nearest end.

    Samples are laid end to end, as the rows of a CSR matrix are: sample n is `values[starts[n]:starts[n + 1]]`. An
    `excess` is the `shares` of samples, less the shares of what they are compared with.
    """

    def __init__(self, low: float, high: float) -> None:
        self._low, self._high = (float(end) for end in np.clip([low, high], -_LIMIT, _LIMIT))
        points = _SPACING * np.arange(int((self._high - self._low) / _SPACING) + 2)
        distances = points - points[:, None]
        self._kernel = np.exp(-(distances**2)).astype(np.float32)
        self._slope = (-4 * distances * self._kernel).astype(np.float32)

    def shares(self, values: Floats, starts: Array | None = None) -> Floats:
        """Each sample's share of its values at each point. Without `starts`, the values are one sample."""
        return _share_out(values, _or_one(starts, values), self._low, self._high, len(self._kernel))

    def gradient(self, excess: Floats, values: Floats, starts: Array | None = None) -> Floats:
        """The gradient of each sample's MMD² at its values."""
        return _read(excess @ self._slope, values, _or_one(starts, values), self._low, self._high)


def _or_one(starts: Array | None, values: Floats) -> Array:
    return np.array([0, len(values)]) if starts is None else starts.astype(np.int64)


@kernel
def _locate(value: float, low: float, high: float) -> tuple[int, float]:
    position = (min(value, high) - low) * (1 / _SPACING) if value > low else 0.0
    return int(position), position - int(position)


@kernel
def _share_out(values: Floats, starts: Array, low: float, high: float, points: int) -> Floats:
    shares, counts = np.empty((len(starts) - 1, points), np.float32), np.empty(points)
    for sample in range(len(shares)):
        counts[:] = 0
        for index in range(starts[sample], starts[sample + 1]):
            point, beyond = _locate(values[index], low, high)
            counts[point] += 1 - beyond
            counts[point + 1] += beyond
        for point in range(points):
            shares[sample, point] = counts[point] / (starts[sample + 1] - starts[sample])
    return shares


@kernel
def _read(curves: Floats, values: Floats, starts: Array, low: float, high: float) -> Floats:
    """Each sample's curve at the sample's values, divided by its size."""
    found = np.empty(len(values), np.float32)
    for sample in range(len(curves)):
        weight = 1 / (starts[sample + 1] - starts[sample])
        for index in range(starts[sample], starts[sample + 1]):
            point, beyond = _locate(values[index], low, high)
            found[index] = weight * ((1 - beyond) * curves[sample, point] + beyond * curves[sample, point + 1])
    return found
