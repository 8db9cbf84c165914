"""What a report is about: one audit, or a run's two."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
import polars.selectors as cs

from evenhand.arrays import Doubles
from evenhand.evaluation.intervals import Estimate
from evenhand.evaluation.result import Audit, GroupResult
from evenhand.experiments.run import Run
from evenhand.io.sources import Side
from evenhand.report.charts import BLUE, ORANGE
from evenhand.report.gaps import Gaps
from evenhand.report.markup import number

_TITLE_COLUMNS = ("title", "name", "item_name", "product_name", "product_title", "label")
_SELLER_COLUMNS = ("seller", "seller_id", "vendor", "shop", "provider", "brand", "artist", "author", "publisher")
_DEFAULT_GROUPS = {"head": "Popular 5%", "tail": "Long tail", "active": "Most active 5%", "rest": "Less active"}


@dataclass(frozen=True, eq=False)
class ReportSubject:
    before: Audit
    run: Run | None = None

    @property
    def stages(self) -> list[tuple[str, Audit, str]]:
        """The name, audit and colour of each set of lists."""
        if self.run is None:
            return [("These lists", self.before, BLUE)]
        return [("Before", self.before, ORANGE), ("After", self.run.repaired, BLUE)]

    @property
    def audits(self) -> list[Audit]:
        return [audit for _, audit, _ in self.stages]

    def headers(self, title: str) -> list[str]:
        """A measure's name for each stage."""
        return [title] if self.run is None else [f"{title}, before", f"{title}, after"]

    @staticmethod
    def moves(values: Iterable[float | None], *, percent: bool = False) -> str:
        """A value at each stage."""
        return " → ".join(number(value, percent=percent) for value in values)

    @cached_property
    def changes(self) -> dict[str, Estimate]:
        return {} if self.run is None else self.run.changes

    @property
    def all_new(self) -> bool:
        """Whether no item has a training interaction, so that popular and unpopular mean nothing."""
        return self.before.counts["new_items"] == self.before.counts["items"]

    @cached_property
    def user_gaps(self) -> Gaps:
        return Gaps.of_users(self.before)

    @cached_property
    def item_gaps(self) -> Gaps:
        return Gaps.of_items(self.before)

    def column(self, side: Side) -> str | None:
        """The one that the groups come from; None for groups by popularity."""
        return self.before.inputs.get(f"{side}_group")

    def group_name(self, side: Side, name: str) -> str:
        return name if self.column(side) else _DEFAULT_GROUPS.get(name, name)

    def group(self, side: Side, name: str) -> list[GroupResult]:
        """At each stage."""
        return [groups[name] for groups in self._groups[side]]

    @cached_property
    def _groups(self) -> dict[Side, list[dict[str, GroupResult]]]:
        return {
            "user": [{group.name: group for group in audit.user_groups} for audit in self.audits],
            "item": [{group.name: group for group in audit.item_groups} for audit in self.audits],
        }

    @cached_property
    def even_parts(self) -> list[Doubles]:
        """At each stage, the item groups' slots over those they would have if all items had as many, rising."""
        return [
            np.sort([(g.metrics["slot_share"].value or 0) / share for g in groups if (share := g.facts["item_share"])])
            for groups in (audit.item_groups for audit in self.audits)
        ]

    def item_column(self, names: tuple[str, ...]) -> str | None:
        """The first of these that the items table has as text or numbers."""
        columns = self.before.items.select(cs.string(include_categorical=True) | cs.enum() | cs.numeric()).columns
        plain = {name.lower().replace(" ", "_"): name for name in columns}
        return next((plain[name] for name in names if name in plain), None)

    @cached_property
    def items(self) -> pl.DataFrame:
        """`id` and `name` as text, `interactions`, `tests`, and `slots0`, `hits0` and so on for each stage."""
        ids, title = pl.col("item").cast(pl.String), self.item_column(_TITLE_COLUMNS)
        name = ids if title is None else pl.col(title).cast(pl.String).replace("", None).fill_null(ids)
        rows = self.before.items.select("interactions", "tests", id=ids, name=name)
        for n, audit in enumerate(self.audits):
            theirs = audit.items.select(ids.alias("id"), pl.col("slots", "hits").name.suffix(str(n)))
            rows = rows.join(theirs, on="id", how="left", maintain_order="left")
        return rows.fill_null(0)

    @cached_property
    def sellers(self) -> tuple[str, pl.DataFrame] | None:
        """The column of the item groups, or else one that names sellers; and each one's counts, as in `items`."""
        if (column := self.column("item")) is not None:
            groups = [self.group("item", group.name) for group in self.before.item_groups if group.facts["items"]]
            counts = {fact: [stages[0].facts[fact] for stages in groups] for fact in ("items", "tests")}
            for n in range(len(self.stages)):
                counts |= {f"{fact}{n}": [stages[n].facts[fact] for stages in groups] for fact in ("slots", "hits")}
            return (column, pl.DataFrame({"name": [stages[0].name for stages in groups], **counts})) if groups else None
        if (column := self.item_column(_SELLER_COLUMNS)) is None:
            return None
        labelled = self.items.drop("id", "name").with_columns(name=self.before.items[column].cast(pl.String), items=1)
        return column, labelled.drop_nulls("name").group_by("name", maintain_order=True).sum()


def heading(column: str) -> str:
    """A column's name as the start of a line: `seller_id` is `Seller id`."""
    return (column[:1].upper() + column[1:]).replace("_", " ")


def short(name: str, longest: int = 60) -> str:
    return name if len(name) <= longest else name[: longest - 1] + "…"
