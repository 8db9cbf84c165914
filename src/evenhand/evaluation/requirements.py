"""Requirements such as `gini<=0.8` or `ndcg.low>=0.25`: a gate for a team's CI."""

import operator
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from evenhand.errors import InputError
from evenhand.evaluation.glossary import metric_names
from evenhand.evaluation.intervals import Estimate

_FORM = re.compile(r"(.+?)(?:\.(value|low|high))?(<=|>=|<|>)([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)(%?)")
_TESTS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}


@dataclass(frozen=True)
class Verdict:
    requirement: str
    metric: str
    measured: float | None
    passed: bool
    """False where the metric is undefined."""
    shipped: bool = False
    """Whether it was measured on the lists of the model that a run ships, and not on test data."""

    def to_dict(self) -> dict[str, str | float | None]:
        return {name: value for name, value in vars(self).items() if name != "shipped" or value}


def checked(require: str | Sequence[str], mdg_shares: Sequence[float] = (), more: Sequence[str] = ()) -> list[str]:
    """One requirement or several, refused before any work if an audit could not judge them."""
    requirements = [require] if isinstance(require, str) else list(require)
    for requirement in requirements:
        require_metric(requirement, [*metric_names(mdg_shares), *more])
    return requirements


def require_metric(requirement: str, names: Collection[str]) -> None:
    _parts(requirement, names)


def metric_of(requirement: str) -> str:
    """Of one that is `checked`."""
    return _parts(requirement, None)[0]


def spelled(name: str) -> str:
    """As a requirement names it."""
    return "".join(name.lower().split())


def judge(requirement: str, metrics: Mapping[str, Estimate]) -> Verdict:
    name, part, sign, number, percent = _parts(requirement, metrics)
    measured = getattr(metrics[name], part or "value")
    bound = float(number) / (100 if percent else 1)
    return Verdict(requirement, name, measured, measured is not None and _TESTS[sign](measured, bound))


def _parts(requirement: str, names: Collection[str] | None) -> tuple[str, ...]:
    match = _FORM.fullmatch(spelled(requirement))
    if match is None:
        raise InputError(f"Cannot read the requirement {requirement!r}. Write it like 'gini<=0.8' or 'ndcg.low>=0.25'.")
    if names is not None and match[1] not in names:
        raise InputError(
            f"The requirement {requirement!r} names no metric. Choose from: {', '.join(list(names)[:40])}."
        )
    return match.groups("")
