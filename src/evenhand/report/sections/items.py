"""The report's sections on items: who gets the slots, how new items fare, and who is furthest behind."""

from typing import Any

import numpy as np
import polars as pl
from markupsafe import Markup

from evenhand.arrays import Array, Doubles
from evenhand.data.groups import HEAD_SHARE
from evenhand.evaluation.glossary import term
from evenhand.evaluation.intervals import Estimate
from evenhand.evaluation.metrics import ratio
from evenhand.evaluation.result import GroupResult
from evenhand.report.charts import GREY, ORANGE, PALE, Axis, Bars, Rule, Series, bars, plot, split_bars
from evenhand.report.page import Block, Cell, Section, cell, table
from evenhand.report.subject import ReportSubject, heading, short

_MOST_GROUPS, _MOST_ROWS, _BANDS = 8, 8, 40
_SHARE = Axis(percent=True)


def exposure(subject: ReportSubject) -> Section:
    grouped = subject.column("item") or not subject.all_new
    demand = "tests" if subject.all_new else "interactions"
    blocks: list[Block] = [_lorenz(subject, demand), _long_tail(subject, demand)]
    return Section("Who gets the slots", [*blocks, *(_group_blocks(subject) if grouped else [])])


def _line(name: str, x: Array, y: Array, colour: str) -> Series:
    return Series(name, x, y, style="area" if colour == GREY else "line", colour=colour, dashed=colour == ORANGE)


def _lorenz(subject: ReportSubject, demand: str) -> Markup | None:
    def curve(name: str, amounts: pl.Series, colour: str) -> Series:
        running = np.append(0, np.cumsum(np.sort(amounts.to_numpy())))
        return _line(name, np.linspace(0, 1, len(running)), ratio(running, running[-1]), colour)

    if all(audit["gini"] is None for audit in subject.audits):
        return None
    curves = [curve(name, audit.items["slots"], colour) for name, audit, colour in subject.stages]
    curves.append(curve("Users' own choices", subject.items[demand], GREY))
    return plot(
        "How evenly the slots are shared",
        [*curves, Series("Even", [0, 1], [0, 1], style="reference")],
        Axis("Items, from least to most shown", 0, 1, percent=True),
        Axis("Their share of all slots", 0, 1, percent=True),
        caption="A slot is one place in one user's list. The deeper this Lorenz curve sags, the fewer items get them: "
        f"Gini {subject.moves(audit['gini'] for audit in subject.audits)}.",
    )


def _long_tail(subject: ReportSubject, demand: str) -> Markup | None:
    if len(subject.items) * HEAD_SHARE < 1 or not subject.items[demand].sum():
        return None
    items = subject.items.sort(demand, descending=True, maintain_order=True)
    # Bands are narrow at the head, where the curve is steep.
    edges = np.unique(np.round(np.linspace(0, 1, _BANDS + 1) ** 1.6 * len(items)).astype(np.int64))
    middles = (edges[:-1] + edges[1:]) / 2 / len(items)

    def relative(column: str) -> Doubles:
        amounts: Array = items[column].to_numpy().astype(np.float64)
        return ratio(np.add.reduceat(amounts, edges[:-1]) / np.diff(edges), amounts.mean(keepdims=True))

    slots = [_line(name, middles, relative(f"slots{n}"), colour) for n, (name, _, colour) in enumerate(subject.stages)]
    return plot(
        "The long tail",
        [*slots, _line("Users' own choices", middles, relative(demand), GREY)],
        Axis("Items, from most to least popular", 0, 1, percent=True),
        Axis("Times the average item's share", log=True),
        rules=[] if subject.all_new else [Rule("popular 5%", x=HEAD_SHARE)],
        caption=f"Slots beside {'test' if subject.all_new else 'training'} interactions, for bands of items. "
        "A line breaks where a band gets nothing.",
    )


def _group_blocks(subject: ReportSubject) -> list[Block]:
    present = [group for group in subject.before.item_groups if group.facts["items"]]
    if len(present) > 2:
        present.sort(key=lambda group: -(group.facts["items"] or 0))
    shown = [subject.group("item", group.name) for group in present[:_MOST_GROUPS]]
    names = [subject.group_name("item", stages[0].name) for stages in shown]
    which = f"The {len(shown)} largest of {len(present):,} groups. " if len(shown) < len(present) else ""
    measures = ["Catalogue", "Interactions", *subject.headers("Slots"), *subject.headers("Hits")]
    shares = [_shares(stages) for stages in shown]
    title, caption = "Each group's share", f"{which}A hit is a listed item that the user went on to choose."
    if len(shown) == 2:
        share_block = split_bars(title, measures, dict(zip(names, shares, strict=True)), caption=caption)
    else:
        rows = ([short(name), *(cell(x, percent=True) for x in row)] for name, row in zip(names, shares, strict=True))
        share_block = table([heading(subject.column("item") or "group"), *measures], rows, title=title, caption=caption)
    return [share_block, _reach(subject)] if len(shown) == 2 else [_even_parts(subject), _reach(subject), share_block]


def _even_parts(subject: ReportSubject) -> Markup | None:
    """Every group, where the other blocks have room for a few."""
    parts = subject.even_parts
    if len(parts[0]) <= _MOST_GROUPS:
        return None
    ranks = np.arange(1, len(parts[0]) + 1)
    return plot(
        "Each group's slots",
        [_line(name, ranks, own, colour) for (name, _, colour), own in zip(subject.stages, parts, strict=True)],
        Axis("Groups, from least to most shown", low=0, whole=True),
        Axis("Times their even part", log=True),
        rules=[Rule("even", y=1)],
        caption="A group's even part is the slots that it would have if all items had as many. The least shown has "
        f"{subject.moves((float(own[0]) for own in parts), percent=True)} of it. Groups without a slot: "
        f"{subject.moves(int((own == 0).sum()) for own in parts)}.",
    )


