"""Results as tables on the terminal."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from evenhand.evaluation.exposure.result import ExposureAudit
    from evenhand.evaluation.intervals import Estimate
    from evenhand.evaluation.result import Audit, GroupResult
    from evenhand.experiments.run import Run
    from evenhand.serving.model import Model
    from evenhand.serving.pipeline import FittedRepair

_CATALOGUE = (
    "ndcg",
    "light_ndcg",
    "cold_ndcg",
    "hit_value",
    "recall",
    "precision",
    "hit_coverage",
    "bottom80_recall",
    "gini",
    "coverage",
    "head_share",
    "rsp",
    "reo",
    "upd",
    "ugf_ndcg",
)
_NEW_ITEMS = ("ndcg", "recall", "precision", "mdg_min10", "mdg_min20", "mdg_max10", "gini", "coverage", "ugf_ndcg")
_OF_SOME_USERS = ("light_ndcg", "cold_ndcg")
_MOST_GROUPS = 12


def show_table(headers: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> None:
    """The first columns are text and the rest figures. Cells are never read as markup or terminal codes."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for place, header in enumerate(headers):
        table.add_column(Text(header), justify="left" if place < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(_printable(cell)) for cell in row))
    console = Console()
    console.width = console.width if console.is_terminal else 160
    console.print(table)


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)


def number(value: float | None, sign: str = "") -> str:
    return "n/a" if value is None else f"{value:{sign},.{4 if abs(value) < 10 else 1}f}"


def interval(found: Estimate, sign: str = "") -> str:
    return "" if found.low is None else f"{number(found.low, sign)} to {number(found.high, sign)}"


def saved(model: Model, out: Path) -> None:
    model.save(out)
    users, items = model.data.shape
    print(f"Wrote {out}: {' + '.join(model.methods)}, {users:,} users, {items:,} items.")


def show_audit(audit: Audit) -> None:
    rows = (
        (name, number(found.value), interval(found), *(number(theirs[name]) for theirs in audit.references.values()))
        for name, found in audit.metrics.items()
        if len(audit.user_groups) > 2 or not name.endswith("_max")
    )
    show_table([f"metric at k={audit.k}", "value", "95% interval", *audit.references], rows)
    for side, groups, size, metrics in (
        ("user", audit.user_groups, "graded", ("precision", "recall", "ndcg")),
        ("item", audit.item_groups, "items", ("item_share", "slot_share", "hit_share", "opportunity")),
    ):
        largest = sorted(groups, key=lambda group: -(group.facts[size] or 0))[:_MOST_GROUPS]
        print()
        show_table(
            [
                f"{side} group" + (f" ({len(largest)} largest of {len(groups):,})" * (len(groups) > len(largest))),
                size,
                *metrics,
            ],
            ((g.name, f"{g.facts[size]:,}", *(number(_value(g, name)) for name in metrics)) for g in largest),
        )

    if without := sum(bool(group.facts["items"]) and not group.facts["slots"] for group in audit.item_groups):
        print(f"{without:,} of {len(audit.item_groups):,} item groups have no slot.")


def _value(group: GroupResult, name: str) -> float | None:
    return group.metrics[name].value if name in group.metrics else group.facts[name]


def show_curve(record: FittedRepair) -> None:
    if not record.curve:
        return
    metrics = ("ndcg", "gini", *(("rsp", "reo", "head_share") if record.pool is None else ("mdg_min10", "mdg_min20")))
    rows = (
        (
            f"{trial.strength:.3f}" + " (chosen)" * (trial.strength == record.strength),
            f"{trial.loss:.2%}",
            f"{trial.bound:.2%}",
            *(number(trial.metrics[name]) for name in metrics),
        )
        for trial in record.curve
    )
    show_table(["strength, on validation data", "loss", "with margin", *metrics], rows)


