"""Results as tables on the terminal."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from evenhand.errors import InputError

if TYPE_CHECKING:
    from evenhand.auditing.intervals import Estimate
    from evenhand.auditing.result import Audit
    from evenhand.models.model import Model, RepairRecord
    from evenhand.studies.run import Run

_CATALOGUE = ("ndcg", "recall", "precision", "gini", "coverage", "head_share", "rsp", "reo", "upd", "ugf_ndcg")
_NEW_ITEMS = ("ndcg", "recall", "precision", "mdg_min10", "mdg_min20", "mdg_max10", "gini", "coverage", "ugf_ndcg")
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
        table.add_row(*(Text(cell if cell.isprintable() else repr(cell)) for cell in row))
    console = Console()
    console.width = console.width if console.is_terminal else 160
    console.print(table)


def number(value: float | None, sign: str = "") -> str:
    return "n/a" if value is None else f"{value:{sign},.{4 if abs(value) < 10 else 1}f}"


def interval(found: "Estimate", sign: str = "") -> str:
    return "" if found.low is None else f"{number(found.low, sign)} to {number(found.high, sign)}"


def check_output(*paths: Path | None) -> None:
    """Refuse an output path before the work, not after."""
    from evenhand.data.output import check_writable

    given = [path for path in paths if path is not None]
    if len({path.resolve() for path in given}) < len(given):
        raise InputError(f"Two outputs would both be written to {given[0]}.")
    for path in given:
        check_writable(path)


def saved(model: "Model", out: Path) -> None:
    model.save(out)
    print(
        f"Wrote {out}: {' + '.join(model.methods)}, {len(model.data.users):,} users, {len(model.data.items):,} items."
    )


def show_audit(audit: "Audit") -> None:
    rows = (
        (name, number(found.value), interval(found), *(number(theirs[name]) for theirs in audit.references.values()))
        for name, found in audit.metrics.items()
        if len(audit.user_groups) > 2 or not name.endswith("_max")
    )
    show_table([f"metric at k={audit.k}", "value", "95% interval", *audit.references], rows)
    for side, groups, size, metrics in (
        ("user", audit.user_groups, "graded", ("precision", "recall", "ndcg")),
        ("item", audit.item_groups, "items", ("slot_share", "hit_share", "opportunity")),
    ):
        largest = sorted(groups, key=lambda group: -(group.facts[size] or 0))[:_MOST_GROUPS]
        print()
        show_table(
            [
                f"{side} group" + (f" ({len(largest)} largest of {len(groups):,})" * (len(groups) > len(largest))),
                size,
                *metrics,
            ],
            ((g.name, f"{g.facts[size]:,}", *(number(g.metrics[name].value) for name in metrics)) for g in largest),
        )


def show_curve(record: "RepairRecord") -> None:
    if not record.curve:
        return
    metrics = (
        ("ndcg", "gini", "reo", "head_share") if record.pool is None else ("ndcg", "gini", "mdg_min10", "mdg_min20")
    )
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


def show_run(run: "Run", out: Path) -> None:
    changes = run.changes
    rows = (
        (
            name,
            number(run.base[name]),
            number(run.repaired[name]),
            number(changes[name].value, "+"),
            interval(changes[name], "+"),
        )
        for name in (_CATALOGUE if run.record.pool is None else _NEW_ITEMS)
    )
    show_table([f"test data, k={run.base.k}", "before", "after", "change", "95% interval of the change"], rows)
    budget = "" if run.record.max_loss is None else f", for a budget of {run.record.max_loss:.1%}"
    before, change = run.base["ndcg"], changes["ndcg"].value
    cost = f" NDCG changed by {change / before:+.1%}." if before and change is not None else ""
    print(f"\n{' + '.join(run.model.methods)} at strength {run.record.strength:.2f}{budget}.{cost}")
    print(f"Open {out / 'report.html'}; ship {out / 'model'}.")


def gate(audit: "Audit") -> None:
    """Print each requirement's verdict, and exit with 1 if any failed."""
    for verdict in audit.requirements:
        print(f"{'PASS' if verdict.passed else 'FAIL'}  {verdict.requirement}  (measured {number(verdict.measured)})")
    if not audit.passed:
        raise typer.Exit(1)
