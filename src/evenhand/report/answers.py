"""The first screen, in plain words. Nothing is called real unless its interval excludes zero."""

from collections.abc import Sequence

import numpy as np
from markupsafe import Markup

from evenhand.evaluation.glossary import term
from evenhand.evaluation.intervals import Estimate
from evenhand.evaluation.requirements import Verdict
from evenhand.evaluation.result import GroupResult
from evenhand.io.sources import Side
from evenhand.repairs.budget.search import least_budget
from evenhand.report.gaps import Gaps
from evenhand.report.markup import number, render
from evenhand.report.page import Card, Tone
from evenhand.report.subject import ReportSubject, heading, short

SHARES = ("precision", "recall", "hit_rate", "coverage", "head_share", "new_share", "hit_coverage", "bottom80_recall")
"""The metrics that read best as percentages."""
_MATCHES = ("hit_coverage", "bottom80_recall")
_CATALOGUE_GAINS = (*_MATCHES, "coverage", "head_share", "reo", "gini", "rsp", "upd", "ugf_ndcg")
_GROUP_GAINS = (*_MATCHES, "reo", "rsp", "coverage", "head_share", "gini", "upd", "ugf_ndcg")
_NEW_ITEM_GAINS = ("mdg_min20", "mdg_min10", "hit_coverage", "coverage", "gini", "ugf_ndcg")
_PLAIN_NAMES = {
    "head": "The popular 5%",
    "tail": "The long tail",
    "active": "The most active 5%",
    "rest": "The less active 95%",
}
_PLAIN_TITLES = {
    "coverage": "Items shown",
    "hit_coverage": "Items with a hit",
    "bottom80_recall": "Tail choices listed",
    "head_share": "Popular 5%'s slots",
    "rsp": "Slot gap (RSP)",
    "reo": "Reach gap (REO)",
    "mdg_min20": "Worst 20%",
    "mdg_min10": "Worst 10%",
}
_BUDGETED = {"ndcg": "NDCG", "hit_value": "value"}
VERDICTS = {"good": "better", "bad": "worse", "plain": "changed", "quiet": "unclear"}
_GAIN_HEADLINES = {
    "bottom80_recall": "The long tail reaches more of those who want it",
    "head_share": "Popular items take fewer slots",
    "reo": "Item groups reach their users more evenly",
    "gini": "Slots are shared more evenly",
    "rsp": "Item groups are shown more evenly",
    "upd": "Lists follow users' own mix of items better",
    "ugf_ndcg": "User groups are served more evenly",
    "mdg_min20": "The worst-served new items rank higher",
    "mdg_min10": "The worst-served new items rank higher",
}


def first_screen(subject: ReportSubject) -> list[Card]:
    items = [_new_items(subject)] if subject.all_new else []
    if subject.column("item") or not subject.all_new:
        items.append(_group_card(subject, "item", subject.item_gaps))
    rest = [_spread(subject), _accuracy(subject)] if subject.run is None else [_gain(subject), _cost(subject)]
    return [*items, _group_card(subject, "user", subject.user_gaps), *rest]


def reasons_not_to_ship(subject: ReportSubject) -> list[str]:
    """What test data says against the budget. It comes before all else."""
    run, reasons = subject.run, []
    for name, loss in () if run is None else run.broken.items():
        assert run is not None
        what = "light users lose" if name == "light_loss" else "the lists lose"
        of = "NDCG" if name == "light_loss" else _BUDGETED[run.record.metric]
        reasons.append(
            f"The budget of {_share(run.record.max_loss)} is broken on test data: {what} {_share(loss.value)} of "
            f"their {of} (95% interval {_share(loss.low)} to {_share(loss.high)}). Do not use this model; lower the "
            "budget, or give more or later data."
        )
    return reasons


def broken_budget(subject: ReportSubject) -> Markup | None:
    rows = [{"passed": False, "requirement": "", "detail": reason} for reason in reasons_not_to_ship(subject)]
    return render("requirements.html", rows=rows) if rows else None


def targets(subject: ReportSubject) -> Markup | None:
    if subject.run is None or subject.run.targets is None:
        return None
    met, words = subject.run.targets
    return render("requirements.html", rows=[{"passed": met, "requirement": "", "detail": f"Targets: {words}."}])


