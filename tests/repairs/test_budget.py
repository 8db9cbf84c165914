from dataclasses import replace

import numpy as np
import pytest

import evenhand as eh
from evenhand.data.splitting.held_out import HeldOut
from evenhand.repairs.budget.evaluator import BudgetEvaluator
from evenhand.repairs.budget.margin import SAFETY
from evenhand.repairs.budget.search import Validation, strongest_within
from evenhand.repairs.context import RepairContext, RepairResult
from evenhand.serving.pipeline import Trial


@pytest.fixture(scope="module")
def evaluator(base, parts):
    return BudgetEvaluator.of(RepairContext(base), HeldOut.read(base.data, parts.valid))


def search(evaluator, bound_at):
    return strongest_within(
        0.03,
        Validation([evaluator], later=False),
        lambda strength: Trial(strength, 0, 0, bound_at(strength), {}),
    )


def test_the_search_ends_just_under_the_budget(evaluator):
    strength, curve = search(evaluator, lambda strength: 0.1 * strength)
    assert 0.3 - 1 / 128 < strength <= 0.3
    assert [trial.strength for trial in curve] == sorted({trial.strength for trial in curve})


def test_a_lucky_dip_further_up_is_not_taken(evaluator):
    assert search(evaluator, lambda strength: 0.05 if 0.2 < strength < 0.6 else 0)[0] <= 0.2


@pytest.mark.parametrize(("first_loss", "expected"), [(0.02, 0.4), (0.04, 0.1)])
def test_a_first_step_that_fails_by_its_margin_alone_does_not_end_the_search(evaluator, first_loss, expected):
    def trial(strength):
        loss = first_loss if 0.1 < strength < 0.2 else 0.1 * (strength > 0.4)
        return Trial(strength, loss, 0.01, loss + 0.02, {})

    assert expected - 1 / 128 < strongest_within(0.03, Validation([evaluator], later=False), trial)[0] <= expected


def test_a_budget_that_nothing_keeps_leaves_the_lists_and_says_so(evaluator, caplog):
    assert search(evaluator, lambda strength: 1)[0] == 0
    assert "stay as they were" in caplog.text


def test_the_standard_error_agrees_with_a_bootstrap(evaluator, base):
    after = evaluator.known.accuracy(eh.HeadPenalty(strength=0.6).fit(base).rank(evaluator.request))
    samples = np.random.default_rng(0).choice(
        np.flatnonzero(evaluator.known.graded), (4000, evaluator.known.graded.sum())
    )
    losses = 1 - after[samples].sum(axis=1) / evaluator.base_ndcg[samples].sum(axis=1)
    assert Validation([evaluator], later=False).paired([after[evaluator.known.graded]]).loss == pytest.approx(
        (losses.mean(), losses.std()), rel=0.06
    )


def test_each_validation_item_is_ranked_with_the_others_taken_out(evaluator, base):
    scores = base.scorer.user_factors.astype(float) @ base.scorer.item_factors.T
    valid, expected = evaluator.known.shard.test.toarray() > 0, np.zeros(len(scores))
    for user in np.flatnonzero(valid.any(axis=1)):
        rivals = scores[user, ~valid[user] & (base.data.train[[user]].toarray()[0] == 0)]
        ranks = np.array([1 + (rivals > score).sum() for score in scores[user, valid[user]]])
        best = (1 / np.log2(2 + np.arange(min(10, len(ranks))))).sum()
        expected[user] = (1 / np.log2(1 + ranks[ranks <= 10])).sum() / best
    for lists in (None, base.rank(replace(evaluator.request, k=11))):
        assert evaluator.accuracy_later(RepairResult(base.scorer, lists=lists)) == pytest.approx(
            expected[valid.any(axis=1)]
        )


def test_the_chosen_strength_keeps_the_budget_with_its_margin(base, parts):
    record = eh.HeadPenalty(max_loss=0.1).fit(base, parts.valid).repair
    chosen = next(trial for trial in record.curve if trial.strength == record.strength)
    assert 0 < chosen.loss + SAFETY * chosen.error <= chosen.bound <= 0.1
    assert all(trial.bound > 0.1 for trial in record.curve if trial.strength > record.strength)


def test_validation_pairs_that_were_trained_on_are_refused(base, parts):
    with pytest.raises(eh.InputError, match="trained on"):
        eh.HeadPenalty().fit(base, parts.train)
