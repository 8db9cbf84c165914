"""The first screen says what the data shows, and no more."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import evenhand as eh
from evenhand.evaluation.intervals import Estimate
from evenhand.report import audit_page, run_page
from evenhand.report.answers import first_screen
from evenhand.report.gaps import Gaps
from evenhand.report.subject import ReportSubject


def audited(hit, labels):
    """Each user wants an item of their own, and gets it where `hit`. Both are in the group of their label."""
    n = np.arange(len(hit))
    sides = {f"{side}s": pl.DataFrame({side: n, "team": labels}) for side in ("user", "item")}
    return eh.audit(
        pl.DataFrame({"user": n, "item": np.where(hit, n, len(n) + 1), "rank": 1}),
        train=pl.DataFrame({"user": n, "item": np.roll(n, 1)}),
        test=pl.DataFrame({"user": n, "item": n}),
        k=1,
        **sides,
        user_group="team",
        item_group="team",
        references=False,
    )


@pytest.mark.parametrize(("groups", "rate"), [(2, 0.3), (10, 0.3), (300, 0.3), (300, 0.9)])
def test_groups_that_are_alike_are_seldom_called_behind(groups, rate):
    alarms = np.zeros(2)
    for seed in range(20):
        random = np.random.default_rng(seed)
        audit = audited(random.random(600) < rate, random.integers(groups, size=600))
        alarms += [gaps.behind.any() for gaps in (Gaps.of_users(audit), Gaps.of_items(audit))]
    assert (alarms <= 3).all()


def test_the_one_group_that_is_behind_is_named_among_many(read):
    random = np.random.default_rng(0)
    labels = np.where(np.arange(2000) < 200, 7, random.integers(100, 600, size=2000))
    answers = read(audit_page(audited(random.random(2000) < np.where(labels == 7, 0.1, 0.6), labels))).answers
    for side in ("users", "items"):
        assert answers[f"Under-served {side}"].startswith("Team “7”")
        assert "is real" in answers[f"Under-served {side}"]


def test_a_gap_within_chance_is_not_called_real(read):
    hit = np.arange(400) % 100 < np.where(np.arange(400) < 200, 90, 85)
    answers = read(audit_page(audited(hit, np.arange(400) // 200))).answers
    assert answers["Under-served items"].startswith("No group is clearly behind")
    assert "85.0%" in answers["Under-served items"]
    assert "real" not in answers["Under-served users"] + answers["Under-served items"]


def test_too_little_data_is_no_comfort_and_slots_are_judged_by_themselves(read):
    answers = read(audit_page(audited(np.arange(40) < 30, np.arange(40)))).answers
    assert answers["Under-served items"].startswith("10 of 40 groups get no slot")
    assert answers["Under-served users"].startswith("Too little data to tell")


def test_the_gains_lead_with_matches(repaired):
    real = {"coverage": Estimate(0.3, 0.2, 0.4), "hit_coverage": Estimate(0.1, 0.05, 0.2)}
    assert "items reach someone who wants them" in with_changes(repaired, **real)[0].headline
    assert (
        "have not clearly brought the long tail more hits" in with_changes(repaired, coverage=real["coverage"])[0].text
    )


def test_the_answers_hold_the_runs_own_figures(read, repaired):
    page = read(run_page(repaired))
    before, after = repaired.base, repaired.repaired
    tail = [audit.item_groups[1].facts for audit in (before, after)]
    assert page.answers["Under-served items"].startswith("The long tail")
    assert " → ".join(f"{one['hits'] / one['tests']:.1%}" for one in tail) in page.answers["Under-served items"]
    assert f"{before['head_share']:.1%} → {after['head_share']:.1%}" in page.answers["What the repair gains"]
    assert f"{before['ndcg']:.3f} → {after['ndcg']:.3f}" in page.answers["What it costs"]
    assert "✕ Fails gini<=0.1" in page.text
    assert "✓ Passes ndcg>=0.01" in page.text


def with_changes(run, max_loss=None, **changes):
    model = run.audited_model
    subject = ReportSubject(
        run.base, replace(run, audited_model=replace(model, repairs=(replace(model.repair, max_loss=max_loss),)))
    )
    vars(subject)["changes"] = dict.fromkeys(run.changes, Estimate(0.01, -0.01, 0.03)) | changes
    return first_screen(subject)[-2:]


def test_changes_within_chance_are_neither_gain_nor_cost(repaired):
    gain, cost = with_changes(repaired)
    assert (gain.headline, cost.headline) == ("No clear gain", "No clear change in accuracy (+4.7%)")
    assert "real" not in (gain.certainty + cost.certainty).lower()


def test_a_setback_and_a_broken_budget_are_said(repaired):
    tenth = repaired.base["ndcg"] / 10
    changes = {"gini": Estimate(-0.1, -0.2, -0.05), "reo": Estimate(0.1, 0.05, 0.2)}
    gain, cost = with_changes(repaired, 0.03, ndcg=Estimate(-tenth, -2 * tenth, -tenth / 2), **changes)
    assert gain.headline == "Slots are shared more evenly"
    assert "Clearly worse: REO" in gain.certainty
    assert (cost.headline, cost.tone) == ("10.0% of the accuracy", "bad")
    assert "over the budget of 3%" in cost.text
    _, cost = with_changes(repaired, 0.15, ndcg=Estimate(-tenth, -2 * tenth, -tenth / 2))
    assert "within the budget of 15%, though the interval reaches past it" in cost.text


def test_the_cost_names_a_group_that_pays_most_of_it(repaired):
    before = audited(np.ones(200, bool), np.arange(200) // 100)
    after = audited(np.arange(200) < 150, np.arange(200) // 100)
    cost = first_screen(ReportSubject(before, replace(repaired, base=before, repaired=after)))[-1]
    assert (cost.headline, cost.figures[-1]) == ("25.0% of the accuracy", ("Hit hardest: Team “1”", "−50.0%"))


def test_strength_zero_claims_nothing(read, parts, base):
    answers = read(run_page(eh.run(parts, model=base, repair="head-penalty", strength=0))).answers
    assert answers["What the repair gains"].startswith("Nothing: the lists are unchanged")
    assert answers["What it costs"].startswith("Nothing")


def test_the_budgets_own_measure_leads_and_a_fall_in_recall_stands_beside_it(repaired):
    tenth = repaired.base["recall"] / 10
    _, cost = with_changes(repaired, 0.03, recall=Estimate(-tenth, -2 * tenth, -tenth / 2))
    assert cost.headline.startswith("No clear change in accuracy")
    assert ("Choices listed (recall)", "−10.0%") in cost.figures


def test_sellers_short_of_slots_are_counted(read):
    # Ten teams of 20 items. The listed items are those of teams 0 to 5, and five of team 6's.
    page = read(audit_page(audited(np.arange(200) < 125, np.arange(200) // 20)))
    assert "under half their even part of the slots: 4 of 10." in page.answers["What gets shown"]
    assert "Groups without a slot: 3." in page.text
