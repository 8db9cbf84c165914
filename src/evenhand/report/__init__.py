"""One-file HTML reports. `page` and `charts` draw; the other modules say what each result's page holds."""

from evenhand.evaluation.result import Audit
from evenhand.experiments.run import Run
from evenhand.report import answers, item_sections, method_sections, page, user_sections
from evenhand.report.page import cards, inline, notes
from evenhand.report.subject import ReportSubject

__all__ = ["audit_page", "inline", "run_page"]


def audit_page(audit: Audit) -> str:
    return _page_of(ReportSubject(audit), audit.inputs.get("lists"))


def run_page(run: Run) -> str:
    return _page_of(ReportSubject(run.base, run), run.settings["data"])


def _page_of(subject: ReportSubject, name: str | None) -> str:
    items = [item_sections.exposure(subject), item_sections.new_items(subject)]
    repaired = subject.run is not None
    sections = [
        *(reversed(items) if subject.all_new else items),
        *([method_sections.trade_off(subject)] if repaired else []),
        user_sections.user_groups(subject),
        item_sections.worst_off(subject),
        *([user_sections.examples(subject)] if repaired else []),
        method_sections.every_metric(subject),
        method_sections.provenance(subject),
    ]
    remarks = list(dict.fromkeys(note for audit in subject.audits for note in audit.notes))
    return page.page(
        "Fairness report" + ("" if name in (None, "a table") else f": {name}"),
        sections,
        subtitle=method_sections.subtitle(subject),
        summary=[
            answers.broken_budget(subject),
            answers.requirements(subject),
            cards(answers.first_screen(subject)),
            notes(remarks),
        ],
    )
