"""A timed log from its split to the model that ships: windows, repeats, recency, cold users and the gate."""

import json
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from shops import START, drifting_shop, pairs

import evenhand as eh


@pytest.fixture(scope="module")
def shop():
    return drifting_shop()


@pytest.fixture(scope="module")
def done(shop):
    return eh.run(shop, model=eh.ALS(factors=16), max_loss=0.08)


def ndcg(model, split):
    lists = model.recommend(split.test)
    return eh.audit(lists, train=split.train, test=split.test, intervals=False, references=False)["ndcg"]


@given(st.integers(0, 2**31), st.booleans())
def test_the_test_part_is_what_a_loop_over_the_log_finds(seed, repeats):
    random = np.random.default_rng(seed)
    rows = [
        (*random.integers(6, size=2).tolist(), int(day), int(random.integers(1, 9)))
        for day in random.permutation(60) // 2
    ]
    log = pl.DataFrame(rows, ["user", "item", "day", "paid"], orient="row")
    log = log.with_columns(timestamp=pl.lit(START) + pl.duration(days="day"))
    earlier, expected = {row[:2] for row in rows if row[2] < 12}, {}
    for user, item, day, paid in rows:
        if day >= 12 and (repeats or (user, item) not in earlier):
            expected[user, item] = expected.get((user, item), 0) + paid
    parts = eh.split(log, test_from="2024-01-13", valid=0, repeats=repeats, weight_column="paid")
    assert sorted(parts.test.select("user", "item", "value").rows()) == sorted(
        (*pair, v) for pair, v in expected.items()
    )
    assert len(parts.train) == 24
    assert len(parts.log.positives) == len(log)


def test_a_log_is_split_by_time_unless_its_times_say_nothing(shop):
    assert eh.split(shop).is_by_time
    assert not eh.split(shop.with_columns(timestamp=START)).is_by_time
    with pytest.raises(eh.InputError, match="runs from 2024-01-01"):
        eh.split(shop, test_from="2031-01-01")


def test_no_window_and_no_graded_model_sees_its_own_future(done, shop):
    windows, test = done.setup.windows, done.setup.split.test
    assert len(windows) == len(done.record.curve[-1].windows) == 4
    for window, after in zip(windows, [*(window.held_out for window in windows[1:]), test], strict=True):
        start = window.held_out["timestamp"].min()
        assert pairs(window.history.positives) == pairs(shop.filter(pl.col("timestamp") < start))
        assert not pairs(window.held_out) & pairs(window.history.positives)
        assert window.held_out["timestamp"].max() < after["timestamp"].min()
    assert len(done.audited_model.data.events.items) == (shop["timestamp"] < test["timestamp"].min()).sum()
    assert len(done.model.data.events.items) == len(shop)


def test_the_test_period_has_no_say_in_any_choice(done, shop):
    parts = done.setup.split
    other = eh.Split(parts.train, parts.valid, parts.test.with_columns(pl.col("item").shuffle(1)), parts.ungraded)
    again = eh.run(other, model=eh.ALS(factors=16), max_loss=0.08)
    assert done.record.strength > 0
    assert [again.settings[name] for name in ("model", "repair", "strength")] == [
        done.settings[name] for name in ("model", "repair", "strength")
    ]


def test_every_test_user_has_a_list_and_cold_ones_have_their_own_figure(done):
    assert set(done.setup.split.test["user"]) <= set(done.lists["user"])
    assert done.repaired.counts["cold_users"] > 10
    assert done.repaired["cold_ndcg"] > 3 * done.repaired.references["random"]["cold_ndcg"]


def test_als_learns_on_later_data_to_let_the_past_fade(shop):
    parts = eh.split(shop, valid=0.1, test=0.1)
    model = eh.ALS(factors=16).fit(parts.train, parts.valid)
    assert model.recipe.settings["half_life"] < 40
    history = eh.Split(parts.before("test").positives, parts.valid.clear(), parts.test)
    faded, timeless = (
        model.recipe.build().with_settings(half_life=days).fit(history.train)
        for days in (model.recipe.settings["half_life"], None)
    )
    assert ndcg(faded, history) > 1.3 * ndcg(timeless, history)


def test_als_solves_for_the_confidences_that_weights_and_ages_give():
    log = drifting_shop(30, 20, 300).unique(["user", "item"], keep="last").with_columns(paid=1.0 + pl.col("item") % 3)
    model = eh.ALS(factors=4, alpha=6, regularization=2, half_life=50, iterations=200).fit(log, weight_column="paid")
    age = (log["timestamp"].max() - log["timestamp"]).dt.total_seconds().to_numpy() / 86_400
    confidence, wanted = np.ones(model.data.shape), np.zeros(model.data.shape)
    cells = model.data.users.codes(log["user"]), model.data.items.codes(log["item"])
    confidence[cells], wanted[cells] = 6 * np.log2(1 + log["paid"] / log["paid"].median() * 0.5 ** (age / 50)), 1
    users, items = model.scorer.vectors
    np.testing.assert_allclose((confidence * (wanted - users @ items.T)) @ items, 2 * users, atol=0.02)


@pytest.mark.parametrize(("repeats", "expected"), [(False, {"old": 0.5, "new": 1}), (True, {"old": 0.5, "new": 1.5})])
def test_trending_halves_an_event_with_each_half_life(repeats, expected):
    days = [START + timedelta(day) for day in (0, 0, 10, 20)]
    log = {"user": [1, 2, 3, 3], "item": ["old", "old", "new", "new"], "timestamp": days}
    lists = eh.Trending(half_life=10).fit(log, repeats=repeats).recommend(1, repeats=True)
    assert dict(lists.select("item", "score").rows()) == pytest.approx(expected)


