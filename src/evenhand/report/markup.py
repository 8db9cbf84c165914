"""The templates, and numbers as people read them. Every string that enters a template is escaped."""

import math
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

MISSING = "–"


@cache
def _environment() -> Environment:
    loader = PackageLoader("evenhand.report")
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)


def render(template: str, **values: object) -> Markup:
    return Markup(_environment().get_template(template).render(values))


def number(value: float | None, *, percent: bool = False, signed: bool = False) -> str:
    """About three significant digits, or all of a large number's. Nothing small is rounded to zero.

    >>> number(0.03126), number(12345.6), number(0.717, percent=True), number(-0.5, signed=True), number(None)
    ('0.0313', '12,346', '71.7%', '−0.500', '–')
    """
    if value is None or not math.isfinite(value):
        return MISSING
    shown = value * 100 if percent else value
    leading = -math.floor(math.log10(abs(shown))) if shown else 0
    decimals = min(leading + 2, max(leading + 1, 1) if percent else max(leading, 4), 12)
    text = (
        f"{shown:{'+' if signed and shown else ''}z,.{0 if isinstance(shown, int) or not shown else max(decimals, 0)}f}"
    )
    return text.replace("-", "−") + "%" * percent
