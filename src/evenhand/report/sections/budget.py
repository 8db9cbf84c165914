"""What other budgets would give, and how the loss varies from one period to the next."""

import numpy as np
from markupsafe import Markup

from evenhand.evaluation.glossary import term
from evenhand.experiments.run import Run
from evenhand.repairs.budget.search import SURVEYED_BUDGETS, least_budget
from evenhand.report.answers import SHARES
from evenhand.report.charts import BLUE, ORANGE, Axis, Bars, Rule, Series, bars, plot
from evenhand.report.page import Block, Cell, Section, cell, command, table
from evenhand.report.subject import ReportSubject
from evenhand.serving.pipeline import FittedRepair, Trial


def choosing_the_budget(subject: ReportSubject) -> Section:
    assert subject.run is not None
    run, record = subject.run, subject.run.record
    if len(record.curve) < 2:
        return Section("", [])
    metrics = ("mdg_min20", "gini") if subject.all_new else ("bottom80_recall", "gini")
    blocks: list[Block] = []
    if record.max_loss is None:
        why = "is the least that meets the targets" if run.is_set_by_targets else "was given, in place of a budget"
        blocks.append(f"Strength {record.strength:.3g} {why}. Each point is a strength, tried on validation data.")
    else:
        blocks.append(
            "A budget must hold the loss that is expected, and a margin for chance. So the loss is mostly less "
            "than the budget. These figures are of validation data; test data played no part."
        )
        if not record.strength and (needed := least_budget(record.curve)) > record.max_loss:
            blocks.append(f"No strength fitted this run's budget. The least that would is {_percent(needed)}.")
        blocks += [
            _budgets(run, (*metrics, "hit_coverage")),
            command(f"{run.command_without_budget} --max-loss BUDGET", "To get one"),
        ]
    return Section("Choosing the budget", [*blocks, *(_curve(record, metric) for metric in metrics), _periods(run)])


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def _budgets(run: Run, metrics: tuple[str, ...]) -> Markup:
    record = run.record
    lost = "NDCG lost" if record.metric == "ndcg" else "Value lost"

    def row(name: Cell, option: str, one: Trial, other: Trial, share: float) -> list[object]:
        def between(first: float | None, second: float | None) -> float | None:
            return None if first is None or second is None else first + share * (second - first)

        def lost_of(metric: str) -> Cell:
            before, after = record.curve[0].metrics[metric], between(one.metrics[metric], other.metrics[metric])
            return cell(1 - after / before if before and after is not None else None, percent=True)

        gains = (
            cell(between(one.metrics[metric], other.metrics[metric]), percent=metric in SHARES) for metric in metrics
        )
        return [name, option, cell(between(one.loss, other.loss), percent=True), lost_of("recall"), *gains]

    rows = [row(Cell("No repair"), "--strength 0", record.curve[0], record.curve[0], 0)]
    for budget in sorted({*SURVEYED_BUDGETS, record.max_loss or 0}):
        one, other, share = _reached(record.curve, budget)
        name = Cell(_percent(budget), "too small for any strength" * (not one.strength))
        rows.append(row(name, f"--max-loss {_percent(budget)}", one, other, share))
        if budget == record.max_loss:
            chosen = next(trial for trial in record.curve if trial.strength == record.strength)
            # Without a budget of the user's own, `balance` may stop before it.
            is_default = run.settings["repair"]["settings"]["max_loss"] is None and chosen is not one
            own = row(
                Cell(_percent(budget), "this run", strong=True),
                "" if is_default else str(rows[-1][1]),
                chosen,
                chosen,
                0,
            )
            rows[-1:] = [own, rows[-1]] if is_default else [own]
    meanings = " ".join(f"{term(metric).title}: {term(metric).meaning.lower()}" for metric in ("recall", *metrics))
    caption = f"This run's row is measured, and the others lie between strengths that were tried. {meanings}"
    header = ["Budget", "Option", lost, "Recall lost", *(term(metric).title for metric in metrics)]
    return table(header, rows, title="What each budget buys", caption=caption, text=2)


def _reached(curve: tuple[Trial, ...], budget: float) -> tuple[Trial, Trial, float]:
    """The trials on both sides of where a search would stop, and how far between them that is."""
    beyond = next((n for n, trial in enumerate(curve) if trial.strength and trial.bound > budget), None)
    if beyond is None or beyond == 1:
        return (end := curve[-1 if beyond is None else 0]), end, 0.0
    one, other = curve[beyond - 1], curve[beyond]
    return one, other, (budget - one.bound) / (other.bound - one.bound)


def _curve(record: FittedRepair, metric: str) -> Markup | None:
    trials = [trial for trial in record.curve if trial.metrics.get(metric) is not None]
    if not trials:
        return None
    # A stronger repair needs at least the budget of a weaker one.
    needed = np.maximum.accumulate([max(trial.bound, 0) for trial in trials])
    values, has_budget = [trial.metrics[metric] for trial in trials], record.max_loss is not None
    across = needed.tolist() if has_budget else [trial.loss for trial in trials]
    series = [Series("Strengths tried", across, values, style="joined", colour=BLUE)]
    for trial, x, value in zip(trials, across, values, strict=True):
        if trial.strength == record.strength:
            series.append(Series("", [x], [value], style="ring", labels=["chosen"]))
        elif not trial.strength:
            series.append(Series("Before", [x], [value], style="points", colour=ORANGE))
    about, lost = term(metric), "Accuracy (NDCG) lost" if record.metric == "ndcg" else "Value of hits lost"
    return plot(
        f"{about.title} against {'the budget' if has_budget else 'accuracy'}",
        series,
        Axis("Budget that it needs" if has_budget else lost, percent=True),
        Axis(f"{about.title}; {about.better} is fairer", percent=metric in SHARES),
        rules=[Rule(f"budget {_percent(record.max_loss)}", x=record.max_loss)] if record.max_loss is not None else [],
        caption=about.meaning,
    )


def _periods(run: Run) -> Markup | None:
    record, tested = run.record, run.losses["loss"]
    chosen = next((trial for trial in record.curve if trial.strength == record.strength), None)
    if chosen is None or not chosen.windows or not record.strength:
        return None
    spans = [f"{start[:10]} to {end[:10]}" for start, end in run.settings["periods"].values()]
    if len(spans) != len(chosen.windows) + 1:  # A window without a hit has no loss.
        spans = [f"Window {n}" for n in range(1, len(chosen.windows) + 1)] + spans[-1:]
    blank = [None] * len(chosen.windows)
    losses = Bars("Loss", [*chosen.windows, tested.value], [*blank, tested.low], [*blank, tested.high])
    caption = (
        "Each period is graded with a model of the time before it. The strength was chosen on all but the last, "
        "which is the test; its line is the 95% interval. A bar to the left is a gain."
    )
    rule = None if record.max_loss is None else Rule(f"budget {_percent(record.max_loss)}", x=record.max_loss)
    return bars(
        "The loss in each period",
        [*spans[:-1], f"Test: {spans[-1]}"],
        [losses],
        Axis(percent=True),
        rule=rule,
        caption=caption,
    )
