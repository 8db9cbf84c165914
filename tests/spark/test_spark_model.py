import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import evenhand as eh

pytestmark = pytest.mark.system


def local(frame):
    return pl.DataFrame(frame.toArrow())


def assert_same_lists(frame, expected):
    assert_frame_equal(local(frame).sort("user", "rank"), expected.sort("user", "rank"), check_exact=True)


@pytest.fixture(scope="module")
def train(spark, stored, parts):
    return spark.read.parquet(str(stored(parts.train.select("user", "item"))))


@pytest.fixture(scope="module")
def als(train):
    from pyspark.ml.recommendation import ALS
    from pyspark.sql.functions import lit

    trainer = ALS(rank=8, maxIter=2, implicitPrefs=True, alpha=5, numUserBlocks=1, numItemBlocks=1, seed=0)
    return trainer.fit(train.withColumn("rating", lit(1.0)))


@pytest.fixture(scope="module")
def tiers(market):
    return market.users.select("user", tier=pl.Series(["a", "b", "A|b", None] * 100))


@pytest.fixture(scope="module")
def model(ehs, als, train, stored, tiers):
    return ehs.import_model(als, train=train, users=stored(tiers), user_group="tier")


@pytest.fixture(scope="module")
def single(als, parts, tiers):
    factors = {"user_factors": local(als.userFactors), "item_factors": local(als.itemFactors)}
    return eh.import_model(train=parts.train, **factors, users=tiers, user_group="tier")


@pytest.fixture(scope="module")
def repaired(model, single, stored, parts):
    method = eh.Balance(max_loss=0.2, user_weights={"A": 0.7})
    return model.repair(method, stored(parts.valid)), method.fit(single, parts.valid)


def test_the_cluster_has_two_executors_on_loopback(spark, model):
    executors = spark.sparkContext._jsc.sc().statusTracker().getExecutorInfos()
    assert [executor.host() for executor in executors] == ["127.0.0.1"] * 3  # The driver is one.
    assert spark.sparkContext.uiWebUrl is None


def test_lists_from_sparks_als_equal_one_machines(model, single, stored, parts):
    assert_same_lists(model.recommend(exclude=stored(parts.valid)), single.recommend(exclude=parts.valid))


def test_balance_equals_one_machines(repaired, stored, parts):
    ours, theirs = repaired
    assert ours.item_side.repair.curve == theirs.repair.curve
    assert ours.item_side.repair.strength == theirs.repair.strength > 0
    assert_same_lists(ours.recommend(exclude=stored(parts.valid)), theirs.recommend(exclude=parts.valid))


def test_the_driver_holds_nothing_of_a_user(repaired):
    on_driver = repaired[0].item_side
    assert on_driver.data.shape[0] == on_driver.unrepaired.scorer.shape[0] == 0
    assert len(on_driver.repair.stage.user_scale) == len(on_driver.repair.stage.offset.user_factors) == 0


def test_the_factors_hold_the_repair(repaired):
    ours, theirs = repaired
    users, items = (np.array(local(frame).sort(frame.columns[0])["factors"].to_list()) for frame in ours.factors())
    np.testing.assert_allclose(users @ items.T, theirs.scorer.user_factors @ theirs.scorer.item_factors.T, atol=1e-4)


def test_a_fit_on_a_sample_repairs_everyone(model, single, monkeypatch, caplog):
    monkeypatch.setattr("evenhand.spark.fitting.sample_size", lambda *_: 200)
    with pytest.raises(eh.InputError, match="min_group_share"):
        model.repair(eh.Balance(min_group_slots=5))
    with caplog.at_level("INFO", "evenhand"):
        lists = local(model.repair(eh.Balance(strength=0.5)).recommend())
    assert "about 200 of the 400 users" in caplog.text
    assert lists["user"].n_unique() == 400
    assert lists["item"].n_unique() > 1.3 * single.recommend()["item"].n_unique()


