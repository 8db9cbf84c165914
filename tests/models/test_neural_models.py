"""What every warm neural model must do, whatever the data."""

import numpy as np
import polars as pl
import pytest

import evenhand as eh
from evenhand.evaluation.evaluator import Evaluator
from evenhand.registry import method_class

NAMES = ("ncf", "lightgcn", "cfc", "fultr", "dpr-rsp", "dpr-reo", "autodebias", "macr")
ODD = {
    "one pair": [(0, 0)],
    "one user": [(0, 0), (0, 1), (0, 2)],
    "one item": [(0, 0), (1, 0), (2, 0)],
    "a user who has seen everything": [(0, 0), (0, 1), (0, 2), (1, 1)],
    "nothing in common": [(0, 0), (1, 1), (2, 2)],
}


def table(pairs):
    return pl.DataFrame(pairs, ["user", "item"], orient="row")


@pytest.fixture(scope="module", params=NAMES)
def model(request, market, parts):
    users = pl.DataFrame({"user": [*market.users["user"], 9999]})
    trainer = method_class(request.param)(epochs=8, min_steps=5)
    return trainer.fit(parts.train, parts.valid, users=users, items=market.items)


def test_it_learns_far_more_than_chance(model, parts):
    evaluator = Evaluator.of(model.data, model.data.known_pairs(parts.test, "the held-out pairs"))
    assert evaluator.ndcg(model.scorer) > 2.5 * evaluator.ndcg(eh.Random().learn(model.data, None).scorer)


def test_its_recipe_gives_the_same_model_without_validation_data(model):
    assert model.recipe.build().learn(model.data, None).recommend().equals(model.recommend())


def test_it_survives_storage(model, tmp_path):
    model.save(tmp_path / "model")
    assert eh.load(tmp_path / "model").recommend().equals(model.recommend())


def test_items_that_nobody_chose_stay_blank_and_off_the_top(model):
    new = np.flatnonzero(model.data.item_counts == 0)
    assert len(new)
    assert not model.scorer.vectors[1][new].any()
    assert model.recommend()["item"].is_in(model.data.items.take(new).to_list()).mean() < 0.01


def test_a_user_without_history_gets_what_is_generally_liked(model):
    listed = model.data.items.codes(model.recommend(9999)["item"])
    assert model.data.item_counts[listed].mean() > model.data.item_counts.mean()


def test_update_serves_a_later_user_like_their_twin(model, parts):
    twin = parts.train["user"].mode().min()
    history = parts.train.filter(user=twin).select(pl.lit(7777).alias("user"), "item")
    later = eh.update(model, interactions=history, items=pl.DataFrame({"item": [8888]}))
    ours, theirs = (set(later.recommend(user, k=50)["item"]) for user in (7777, twin))
    assert len(ours & theirs) >= 20
    assert not ours & set(history["item"])
    assert (later.recommend()["item"] == 8888).mean() < 0.001


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("case", ODD)
def test_odd_data_trains_and_lists_all_that_is_unseen(name, case):
    users, items = pl.DataFrame({"user": range(4)}), pl.DataFrame({"item": range(4)})
    model = method_class(name)(epochs=6 if name == "autodebias" else 1).fit(
        table(ODD[case]), table([(0, 3)]), users=users, items=items
    )
    lists = model.recommend(k=4)
    assert len(lists) == 16 - len(ODD[case])
    assert lists["score"].is_finite().all()


@pytest.mark.parametrize("name", ["cfc", "fultr", "dpr-rsp", "dpr-reo"])
@pytest.mark.parametrize(
    "labels", [["a"] * 6, ["a", "a", None, None, None, "empty"], ["a|b", "b", "c", "a|c", None, "d"]], ids=str
)
def test_odd_groups_train(name, labels):
    train = table([(user, (user + step) % 5) for user in range(5) for step in (0, 1)])
    sides = {f"{side}s": pl.DataFrame({side: range(6), "kind": labels}) for side in ("user", "item")}
    model = method_class(name)(epochs=1).fit(train, table([(0, 3)]), **sides, user_group="kind", item_group="kind")
    assert len(model.recommend(k=3)) == 18


def test_settings_and_stored_models_need_no_torch(python, parts, tmp_path):
    eh.NCF(epochs=1).fit(parts.train).save(tmp_path / "ncf")
    code = f"""
import sys
sys.modules["torch"] = None
import evenhand as eh
from evenhand.registry import method_class
print(len(eh.load(sys.argv[1]).recommend(0)), [method_class(name)().name for name in {NAMES}] == list({NAMES}))
"""
    assert python(code, tmp_path / "ncf").split() == ["10", "True"]


def test_a_pool_of_new_items_is_refused(model):
    new = model.data.items.take(np.flatnonzero(model.data.item_counts == 0))
    with pytest.raises(eh.InputError, match="cannot score the pool"):
        model.recommend(pool=pl.DataFrame({"item": new}))
