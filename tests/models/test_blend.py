import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from contract.cases import ORDINARY, assert_sound, fitted, repaired

import evenhand as eh
from evenhand.data.pairs import positions, row_codes
from evenhand.data.splitting.held_out import HeldOut
from evenhand.registry import REPAIRS
from evenhand.repairs.budget.evaluator import BudgetEvaluator
from evenhand.repairs.budget.search import strongest_within
from evenhand.repairs.context import RepairContext
from evenhand.serving.pipeline import Trial


@pytest.fixture(scope="module")
def split():
    return eh.split(eh.marketplace(1500, 500, 50_000, seed=5).interactions, "random")


@pytest.fixture(scope="module")
def blend(split):
    return eh.Blend().fit(split.train, split.valid)


def graded(model, split):
    lists = model.recommend(exclude=split.valid)
    return eh.audit(lists, train=split.train, exclude=split.valid, test=split.test, references=False)


def test_it_is_more_accurate_than_its_factors(blend, split):
    assert graded(blend, split)["ndcg"] > 1.02 * graded(blend.trainer_state.als, split)["ndcg"]


def test_its_scores_are_chances(blend, split):
    """Of being among the labels, which are a ninth as many as the pairs that their features came from."""
    table, test = blend.scorer.table, blend.data.known_pairs(split.test, "the test data")
    hits = (positions(test, row_codes(table), table.indices) >= 0) * len(split.train) / 9 / len(split.test)
    for part in np.array_split(np.argsort(table.data)[len(hits) // 2 :], 3):
        assert table.data[part].mean() == pytest.approx(hits[part].mean(), rel=0.25)


def test_no_validation_pair_is_learned_from(blend, split):
    assert eh.Blend().fit(split.train, split.test).recommend().equals(blend.recommend())


def test_one_user_a_batch_and_an_unknown_user_with_that_history_agree(blend, split, tmp_path):
    eh.Balance(strength=0.3).fit(blend).save(tmp_path / "model")
    fair, user = eh.load(tmp_path / "model"), split.train["user"][0]
    alone = fair.recommend(user)
    assert alone.equals(fair.recommend().filter(user=user))
    assert alone.equals(fair.recommend(user, k=400).head(10))
    assert alone.head(3).equals(fair.recommend(user, k=3))
    unknown = fair.recommend("new", history=split.train.filter(user=user)["item"].to_list())
    assert len(set(unknown["item"]) & set(alone["item"])) >= 7


def test_a_list_goes_on_past_the_candidates(blend, split):
    user = split.train["user"][0]
    lists = blend.recommend(user, k=10_000)
    assert len(lists) == len(blend.data.items) - len(split.train.filter(user=user))
    assert 10 < (lists["score"] > 0).sum() <= 220


def test_balance_orders_by_chance_and_buys_the_tail_more_hits(blend, split):
    fair, slots_only = (eh.Balance(strength=0.3, tail_weight=weight, group_weight=0).fit(blend) for weight in (2, 0))
    chances = fair.recommend().join(blend.recommend(k=250), on=["user", "item"], maintain_order="left")
    assert (
        chances["score_right"].to_numpy().reshape(-1, 10)[:, :-1]
        >= chances["score_right"].to_numpy().reshape(-1, 10)[:, 1:]
    ).all()
    ours, theirs = graded(fair, split), graded(slots_only, split)
    assert ours["gini"] == pytest.approx(theirs["gini"], abs=0.015)
    assert ours["bottom80_recall"] > 1.05 * theirs["bottom80_recall"]


def test_the_loss_without_validation_items_is_that_of_real_lists(blend, split):
    """With one validation item for each user, there is no other to take out."""
    context = RepairContext(blend)
    evaluator = BudgetEvaluator.of(context, HeldOut.read(blend.data, split.valid.unique("user", maintain_order=True)))
    result = eh.Balance().prepare(context)(0.3)
    real = evaluator.known.accuracy(evaluator.lists(result._replace(lists=None)))[evaluator.known.graded]
    np.testing.assert_allclose(evaluator.accuracy_later(result), real)


def test_without_a_budget_balance_stops_where_the_tails_hits_fall(base, parts):
    validation = eh.Balance().validation([(RepairContext(base), HeldOut.read(base.data, parts.valid))])
    peak, past = (Trial(0.1, 0, 0, 0, {"bottom80_recall": recall}) for recall in (0.2, 0.1))
    assert eh.Balance().is_worthwhile(peak, [past], validation)
    assert not eh.Balance().is_worthwhile(past, [peak], validation)
    assert eh.Balance(max_loss=0.03).is_worthwhile(past, [peak], validation)
    free = strongest_within(
        0.03, validation, lambda s: replace(peak, strength=s), lambda trial, _: trial.strength <= 0.5
    )
    assert free[0] == 0.5


def test_a_base_model_that_knows_more_is_followed_and_one_that_knows_nothing_is_not(blend, split, tmp_path):
    knowing = pl.concat([split.valid, split.test]).select("user", "item", score=1.0).sample(fraction=0.3, seed=0)
    eh.import_model(train=split.train, scores=knowing).save(tmp_path / "knowing")
    eh.Random().fit(split.train).save(tmp_path / "random")
    better, same = (eh.Blend(base=tmp_path / name).fit(split.train, split.valid) for name in ("knowing", "random"))
    assert graded(better, split)["ndcg"] > 1.5 * graded(blend, split)["ndcg"]
    assert graded(same, split)["ndcg"] > 0.97 * graded(blend, split)["ndcg"]
    assert len(eh.update(better, interactions=pl.DataFrame({"user": [-1], "item": [3]})).recommend(-1)) == 10


def test_a_base_that_was_trained_on_the_validation_pairs_is_refused(split, tmp_path):
    eh.Popular().fit(split.log).save(tmp_path / "model")
    with pytest.raises(eh.InputError, match=r"trained on [\d,]+ of the validation pairs"):
        eh.Blend(base=tmp_path / "model").fit(split.train, split.valid)


def test_an_update_that_allows_repeats_trains_the_network_again(blend, split):
    updated = eh.update(blend, interactions=split.valid, repeats=True)
    assert len(updated.scorer.network.hidden) > len(blend.scorer.network.hidden)


@pytest.mark.parametrize("name", REPAIRS)
def test_every_repair_takes_it_as_a_base(name):
    assert_sound(repaired(name, fitted("blend")), 5, seen=ORDINARY.train)


def test_it_learns_what_people_buy_again():
    random = np.random.default_rng(0)
    staples, users = random.integers(200, size=(300, 3)), random.integers(300, size=12_000)
    items = np.where(
        random.random(12_000) < 0.5, staples[users, random.integers(3, size=12_000)], random.integers(200, size=12_000)
    )
    log = pl.DataFrame({"user": users, "item": items, "timestamp": 1_700_000_000 + 600 * np.arange(12_000)})
    best = eh.Blend().fit(log, repeats=True).recommend(k=1)["item"].to_numpy()
    assert (best[:, None] == staples).any(axis=1).mean() > 0.95


def test_it_is_the_default_of_run_and_points_to_als_for_a_vector_index(cli, parts, tmp_path):
    parts.save(tmp_path / "split")
    assert cli("run", tmp_path / "split", "--strength", 0.2, "--out", tmp_path / "out").status == 0
    result = json.loads((tmp_path / "out" / "audit.json").read_text())
    assert result["settings"]["model"]["method"] == "blend"
    assert (
        f"{result['als_alone']['ndcg']['value']:.3f}"[:4]
        in (tmp_path / "out" / "report.html").read_text().split("ALS alone")[1]
    )
    for more in ([], ["--model", "blend"]):
        assert (
            "--model als"
            in cli("run", tmp_path / "split", *more, "--set", "model.factors=8", "--out", tmp_path / "o").err
        )
    assert "--model als" in cli("export", tmp_path / "out" / "model", "--out", tmp_path / "vectors").err


def test_the_first_long_list_and_rerank_do_not_score_users_over_and_over(parts, monkeypatch):
    fair, rows = eh.Balance(max_loss=0.1).fit(eh.Blend().fit(parts.train), parts.valid), []
    fair.unrepaired.scorer.drop_candidates()
    features = type(fair.unrepaired.scorer.features)
    of_candidates, user = features.of_candidates, parts.train["user"][0]
    monkeypatch.setattr(features, "of_candidates", lambda *given: rows.append(len(given[1])) or of_candidates(*given))
    listed = fair.recommend(user, 40)
    monkeypatch.setattr(features, "of_pairs", None)  # Which scores what is not a candidate.
    fair.rerank(listed.select("user", "item", "score"))
    assert 0 < sum(rows) <= 4 * len(fair.data.users)
