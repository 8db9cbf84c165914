import numpy as np
import polars as pl
import pytest

import evenhand as eh
from evenhand.data.dataset import Dataset
from evenhand.evaluation.evaluator import Evaluator
from evenhand.experiments.reproductions.fair.probes import recovery
from evenhand.models.neural.fair.inputs import Inputs

torch = pytest.importorskip("torch")

QUICK = {"epochs": 2, "steps_per_epoch": 3, "factors": 8, "als_regularization": 10, "als_alpha": 5}


def factors(model):
    return np.concatenate(model.scorer.vectors)


@pytest.fixture(scope="module")
def ratings(parts):
    return parts.train.with_columns(rating=pl.Series(np.random.default_rng(0).integers(1, 6, len(parts.train))))


def test_it_is_the_discriminators_that_hide_the_groups_and_even_out_the_lists(base, parts):
    data = base.data
    method = eh.FAiR(epochs=8, ramp_epochs=8, steps_per_epoch=25, batch_size=128, group_samples=128, scale_users=32)
    fair, idle = method.filter(base), method.with_settings(lambda_user=0, lambda_item=0, lambda_scale=0).filter(base)
    for side, groups in enumerate((data.user_groups, data.item_groups)):
        found, left = (recovery(model.scorer.vectors[side], groups.labels, 0)["linear"] for model in (fair, idle))
        assert found < left - 0.15
    evaluator = Evaluator.of(data, data.known_pairs(parts.valid, "the held-out pairs"))
    ours, theirs = (evaluator.values(model.rank(evaluator.request)) for model in (fair, idle))
    assert ours["head_share"] < theirs["head_share"] / 2
    assert ours["ndcg"] > 0.4 * theirs["ndcg"]


def test_the_implicit_discriminator_brings_users_to_one_scale(base):
    def spread_of_scales(strength):
        settings = {"lambda_user": 0, "lambda_item": 0, "user_anchor": 0.1, "ramp_epochs": 0, "epochs": 4}
        model = eh.FAiR(lambda_scale=strength, scale_users=64, scale_items=32, batch_size=128, **settings).filter(base)
        scales = (model.scorer.user_factors @ model.scorer.item_factors.T).std(axis=1)
        return scales.std() / scales.mean()

    assert spread_of_scales(1.0) < 0.8 * spread_of_scales(0.0)


def test_the_kept_epoch_has_most_merit_and_a_refit_repeats_it(parts):
    model = eh.FAiR(epochs=5, steps_per_epoch=4, ramp_epochs=0, selection="accuracy", factors=8).fit(
        parts.train, parts.valid
    )
    assert model.recipe.settings["epochs"] == max(model.history, key=lambda row: row["merit"])["epoch"]
    np.testing.assert_array_equal(factors(model.recipe.build().fit(parts.train)), factors(model))


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"lambda_user": 0},
        {"lambda_item": 0},
        {"lambda_scale": 0},
        {"film": "none"},
        {"film": "matrix"},
        {"reference": "ratings"},
        {"generator_loss": "flipped"},
        {"filter_form": "plain"},
        {"pretraining": "ratings", "batch_size": 4096},
        {"l2": 1.0},
    ],
    ids=str,
)
def test_each_setting_reaches_the_model(ratings, change):
    usual = eh.FAiR(**QUICK, ramp_epochs=0, batch_size=change.get("batch_size", 64))
    assert not np.array_equal(factors(usual.fit(ratings)), factors(usual.with_settings(**change).fit(ratings)))


def test_an_iteration_takes_n_d_and_n_g_updates(base):
    from evenhand.models.neural.fair.game import Game

    method = eh.FAiR(n_d=3, n_g=2)
    game = Game(method, base.data, Inputs.of(method, base.data, *base.scorer.vectors), torch.device("cpu"))
    game.step()
    for optimiser, updates in ((game.discriminator_optimiser, 3), (game.generator_optimiser, 2)):
        assert {float(state["step"]) for state in optimiser.state.values()} == {updates}


