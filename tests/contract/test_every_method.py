"""What every registered model and repair promises, read from its own declarations."""

import json
from contextlib import nullcontext

import numpy as np
import polars as pl
import pytest
from contract.cases import ITEMS, NEW_ITEMS, ODD, ORDINARY, USERS, assert_sound, fitted, imported, repaired, trained
from polars.testing import assert_frame_equal

import evenhand as eh
from evenhand.ranking.scorers import FactorScorer
from evenhand.registry import METHODS, MODELS, REPAIRS, method_class

each_method = pytest.mark.parametrize("name", METHODS)
each_repair = pytest.mark.parametrize("name", REPAIRS)
SCORES = {
    "constant": {"scale": 0, "shift": 2},
    "zero": {"scale": 0},
    "negative": {"shift": -50},
    "huge": {"scale": 1e12},
    "tiny": {"scale": 1e-12},
    "a table": {"table": True},
}
CONTENT_MODELS = ("content-knn", "deepmusic", "dropoutnet", "heater")
REFUSALS = {
    **{(name, "one item"): "no content to learn from" for name in CONTENT_MODELS},
    **{(name, odd): "the same score to all" for name in ("scale", "gen") for odd in ("one item", "constant", "zero")},
    ("uof", "all seen by all"): "needs validation data",
}
"""The cases that leave a method nothing to learn from, and what it must then say. All others must work."""


def unless_refused(name, odd):
    return pytest.raises(eh.InputError, match=REFUSALS[name, odd]) if (name, odd) in REFUSALS else nullcontext()


@each_method
def test_it_describes_itself(name):
    method = method_class(name)
    assert method.name == name
    assert method.purpose
    assert method.source
    assert all(field.description for field in method.model_fields.values())
    with pytest.raises(eh.InputError, match="no setting 'colour'"):
        method(colour=1)


@each_method
def test_lists_hold_only_what_is_allowed(name):
    model, train, valid = fitted(name), ORDINARY.train, ORDINARY.valid
    for k in (1, 5, 1000):
        assert_sound(model, k, seen=train)
    assert_sound(model, 5, seen=pl.concat([train, valid]), exclude=valid, pool=list(range(0, ITEMS, 2)))
    among_candidates = model.recommend(k=ITEMS, candidates=pl.concat([train, valid]))
    assert_frame_equal(among_candidates.select("user", "item"), valid, check_row_order=False)


@pytest.mark.parametrize("odd", ODD)
@each_method
def test_odd_data(name, odd):
    case = ODD[odd]
    with unless_refused(name, odd):
        model = trained(name, case) if name in MODELS else repaired(name, imported(case), case)
        for k in (5, 1000):
            assert_sound(model, k, seen=case.train)


@pytest.mark.parametrize("scores", SCORES)
@each_repair
def test_odd_scores(name, scores):
    with unless_refused(name, scores):
        assert_sound(repaired(name, imported(**SCORES[scores]), strength=1), 5, seen=ORDINARY.train)


@each_method
def test_the_same_seed_gives_the_same_lists(name):
    assert_frame_equal(fitted.__wrapped__(name).recommend(), fitted(name).recommend(), check_exact=True)


@each_repair
def test_strength_zero_is_the_base_and_one_is_not(name):
    base = imported()
    assert_frame_equal(repaired(name, base, strength=0).recommend(k=5), base.recommend(k=5), check_exact=True)
    strongest = repaired(name, base, strength=1).recommend(k=5)
    assert not strongest["item"].equals(base.recommend(k=5)["item"])


@each_repair
def test_a_budget_is_kept_on_validation_data(name):
    record = repaired(name, imported(), strength=None, max_loss=0.3).repair
    (chosen,) = (trial for trial in record.curve if trial.strength == record.strength)
    assert chosen.loss <= chosen.bound <= 0.3


@each_method
def test_one_user_alone_gets_the_batchs_list_or_is_told_why_not(name):
    model = fitted(name)
    if not method_class(name).serves_one_user:
        with pytest.raises(eh.InputError, match="among all users at once"):
            model.recommend(1)
        return
    for options in ({}, {"exclude": ORDINARY.valid}):
        alone = pl.concat(model.recommend(user, 5, **options) for user in range(USERS))
        assert_frame_equal(alone, model.recommend(k=5, **options), check_exact=True)
    backwards = model.recommend(list(range(USERS))[::-1], 5)
    assert_frame_equal(backwards.sort("user", "rank"), model.recommend(k=5), check_exact=True)


@each_method
def test_what_says_that_it_exports_is_a_dot_product(name):
    model = fitted(name)
    assert (isinstance(model.scorer, FactorScorer) and model.policy is None) == method_class(name).exportable


@each_method
def test_an_update_takes_later_users_items_and_interactions(name):
    model, before = fitted(name), fitted(name).recommend()
    later = pl.concat([ORDINARY.valid, pl.DataFrame({"user": [-5, -5, 3, 4], "item": [1, 4, -7, ITEMS]})])
    items = pl.DataFrame({"item": [-7, 500], "shelf": ["shelf 1", "unheard of"], "tags": ["a0|b1", "c9"]})
    updated = eh.update(model, interactions=later, items=items)
    assert updated.data.shape == (USERS + 1, ITEMS + NEW_ITEMS + 2)
    assert updated.methods == model.methods
    assert name in MODELS or updated.repair.strength == model.repair.strength
    assert_sound(updated, 5, seen=pl.concat([ORDINARY.train, later]))
    assert_frame_equal(model.recommend(), before, check_exact=True)


@pytest.mark.parametrize("name", [name for name in MODELS if name != "random"])
def test_an_update_that_only_moves_the_codes_keeps_the_scores(name):
    model, warm = fitted(name), pl.DataFrame({"item": range(ITEMS)})
    updated = eh.update(model, users=pl.DataFrame({"user": [-1]}), items=pl.DataFrame({"item": [-1]}))
    before, after = (one.recommend(list(range(USERS)), 99, pool=warm).sort("user", "item") for one in (model, updated))
    np.testing.assert_allclose(after["score"], before["score"], rtol=1e-4, atol=1e-6)


def test_every_model_gives_the_same_lists_in_a_new_process_without_torch(python, tmp_path):
    for name in METHODS:
        fitted(name).save(tmp_path / name)
    code = """
import json, sys, evenhand as eh
print(json.dumps([eh.load(path).recommend().rows() for path in sys.argv[1:]]))
assert "torch" not in sys.modules
"""
    for name, rows in zip(METHODS, json.loads(python(code, *(tmp_path / name for name in METHODS))), strict=True):
        assert list(map(tuple, rows)) == fitted(name).recommend().rows(), name