def test_an_unknown_user_gets_what_is_selling_now_and_repaired(done, shop):
    base, strangers = done.model.unrepaired, [f"guest {n}" for n in range(200)]
    plain = base.recommend(strangers)
    lately = shop.filter(pl.col("timestamp") > START + timedelta(190))["item"].value_counts(sort=True)["item"][:15]
    assert len(set(plain["item"]) & set(lately)) >= 8
    assert plain["item"].n_unique() == 10
    repaired = done.model.recommend([3, *strangers])
    assert repaired["fallback"].to_list() == [False] * 10 + [True] * 2000
    assert repaired.filter("fallback")["item"].n_unique() > 10
    assert_frame_equal(done.model.recommend("guest 7"), repaired.filter(user="guest 7"))


def test_repeats_are_listed_graded_and_remembered(shop, tmp_path, cli):
    shop.write_parquet(tmp_path / "log.parquet")
    options = "--repeats", "--model", "trending", "--strength", 0.05
    assert cli("run", tmp_path / "log.parquet", *options, "--out", tmp_path).status == 0
    parts, model = eh.Split.read(tmp_path / "split"), eh.load(tmp_path / "model")
    assert pairs(parts.test) & pairs(parts.train) & pairs(pl.read_parquet(tmp_path / "lists.parquet"))
    assert pairs(model.recommend()) & pairs(shop)
    assert not pairs(model.recommend(repeats=False)) & pairs(shop)
    files = [part for name in ("train", "valid") for part in ("--train", tmp_path / "split" / f"{name}.parquet")]
    cli(
        "audit", tmp_path / "lists.parquet", *files, "--test", tmp_path / "split/test.parquet", "--json", tmp_path / "a"
    )
    again, first = (json.loads((tmp_path / name).read_text()) for name in ("a", "audit.json"))
    assert again["metrics"] == first["repaired"]["metrics"]


def test_the_value_of_hits_is_their_revenue_per_graded_user():
    test = {"user": [1, 1, 1, 2, 3], "item": ["a", "a", "b", "c", "a"], "paid": [2, 3, 40, 7, 100]}
    lists = {"user": [1, 2, 3], "item": ["a", "c", "b"], "rank": [1, 1, 1]}
    assert eh.audit(lists, train={"user": [1], "item": ["z"]}, test=test, weight_column="paid")["hit_value"] == 4


def test_a_budget_on_value_spares_dear_best_sellers(shop):
    priced = shop.with_columns(paid=pl.len().over("item") ** 2)
    options = {"model": eh.ALS(factors=8), "repair": "head-penalty", "max_loss": 0.1, "by": "random"}
    on_ndcg, on_value = (eh.run(priced, weight_column="paid", budget_on=on, **options) for on in ("ndcg", "value"))
    assert on_value.losses["loss"].value < 0.1 < on_ndcg.repaired.loss(on_ndcg.base, "hit_value").value
    with pytest.raises(eh.InputError, match="`weight_column"):
        eh.run(shop, budget_on="value")


def test_a_budget_that_test_data_breaks_is_said_first_and_fails_the_run(shop, tmp_path, cli):
    """In the test period everyone wants just what the unrepaired model offers."""
    parts = eh.split(shop, "random")
    wanted = eh.Popular().fit(parts.train).recommend(exclude=parts.valid).select("user", "item")
    eh.Split(parts.train, parts.valid, wanted).save(tmp_path / "split")
    finished = cli("run", tmp_path / "split", "--model", "popular", "--max-loss", "10%", "--out", tmp_path / "out")
    assert finished.status == 1
    assert finished.out.startswith("The budget of 10.0% is broken")
    assert " ship" not in finished.out
    assert json.loads((tmp_path / "out" / "audit.json").read_text())["budget_broken"]
    assert "is broken on test data" in (tmp_path / "out" / "report.html").read_text()


def test_requirements_bound_the_loss_and_hold_for_the_model_that_ships(shop, tmp_path, cli):
    """Items that come in the test period widen the head, and the refitted model shows it more."""
    late = pl.DataFrame({"user": range(1000, 1300), "item": range(1000, 1300), "timestamp": START + timedelta(181)})
    pl.concat([shop, late]).write_csv(tmp_path / "log.csv")
    options = "--model", "trending", "--strength", 0, "--test-from", "2024-06-29"
    bounds = "--require", "head_share<=0.12", "--require", "loss<=1%", "--require", "light_loss>1%"
    finished = cli("run", tmp_path / "log.csv", *options, *bounds, "--out", tmp_path)
    assert (finished.status, " ship" in finished.out) == (1, False)
    verdicts = json.loads((tmp_path / "audit.json").read_text())["repaired"]["requirements"]
    assert [(one["metric"], one["passed"], "shipped" in one) for one in verdicts] == [
        ("head_share", True, False),
        ("loss", True, False),
        ("light_loss", False, False),
        ("head_share", False, True),
    ]


def test_windows_of_many_users_keep_a_sample_of_them_and_choose_a_like_strength(monkeypatch):
    log = eh.marketplace(3_000, 200, 70_000).interactions
    whole = eh.run(log, max_loss=0.1)
    monkeypatch.setattr("evenhand.experiments.setup.sample_size", lambda *_: 1_500)
    sampled = eh.run(log, max_loss=0.1)
    windows = sampled.setup.validations(sampled.setup.trained(eh.Popular()))
    assert all(1_200 < len(context.data.users) < 1_700 and len(valid) < 4_000 for context, valid in windows)
    assert sampled.record.curve != whole.record.curve
    assert sampled.record.strength == pytest.approx(whole.record.strength, rel=0.3)
    assert sampled.base_lists.equals(whole.base_lists)
