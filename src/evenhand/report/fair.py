"""The page of `evenhand reproduce fair`."""

from collections.abc import Callable, Iterator
from typing import Any

from evenhand.experiments.reproductions.fair.corpora import CORPORA
from evenhand.experiments.reproductions.fair.results import HEADINGS, Finding, Reproduction, Row
from evenhand.report.charts import Axis, Bars, Series, bars, plot
from evenhand.report.page import Block, Section, notes, page, table

_GUIDE = (
    "Each user ranks their test items among 10 items that they never touched, and the top 10 is graded. Columns marked "
    "“All items” rank the whole catalogue instead. Prec, Rec and the columns marked “code” are pooled as in the "
    "authors' program, whose recall gap mostly measures the groups' sizes. Figures are means ± sd over "
    "runs, each with its own split. Re-rankers and other repairs start from ALS, with their default accuracy budget."
)
_SHOWN = ("pooled_precision", "ugf_precision", "ugf_recall", "rsp", "reo", "whole_ndcg")
_CURVES = {
    "losses": {"generator_loss": "generators", "discriminator_loss": "discriminators"},
    "accuracy": {"sampled_pooled_precision": "Prec", "sampled_pooled_recall": "Rec", "ndcg": "NDCG on all items"},
    "user fairness": {"sampled_ugf_precision": "UGF prec", "sampled_ugf_recall": "UGF rec"},
    "item fairness": {"sampled_rsp": "RSP", "sampled_reo": "REO"},
}


def fair_page(study: Reproduction) -> str:
    sections = []
    for dataset, findings in study.findings.items():
        for part, finding in findings.items():
            tables = [table(one.header, one.cells(), title=one.title) for one in finding.tables]
            figures = list(_FIGURES[part](finding)) if part in _FIGURES else []
            sections.append(Section(f"{dataset}: {part}", [*figures, *tables]))
    stand_ins = [
        f"{name} stands in for the paper's {CORPORA[name].in_paper.capitalize()} data, so the published figures under "
        "its rows are from other data."
        for name in study.findings
        if name != "ml-100k"
    ]
    failures = [f"{label} failed: {error}" for label, error in study.failures.items()]
    summary = [_GUIDE, notes(stand_ins + failures)]
    return page("FAiR, reproduced", sections, subtitle="Liu, Fang and Wu, ACM TOIS 2023", summary=summary)


def _means(rows: list[Row], metric: str) -> list[float | None]:
    return [row.mean.get(metric) for row in rows]


def _case_study(finding: Finding) -> Iterator[Block]:
    for side, counts in finding.figures["popularity"].items():
        curve = Series("", range(1, len(counts) + 1), counts, style="area")
        yield plot(f"Fig. 2: {side}s by popularity", [curve], Axis("rank", whole=True), Axis("interactions", low=0))
    rows, head = finding.tables[0].rows, finding.figures["head"]
    labels = [row.label for row in rows]
    for metric in ("precision", "recall"):
        groups = [Bars(f"{group} users", _means(rows, f"{group}_{metric}")) for group in ("active", "rest")]
        yield bars(f"Fig. 3: {metric}@1", labels, groups)
    for base, metric, what in (("items", "head_slot_share", "lists"), ("training pairs", "head_hit_share", "hits")):
        shares = Bars("", [head[base], *_means(rows, metric)])
        names = [base, *(f"{label}'s {what}" for label in labels)]
        yield bars(f"Fig. 4: the top 5% of items' share of {what}", names, [shares], Axis(percent=True))


def _ablations(finding: Finding) -> Iterator[Block]:
    rows = finding.tables[0].rows
    for metric in _SHOWN:
        low, high = (
            [row.mean[metric] + sign * row.sd[metric] if metric in row.sd else None for row in rows] for sign in (-1, 1)
        )
        yield bars(
            f"Figs. 6-7: {HEADINGS[metric]}", [row.label for row in rows], [Bars("", _means(rows, metric), low, high)]
        )


def _curves(finding: Finding) -> Iterator[Block]:
    for method, history in finding.figures.items():
        for title, metrics in _CURVES.items():
            lines = [
                Series(name, [row["epoch"] for row in measured], [row[metric] for row in measured])
                for metric, name in metrics.items()
                if (measured := [row for row in history if metric in row])
            ]
            caption = "On training data." if title == "losses" else "On validation data."
            yield plot(f"Fig. 8: {title} of {method}", lines, Axis("epoch", whole=True), Axis(), caption=caption)


def _clouds(finding: Finding) -> Iterator[Block]:
    for stage, groups in finding.figures.items():
        largest_first = sorted(groups.items(), key=lambda group: -len(group[1][0]))
        clouds = [Series(name, x, y, style="cloud") for name, (x, y) in largest_first]
        yield plot(f"Fig. 9: t-SNE of {stage} the filter", clouds, Axis(ticks={}), Axis(ticks={}))


def _sweep(finding: Finding) -> Iterator[Block]:
    """The paper's surfaces, as a line for each λ1."""
    points: list[dict[str, Any]] = finding.figures["points"]
    two_sided = any(point["lambda_item"] for point in points)
    across, name = ("lambda_item", "λ2") if two_sided else ("lambda_user", "λ1")
    for scale in sorted({point["lambda_scale"] for point in points}):
        lines: dict[str, list[dict[str, Any]]] = {}
        for point in points:
            if point["lambda_scale"] == scale:
                lines.setdefault(f"λ1 = {point['lambda_user']:g}" * two_sided, []).append(point)
        for metric in _SHOWN:
            series = [
                Series(label, [point[across] for point in line], [point.get(metric) for point in line], style="joined")
                for label, line in lines.items()
            ]
            yield plot(f"Fig. 10: {HEADINGS[metric]} at λ3 = {scale:g}", series, Axis(name, log=True), Axis())


_FIGURES: dict[str, Callable[[Finding], Iterator[Block]]] = {
    "case-study": _case_study,
    "ablations": _ablations,
    "curves": _curves,
    "embeddings": _clouds,
    "sweep": _sweep,
}
