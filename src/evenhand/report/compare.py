"""The page of a comparison: the best method, one table, and each metric against the accuracy that it costs."""

from collections.abc import Iterator, Mapping, Sequence

from markupsafe import Markup

from evenhand.evaluation.glossary import term
from evenhand.evaluation.intervals import Estimate
from evenhand.experiments.comparison.result import Comparison, Entry
from evenhand.report.charts import PALETTE, Axis, Bars, Rule, Series, bars, plot
from evenhand.report.markup import number
from evenhand.report.page import Card, Cell, Section, cards, cell, command, facts, notes, page, table

_Point = Mapping[str, Estimate]


def compare_page(result: Comparison) -> str:
    failures = [f"{entry.name}: {entry.error}" for entry in result.entries if entry.error]
    settings = {name.replace("_", " "): value for name, value in result.settings.items() if value not in (None, False)}
    repeat = command(settings.pop("command"))
    method = (
        "Each repair's strength, and then the best method, were chosen on validation data. The figures are from the "
        "test data: means over the seeds, with 95% intervals for both the sample of users and the seeds."
    )
    return page(
        "Which method is best",
        [
            Section("At the budget", [_table(result), *_at_budget(result)]),
            Section("Trade-offs", list(_trade_offs(result))),
            Section("Every strength", [_curves(result)]),
            Section("Failures", [notes(failures)]),
            Section("How it was measured", [method, repeat, facts(settings)]),
        ],
        subtitle=f"{result.settings['data']}, lists of {result.settings['k']}",
        summary=[cards([_verdict(result)])],
    )


def _verdict(result: Comparison) -> Card:
    best, metric, budget = result.best, term(result.metric), number(result.max_loss, percent=True)
    label = f"Best {metric.title} within a loss of {budget} against {result.reference}"
    if best is None:
        return Card(label, "None", "No method was within the budget with this metric defined.", "bad")
    before = next(entry for entry in result.entries if entry.test).test[result.metric]
    loss = cell(best.test["loss"], percent=True)
    figures = [(metric.title, f"{number(before.value)} → {number(best.test[result.metric].value)}")]
    certainty = f"Chosen on validation data. On test data the loss is {loss.text}" + f" ({loss.detail})" * bool(
        loss.detail
    )
    return Card(label, best.name, metric.meaning, "good", figures, f"{certainty}.")


def _headers(result: Comparison) -> list[str]:
    return ["NDCG", "NDCG lost", *(term(name).title for name in result.headline_metrics)]


def _figures(result: Comparison, point: _Point) -> list[object]:
    return [point.get("ndcg"), cell(point.get("loss"), percent=True), *map(point.get, result.headline_metrics)]


def _table(result: Comparison) -> Markup:
    rows = (
        [
            Cell(entry.name, result.status(entry), "bad" if entry.error else "plain", strong=entry is result.best),
            entry.strength,
            entry.validation.get(result.metric),
            *_figures(result, entry.test),
        ]
        for entry in result.ranking
    )
    header = ["Method", "Strength", f"{term(result.metric).title}, validation", *_headers(result)]
    return table(header, rows, caption=f"In order of merit on validation data. Losses are against {result.reference}.")


def _at_budget(result: Comparison) -> Iterator[Markup]:
    entries = [entry for entry in result.ranking if entry.test]
    for name in (result.metric, "loss"):
        title = "NDCG lost" if name == "loss" else f"{term(name).title} ({term(name).better} is better)"
        values = Bars.of("Test data", [entry.test[name] for entry in entries])
        rule = Rule("budget", x=result.max_loss) if name == "loss" else None
        yield bars(
            title, [_name(result, entry) for entry in entries], [values], Axis(percent=name == "loss"), rule=rule
        )


def _name(result: Comparison, entry: Entry) -> str:
    return f"★ {entry.name} (best)" if entry is result.best else entry.name


def _trade_offs(result: Comparison) -> Iterator[Markup]:
    """As many methods to a chart as there are colours, the best first. Each curve starts at its model."""
    reach = max(0.15, 5 * result.max_loss)
    repaired_models = {entry.model for entry in result.entries if entry.curve}
    entries = [e for e in result.ranking if e.test and (e.repair is not None or e.model not in repaired_models)]
    charts = -(-len(entries) // len(PALETTE))
    size = -(-len(entries) // charts)
    for name in result.headline_metrics:
        metric, curves = (
            term(name),
            [_series(_name(result, entry), _points(result, entry, reach), name) for entry in entries],
        )
        values = [point[name].value for entry in entries for point in _points(result, entry, reach)]
        known = [value for value in values if value is not None]
        upright = Axis(f"{metric.title} ({metric.better} is better)", min(known, default=0), max(known, default=1))
        for first in range(0, len(entries), size):
            some = curves[first : first + size]
            chosen = entries[first : first + size]
            losses, heights = ([entry.test[one].value for entry in chosen] for one in ("loss", name))
            rings = Series(
                "Chosen strength",
                losses,
                heights,
                style="ring",
                labels=["best" * (entry is result.best) for entry in chosen],
            )
            yield plot(
                metric.title + f", methods {first + 1} to {first + len(some)}" * (charts > 1),
                [*some, rings],
                Axis("NDCG lost", percent=True),
                upright,
                rules=[Rule(f"budget {100 * result.max_loss:g}%", x=result.max_loss)],
                caption=f"Test data, with 95% intervals. Strengths that lose over {reach:.0%} more are left out.",
            )


def _points(result: Comparison, entry: Entry, reach: float) -> list[_Point]:
    start = result[entry.model].test
    if not entry.curve:
        return [entry.test]
    steps = sorted([(0.0, start), (entry.strength or 0.0, entry.test), *entry.curve.items()], key=lambda step: step[0])
    limit = (start["loss"].value or 0) + reach
    return [point for _, point in steps if point is entry.test or (point["loss"].value or 0) <= limit]


def _series(title: str, points: Sequence[_Point], name: str) -> Series:
    values, lows, highs = ([getattr(point[name], end) for point in points] for end in ("value", "low", "high"))
    losses = [point["loss"].value for point in points]
    return Series(title, losses, values, lows, highs, style="joined" if len(points) > 1 else "points")


def _curves(result: Comparison) -> Markup | None:
    rows = [
        [entry.name, strength, *_figures(result, point)]
        for entry in result.ranking
        for strength, point in entry.curve.items()
    ]
    return table(["Method", "Strength", *_headers(result)], rows, caption="Test data.") if rows else None