def verdict_rows(stages: Sequence[Sequence[Verdict]]) -> Markup | None:
    """Those of the last stage, with what the earlier ones measured."""
    rows = []
    for n, verdict in enumerate(stages[-1]):
        # Four decimals, or a near miss would look equal to its bound.
        measured = [verdicts[n].measured for verdicts in stages if n < len(verdicts)]
        *earlier, last = ("undefined" if value is None else f"{value:,.4f}" for value in measured)
        detail = f"measured {last}{' on the refitted model' * verdict.shipped}" + "".join(
            f"; before the repair {value}" for value in earlier
        )
        rows.append({"passed": verdict.passed, "requirement": verdict.requirement, "detail": detail})
    return render("requirements.html", rows=rows) if rows else None


def direction(name: str, change: Estimate) -> Tone:
    """Whether a change in a metric is for the better, for the worse, neither, or (quiet) may be chance."""
    better = term(name).better
    if change.value is None or not change.excludes_zero:
        return "quiet"
    return "plain" if better is None else "good" if (change.value > 0) == (better == "higher") else "bad"


def _share(value: float | None) -> str:
    return number(value, percent=True)


def _moves(subject: ReportSubject, name: str) -> tuple[str, str]:
    return term(name).title, subject.moves((audit[name] for audit in subject.audits), percent=name in SHARES)


def _own_and_others(group: GroupResult, metric: str) -> tuple[float, float]:
    own, gap = group.metrics[metric].value or 0.0, group.metrics[f"{metric}_gap"].value or 0.0
    return own, max(round(own - gap, 12), 0.0)


def _named(subject: ReportSubject, side: Side, group: GroupResult) -> str:
    column = subject.column(side)
    if column is None:
        return _PLAIN_NAMES.get(group.name, short(group.name, 40))
    return f"{short(heading(column), 24)} “{short(group.name, 40)}”"


def _row_name(subject: ReportSubject, side: Side, group: GroupResult) -> str:
    """A bare code beside figures would read as one of them."""
    return _named(subject, side, group) if group.name.isdecimal() else short(subject.group_name(side, group.name), 40)


def _group_card(subject: ReportSubject, side: Side, gaps: Gaps) -> Card:
    """On the group that is most surely behind."""
    label, of_items = f"Under-served {side}s", side == "item"
    unseen = _exposure_verdict(subject) if of_items else None
    if not gaps.groups and unseen:
        return Card(label, unseen, "Slots are counted, so this is no estimate.", "bad", _without_slots(subject))
    if not gaps.groups:
        reason = subject.before.metrics["reo" if of_items else "ugf_ndcg"].reason
        return Card(label, "Cannot be measured", reason or "Each group holds everyone.", "quiet")
    worst, behind = int(gaps.order[0]), int(gaps.behind.sum())
    stages, gap = subject.group(side, gaps.groups[worst].name), gaps.estimate(worst)
    own, others = zip(*(_own_and_others(group, "opportunity" if of_items else "ndcg") for group in stages), strict=True)
    name = _row_name(subject, side, stages[0])
    rest = _row_name(subject, side, gaps.groups[1 - worst]) if gaps.mirrored else "All others"
    figures = [(name, subject.moves(own, percent=of_items)), (rest, subject.moves(others, percent=of_items))]
    text = "How often an item reaches a user who wants it" if of_items else "How accurate their lists are (NDCG)"
    text += ", before and after:" if subject.run else ":"
    figures += _without_slots(subject) if of_items else []
    if unseen and not behind:
        certainty = "Slots are counted, so this is no estimate. The test data is too little to show a gap in hits."
        return Card(label, unseen, text, "bad", figures, certainty)
    if gap.low is None or gap.high is None:
        return Card(label, "Too little data to tell", text, "quiet", figures, "Too few users for an interval.")
    when = " before the repair" if subject.run else ""
    scale, unit = (100, " points") if of_items else (1, "")
    interval = f"95% interval {number(-scale * gap.high)} to {number(-scale * gap.low)}{unit}"
    if not behind and np.median(gaps.margin) > others[0] / 2:
        certainty = f"A usual group could get half of what the others do, unnoticed. The widest gap: {interval}."
        return Card(label, "Too little data to tell", text, "quiet", figures, certainty)
    if not behind:
        certainty = f"The widest gap{when} could be chance: {interval}."
        return Card(label, "No group is clearly behind", text, "plain", figures, certainty)
    more = f" and {behind - 1:,} other{'s' * (behind > 2)}" if behind > 1 else ""
    certainty = f"The gap{when} is real: {interval}."
    if not of_items and (stages[0].metrics["recall_gap"].high or 0) >= 0:
        certainty += " Recall does not confirm it: the number of test items may be the cause."
    also = f"; {unseen}" if unseen and subject.column("item") and unseen[0].isdecimal() else ""
    return Card(label, _named(subject, side, stages[0]) + more + also, text, "bad", figures, certainty)