def test_the_guide_runs(spark, tmp_path):
    guide = (Path(__file__).parents[2] / "docs" / "reference" / "spark.md").read_text()
    names = {"spark": spark}
    blocks = re.findall(r"```python\n(.*?)```", guide, re.DOTALL)
    exec("\n".join(blocks).replace('"market/', f'"{tmp_path}/'), names)
    assert names["after"]["gini"] < names["before"]["gini"]


def test_some_users_a_pool_and_candidates(model, single, stored, parts):
    users, pool = single.data.users.labels[::7].to_frame("user"), single.data.items.labels[::2].to_frame("item")
    ours = model.recommend(stored(users), 3, pool=pool, candidates=stored(parts.test))
    assert_same_lists(ours, single.recommend(users, 3, pool=pool, candidates=parts.test))


def test_sparks_own_nested_lists_can_be_audited(ehs, als, train, stored, parts):
    nested = als.recommendForAllUsers(5)
    ours = ehs.audit(nested, train=train, test=stored(parts.test), k=5, intervals=False, references=False)
    assert ours["ndcg"] == pytest.approx(eh.audit(local(nested), train=parts.train, test=parts.test, k=5)["ndcg"])


def test_exclusions_that_match_no_user_are_refused(model, stored, parts):
    with pytest.raises(eh.InputError, match="No user id of the excluded pairs"):
        model.recommend(exclude=stored(parts.valid.with_columns(user=pl.format("0{}", "user"))))


def test_a_budget_holds_for_longer_lists_and_repairs_of_repairs(ehs, stored, base, parts):
    users, items = (
        stored(pl.DataFrame({side: ids.labels, "factors": vectors}).with_columns(pl.col("factors").arr.to_list()))
        for side, ids, vectors in zip(
            ("user", "item"), (base.data.users, base.data.items), base.scorer.vectors, strict=True
        )
    )
    model, single = ehs.import_model(train=stored(parts.train), user_factors=users, item_factors=items), base
    for budget in (0.05, 0.1):
        model = model.repair(eh.HeadPenalty(max_loss=budget), stored(parts.valid))
        single = eh.HeadPenalty(max_loss=budget).fit(single, parts.valid)
    lists = pl.DataFrame(model.recommend(k=30).toArrow()).sort("user", "rank")
    assert (lists["item"] == single.recommend(k=30)["item"]).mean() > 0.99


def test_a_repaired_blends_lists_are_one_machines(ehs, stored, parts):
    fair = eh.Balance(strength=0.3).fit(eh.Blend().fit(parts.train))
    history = parts.test.select("item", user=pl.col("user") + 1000)
    users = pl.concat([parts.train["user"], history["user"], pl.Series([-1], dtype=history["user"].dtype)]).unique()
    expected = fair.recommend(users, history=history, exclude=parts.valid).drop("fallback")
    lists = ehs.recommend(
        fair, stored(users.to_frame()), history=stored(history), exclude=stored(parts.valid.drop("timestamp"))
    )
    assert_same_lists(lists, expected)


@pytest.mark.parametrize("per", ["month", "arm"])
def test_exposure_and_its_intervals_are_one_machines(ehs, stored, market, tiers, per):
    log = market.interactions.with_columns(
        position=pl.col("item") % 7, click=pl.col("user") % 9 == 0, arm=pl.col("user") % 2
    )
    options = {"per": per, "items": market.items, "item_group": "seller"} | (
        {"user_group": "tier"} if per == "arm" else {}
    )
    ours, theirs = ehs.exposure(stored(log), users=stored(tiers), **options), eh.exposure(log, users=tiers, **options)
    assert (ours.notes, ours.counts) == (theirs.notes, theirs.counts)
    figures = ([whole, *whole.parts, *whole.user_groups, *whole.differences] for whole in (ours, theirs))
    for one, other in zip(*figures, strict=True):
        assert one.name == other.name
        assert vars(one.metrics["gini_weighted"]) == pytest.approx(vars(other.metrics["gini_weighted"]))
    assert_frame_equal(ours.group_frame(), theirs.group_frame())
