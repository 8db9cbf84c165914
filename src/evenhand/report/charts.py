"""Line, scatter and bar charts with intervals, as SVG for a page.

Positions are percentages and text keeps its size, so one drawing fits a phone, a laptop and paper. Series differ in
shape or dashes as well as in colour.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from markupsafe import Markup
from numpy.typing import ArrayLike

from evenhand.arrays import Doubles
from evenhand.evaluation.intervals import Estimate
from evenhand.report.axes import Axis, Scale, doubles
from evenhand.report.markup import number, render

__all__ = ["BLUE", "GREEN", "GREY", "INK", "ORANGE", "PALE", "Axis", "Bars", "Rule", "Series", "bars", "plot"]

# Okabe and Ito's palette for colour-blind readers, without its yellow, which is faint on white.
BLUE, ORANGE, GREEN, RED, PINK, SKY, INK = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#d55e00",
    "#cc79a7",
    "#56b4e9",
    "currentColor",
)
GREY, PALE = "#8a93a0", "#aab2bd80"
PALETTE = (BLUE, ORANGE, GREEN, RED, PINK, SKY, INK)
_SHAPES = (
    "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
    "M-3.6-3.6h7.2v7.2h-7.2z",
    "M0-5 5 4h-10z",
    "M0-5.2 5.2 0 0 5.2-5.2 0z",
    "M0 5 5-4h-10z",
)
_DASHES = ("none", "6 5", "1 4", "9 5 1 5")
_GRID = 10
"""Steps to a percent. Neighbours on one step are drawn once, so a sorted curve's size does not grow with its data."""

Values = ArrayLike | Sequence[float | None]


@dataclass(frozen=True)
class Series:
    name: str
    """For the legend; empty to stay out of it."""
    x: Values
    y: Values
    low: Values | None = None
    high: Values | None = None
    """The interval of y: a band around a line, or a whisker on each point."""
    style: Literal["line", "points", "joined", "area", "cloud", "reference", "ring"] = "line"
    """`joined` is a line with points, `cloud` thousands of small dots, `reference` a thin dashed line, and `ring`
    circles points of another series."""
    labels: Sequence[str] = ()
    """Written beside each point."""
    colour: str | None = None
    dashed: bool | None = None
    """By default each line has dashes of its own."""


@dataclass(frozen=True)
class Rule:
    """A labelled line across a plot, such as a budget."""

    label: str
    x: float | None = None
    y: float | None = None


@dataclass(frozen=True)
class Bars:
    name: str
    values: Values
    """One for each category."""
    low: Values | None = None
    high: Values | None = None
    colour: str | None = None

    @classmethod
    def of(cls, name: str, estimates: Sequence[Estimate], colour: str | None = None) -> Self:
        values, lows, highs = ([getattr(one, part) for one in estimates] for part in ("value", "low", "high"))
        return cls(name, values, lows, highs, colour)


def plot(
    title: str, series: Sequence[Series], x: Axis, y: Axis, *, rules: Sequence[Rule] = (), caption: str = ""
) -> Markup:
    """A line or scatter chart. None and NaN leave a gap."""
    across = Scale.fit(x, [*(_array(one.x) for one in series), *(rule.x for rule in rules)])
    heights = (_array(part) for one in series for part in (one.y, one.low, one.high))
    up = Scale.fit(y, [*heights, *(rule.y for rule in rules)])
    drawn, n = [], 0
    for one in series:
        drawn.append(_drawn(one, n, across, up))
        n += one.style not in ("reference", "ring")
    lines = [
        {"label": rule.label, "x": _rounded(across.place(rule.x)), "y": _rounded(100 - up.place(rule.y))}
        for rule in rules
    ]
    gutter = max((len(label) for _, label in up.marks), default=0)
    return render("plot.html", title=title, series=drawn, x=across, y=up, rules=lines, gutter=gutter, caption=caption)


