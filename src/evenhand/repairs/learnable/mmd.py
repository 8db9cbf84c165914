"""Maximum mean discrepancy between samples of numbers, under the kernel exp(−(x − y)²), in linear time.

Each sample is spread over an even grid by linear interpolation. The kernel sums are then convolutions on that grid,
and gradients are read back by the same interpolation. Errors are of the order of the squared spacing.
"""

from functools import cache

import numpy as np
from scipy import fft

from evenhand.arrays import Array, Floats, kernel

_SPACING = 1 / 48
_REACH = 4.0  # Beyond this distance the kernel is about 1e-7.
_LIMIT = 32.0  # Values are clipped to ± this, which bounds the grid. Scores have a spread of well under 1.


class Discrepancy:
    """Compares each group `values[starts[g]:starts[g + 1]]`, none of them empty, with the `reference` sample."""

    def __init__(self, values: Floats, starts: Array, reference: Floats) -> None:
        ends = np.clip([values.min(), values.max(), reference.min(), reference.max()], -_LIMIT, _LIMIT)
        if np.isnan(ends).any():
            raise FloatingPointError("a score is not a number")
        low, high = float(ends.min()), float(ends.max())
        self._points = fft.next_fast_len(int((high - low + _REACH) / _SPACING) + 2, real=True)
        self._groups = values, starts, low, high
        self._reference = reference, np.array([0, len(reference)], starts.dtype), low, high
        self._excess = _spread(*self._groups, self._points) - _spread(*self._reference, self._points)

    def squared(self) -> Floats:
        """MMD² between each group and the reference."""
        witness = fft.irfft(fft.rfft(self._excess) * _spectra(self._points)[0], self._points)
        squared: Floats = np.einsum("ij,ij->i", self._excess, witness)
        return squared

    def at_values(self) -> Floats:
        """For each value, the gradient of its own group's MMD²."""
        return _read(self._slopes(self._excess), *self._groups)

    def at_reference(self) -> Floats:
        """For each number of the reference, the gradient of the mean MMD² over the groups."""
        return _read(self._slopes(-self._excess.mean(axis=0, keepdims=True)), *self._reference)

    def _slopes(self, excess: Floats) -> Floats:
        slopes: Floats = fft.irfft(fft.rfft(excess) * _spectra(self._points)[1], self._points)
        return slopes


@cache
def _spectra(points: int) -> tuple[Array, Array]:
    """The Fourier transforms of the kernel and of twice its derivative."""
    frequencies = 2 * np.pi * fft.rfftfreq(points, _SPACING)
    spectrum = np.sqrt(np.pi) / _SPACING * np.exp(-(frequencies**2) / 4)
    spectrum[spectrum < 1e-12] = 0  # Subnormal numbers are slow.
    return spectrum.astype(np.float32), (2j * frequencies * spectrum).astype(np.complex64)


@kernel
def _locate(value: float, low: float, high: float) -> tuple[int, float]:
    position = (min(max(value, low), high) - low) * (1 / _SPACING)
    return int(position), position - int(position)


@kernel
def _spread(values: Floats, starts: Array, low: float, high: float, points: int) -> Floats:
    """Each group's share of its values at each grid point."""
    shares = np.empty((len(starts) - 1, points), np.float32)
    for group in range(len(shares)):
        counts = np.zeros(points)
        for index in range(starts[group], starts[group + 1]):
            point, beyond = _locate(values[index], low, high)
            counts[point] += 1 - beyond
            counts[point + 1] += beyond
        for point in range(points):
            shares[group, point] = counts[point] / (starts[group + 1] - starts[group])
    return shares


@kernel
def _read(curves: Floats, values: Floats, starts: Array, low: float, high: float) -> Floats:
    """Each group's curve at the group's values, divided by the group's size."""
    found = np.empty(len(values), np.float32)
    for group in range(len(curves)):
        weight = 1 / (starts[group + 1] - starts[group])
        for index in range(starts[group], starts[group + 1]):
            point, beyond = _locate(values[index], low, high)
            found[index] = weight * ((1 - beyond) * curves[group, point] + beyond * curves[group, point + 1])
    return found