def show_run(run: Run, out: Path) -> None:
    """The main metrics, and the report's answers."""
    from evenhand.report.answers import VERDICTS, direction, first_screen, reasons_not_to_ship
    from evenhand.report.subject import ReportSubject

    subject = ReportSubject(run.base, run)
    for warning in reasons_not_to_ship(subject):
        print(_printable(warning), end="\n\n")
    rows = (
        (
            name,
            number(run.base[name]),
            number(run.repaired[name]),
            number((change := subject.changes[name]).value, "+"),
            interval(change, "+"),
            VERDICTS[direction(name, change)] if change.value else "",
        )
        for name in (_CATALOGUE if run.record.pool is None else _NEW_ITEMS)
        if name in run.base.metrics and (name not in _OF_SOME_USERS or run.base[name] is not None)
    )
    show_table([f"test data, k={run.base.k}", "before", "after", "change", "95% interval of the change", ""], rows)
    print()
    if run.targets is not None:
        print(_printable(f"Targets {'met' if run.targets[0] else 'NOT met'}: {run.targets[1]}."))
    for card in first_screen(subject):
        print(_printable(f"{card.label}: {card.headline}."))
    if not run.record.strength and run.record.max_loss is not None:
        print(next(card.text for card in first_screen(subject) if card.headline.startswith("Nothing: the lists")))
    budget = "" if run.record.max_loss is None else f", for a budget of {run.record.max_loss:.1%}"
    budget += " of the hits' value" * (bool(budget) and run.record.metric == "hit_value")
    before, change_of_ndcg = run.base["ndcg"], subject.changes["ndcg"].value
    cost = f" NDCG changed by {change_of_ndcg / before:+.1%}." if before and change_of_ndcg is not None else ""
    print(f"\n{' + '.join(run.model.methods)} at strength {run.record.strength:.2f}{budget}.{cost}")
    if not run.passed:
        print(f"Open {out / 'report.html'}. The model did not pass, and is in {out / 'model'} for study only.")
        return
    print(f"Open {out / 'report.html'}; ship {out / 'model'}.")
    if run.model is run.audited_model:
        print("It has seen the training part alone: first give it the whole log, with `evenhand update`.")


def show_exposure(result: ExposureAudit) -> None:
    counts, defined = result.counts, [name for name, found in result.metrics.items() if found.value is not None]
    print(
        f"{counts['impressions']:,} impressions. Never shown: {counts['never_shown']:,} of {counts['items']:,} items",
        end="",
    )
    print(
        f" and {counts['groups_never_shown']:,} of {len(result.item_groups):,} groups.\n"
        if result.item_groups
        else ".\n"
    )
    show_table(
        ["metric", "value", "95% interval"], ((n, number(result[n]), interval(result.metrics[n])) for n in defined)
    )
    if groups := sorted(result.item_groups, key=lambda group: -(_value(group, "exposure_share") or 0))[:_MOST_GROUPS]:
        metrics, which = (
            ("exposure_share", "click_share", "ctr"),
            f" ({len(groups)} most shown of {len(result.item_groups):,})",
        )
        rows = ((g.name, f"{g.facts['items']:,}", *(number(_value(g, name)) for name in metrics)) for g in groups)
        print()
        show_table(["item group" + which * (len(groups) < len(result.item_groups)), "items", *metrics], rows)
    for title, parts in (
        (result.inputs.get("per"), result.parts),
        (result.inputs.get("user_group"), result.user_groups),
    ):
        if parts:
            figures = ((p.name, f"{p.counts['impressions']:,}", *(number(p[n]) for n in defined)) for p in parts[-31:])
            print()
            show_table([f"{title}{', the last 31' * (len(parts) > 31)}", "impressions", *defined], figures)
    for change in result.differences:
        print()
        changes = ((n, number(change[n], "+"), interval(change.metrics[n], "+")) for n in defined)
        show_table([_printable(change.name), "difference", "95% interval"], changes)


def gate(audit: Audit | ExposureAudit, *, passed: bool = True) -> None:
    """Print each requirement's verdict, and exit with 1 if any failed or the job has not `passed`."""
    for verdict in audit.requirements:
        measured = f"measured {number(verdict.measured)}{' on the refitted model' * verdict.shipped}"
        print(f"{'PASS' if verdict.passed else 'FAIL'}  {verdict.requirement}  ({measured})")
    if not (audit.passed and passed):
        raise typer.Exit(1)