def bars(
    title: str,
    categories: Sequence[str],
    series: Sequence[Bars],
    axis: Axis | None = None,
    *,
    rule: Rule | None = None,
    caption: str = "",
) -> Markup:
    """Horizontal bars from zero, each with its value written out: a group for each category, a bar for each series."""
    axis = axis or Axis()
    scale = Scale.fit(
        axis,
        [
            0,
            None if rule is None else rule.x,
            *(_array(part) for one in series for part in (one.values, one.low, one.high)),
        ],
    )
    zero = _rounded(scale.place(0)) or 0.0
    drawn = []
    for n, one in enumerate(series):
        values = _array(one.values)
        ends, lows, highs = (
            np.broadcast_to(scale.place(_array(part)), len(categories)) for part in (one.values, one.low, one.high)
        )
        rows = [
            {
                "start": _rounded(np.minimum(end, zero)),
                "width": _rounded(abs(end - zero)),
                "low": _rounded(low),
                "high": _rounded(high),
                "text": number(value, percent=axis.percent),
            }
            for value, end, low, high in zip(values.tolist(), ends, lows, highs, strict=True)
        ]
        drawn.append({"name": one.name, "colour": one.colour or PALETTE[n % len(PALETTE)], "rows": rows})
    place = None if rule is None else _rounded(scale.place(rule.x))
    caption += "" if rule is None else f" The dotted line is the {rule.label}."
    return render(
        "bars.html", rule=place, title=title, categories=categories, series=drawn, axis=axis, zero=zero, caption=caption
    )


def split_bars(
    title: str, categories: Sequence[str], shares: Mapping[str, Sequence[float | None]], *, caption: str = ""
) -> Markup:
    """How each category divides between two named parts."""
    parts = ([(round(100 * (x or 0), 2), number(x, percent=True)) for x in own] for own in shares.values())
    rows = list(zip(categories, zip(*parts, strict=True), strict=True))
    return render("split.html", title=title, names=list(shares), rows=rows, caption=caption)


def _array(values: Values | None) -> Doubles:
    return doubles(values)  # type: ignore[arg-type]


def _rounded(place: Doubles | float) -> float | None:
    return None if np.isnan(place) else round(float(place), 2)


def _drawn(series: Series, n: int, across: Scale, up: Scale) -> dict[str, Any]:
    style, x = series.style, across.place(_array(series.x))
    y, low, high = (
        np.broadcast_to(100 - up.place(_array(part)), x.shape) for part in (series.y, series.low, series.high)
    )
    dashes = n % len(_DASHES) if series.dashed is None else int(series.dashed)
    marked = style in ("points", "joined", "ring")
    drawn: dict[str, Any] = {
        "name": series.name,
        "style": style,
        "colour": series.colour or {"reference": GREY, "ring": INK}.get(style, PALETTE[n % len(PALETTE)]),
        "shape": _SHAPES[n % len(_SHAPES)],
        "dashes": {"line": _DASHES[dashes], "reference": "4 4"}.get(style, "none"),
        "line": "" if style in ("points", "ring", "cloud") else _path(x, y),
        "dots": "",
        "fill": "",
        "points": [],
    }
    if style == "cloud":
        spots = np.unique(_on_grid(x, y)[np.isfinite(x + y)], axis=0)
        drawn["dots"] = "".join(f"M{a:.0f} {b:.0f}h0" for a, b in spots.tolist())
    elif style == "area":
        drawn["fill"] = _band(x, y, np.full_like(y, 100))
    elif not marked:
        drawn["fill"] = _band(x, low, high)
    else:
        values = zip(_array(series.x).tolist(), _array(series.y).tolist(), strict=True)
        drawn["points"] = [
            {
                **{name: _rounded(part[i]) for name, part in (("x", x), ("y", y), ("low", low), ("high", high))},
                "label": series.labels[i] if len(series.labels) else "",
                "tip": f"{number(a, percent=across.axis.percent)}, {number(b, percent=up.axis.percent)}",
            }
            for i, (a, b) in enumerate(values)
            if np.isfinite(x[i] + y[i])
        ]
    return drawn


def _on_grid(x: Doubles, y: Doubles) -> Doubles:
    return np.round(np.column_stack([x, y]) * _GRID)


def _path(x: Doubles, y: Doubles) -> str:
    spots = _on_grid(x, y)
    known = np.isfinite(x + y)
    moved = np.diff(spots, axis=0, prepend=np.nan).any(axis=1)
    starts = known & ~np.append(False, known[:-1])
    steps = zip(spots[known & moved].tolist(), starts[known & moved].tolist(), strict=True)
    # A first step of no length, which a round cap turns into a dot, keeps a lone point visible.
    return "".join(f"M{a:.0f} {b:.0f}h0" if start else f"L{a:.0f} {b:.0f}" for (a, b), start in steps)


def _band(x: Doubles, one: Doubles, other: Doubles) -> str:
    known = np.isfinite(x + one + other)
    return _path(np.append(x[known], x[known][::-1]), np.append(one[known], other[known][::-1]))
