"""Where a value falls on an axis, and which values get a tick."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from evenhand.arrays import Doubles

_MOST_STEPS = 5
"""As many labels as fit side by side on a phone."""


@dataclass(frozen=True)
class Axis:
    title: str = ""
    low: float | None = None
    high: float | None = None
    """The axis reaches at least from `low` to `high`, and always holds the data."""
    log: bool = False
    percent: bool = False
    whole: bool = False
    """Ticks at whole numbers only."""
    ticks: Mapping[float, str] | None = None
    """In place of the automatic ones; empty for none."""


@dataclass(frozen=True)
class Scale:
    axis: Axis
    start: float
    end: float
    ticks: Mapping[float, str]

    @classmethod
    def fit(cls, axis: Axis, data: Iterable[ArrayLike | None]) -> Self:
        values = np.concatenate([doubles(part).ravel() for part in (*data, axis.low, axis.high)])
        values = _transformed(values, axis)
        values = values[np.isfinite(values)]
        low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 1.0)
        if math.isclose(low, high, rel_tol=1e-6, abs_tol=1e-8):
            room = 1.0 if axis.log or axis.whole or abs(low) < 1e-8 else abs(low) / 10
            low, high = low - room * (low != 0), high + room
        low, high, ticks = _log_ticks(low, high, axis) if axis.log else _linear_ticks(low, high, axis)
        return cls(axis, low, high, ticks if axis.ticks is None else axis.ticks)

    def place(self, values: ArrayLike | None) -> Doubles:
        """From 0 at the start to 100 at the end; NaN for what cannot be drawn."""
        return 100 * (_transformed(doubles(values), self.axis) - self.start) / (self.end - self.start)

    @property
    def marks(self) -> list[tuple[float, str]]:
        placed = ((round(float(self.place(value)), 2), label) for value, label in self.ticks.items())
        return [(at, label) for at, label in placed if 0 <= at <= 100]


def doubles(values: ArrayLike | None) -> Doubles:
    """None becomes NaN."""
    return np.asarray(values, np.float64)


def _transformed(values: Doubles, axis: Axis) -> Doubles:
    usable = np.where(np.isfinite(values) & ((values > 0) | (not axis.log)), values, np.nan)
    return np.log10(usable) if axis.log else usable


def _linear_ticks(low: float, high: float, axis: Axis) -> tuple[float, float, dict[float, str]]:
    power = 10 ** math.floor(math.log10((high - low) / _MOST_STEPS))
    step = next(power * n for n in (1, 2, 5, 10) if (high - low) / (power * n) <= _MOST_STEPS + 1e-9)
    step = max(step, 1) if axis.whole else step
    margin = (high - low) * 0.04
    start = low if low in (0, axis.low) else low - margin
    end = high if high in (0, axis.high) else high + margin
    steps = range(math.ceil(start / step - 1e-9), math.floor(end / step + 1e-9) + 1)
    return start, end, {n * step: _label(n * step, axis) for n in steps}


def _log_ticks(low: float, high: float, axis: Axis) -> tuple[float, float, dict[float, str]]:
    if high - low < 0.7:
        ticks = _linear_ticks(10**low, 10**high, axis)[2]
    else:
        powers = range(math.floor(low), math.ceil(high) + 1, math.ceil((high - low) / _MOST_STEPS))
        values = (n * 10.0**power for power in powers for n in ((1, 2, 5) if high - low < 1.8 else (1,)))
        ticks = {value: _label(value, axis) for value in values}
    margin = (high - low) * 0.03
    return low - margin, high + margin, ticks


def _label(value: float, axis: Axis) -> str:
    shown, unit = (100 * value, "%") if axis.percent else (value, "")
    if not axis.percent and abs(value) >= 1e4 and value % 1e3 == 0:
        shown, unit = (value / 1e6, "M") if abs(value) >= 1e6 else (value / 1e3, "k")
    return f"{shown:z,.12g}".replace("-", "−") + unit
