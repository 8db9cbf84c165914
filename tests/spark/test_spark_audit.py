import polars as pl
import pytest
from polars.testing import assert_frame_equal

import evenhand as eh

pytestmark = pytest.mark.system


def flat(value, path=""):
    if isinstance(value, dict | list):
        parts = value.items() if isinstance(value, dict) else enumerate(value)
        return {name: leaf for key, part in parts for name, leaf in flat(part, f"{path}/{key}").items()}
    return {path: value}


def assert_same(ours, single):
    assert flat(ours.to_dict() | {"notes": []}) == pytest.approx(flat(single.to_dict() | {"notes": []}), abs=1e-9)
    assert_frame_equal(ours.items, single.items, check_dtypes=False)
    assert ours.difference(single)["ndcg"].high == pytest.approx(0, abs=1e-9)


def test_the_audit_equals_one_machines_intervals_and_references_included(ehs, stored, base, parts):
    lists = base.recommend(k=12, exclude=parts.valid).filter(pl.col("user") % 17 != 0)
    strangers = lists.head(24).with_columns(pl.col("user") - 1000)
    given = {
        "train": pl.concat([parts.train, parts.train.head(50)]),
        "test": parts.test,
        "exclude": parts.valid,
        "lists": pl.concat([lists, strangers]),
    }
    paths = {name: stored(table) for name, table in given.items()}
    ours = ehs.audit(**paths, mdg_depth=12, require="gini<=0.1")
    assert_same(ours, eh.audit(**given, mdg_depth=12, require="gini<=0.1"))
    assert not ours.passed


def test_text_ids_groups_a_pool_and_candidates(ehs, spark, base, parts, market):
    def spelled(table):  # Some shards then hold only ids that look like numbers, though the order is by text.
        return table.with_columns(user=pl.when(pl.col("user") > 390).then(pl.format("u{}", "user")).otherwise("user"))

    users = market.users.select("user", tier=pl.Series(["a", "b|a", None, "B", "c"] * 80))[:390]
    items = market.items.select("item", shelf=pl.col("item") % 3)
    pool = items[::2]
    candidates = market.users.select("user").join(items.select("item")[::3], how="cross")
    lists = base.recommend(pool=pool, candidates=candidates).drop("rank")
    by_user = {"lists": lists, "train": parts.train, "test": parts.test, "candidates": candidates, "users": users}
    by_user = {name: spelled(table.drop("timestamp", strict=False)) for name, table in by_user.items()}
    given = by_user | {"items": items, "pool": pool}
    frames = {name: spark.createDataFrame(table.to_arrow()) for name, table in given.items()}
    groups = {"user_group": "tier", "item_group": "shelf"}
    assert_same(ehs.audit(**frames, **groups), eh.audit(**given, **groups))


def test_a_fault_found_on_an_executor_is_one_clear_message(ehs, stored, base, parts):
    lists = base.recommend()
    twice = pl.concat([lists, lists[:1].with_columns(pl.col("rank") + 20)])
    with pytest.raises(eh.InputError, match=r"^The list of user \d+ holds item \d+ twice\.$"):
        ehs.audit(stored(twice), train=stored(parts.train), test=stored(parts.test))


def test_tables_that_cannot_be_right_are_refused_before_any_job(ehs, spark, parts, tmp_path):
    pairs = spark.createDataFrame([(1, 2, 1)], "user int, item int, rank int")
    for lists, message in (
        (pairs.drop("rank"), "rank or a score"),
        (pairs.drop("item"), "no item column"),
        (pairs.withColumn("user", pairs["user"] / 2), "integers or text"),
        (tmp_path / "absent", "cannot read"),
        (parts.train, "Spark DataFrame or the path"),
    ):
        with pytest.raises(eh.InputError, match=message):
            ehs.audit(lists, train=pairs, test=pairs)


@pytest.mark.parametrize("repeats", [False, True])
def test_the_rule_for_positives_is_one_machines(ehs, stored, base, parts, repeats):
    def as_a_shops(rows):
        kinds = pl.Series(["View", "impression", "purchase", "return", "view"]).gather(
            pl.int_range(len(rows), eager=True) % 5
        )
        return rows.with_columns(event=kinds, price=1.0 + pl.col("item") % 7)

    given = {"lists": base.recommend(), "train": as_a_shops(parts.train), "test": as_a_shops(parts.test)}
    options = {"weight_column": "price", "repeats": repeats}
    single = eh.audit(**given, **options)
    assert single["hit_value"] > 0
    assert_same(ehs.audit(**{name: stored(table) for name, table in given.items()}, **options), single)
