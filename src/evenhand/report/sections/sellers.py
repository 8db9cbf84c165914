"""Every seller, or other named group of items: who gains, who pays, and a table in which to find any of them."""

import polars as pl
from markupsafe import Markup

from evenhand.report.finder import finder
from evenhand.report.markup import number
from evenhand.report.page import Block, Cell, Section, table
from evenhand.report.subject import ReportSubject, heading

_MOST_ROWS = 8


def sellers(subject: ReportSubject) -> Section:
    if subject.sellers is None:
        return Section("", [])
    column, counts = subject.sellers
    blocks: list[Block] = []
    if subject.run is not None:
        change = pl.col("slots1") - pl.col("slots0")
        gaining, paying = (
            counts.filter(sign * change > 0).sort(sign * change, descending=True, maintain_order=True)
            for sign in (1, -1)
        )
        moved = int(gaining.select(change.sum()).item())
        blocks = [
            f"Of {len(counts):,} groups by {column}, {len(gaining):,} gain slots and {len(paying):,} lose some. "
            f"The gains add up to {number(moved / max(subject.before.counts['slots'], 1), percent=True)} of all slots. "
            "Slots are counted exactly. A hit is a listed item that the user went on to choose; where hits are few, "
            "they may be chance.",
            _largest(subject, gaining, column, "Who gains most"),
            _largest(subject, paying, column, "Who pays most"),
        ]
    return Section(
        "Who gains and who pays" if subject.run else "Every group", [*blocks, _every_group(subject, counts, column)]
    )


def _largest(subject: ReportSubject, counts: pl.DataFrame, column: str, title: str) -> Markup | None:
    rows = [
        [
            Cell(row["name"], f"{row['items']:,} item{'s' * (row['items'] != 1)}"),
            *(subject.moves((row[f"{fact}0"], row[f"{fact}1"])) for fact in ("slots", "hits")),
        ]
        for row in counts.head(_MOST_ROWS).iter_rows(named=True)
    ]
    return table([heading(column), "Slots", "Hits"], rows, title=title, caption="Before → after.") if rows else None


def _every_group(subject: ReportSubject, counts: pl.DataFrame, column: str) -> Markup:
    columns = {"Group": pl.col("name"), "Items": pl.col("items"), "Wanted": pl.col("tests")}
    for fact in ("slots", "hits"):
        columns |= {name: pl.col(f"{fact}{n}") for n, name in enumerate(subject.headers(fact.title()))}
        if subject.run is not None:
            columns[f"{fact.title()}, change"] = pl.col(f"{fact}1") - pl.col(f"{fact}0")
    return finder(
        counts.select(**columns),
        title=f"Every group by {column}",
        file="groups.csv",
        order="Slots, change" if subject.run else "Slots",
        signed=("Slots, change", "Hits, change"),
        caption="Wanted is the number of times that users chose the group's items in the test data.",
    )