def _without_slots(subject: ReportSubject) -> list[tuple[str, str]]:
    counts = [int((parts == 0).sum()) for parts in subject.even_parts]
    return [("Groups with no slot", subject.moves(counts))] if subject.column("item") or any(counts) else []


def _exposure_verdict(subject: ReportSubject) -> str | None:
    """What is wrong with the groups' slots before any repair, if anything is."""
    parts, when = subject.even_parts[0], " before the repair" * bool(subject.run)
    if len(parts) < 2 or not subject.before.counts["slots"] or parts[0] >= 0.5:
        return None
    if not subject.column("item"):
        return f"The long tail gets {_share(1 - (subject.before['head_share'] or 0))} of the slots{when}"
    if without := int((parts == 0).sum()):
        return f"{without:,} of {len(parts):,} groups get no slot{when}"
    return f"{int((parts < 0.5).sum()):,} of {len(parts):,} groups get under half their even part of the slots{when}"


def _new_items(subject: ReportSubject) -> Card:
    label, audit = "Under-served new items", subject.before
    wanted = len(audit.items["mdg"].drop_nulls())
    missed = [int((one.items["mdg"] == 0).sum()) for one in subject.audits]
    worst, best = audit.metrics["mdg_min20"], audit.metrics["mdg_max10"]
    if worst.value is None or best.value is None:
        return Card(label, "Cannot be measured", best.reason or "", "quiet")
    ends = {"Worst 20%": "mdg_min20", "Best 10%": "mdg_max10"}
    figures = [(title, _moves(subject, name)[1]) for title, name in ends.items()]
    text = f"How high they rank for users who want them (MDG){', before and after' if subject.run else ''}:"
    certainty = f"{_interval('mdg_min20', worst)} An item that few users want can miss them by chance.".strip()
    if 10 * missed[0] < wanted:
        headline = f"The worst served score {_share(worst.value / best.value)} of the best"
        return Card(label, headline, text, "plain", figures, certainty)
    figures += [("Reach none", subject.moves(missed))] if subject.run else []
    return Card(label, f"{missed[0]:,} of {wanted:,} reach no user who wants them", text, "bad", figures, certainty)


def _interval(name: str, found: Estimate) -> str:
    if found.low is None or found.low == found.high:
        return ""
    low, high = (number(bound, percent=name in SHARES) for bound in (found.low, found.high))
    return f"{term(name).title}: 95% interval {low} to {high}."


def _short_of_slots(subject: ReportSubject) -> str:
    """How many sellers, or other named groups of items, are seldom shown."""
    counts = [int((parts < 0.5).sum()) for parts in subject.even_parts]
    if not subject.column("item") or not any(counts):
        return ""
    groups = len(subject.even_parts[0])
    return f"Groups with under half their even part of the slots: {subject.moves(counts)} of {groups:,}."


def _spread(subject: ReportSubject) -> Card:
    audit = subject.before
    text = f"Nobody is shown the other {int((audit.items['slots'] == 0).sum()):,} of {audit.counts['items']:,}."
    text = "Every item is in someone's list." if audit["coverage"] == 1 else text
    text = f"{text} {_short_of_slots(subject)}".strip()
    figures = [_moves(subject, "gini")]
    if not subject.all_new:
        figures.insert(0, ("Slots of the popular 5%", _share(audit["head_share"])))
    headline, certainty = f"{_share(audit['coverage'])} of the items", _interval("gini", audit.metrics["gini"])
    return Card("What gets shown", headline, text, "plain", figures, certainty)


def _accuracy(subject: ReportSubject) -> Card:
    audit = subject.before
    ndcg = audit.metrics["ndcg"]
    if ndcg.value is None:
        return Card("Accuracy", "Cannot be measured", ndcg.reason or "", "quiet")
    figures = [_moves(subject, "ndcg")]
    if "random" in audit.references:
        figures.append(("NDCG of random lists", number(audit.references["random"]["ndcg"])))
    headline, text = f"{_share(audit['hit_rate'])} of users get a hit", "A hit is a listed item that they later chose."
    return Card("Accuracy", headline, text, "plain", figures, _interval("ndcg", ndcg))


