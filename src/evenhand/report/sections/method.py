"""The report's sections on the evidence: every metric, and what it takes to repeat the result."""

import json
from importlib.metadata import version
from typing import Any

from markupsafe import Markup

from evenhand.evaluation.glossary import term
from evenhand.registry import METHODS, method_class
from evenhand.report.answers import SHARES, VERDICTS, direction
from evenhand.report.markup import MISSING, number
from evenhand.report.page import Block, Cell, Section, cell, command, facts, table
from evenhand.report.subject import ReportSubject

_SPLITS = {"random": "at random", "time": "by time", "new-items": "by new items", "given": "as given"}


def every_metric(subject: ReportSubject) -> Section:
    audit, rows = subject.before, []
    for name in audit.metrics:
        if not _applies(subject, name):
            continue
        about, percent = term(name), name in SHARES
        reason = f" Undefined here. {audit.metrics[name].reason}" if audit[name] is None else ""
        row = [Cell(about.title, about.meaning + reason, strong=True)]
        row += [cell(stage.metrics[name], percent=percent) for stage in subject.audits]
        if subject.run is not None:
            row.append(_change(subject, name))
        rows.append([*row, *(cell(theirs[name], percent=percent) for theirs in audit.references.values())])
    stages = ["Before", "After", "Change"] if subject.run else ["Value"]
    caption = (
        f"On test data, for lists of {audit.k}. Small figures are 95% intervals, from leaving out groups of users in "
        "turn. A change is unclear where its interval includes zero; pt is percentage points. "
        "A gap cannot be negative, so its own interval does not show whether it is real; the first screen does."
    )
    header = ["Metric", *stages, *map(str.title, audit.references)]
    return Section("Every metric", [table(header, rows, caption=caption), *_als_alone(subject)])


def _als_alone(subject: ReportSubject) -> list[Markup]:
    if subject.run is None or (als := subject.run.als_alone) is None:
        return []
    metrics = "ndcg", "light_ndcg", "gini", "bottom80_recall"
    stages = {"ALS alone": als, "blend": subject.run.base, "blend, repaired": subject.run.repaired}
    rows = [[Cell(name, strong=True), *(cell(audit.metrics[one]) for one in metrics)] for name, audit in stages.items()]
    caption = (
        "What the model gains over its own ALS, whose settings were not searched. Only ALS is a dot product that a "
        "vector index can serve: for that, run with --model als."
    )
    return [table(["Model", *(term(one).title for one in metrics)], rows, caption=caption)]


def _applies(subject: ReportSubject, name: str) -> bool:
    if name == "cold_ndcg":
        return subject.before.counts["cold_users"] > 0
    if name.endswith("_max"):
        return len(subject.before.user_groups) > 2
    if name in ("rsp", "reo"):
        return not subject.all_new or subject.column("item") is not None
    return not subject.all_new or name not in ("head_share", "new_share", "avg_popularity", "upd", "bottom80_recall")


def _change(subject: ReportSubject, name: str) -> Cell:
    change = subject.changes[name]
    if not change.value:
        return Cell(MISSING if change.value is None else "none", tone="quiet")
    shown, tone = cell(change, percent=name in SHARES, signed=True), direction(name, change)
    text, detail = shown.text.replace("%", " pt"), shown.detail.replace("%", "")
    return Cell(f"{text}, {VERDICTS[tone]}", detail, tone, strong=tone != "quiet")


def provenance(subject: ReportSubject) -> Section:
    audit, counts = subject.before, subject.before.counts
    data: dict[str, object]
    blocks: list[Block] = []
    if subject.run is None:
        data = {
            role.title(): name
            for role, name in audit.inputs.items()
            if role != "command" and not role.endswith("_group")
        }
    else:
        settings = subject.run.settings
        rows = ", ".join(f"{count:,} {part}" for part, count in settings["rows"].items())
        data = {
            "Interactions": settings["data"],
            "Users table": settings.get("users"),
            "Items table": settings.get("items"),
            "Content": ", ".join(settings.get("content") or ()) or None,
            "Lowest rating": settings["min_rating"],
            "Weights of events": settings["events"] and json.dumps(settings["events"], ensure_ascii=False),
            "Weight column": settings["weight_column"],
            "Repeats": "listed again, and counted as hits" if settings["repeats"] else None,
            "Split": f"{_SPLITS[settings['split']]}: {rows}",
            **{name.capitalize(): f"{start[:10]} to {end[:10]}" for name, (start, end) in settings["periods"].items()},
            "Seed": str(settings["seed"]),
        }
        chosen = {"max_loss": settings["max_loss"], "strength": settings["strength"]}
        blocks = [method_facts("Model", settings["model"]), method_facts("Repair", settings["repair"], chosen)]
    data |= {
        "Users": f"{counts['users']:,}, of whom {counts['graded_users']:,} have test items",
        "Items": f"{counts['items']:,}, of which {counts['new_items']:,} are new",
        "Test pairs": counts["test_pairs"],
        "User groups": subject.column("user") or "the most active 5%, and the rest",
        "Item groups": subject.column("item") or (None if subject.all_new else "the most popular 5%, and the rest"),
        "List length": audit.k,
        "MDG depth": audit.mdg_depth,
        "Version": f"evenhand {version('evenhand')}",
    }
    given = {name: value for name, value in data.items() if value is not None}
    text = audit.inputs.get("command") if subject.run is None else subject.run.settings["command"]
    return Section("How to repeat it", [text and command(text), facts(given, title="Data"), *blocks])


def method_facts(title: str, recipe: dict[str, Any], chosen: dict[str, Any] | None = None) -> Markup:
    """A method's settings, written as `--set` takes them."""
    name = recipe["method"]
    entries = {"source": method_class(name).source} if name in METHODS else {}
    for setting, value in (recipe["settings"] | (chosen or {})).items():
        if value is not None:
            entries[setting] = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return facts(entries, title=f"{title}: {name}")


def subtitle(subject: ReportSubject) -> str:
    counts = subject.before.counts
    parts = [] if subject.run is None else [" repaired by ".join(subject.run.audited_model.methods)]
    parts += [f"{number(counts['users'])} users", f"{number(counts['items'])} {'new ' * subject.all_new}items"]
    return " · ".join([*parts, f"lists of {subject.before.k}"])
