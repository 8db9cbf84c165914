"""The page of an impression log."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from markupsafe import Markup

from evenhand.evaluation.exposure.metrics import TERMS
from evenhand.evaluation.exposure.result import ExposureAudit, Figures
from evenhand.evaluation.intervals import Estimate
from evenhand.evaluation.metrics import ratio
from evenhand.io.readers.impressions import PERIODS
from evenhand.report.answers import VERDICTS, verdict_rows
from evenhand.report.charts import BLUE, GREY, Axis, Bars, Series, bars, plot
from evenhand.report.finder import finder
from evenhand.report.markup import number
from evenhand.report.page import Block, Card, Cell, Section, Tone, cards, cell, command, notes, page, table
from evenhand.report.subject import heading, short

_SHARES = ("coverage", "ctr", "least_share", "exposure_share", "click_share")
_MOST_LINES, _MOST_BARS = 5, 8
_EXPOSURE = "An impression at position r counts as 1 / log2(1 + r) of exposure."


def exposure_page(result: ExposureAudit) -> str:
    per, name = result.inputs.get("per", ""), result.inputs["impressions"]
    over_time = per.lower() in PERIODS
    sections = [
        Section("Who gets the exposure", [_lorenz(result), _against_clicks(result), _every_group(result)]),
        Section(
            "Over time" if over_time else f"By {per}", _over_time(result, per) if over_time else _compared(result, per)
        ),
        Section("User groups", [_of_parts(result.user_groups, result.inputs.get("user_group", ""), _defined(result))]),
        Section("Every metric", [_every_metric(result)]),
        Section("How to repeat it", [command(result.inputs["command"])] if "command" in result.inputs else []),
    ]
    return page(
        "Exposure" + ("" if name == "a table" else f": {name}"),
        sections,
        subtitle=f"{result.counts['impressions']:,} impressions · {result.counts['items']:,} items",
        summary=[verdict_rows([result.requirements]), cards(_answers(result)), notes(result.notes)],
    )


def _defined(result: Figures) -> list[str]:
    return [name for name in TERMS if result[name] is not None]


def _share(value: float | None) -> str:
    return number(value, percent=True)


def _answers(result: ExposureAudit) -> list[Card]:
    counts, shares = result.counts, result.items["exposure_share"].sort(descending=True)
    top = max(len(shares) // 20, 1)
    figures = [
        ("Never shown", f"{counts['never_shown']:,} of {counts['items']:,}"),
        ("Gini by position", number(result["gini_weighted"])),
    ]
    headline = f"{top:,} item{'s take' if top > 1 else ' takes'} {_share(float(shares[:top].sum()))} of the exposure"
    answers = [Card("What gets shown", headline, _EXPOSURE, "plain", figures)]
    if groups := result.item_groups:
        ends = sorted(groups, key=lambda group: group.metrics["exposure_share"].value or 0)
        figures = [
            (f"{end}: {short(ends[n].name, 24)}", _share(ends[n].metrics["exposure_share"].value))
            for end, n in (("Most", -1), ("Least", 0))
        ]
        missing = counts["groups_never_shown"]
        headline = f"{missing:,} of {len(groups):,} were never shown" if missing else f"All {len(groups):,} were shown"
        answers.append(Card("Item groups", headline, "Shares of the exposure:", "bad" if missing else "plain", figures))
    if (ctr := result.metrics["ctr"]).value is not None:
        certainty = "" if ctr.low is None else f"95% interval {_share(ctr.low)} to {_share(ctr.high)}."
        answers.append(
            Card("Clicks", f"{_share(ctr.value)} of impressions", f"{counts['clicks']:,} in all.", certainty=certainty)
        )
    for change in result.differences[:2]:
        real = [name for name in _defined(result) if change.metrics[name].excludes_zero]
        figures = [(TERMS[name].title, _change(name, change.metrics[name]).text) for name in real[:3]]
        headline = f"{len(real)} of {len(_defined(result))} measures differ" if real else "No clear difference"
        answers.append(
            Card(short(change.name), headline, "", "plain", figures, "Where the 95% interval excludes zero.")
        )
    return answers


def _lorenz(result: ExposureAudit) -> Markup:
    running = np.append(0, np.sort(result.items["exposure_share"].to_numpy()).cumsum())
    return plot(
        "How evenly the exposure is shared",
        [
            Series("Exposure", np.linspace(0, 1, len(running)), ratio(running, running[-1])),
            Series("Even", [0, 1], [0, 1], style="reference"),
        ],
        Axis("Items, from least to most shown", 0, 1, percent=True),
        Axis("Their share of the exposure", 0, 1, percent=True),
        caption=f"The deeper this Lorenz curve sags, the fewer items get it. {_EXPOSURE}",
    )


def _most_shown(result: ExposureAudit, count: int) -> list[str]:
    groups = sorted(result.item_groups, key=lambda group: -(group.metrics["exposure_share"].value or 0))
    return [group.name for group in groups[:count]]


def _of_groups(part: Figures, names: Sequence[str], metric: str) -> list[Estimate]:
    found = {group.name: group.metrics[metric] for group in part.item_groups}
    return [found.get(name, Estimate(None)) for name in names]


def _against_clicks(result: ExposureAudit) -> Markup | None:
    if not (names := _most_shown(result, _MOST_BARS)):
        return None
    series = [Bars.of("Exposure", _of_groups(result, names, "exposure_share"), BLUE)]
    series += [Bars.of("Clicks", _of_groups(result, names, "click_share"), GREY)] * bool(result.counts["clicks"])
    which = f"The {len(names)} most shown of {len(result.item_groups):,} groups. " * (
        len(names) < len(result.item_groups)
    )
    return bars("Each group's share", names, series, Axis(percent=True), caption=f"{which}Lines are 95% intervals.")


def _every_group(result: ExposureAudit) -> Markup | None:
    if not result.item_groups:
        return None
    titles = {
        "group": "Group",
        "items": "Items",
        "never_shown": "Never shown",
        "impressions": "Impressions",
        "exposure_share": "Exposure",
    }
    if result["ctr"] is not None:
        titles |= {"clicks": "Clicks", "ctr": "Click rate", "exposure_over_clicks": "Exposure over clicks"}
    caption = (
        "Exposure over clicks divides the two shares: under 1, a group is shown less than its clicks would earn it."
    )
    rows = result.group_frame().select(pl.col(name).alias(title) for name, title in titles.items())
    return finder(
        rows,
        title=f"Every group by {result.inputs['item_group']}",
        file="groups.csv",
        order="Exposure",
        descending=True,
        percent=("Exposure", "Click rate"),
        caption=caption * ("clicks" in titles),
    )


def _over_time(result: ExposureAudit, per: str) -> list[Block]:
    parts = [part for part in result.parts if part.name[0].isdecimal()]
    if not parts:
        return []
    starts = np.array([part.name for part in parts], "datetime64[m]").astype(np.float64)
    marked = sorted({0, len(parts) - 1})
    across = Axis(heading(per), ticks={starts[n]: parts[n].name[5:10] for n in marked})

    def line(name: str, found: Sequence[Estimate]) -> Series:
        values, lows, highs = ([getattr(one, end) for one in found] for end in ("value", "low", "high"))
        return Series(short(name, 30), starts, values, lows, highs, "line" if len(parts) > 1 else "points")

    charts: list[Block] = []
    if names := _most_shown(result, _MOST_LINES):
        by_group = zip(*(_of_groups(part, names, "exposure_share") for part in parts), strict=True)
        lines = [line(name, found) for name, found in zip(names, by_group, strict=True)]
        charts.append(plot("The most shown groups' exposure", lines, across, Axis("Share", low=0, percent=True)))
    for name in (name for name in ("gini_weighted", "ctr") if result[name] is not None):
        lines = [line("", [part.metrics[name] for part in parts])]
        charts.append(
            plot(TERMS[name].title, lines, across, Axis(percent=name in _SHARES), caption=TERMS[name].meaning)
        )
    intro = "Bands are 95% intervals. Periods are in UTC. One with fewer impressions looks less even by chance."
    return [intro, *charts, _of_parts(result.parts, per, _defined(result))]


def _of_parts(parts: Sequence[Figures], column: str, metrics: list[str]) -> Markup | None:
    if not parts:
        return None
    columns = {TERMS[name].title: pl.Series([part[name] for part in parts], dtype=pl.Float64) for name in metrics}
    rows = pl.DataFrame(
        {
            "Value": [part.name for part in parts],
            "Impressions": [part.counts["impressions"] for part in parts],
            **columns,
        }
    )
    percent = [TERMS[name].title for name in metrics if name in _SHARES]
    return finder(rows, title=f"Each {column}", file="parts.csv", order="Value", percent=percent)


def _compared(result: ExposureAudit, per: str) -> list[Block]:
    blocks: list[Block] = [_of_parts(result.parts, per, _defined(result))]
    names = _most_shown(result, _MOST_BARS)
    for change in result.differences:
        rows = [[TERMS[name].title, _change(name, change.metrics[name])] for name in _defined(result)]
        of_groups = zip(names, _of_groups(change, names, "exposure_share"), strict=True)
        rows += [[f"Exposure of {name}", _change("exposure_share", found)] for name, found in of_groups]
        caption = (
            "With 95% intervals; pt is percentage points. For all but the click rate and the groups' shares, the "
            "larger part is first cut to the size of the smaller."
        )
        blocks.append(table(["Metric", "Difference"], rows, title=change.name, caption=caption))
    return blocks


def _change(name: str, change: Estimate) -> Cell:
    better, shown = TERMS[name].better if name in TERMS else None, cell(change, percent=name in _SHARES, signed=True)
    tone: Tone = "plain" if better is None else "good" if ((change.value or 0) > 0) == (better == "higher") else "bad"
    tone = tone if change.excludes_zero else "quiet"
    return Cell(f"{shown.text.replace('%', ' pt')}, {VERDICTS[tone]}", shown.detail.replace("%", ""), tone)


def _every_metric(result: ExposureAudit) -> Markup:
    rows = (
        [Cell(TERMS[n].title, TERMS[n].meaning, strong=True), cell(result.metrics[n], percent=n in _SHARES)]
        for n in _defined(result)
    )
    caption = f"Small figures are 95% intervals, from leaving out groups of {result.inputs['resampled']}s in turn."
    return table(["Metric", "Value"], rows, caption=caption)
