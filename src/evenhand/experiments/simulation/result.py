"""What a simulation measured, with intervals over its seeds."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy.special import stdtrit

from evenhand.evaluation.glossary import Term, term
from evenhand.evaluation.intervals import Estimate, estimate
from evenhand.evaluation.result import write_json
from evenhand.io.output.atomic import atomic_folder, check_folder, write_table
from evenhand.repairs.repair import DEFAULT_MAX_LOSS
from evenhand.reportable import Reportable

OUTPUTS = ("simulation.html", "simulation.json", "rounds.csv", "cohorts.csv")
TERMS = {
    "clicks": Term("Clicks", "Clicks for each user in the round.", "higher", np.inf),
    "total_clicks": Term("Clicks so far", "Clicks for each user in all the rounds so far.", "higher", np.inf),
    **{name: term(name) for name in ("gini", "reo", "coverage", "head_share")},
    "log_gini": Term("Gini of the log", "How concentrated the training data has become, clicks included.", "lower"),
    "new_reach": Term("New items' reach", "The share of its audience that a new item has won, on average.", "higher"),
    "new_reach_min20": Term("Reach, worst 20%", "The reach of the fifth of new items that won least.", "higher"),
    "new_unclicked": Term("New items never clicked", "The share of wanted new items that have no click.", "lower"),
}


@dataclass(frozen=True, eq=False, repr=False)
class Simulation(Reportable):
    """What `simulate` gives.

    Attributes:
        rounds: The metrics of each policy, seed and round.
        cohorts: How the items that arrived in each round fared.

    Example:
        >>> played = eh.simulate(market, "popular", rounds=2, seeds=1)
        >>> played.rounds["round"].to_list()
        [1, 2]
    """

    _page = "evenhand.report.simulation:simulation_page"

    rounds: pl.DataFrame
    """`policy, seed, round`, and each metric of `TERMS`."""
    cohorts: pl.DataFrame
    """`policy, seed, round, cohort, items`, and the cohort's mean `slots`, `clicks`, `reach` and `shown`."""
    settings: dict[str, Any]

    def __repr__(self) -> str:
        return f"<evenhand simulation: {', '.join(self.policies)}; {self.settings['rounds']} rounds>"

    @property
    def policies(self) -> list[str]:
        return self.rounds["policy"].unique(maintain_order=True).to_list()

    @property
    def unrepaired_rounds(self) -> dict[str, float]:
        """For each policy with a repair: the share of its main lists that had none, since their strength was 0."""
        strengths: dict[str, list[float]] = {}
        for chosen in self.settings["chosen"]:
            strengths.setdefault(chosen["policy"], []).extend(chosen["main"].get("strengths", []))
        return {policy: own.count(0) / len(own) for policy, own in strengths.items() if own}

    @property
    def winner(self) -> str:
        """The policy with the lowest Gini, of those that keep all but 3% of the first one's clicks."""
        finals = {policy: self.final(policy) for policy in self.policies}
        clicks = {policy: final["total_clicks"].value or 0 for policy, final in finals.items()}
        within = (policy for policy in finals if clicks[policy] >= (1 - DEFAULT_MAX_LOSS) * clicks[self.policies[0]])
        return min(within, key=lambda policy: finals[policy]["gini"].value or 0)

    def final(self, policy: str, *, against: str | None = None) -> dict[str, Estimate]:
        """Each metric in the last round; or its difference from another policy's, paired by seed."""
        last = self.rounds.filter(pl.col("round") == self.settings["rounds"]).sort("seed")
        values = last.filter(policy=policy).select(*TERMS)
        if against is None:
            return {name: over_seeds(values[name], (0, about.highest)) for name, about in TERMS.items()}
        values -= last.filter(policy=against).select(*TERMS)
        return {name: over_seeds(values[name]) for name in TERMS}

    def to_dict(self) -> dict[str, Any]:
        """What `simulation.json` holds."""

        def plain(estimates: dict[str, Estimate]) -> dict[str, Any]:
            return {name: found.to_dict() for name, found in estimates.items()}

        first, *others = self.policies
        return {
            "final": {policy: plain(self.final(policy)) for policy in self.policies},
            "changes": {policy: plain(self.final(policy, against=first)) for policy in others},
            "winner": self.winner,
            "settings": self.settings,
        }

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the page, the summary and the two tables: all of them or none."""
        check_folder(folder, OUTPUTS)
        with atomic_folder(folder) as staged:
            self.to_html(staged / "simulation.html")
            write_json(self.to_dict(), staged / "simulation.json")
            write_table(self.rounds, staged / "rounds.csv")
            write_table(self.cohorts, staged / "cohorts.csv")


def over_seeds(values: pl.Series | Sequence[float | None], bounds: tuple[float, float] = (-np.inf, np.inf)) -> Estimate:
    """The mean of those that are defined, with Student's 95% interval.

    >>> found = over_seeds([1.0, 2.0, 3.0])
    >>> found.value, round(found.high, 3)
    (2.0, 4.484)
    """
    known = np.array([value for value in values if value is not None], np.float64)
    if len(known) < 2:
        return Estimate(float(known[0]), reason="One seed gives no interval.") if len(known) else _UNDEFINED
    half = stdtrit(len(known) - 1, 0.975) * known.std(ddof=1) / np.sqrt(len(known))
    return estimate(known.mean(), half, bounds, "")


_UNDEFINED = Estimate(None, reason="There was nothing to measure it on.")