def _gain(subject: ReportSubject) -> Card:
    assert subject.run is not None
    label, record = "What the repair gains", subject.run.record
    if not record.strength:
        why = "Its strength is 0." if record.max_loss is None else "No strength was safely within the budget."
        if record.max_loss is not None and (needed := least_budget(record.curve)) > record.max_loss:
            why += f" A budget of {100 * needed:.3g}% would allow one."
        return Card(label, "Nothing: the lists are unchanged", why, "quiet")
    watched = _NEW_ITEM_GAINS if subject.all_new else _GROUP_GAINS if subject.column("item") else _CATALOGUE_GAINS
    better, worse = (
        [name for name in watched if direction(name, subject.changes[name]) == tone] for tone in ("good", "bad")
    )
    setback = " Clearly worse: " + "; ".join(" ".join(_moves(subject, name)) for name in worse) + "." if worse else ""
    if not better:
        return Card(label, "No clear gain", f"No measure of fairness improved by more than chance.{setback}")
    fact, what = ("hits", "reach someone who wants them") if better[0] == "hit_coverage" else ("slots", "get shown")
    count, count_after = (int((audit.items[fact] > 0).sum()) for audit in subject.audits)
    headline = _GAIN_HEADLINES.get(better[0], f"{count_after:,} items {what}, up from {count:,}")
    figures = [(_PLAIN_TITLES.get(name, term(name).title), _moves(subject, name)[1]) for name in better[:3]]
    text = "The worst-served new items gain no more than chance." * (subject.all_new and "mdg" not in better[0])
    if not subject.all_new and better[0] not in (*_MATCHES, "reo"):
        text = "More slots have not clearly brought the long tail more hits."
    text = f"{text} {_short_of_slots(subject)}".strip()
    return Card(label, headline, text, "good", figures, f"Real: each change's 95% interval excludes zero.{setback}")


def _cost(subject: ReportSubject) -> Card:
    assert subject.run is not None
    label, metric = "What it costs", subject.run.record.metric
    before, change, of = (
        subject.before[metric],
        subject.changes[metric],
        "accuracy" if metric == "ndcg" else "hits' value",
    )
    if not subject.run.record.strength:
        return Card(label, "Nothing", f"{term(metric).title} stays at {number(before)}.", "quiet")
    if not before or change.value is None:
        return Card(label, "Cannot be measured", "The lists had no hit before the repair.", "quiet")
    share, budget = change.value / before, subject.run.record.max_loss
    figures = [_moves(subject, metric), *_other_costs(subject, metric), *_hardest_hit(subject)]
    over, text = budget is not None and -share > budget, "The strength was given, in place of a budget."
    text = "The strength is the least that meets the targets." if subject.run.is_set_by_targets else text
    if budget is not None:
        where = "over" if over else "within"
        text = f"On test data, the loss of {_BUDGETED[metric]} is {where} the budget of {100 * budget:g}%."
    if change.low is None or change.high is None:
        return Card(label, "Too little data to tell", text, "quiet", figures, "Too few users for an interval.")
    if budget is not None and not over and -change.low / before > budget:
        text = text.removesuffix(".") + ", though the interval reaches past it."
    low, high = (number(bound / before, percent=True, signed=True) for bound in (change.low, change.high))
    certainty = f"The change {'is real' if change.excludes_zero else 'could be chance'}: 95% interval {low} to {high}."
    certainty += " A figure with ? could be chance." * any(figure.endswith("?") for _, figure in figures)
    text += " NDCG is how high a user's later choices stand in their list." * (metric == "ndcg")
    if not change.excludes_zero:
        return Card(
            label,
            f"No clear change in {of} ({number(share, percent=True, signed=True)})",
            text,
            "plain",
            figures,
            certainty,
        )
    if share > 0:
        return Card(label, f"Nothing: {of} rises {_share(share)}", text, "good", figures, certainty)
    return Card(label, f"{_share(-share)} of the {of}", text, "bad" if over else "plain", figures, certainty)


def _other_costs(subject: ReportSubject, metric: str) -> list[tuple[str, str]]:
    names = {"ndcg": "Accuracy (NDCG)", "recall": "Choices listed (recall)", "light_ndcg": "Light users' NDCG"}
    found = []
    for name, title in (names | {"cold_ndcg": "Cold users' NDCG"}).items():
        before, change = subject.before[name], subject.changes[name]
        if name != metric and before and change.value is not None:
            found.append(
                (title, number(change.value / before, percent=True, signed=True) + "?" * (not change.excludes_zero))
            )
    return found


def _hardest_hit(subject: ReportSubject) -> list[tuple[str, str]]:
    """The mean can hide who pays: the user group that loses most, of those that end below their earlier interval."""
    falls = {}
    for group in subject.user_gaps.groups:
        before, after = (stage.metrics["ndcg"] for stage in subject.group("user", group.name))
        if before.value and before.low is not None and after.value is not None and after.value < before.low:
            falls[_row_name(subject, "user", group)] = after.value / before.value - 1
    worst = sorted(falls, key=falls.__getitem__)[:1]
    return [(f"Hit hardest: {name}", number(falls[name], percent=True, signed=True)) for name in worst]
