"""One-file HTML reports. `page` and `charts` draw; the other modules say what each result's page holds."""

from evenhand.evaluation.result import Audit
from evenhand.experiments.run import Run
from evenhand.report import answers, page
from evenhand.report.page import cards, inline, notes
from evenhand.report.sections import budget, items, method, sellers, users
from evenhand.report.subject import ReportSubject

__all__ = ["audit_page", "inline", "run_page"]


def audit_page(audit: Audit) -> str:
    return _page_of(ReportSubject(audit), audit.inputs.get("lists"))


def run_page(run: Run) -> str:
    return _page_of(ReportSubject(run.base, run), run.settings["data"])


def _page_of(subject: ReportSubject, name: str | None) -> str:
    of_items = [items.exposure(subject), items.new_items(subject)]
    repaired = subject.run is not None
    sections = [
        *([budget.choosing_the_budget(subject)] if repaired else []),
        sellers.sellers(subject),
        *(reversed(of_items) if subject.all_new else of_items),
        users.user_groups(subject),
        items.furthest_behind(subject),
        *([users.examples(subject)] if repaired else []),
        method.every_metric(subject),
        method.provenance(subject),
    ]
    remarks = list(dict.fromkeys(note for audit in subject.audits for note in audit.notes))
    return page.page(
        "Fairness report" + ("" if name in (None, "a table") else f": {name}"),
        sections,
        subtitle=method.subtitle(subject),
        summary=[
            answers.broken_budget(subject),
            answers.targets(subject),
            answers.verdict_rows([audit.requirements for audit in subject.audits]),
            cards(answers.first_screen(subject)),
            notes(remarks),
        ],
    )
