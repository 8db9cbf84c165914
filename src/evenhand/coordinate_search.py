"""The search for settings on validation data: one setting at a time, for as long as that helps."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from evenhand.progress import track

type Steps = Callable[[Any], Iterable[Iterable[Any]]]
"""From a setting's value, the values to try in each direction, nearest first."""


def by_factor(factor: float, most: int) -> Steps:
    return lambda value: [[round(value * step**n, 6) for n in range(1, most + 1)] for step in (factor, 1 / factor)]


def along(ladder: tuple[float, ...]) -> Steps:
    return lambda value: [[step for step in ladder if step > value], [step for step in ladder[::-1] if step < value]]


def coordinate_search(
    start: Mapping[str, Any], steps: Mapping[str, Steps], improves: Callable[[dict[str, Any]], bool]
) -> dict[str, Any]:
    """`improves` tries some settings, and says whether they beat the best so far.

    Each setting goes up while that improves it. Only where the first step up does not, it goes down.
    """
    best = dict(start)
    for name in track(list(steps), "Choosing settings"):
        first = best[name]
        for values in steps[name](first):
            for value in values:
                if not improves(best | {name: value}):
                    break
                best[name] = value
            if best[name] != first:
                break
    return best
