"""The result of a comparison, and how the seeds' measurements become one."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, variance
from typing import Any, Self

import polars as pl
from scipy.special import stdtrit

from evenhand.evaluation.glossary import term
from evenhand.evaluation.intervals import Estimate, estimate
from evenhand.evaluation.result import write_json
from evenhand.experiments.comparison.round import Measured
from evenhand.io.output.atomic import atomic_folder, check_folder, write_table
from evenhand.reportable import Reportable

OUTPUTS = ("report.html", "compare.json", "compare.csv")
_NORMAL = 1.959964


def pooled(estimates: Sequence[Estimate], bounds: tuple[float, float] = (-math.inf, math.inf)) -> Estimate:
    """The mean over seeds, with an interval for both the sample of users and the seeds.

    Seeds share their users, so the users' variance is not divided by their number. The degrees of freedom are
    Welch and Satterthwaite's.
    """
    values = [one.value for one in estimates if one.value is not None]
    if len(estimates) == 1 or len(values) < len(estimates):
        return next((one for one in estimates if one.value is None), estimates[0])
    halves = [
        math.nan if one.low is None or one.high is None else max(one.high - value, value - one.low)
        for one, value in zip(estimates, values, strict=True)
    ]
    users, seeds = fmean(half**2 for half in halves) / _NORMAL**2, variance(values) / len(values)
    factor = stdtrit((len(values) - 1) * min(1 + users / seeds, 1e6) ** 2, 0.975) if seeds else _NORMAL
    return estimate(fmean(values), factor * math.sqrt(users + seeds), bounds, "")


def _pooled_metrics(tests: Sequence[Mapping[str, Any]]) -> dict[str, Estimate]:
    return {
        name: pooled(
            [Estimate(**test[name]) for test in tests], (-math.inf, 1) if name == "loss" else (0, term(name).highest)
        )
        for name in tests[0]
    }


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if len(known) == len(values) else None


@dataclass(frozen=True)
class Entry:
    """A model, alone or with a repair at the strength that its budget chose. Figures are means over the seeds."""

    model: str
    repair: str | None
    seeds: list[Measured] = field(repr=False)
    strength: float | None = None
    validation: dict[str, float | None] = field(default_factory=dict, repr=False)
    """Each metric, `loss`, and `bound`: the loss with its safety margin."""
    test: dict[str, Estimate] = field(default_factory=dict, repr=False)
    """Each metric, and `loss`."""
    curve: dict[float, dict[str, Estimate]] = field(default_factory=dict, repr=False)
    """The same at each fixed strength."""

    @classmethod
    def of(cls, seeds: list[Measured]) -> Self:
        results = [seed.result for seed in seeds if seed.result is not None]
        if not results:
            return cls(seeds[0].model, seeds[0].repair, seeds)
        valid = [
            one["metrics"] | {"loss": one["loss"], "bound": one["bound"]} for one in (r["validation"] for r in results)
        ]
        return cls(
            seeds[0].model,
            seeds[0].repair,
            seeds,
            _mean([result["strength"] for result in results]),
            {name: _mean([one[name] for one in valid]) for name in valid[0]},
            _pooled_metrics([result["test"] for result in results]),
            {
                points[0]["strength"]: _pooled_metrics([point["test"] for point in points])
                for points in zip(*(result["curve"] for result in results), strict=True)
            },
        )

    @property
    def name(self) -> str:
        return self.model if self.repair is None else f"{self.model} + {self.repair}"

    @property
    def error(self) -> str | None:
        """Why it failed, for the first seed at which it did."""
        return next((seed.error for seed in self.seeds if seed.result is None), None)

    def to_dict(self) -> dict[str, Any]:
        def metrics(found: Mapping[str, Estimate]) -> dict[str, Any]:
            return {name: one.to_dict() for name, one in found.items()}

        return {
            **{name: getattr(self, name) for name in ("name", "model", "repair", "strength", "error", "validation")},
            "test": metrics(self.test),
            "curve": [{"strength": strength, "test": metrics(found)} for strength, found in self.curve.items()],
            "seeds": [
                {"seed": seed.seed, "error": seed.error}
                | {k: v for k, v in (seed.result or {}).items() if k != "curve"}
                for seed in self.seeds
            ],
        }


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Reportable):
    """What `compare` gives.

    Attributes:
        entries: One for each model alone, and for each with each repair.
        best: The fairest within the budget on validation data, if there is one.
        ranking: The entries, best first.

    Example:
        >>> len(eh.compare(split, models=model, repairs=[], seeds=1).to_frame())
        1
    """

    _page = "evenhand.report.compare:compare_page"

    entries: list[Entry]
    metric: str
    """The one that decides which is best."""
    max_loss: float
    settings: dict[str, Any]
    """What it takes to repeat the comparison."""

    def __repr__(self) -> str:
        best = "none" if self.best is None else self.best.name
        return f"<evenhand comparison of {len(self.entries)} methods; best {self.metric} within the budget: {best}>"

    def __getitem__(self, name: str) -> Entry:
        return {entry.name: entry for entry in self.entries}[name]

    @property
    def reference(self) -> str:
        """The model that losses are measured against."""
        results = (seed.result for entry in self.entries for seed in entry.seeds)
        return " or ".join(dict.fromkeys(result["reference"] for result in results if result))

    def within_budget(self, entry: Entry) -> bool:
        """On validation data, with the safety margin, and with no seed failed."""
        bound = entry.validation.get("bound")
        return entry.error is None and bound is not None and bound <= self.max_loss + 1e-12

    @property
    def ranking(self) -> list[Entry]:
        """Those within the budget first, each part by the metric on validation data. Test data has no say."""
        sign = -1 if term(self.metric).better == "higher" else 1

        def place(entry: Entry) -> tuple[bool, bool, float, float]:
            value = entry.validation.get(self.metric)
            merit = math.inf if value is None else sign * value
            return not self.within_budget(entry), entry.error is not None, merit, entry.validation.get("loss") or 0

        return sorted(self.entries, key=place)

    @property
    def best(self) -> Entry | None:
        first = self.ranking[0]
        return first if self.within_budget(first) and first.validation.get(self.metric) is not None else None

    @property
    def headline_metrics(self) -> list[str]:
        """The deciding metric, and the usual others."""
        usual = ("mdg_min10", "mdg_min20", "gini") if self.settings["new_items"] else ("gini", "reo", "coverage")
        return [name for name in dict.fromkeys((self.metric, *usual, "ugf_ndcg")) if name != "ndcg"][:4]

    def status(self, entry: Entry) -> str:
        """How the entry did on validation data, in a few words."""
        if entry.error is not None:
            failed = sum(seed.result is None for seed in entry.seeds)
            return "failed" if failed == len(entry.seeds) else f"{failed} of {len(entry.seeds)} seeds failed"
        return "best" if entry is self.best else "within budget" if self.within_budget(entry) else "over budget"

    def to_frame(self) -> pl.DataFrame:
        """A row for each method: what it was chosen on, then each test metric with `_low` and `_high`."""
        rows = []
        for entry in self.ranking:
            row: dict[str, Any] = {"method": entry.name, "status": self.status(entry), "strength": entry.strength}
            row |= {f"validation_{name}": entry.validation.get(name) for name in ("loss", "bound", self.metric)}
            for name, found in entry.test.items():
                row |= {name: found.value, f"{name}_low": found.low, f"{name}_high": found.high}
            rows.append(row)
        return pl.DataFrame(rows, infer_schema_length=None).cast({pl.Null: pl.Float64})

    def to_dict(self) -> dict[str, Any]:
        """What `to_json` writes."""
        return {
            "best": None if self.best is None else self.best.name,
            "metric": self.metric,
            "max_loss": self.max_loss,
            "reference": self.reference,
            "methods": [entry.to_dict() | {"within_budget": self.within_budget(entry)} for entry in self.ranking],
            "settings": self.settings,
        }

    def to_json(self, path: str | os.PathLike[str]) -> None:
        """Write every figure as JSON, to `path`."""
        write_json(self.to_dict(), path)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the report, the JSON and the table: all of them or none."""
        check_folder(folder, OUTPUTS)
        with atomic_folder(folder) as staged:
            self.to_html(staged / "report.html")
            self.to_json(staged / "compare.json")
            write_table(self.to_frame(), staged / "compare.csv")
