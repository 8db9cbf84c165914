"""What the study gives: tables of means and standard deviations, and the data behind the figures."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean, stdev
from typing import Any, Self

from evenhand.evaluation.result import write_json
from evenhand.io.output.atomic import atomic_folder
from evenhand.reportable import Reportable

OUTPUTS = ("results.json", "report.html")
HEADINGS = {
    "pooled_precision": "Prec",
    "pooled_recall": "Rec",
    "pooled_ugf_precision": "UGF prec, code",
    "pooled_ugf_recall": "UGF rec, code",
    "rsp": "RSP",
    "reo": "REO",
    "ugf_precision": "UGF prec, Eq. 4",
    "ugf_recall": "UGF rec, Eq. 4",
    "whole_ndcg": "All items: NDCG",
    "whole_ugf_ndcg": "All items: UGF NDCG",
    "whole_reo": "All items: REO",
    "whole_head_share": "All items: head share",
}


@dataclass(frozen=True)
class Row:
    label: str
    runs: int
    mean: dict[str, float]
    sd: dict[str, float]
    """The sample standard deviation, where there are two runs or more."""
    published: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(
        cls, label: str, runs: Sequence[Mapping[str, float | None]], published: Mapping[str, float] | None = None
    ) -> Self:
        """A metric that some run leaves undefined has no mean."""
        columns = {
            name: [value for run in runs if (value := run[name]) is not None] for name in (runs[0] if runs else ())
        }
        columns = {name: values for name, values in columns.items() if len(values) == len(runs)}
        sds = {name: stdev(values) for name, values in columns.items() if len(runs) > 1}
        return cls(
            label, len(runs), {name: fmean(values) for name, values in columns.items()}, sds, dict(published or {})
        )


@dataclass(frozen=True)
class Table:
    title: str
    rows: list[Row]
    columns: dict[str, str] = field(default_factory=HEADINGS.copy)
    """The heading of each metric that is shown."""

    @property
    def header(self) -> list[str]:
        return ["", "runs", *self.columns.values()]

    def cells(self) -> list[list[str]]:
        """As text, with the paper's figures in a row under ours."""
        lines = []
        for row in self.rows:
            ours = (_text(row.mean.get(name), row.sd.get(name)) for name in self.columns)
            lines.append([row.label, str(row.runs or "failed"), *ours])
            if row.published:
                lines.append(["↳ published", "", *(_text(row.published.get(name)) for name in self.columns)])
        return lines


def _text(value: float | None, sd: float | None = None) -> str:
    if value is None:
        return ""
    if abs(value) >= 10:
        return f"{value:,.0f}"
    return (f"{value:.3f}" + ("" if sd is None else f"±{sd:.3f}")).replace("0.", ".")


@dataclass(frozen=True)
class Finding:
    """One part of the study on one data set."""

    tables: list[Table]
    figures: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Reproduction(Reportable):
    _page = "evenhand.report.fair:fair_page"

    findings: dict[str, dict[str, Finding]]
    """By data set, then by part."""
    failures: dict[str, str]
    """The runs that ended in an error, and the error."""

    def to_json(self, path: str | os.PathLike[str]) -> None:
        write_json(asdict(self), path)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write both files or neither."""
        with atomic_folder(folder) as staged:
            self.to_json(staged / "results.json")
            self.to_html(staged / "report.html")
