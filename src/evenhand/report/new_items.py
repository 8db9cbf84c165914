"""The page of `evenhand reproduce new-items`."""

from typing import Literal

from evenhand.evaluation.evaluator import REFERENCES
from evenhand.experiments.reproductions.new_items.published import METRICS
from evenhand.experiments.reproductions.new_items.study import Reproduction, Row
from evenhand.report.charts import GREY, INK, Axis, Series, plot
from evenhand.report.page import Block, Cell, Section, page, table

_GUIDE = (
    "The test items are new, and every user ranks them among themselves. An item's MDG is its mean discounted rank, to "
    "a depth of 100, among the users who like it; min10 and min20 average the worst-off 10% and 20% of the items, and "
    "max10 the best-off 10%. Scale and Gen have their published settings. On the validation items, Noise is set to be "
    "as fair as Scale, and Balance is given what Gen costs as its budget. The small figures are the published ones."
)


def new_items_page(study: Reproduction) -> str:
    sections = []
    for name, findings in study.findings.items():
        header = ["model", "repair", f"NDCG@{findings.k}", "MDG min10", "MDG min20", "MDG max10"]
        tables = [table(header, map(_cells, rows), title=title, text=2) for title, rows in findings.tables.items()]
        unrepaired = [row for row in findings.rows if not row.repair]
        figures = [_curves("The base models", unrepaired)]
        for base in (row.base for row in unrepaired if row.base not in REFERENCES):
            figures.append(
                _curves(f"{base}, repaired", [row for row in findings.rows if row.base in (base, "optimal")])
            )
        sections.append(Section(name, [findings.about, *tables, *figures]))
    subtitle = "Zhu, Kim, Nguyen, Fenton and Caverlee, SIGIR 2021"
    return page("Fairness among new items, reproduced", sections, subtitle=subtitle, summary=[_GUIDE])


def _cells(row: Row) -> list[object]:
    def cell(metric: str) -> Cell:
        value = row.metrics[metric]
        return Cell("n/a" if value is None else f"{value:.4f}", f"{row.published[metric]:.4f}" if row.published else "")

    return [row.base, row.repair or "none", *map(cell, METRICS)]


def _curves(title: str, rows: list[Row]) -> Block:
    def series(row: Row) -> Series:
        style: Literal["line", "reference"] = "reference" if row.base in REFERENCES else "line"
        colour = {"optimal": INK, "random": GREY}.get(row.base)
        return Series(row.repair or row.base, range(1, len(row.mdg) + 1), row.mdg, style=style, colour=colour)

    return plot(title, [series(row) for row in rows], Axis("new items, by rising MDG", whole=True), Axis("MDG", low=0))
