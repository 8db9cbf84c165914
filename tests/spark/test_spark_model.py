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
def model(ehs, als, train):
    return ehs.import_model(als, train=train)


@pytest.fixture(scope="module")
def single(als, parts):
    return eh.import_model(train=parts.train, user_factors=local(als.userFactors), item_factors=local(als.itemFactors))


def test_the_cluster_has_two_executors_on_loopback(spark, model):
    executors = spark.sparkContext._jsc.sc().statusTracker().getExecutorInfos()
    assert [executor.host() for executor in executors] == ["127.0.0.1"] * 3  # The driver is one.
    assert spark.sparkContext.uiWebUrl is None


def test_lists_from_sparks_als_equal_one_machines(model, single, stored, parts):
    assert_same_lists(model.recommend(exclude=stored(parts.valid)), single.recommend(exclude=parts.valid))


def test_some_users_a_pool_and_candidates(model, single, stored, parts):
    users, pool = single.data.users.labels[::7].to_frame("user"), single.data.items.labels[::2].to_frame("item")
    ours = model.recommend(stored(users), 3, pool=pool, candidates=stored(parts.test))
    assert_same_lists(ours, single.recommend(users, 3, pool=pool, candidates=parts.test))


def test_sparks_own_nested_lists_can_be_audited(ehs, als, train, stored, parts):
    nested = als.recommendForAllUsers(5)
    ours = ehs.audit(nested, train=train, test=stored(parts.test), k=5, references=False)
    assert ours["ndcg"] == pytest.approx(eh.audit(local(nested), train=parts.train, test=parts.test, k=5)["ndcg"])


def test_exclusions_that_match_no_user_are_refused(model, stored, parts):
    with pytest.raises(eh.InputError, match="No user id of the excluded pairs"):
        model.recommend(exclude=stored(parts.valid.with_columns(user=pl.format("0{}", "user"))))