def test_a_preset_has_the_papers_values_and_gives_way_to_other_settings():
    method = eh.FAiR(preset="amazon", n_d=1, predictor_widths="16,8")
    assert (method.lambda_user, method.lambda_item, method.lambda_scale, method.batch_size) == (0.7, 0.1, 0.3, 1600)
    assert (method.n_d, method.predictor_widths) == (1, (16, 8))
    assert method.recipe.build().recipe == method.recipe


def test_a_preset_on_implicit_data_says_what_it_changes_and_serves_without_torch(parts, caplog, tmp_path, python):
    train = parts.train.select("user", "item")
    model = eh.FAiR(preset="movielens", predictor_film=True, **QUICK).fit(train, parts.valid)
    assert "reference=pooled" in caplog.text
    model.save(tmp_path / "model")
    code = "import sys, evenhand as eh; lists = eh.load(sys.argv[1]).recommend(k=1)"
    code += "; print(lists['item'].to_list(), 'torch' in sys.modules)"
    assert python(code, tmp_path / "model").strip() == f"{model.recommend(k=1)['item'].to_list()} False"
    later = train.head(5).with_columns(user=pl.lit(10**6).cast(train["user"].dtype))
    assert len(eh.update(model, interactions=later).recommend(later["user"][0], k=3)) == 3


def test_a_stored_model_gives_the_embeddings(base, parts, tmp_path):
    base.save(tmp_path / "base")
    method = eh.FAiR(pretrained=str(tmp_path / "base"), epochs=1, steps_per_epoch=1, centring=0, learning_rate=1e-9)
    lists = method.fit(parts.train).recommend(k=1)
    assert (lists["item"] == base.recommend(lists["user"], k=1)["item"]).mean() > 0.99
    with pytest.raises(eh.InputError, match="pre-trained model was trained on"):
        method.fit(parts.train[100:], parts.train[:100])


def test_user_to_user_data_has_one_vector_for_each_person():
    pairs = pl.DataFrame({"user": [1, 2, 2, 3], "item": [2, 3, 4, 2]})
    data, method = Dataset.read(pairs), eh.FAiR(user_to_user=True, centring=0, **QUICK)
    (people,) = Inputs.of(method, data, np.ones((3, 2), np.float32), -np.ones((3, 2), np.float32)).populations
    assert np.sign(people.vectors).tolist() == [[1, 1, 0, 0], [1, 1, -1, -1], [1, 1, -1, -1], [0, 0, -1, -1]]
    assert people.members.toarray().tolist() == [[0, 1, 0, 0], [1, 0, 1, 1]]
    lists = method.with_settings(als_regularization=0.1).fit(pairs).recommend(k=2)
    assert set(lists.select("user", "item").rows()) == {(1, 3), (1, 4), (3, 4)}
    with pytest.raises(eh.InputError, match="user-to-user"):
        method.fit(pairs.with_columns(pl.col("item") + 10))


def test_many_groups_one_group_and_members_of_none(parts):
    users = parts.train.select("user").unique().sort("user").with_row_index()
    users = users.select("user", many=pl.when(pl.col("index") > 20).then(pl.col("index") % 7), one=pl.lit("all"))
    for column, chance in (("many", np.log(7)), ("one", 0)):
        model = eh.FAiR(**QUICK, lambda_item=0, lambda_scale=0).fit(
            parts.train, parts.valid, users=users, user_group=column
        )
        assert model.history[0].get("discriminator_loss", 0) == pytest.approx(chance, abs=0.15)


@pytest.mark.parametrize("settings", [{"predictor_film": True}, {"preset": "netflix"}, {"lambda_user": -1}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(eh.InputError, match=next(iter(settings))):
        eh.FAiR(**settings)


@pytest.mark.parametrize("widths", [(4097,), (8,) * 33])
def test_layers_past_the_limits_are_refused(widths):
    with pytest.raises(eh.InputError, match="discriminator_widths"):
        eh.FAiR(discriminator_widths=widths)
