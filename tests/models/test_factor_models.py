"""ALS, BPR, the two simple rankers, imports and updates."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import evenhand as eh


def ndcg(model, parts, users=None):
    test = parts.test if users is None else parts.test.filter(pl.col("user").is_in(users))
    lists = model.recommend(exclude=parts.valid)
    return eh.audit(lists, train=parts.train, exclude=parts.valid, test=test, intervals=False, references=False)["ndcg"]


def factor_tables(model):
    sides = zip(("user", "item"), (model.data.users, model.data.items), model.scorer.vectors, strict=True)
    return {f"{side}_factors": pl.DataFrame({side: ids.labels, "factors": vectors}) for side, ids, vectors in sides}


@pytest.mark.parametrize("search", [False, True])
def test_the_default_als_is_a_strong_base_on_movielens(shared_data, search):
    parts = eh.Split.read(shared_data / "yardstick" / "ml-100k")
    assert ndcg(eh.ALS().fit(parts.train, parts.valid if search else None), parts) >= 0.31


def test_the_search_keeps_given_settings_and_a_refit_repeats_its_choice(parts):
    model = eh.ALS(factors=8).fit(parts.train, parts.valid)
    assert {trial["factors"] for trial in model.history} == {8}
    assert len(model.history) >= 3
    (chosen,) = (
        trial for trial in model.history if all(model.recipe.settings[s] == trial[s] for s in list(trial)[:-1])
    )
    assert chosen["ndcg"] >= model.history[0]["ndcg"]
    assert_frame_equal(model.recipe.build().fit(parts.train).recommend(), model.recommend())


def test_als_gives_a_later_user_the_exact_least_squares_vector(base):
    liked = [3, 40, 41, 200]
    updated = eh.update(base, interactions=pl.DataFrame({"user": -1, "item": liked}))
    users, items = (side.astype(float) for side in updated.scorer.vectors)
    wanted = np.isin(np.arange(len(items)), liked)
    weighted = items.T * np.where(wanted, 5, 1)
    np.testing.assert_allclose(
        users[0], np.linalg.solve(weighted @ items + 10 * np.eye(16), weighted @ wanted), atol=1e-5
    )
    np.testing.assert_array_equal(users[1:], base.scorer.user_factors)


def test_models_that_learn_beat_popularity_which_beats_chance(base, parts):
    bpr = eh.BPR(factors=16).fit(parts.train, parts.valid)
    popular, random = (ndcg(method().fit(parts.train), parts) for method in (eh.Popular, eh.Random))
    assert min(ndcg(base, parts), ndcg(bpr, parts)) > popular > 3 * random
    assert bpr.recipe.settings["epochs"] == max(bpr.history, key=lambda row: row["ndcg"])["epoch"]
    assert_frame_equal(bpr.recipe.build().fit(parts.train).recommend(), bpr.recommend())


def test_popular_ranks_by_count_with_ties_to_the_lower_id():
    train = pl.DataFrame({"user": [1, 2, 3, 1, 2, 4], "item": [9, 9, 9, 10, 2, 30]})
    assert eh.Popular().fit(train).recommend(4).select("item", "score").rows() == [(9, 3), (2, 1), (10, 1)]


def test_a_note_on_the_validation_data_is_said_once(parts, caplog):
    valid = pl.concat([parts.valid, parts.valid[:1].with_columns(user=pl.lit(-1, pl.Int32))])
    model = eh.ALS(factors=4).fit(parts.train, valid)
    for strength in (0.2, 0.4):
        eh.HeadPenalty(strength=strength).fit(model, valid)
    assert sum("Passed over" in message for message in caplog.messages) == 1


def test_validation_pairs_that_were_trained_on_are_refused(parts):
    with pytest.raises(eh.InputError, match="trained on 3 of the validation pairs"):
        eh.ALS().fit(parts.train, pl.concat([parts.valid, parts.train[:3]]))


def test_imported_factors_and_scores_give_their_own_lists(base, parts):
    shuffled = {name: table.sample(fraction=1, shuffle=True, seed=0) for name, table in factor_tables(base).items()}
    assert_frame_equal(eh.import_model(train=parts.train, **shuffled).recommend(), base.recommend())
    scored = eh.import_model(train=parts.train, scores=base.recommend(k=7).drop("rank").reverse())
    assert_frame_equal(scored.recommend(k=20), base.recommend(k=7))


@pytest.mark.parametrize("route", ["no factors", "update"])
def test_users_without_factors_are_served_nearly_as_well_from_their_history(base, parts, route):
    tables, later = factor_tables(base), list(range(0, 400, 4))
    is_later = pl.col("user").is_in(later)
    tables["user_factors"] = tables["user_factors"].filter(~is_later)
    model = eh.import_model(train=parts.train if route == "no factors" else parts.train.filter(~is_later), **tables)
    if route == "update":
        model = eh.update(model, interactions=parts.train.filter(is_later))
    assert ndcg(model, parts, later) > 0.85 * ndcg(base, parts, later)


def test_an_imported_model_takes_later_factors(base, parts):
    tables = factor_tables(base)
    star = pl.DataFrame({"item": [-3], "factors": 1000 * base.scorer.user_factors[:1]})
    updated = eh.update(eh.import_model(train=parts.train, **tables), item_factors=star)
    assert updated.recommend(0, 4)["item"].to_list() == [-3, *base.recommend(0, 3)["item"]]
    with pytest.raises(eh.InputError, match="Only an imported model"):
        eh.update(base, item_factors=star)
    with pytest.raises(eh.InputError, match="dimensions"):
        eh.update(updated, item_factors=pl.DataFrame({"item": [-4], "factors": [[1.0]]}))


def test_an_import_needs_one_kind_of_input_whose_ids_match(base, parts):
    tables = factor_tables(base)
    for given in ({}, {"user_factors": tables["user_factors"]}, {**tables, "scores": base.recommend()}):
        with pytest.raises(eh.InputError, match="either both"):
            eh.import_model(train=parts.train, **given)
    with pytest.raises(eh.InputError, match="same ids"):
        eh.import_model(train=parts.train.select(pl.col("user", "item") + 1000), **tables)


def test_an_update_that_turns_number_ids_into_text_keeps_every_list(base):
    updated = eh.update(base, users=pl.DataFrame({"user": ["guest"]}), items=pl.DataFrame({"item": ["gift"]}))
    before = base.recommend(k=3).with_columns(pl.col("user", "item").cast(pl.String))
    assert_frame_equal(updated.recommend(k=3).filter(pl.col("user") != "guest"), before, check_row_order=False)


@pytest.mark.parametrize("renumbered", [pl.col("item") + 1, pl.col("item") * 2], ids=["from 1", "with gaps"])
def test_an_array_whose_rows_are_not_the_training_ids_is_refused(renumbered):
    train = pl.DataFrame({"user": [0, 1, 1, 2], "item": [0, 1, 2, 3]})
    arrays = {"user_factors": np.eye(2), "item_factors": np.arange(8.0).reshape(4, 2)}
    assert eh.import_model(train=train, **arrays).recommend(0)["item"].to_list() == [3, 2, 1]
    with pytest.raises(eh.InputError, match="Say which row is whose"):
        eh.import_model(train=train.with_columns(renumbered), **arrays)
