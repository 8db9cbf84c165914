"""One-file HTML reports. `page` and `charts` draw; the other modules say what each result's page holds."""

from typing import TYPE_CHECKING

from evenhand.evaluation.result import Audit
from evenhand.report import answers, item_sections, method_sections, page, user_sections
from evenhand.report.page import cards, inline, notes
from evenhand.report.story import Story

if TYPE_CHECKING:
    from evenhand.experiments.run import Run

__all__ = ["audit_page", "inline", "run_page"]


def audit_page(audit: Audit) -> str:
    return _told(Story(audit), audit.inputs.get("lists"))


def run_page(run: "Run") -> str:
    return _told(Story(run.base, run), run.settings["data"])


def _told(story: Story, name: str | None) -> str:
    items = [item_sections.exposure(story), item_sections.new_items(story)]
    repaired = story.run is not None
    sections = [
        *(reversed(items) if story.all_new else items),
        *([method_sections.trade_off(story)] if repaired else []),
        user_sections.user_groups(story),
        item_sections.worst_off(story),
        *([user_sections.examples(story)] if repaired else []),
        method_sections.every_metric(story),
        method_sections.provenance(story),
    ]
    remarks = list(dict.fromkeys(note for audit in story.audits for note in audit.notes))
    return page.page(
        "Fairness report" + ("" if name in (None, "a table") else f": {name}"),
        sections,
        subtitle=method_sections.subtitle(story),
        summary=[
            answers.broken_budget(story),
            answers.requirements(story),
            cards(answers.first_screen(story)),
            notes(remarks),
        ],
    )
