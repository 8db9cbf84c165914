"""The report's sections on users: each group's accuracy, and some lists to read."""

import numpy as np
import polars as pl
from markupsafe import Markup

from evenhand.evaluation.glossary import term
from evenhand.evaluation.result import GroupResult
from evenhand.report.charts import Axis, Bars, bars
from evenhand.report.finder import finder
from evenhand.report.markup import render
from evenhand.report.page import Block, Cell, Section, cell, table
from evenhand.report.sections.items import reference_bars
from evenhand.report.subject import ReportSubject, heading, short

_MOST_CHARTED, _MOST_ROWS, _LONGEST_LIST, _SAMPLE = 6, 12, 10, 1000
_BY_HISTORY = (
    ("Everyone", "graded_users", "ndcg"),
    ("Light", "light_users", "light_ndcg"),
    ("Cold", "cold_users", "cold_ndcg"),
)
_EXAMPLES = {"A light user": 0.1, "A typical user": 0.5, "A heavy user": 0.9}


def user_groups(subject: ReportSubject) -> Section:
    graded = [group for group in subject.before.user_groups if group.facts["graded"]]
    if not graded:
        return Section("How well users are served", [])
    if len(graded) > 2:
        graded.sort(key=lambda group: -(group.facts["graded"] or 0))
    charted = [subject.group("user", group.name) for group in graded[:_MOST_CHARTED]]
    which = f" The {len(charted)} largest of {len(graded):,} groups." if len(charted) < len(graded) else ""
    intro = (
        "Optimal puts what each user wants first, and Random shuffles. Where even they differ between groups, that "
        "much of a gap comes from the test data and not from the recommender."
    )
    charts = [_accuracy(subject, charted, metric, which) for metric in ("precision", "recall")]
    return Section(
        "How well users are served",
        [
            _by_history(subject),
            intro if subject.before.references else None,
            *charts,
            _gaps(subject),
            _every_group(subject, graded),
        ],
    )


def _accuracy(subject: ReportSubject, groups: list[list[GroupResult]], metric: str, which: str) -> Markup:
    series = [
        Bars.of(name, [stages[n].metrics[metric] for stages in groups], colour)
        for n, (name, _, colour) in enumerate(subject.stages)
    ]
    series += reference_bars(
        {ranker: [stages[0].facts[f"{ranker}_{metric}"] for stages in groups] for ranker in subject.before.references}
    )
    names = [subject.group_name("user", stages[0].name) for stages in groups]
    caption = f"{term(metric).meaning} Lines are 95% intervals.{which}"
    return bars(term(metric).title, names, series, Axis(percent=True), caption=caption)


def _by_history(subject: ReportSubject) -> Markup | None:
    counts = subject.before.counts
    rows = [
        [Cell(name, f"{counts[size]:,} with test items"), *(audit.metrics[metric] for audit in subject.audits)]
        for name, size, metric in _BY_HISTORY
        if counts[size]
    ]
    caption = "Light users are the less active half of those with a history. Cold users have none."
    return (
        table(["Users", *subject.headers("NDCG")], rows, title="Light and cold users", caption=caption)
        if len(rows) > 1
        else None
    )


def _gaps(subject: ReportSubject) -> Markup | None:
    gaps, rows = subject.user_gaps, []
    for n in gaps.order[:_MOST_ROWS]:
        stages, gap = subject.group("user", gaps.groups[n].name), gaps.estimate(n)
        if gap.excludes_zero:
            verdict = Cell("behind", tone="bad", strong=True) if gaps.behind[n] else Cell("ahead")
        else:
            verdict = Cell("could be chance", tone="quiet")
        name = Cell(short(subject.group_name("user", stages[0].name)), f"{stages[0].facts['graded']:,} with test items")
        rows.append([name, verdict, cell(gap, signed=True), *(group.metrics["ndcg"] for group in stages)])
    caption = f"The gap is a group's NDCG less everyone else's{' before the repair' if subject.run else ''}."
    if len(gaps.groups) > 2:
        caption += (
            f" Its interval is widened for comparing {len(gaps.groups):,} groups; the furthest behind come first."
        )
    header = [heading(subject.column("user") or "group"), "Verdict", "Gap", *subject.headers("NDCG")]
    return table(header, rows, title="Is the gap real?", caption=caption, text=2) if rows else None


def _every_group(subject: ReportSubject, groups: list[GroupResult]) -> Markup | None:
    if len(groups) <= _MOST_ROWS:
        return None
    rows = [
        (g.name, g.facts["graded"], *(one.metrics["ndcg"].value for one in subject.group("user", g.name)))
        for g in groups
    ]
    frame = pl.DataFrame(rows, ["Group", "Users with test items", *subject.headers("NDCG")], orient="row")
    return finder(frame, title="Every user group", file="user-groups.csv", order=frame.columns[-1])


def examples(subject: ReportSubject) -> Section:
    """Users are chosen by how active they are, not by how their lists changed, and their ids stay out of the page."""
    run = subject.run
    assert run is not None
    data, test = run.audited_model.data, run.setup.split.test
    sample = test["user"].gather_every(len(test) // _SAMPLE + 1).unique(maintain_order=True)
    sample = sample.filter(data.users.codes(sample) >= 0)
    codes = data.users.codes(sample)
    order = np.argsort(data.user_counts[codes], kind="stable")
    chosen = {int(order[int(share * len(order))]): title for title, share in _EXAMPLES.items() if len(order)}
    blocks: list[Block] = []
    for n, title in chosen.items():
        wanted = data.items.codes(test.filter(pl.col("user") == sample.slice(n, 1))["item"])
        theirs = (pl.col("user") == data.users.take(codes[n : n + 1])) & (pl.col("rank") <= subject.before.k)
        before, after = (lists.filter(theirs).sort("rank")["item"] for lists in (run.base_lists, run.lists))
        columns = {}
        for stage, items in (("Before", before), ("After", after)):
            ids = items.cast(pl.String).to_frame("id")
            names = ids.join(subject.items, on="id", how="left", maintain_order="left")["name"].fill_null(ids["id"])
            entries = zip(names, np.isin(data.items.codes(items), wanted), ~items.is_in(before.implode()), strict=True)
            columns[stage] = [(short(name), hit, added) for name, hit, added in entries][:_LONGEST_LIST]
        blocks.append(render("lists.html", title=title, count=f"{data.user_counts[codes[n]]:,}", columns=columns))
    intro = "A tick marks an item that the user went on to choose. Items that the repair brought in are shaded."
    return Section("Lists before and after", [intro, *blocks] if blocks else [])