def _reach(subject: ReportSubject) -> Markup | None:
    gaps = subject.item_gaps
    chosen = gaps.groups if gaps.mirrored else [gaps.groups[n] for n in gaps.order[:_MOST_GROUPS]]
    if not chosen:
        return None
    names, series = [subject.group_name("item", group.name) for group in chosen], []
    for n, (name, audit, colour) in enumerate(subject.stages):
        rates = [subject.group("item", group.name)[n].metrics["opportunity"] for group in chosen]
        overall = Estimate(float(audit.items["hits"].sum()) / audit.counts["test_pairs"])
        series.append(Bars.of(name, rates if gaps.mirrored else [*rates, overall], colour))
    caption = "Of the times that a user wanted one of its items, how often their list had it. Lines are 95% intervals."
    if len(chosen) < len(gaps.groups):
        caption += f" The {len(chosen)} of {len(gaps.groups):,} groups that are furthest behind."
    categories = names if gaps.mirrored else [*names, "All items"]
    return bars("How often a group reaches the users who want it", categories, series, _SHARE, caption=caption)


def _shares(stages: list[GroupResult]) -> list[float | None]:
    measured = (group.metrics[name].value for name in ("slot_share", "hit_share") for group in stages)
    return [stages[0].facts["item_share"], stages[0].facts["interaction_share"], *measured]


def new_items(subject: ReportSubject) -> Section:
    curves = []
    for name, audit, colour in subject.stages:
        mdg = audit.items.filter(pl.col("interactions") == 0)["mdg"].drop_nulls().sort().to_numpy()
        if len(mdg):
            curves.append(_line(name, np.arange(1, len(mdg) + 1), mdg, colour))
    if not curves:
        return Section("New items", [])
    if not any(np.any(np.asarray(curve.y)) for curve in curves):
        missed = f"Users chose {len(mdg):,} of the {subject.before.counts['new_items']:,} items that have no training"
        return Section("New items", [f"{missed} interaction. No list brought any of them to such a user (MDG is 0)."])
    each = plot(
        "Each new item's MDG",
        curves,
        Axis("New items that someone wants, from worst to best served", whole=True),
        Axis("MDG", low=0),
        caption="MDG is how high an item ranks for the users who want it: 1 if always first, 0 if never in their top "
        f"{subject.before.mdg_depth}. An item that few users want can score 0 by chance.",
    )
    ends = [name for name in subject.before.metrics if name.startswith("mdg_") and subject.before[name] is not None]
    if not subject.all_new or not ends:
        return Section("New items", [each])
    series = [Bars.of(name, [audit.metrics[end] for end in ends], colour) for name, audit, colour in subject.stages]
    series += reference_bars(
        {ranker: [found[end] for end in ends] for ranker, found in subject.before.references.items()}
    )
    caption = "Optimal puts what each user wants first; Random shuffles. Lines are 95% intervals."
    titles = [term(end).title for end in ends]
    return Section("New items", [each, bars("The worst and the best served", titles, series, caption=caption)])


def reference_bars(values: dict[str, list[float | None]]) -> list[Bars]:
    return [Bars(ranker.title(), own, colour=GREY if ranker == "optimal" else PALE) for ranker, own in values.items()]


def furthest_behind(subject: ReportSubject) -> Section:
    blocks = [_missed(subject, subject.items, "Item", "Items")]
    if subject.sellers is not None:
        column, counts = subject.sellers
        blocks.append(_missed(subject, counts, column, f"By {column}"))
    intro = (
        "Those with the fewest hits, against what the average item's hit rate would give them"
        f"{'' if subject.run is None else ' before the repair'}. Wanted is the number of times that users chose them "
        "in the test data. These are counts: where they are small, they may be chance."
    )
    return Section(
        "Furthest behind" + " before the repair" * bool(subject.run), [intro, *blocks] if any(blocks) else []
    )


def _missed(subject: ReportSubject, counts: pl.DataFrame, column: str, title: str) -> Markup | None:
    rate = float(subject.items["hits0"].sum()) / max(subject.before.counts["test_pairs"], 1)
    # Without any hit there is no rate to fall short of, and the most wanted are the worst off.
    shortfall = pl.col("tests") * (rate or 1.0) - pl.col("hits0")
    worst = counts.filter(shortfall > 1e-9).sort(shortfall, descending=True, maintain_order=True).head(_MOST_ROWS)
    rows = [
        [
            Cell(short(row["name"]), _detail(row)),
            int(row["tests"]),
            *(subject.moves(int(row[f"{fact}{n}"]) for n in range(len(subject.stages))) for fact in ("slots", "hits")),
        ]
        for row in worst.iter_rows(named=True)
    ]
    header = [heading(column), "Wanted", "Slots", "Hits"]
    return table(header, rows, title=title, caption="Before → after." if subject.run else "") if rows else None


def _detail(row: dict[str, Any]) -> str:
    if "items" in row:
        return f"{row['items']:,} item{'s' * (row['items'] != 1)}"
    return "" if row["id"] == row["name"] else f"id {short(row['id'], 40)}"
