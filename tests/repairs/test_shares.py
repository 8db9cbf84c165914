"""Floors and caps on named groups, as shares of the exposure by position and by activity."""

import json

import polars as pl
import pytest

import evenhand as eh


def shares(lists, log, items, column="category"):
    rows = lists.join(log.group_by("user").len(), on="user").join(items, on="item")
    exposure = rows.group_by(column).agg(share=(pl.col("len") / (1 + pl.col("rank")).log(2)).sum())
    return dict(exposure.with_columns(pl.col("share") / pl.col("share").sum()).rows())


def test_a_floor_and_a_cap_hold_and_are_not_far_passed(base, market, parts):
    before = shares(base.recommend(), parts.train, market.items)
    least, most = min(before, key=before.get), max(before, key=before.get)
    floors, caps = {least.upper(): 2 * before[least]}, {most: before[most] / 2}
    fair = eh.Balance(floors=floors, caps=caps).fit(base, item_group="category")
    after = shares(fair.recommend(), parts.train, market.items)
    assert 2 <= after[least] / before[least] < 2.7
    assert 0.35 < after[most] / before[most] <= 0.5
    assert eh.Pacer(fair).shares().filter(group=most)["cap"].item() == caps[most]


def test_one_floor_holds_for_every_seller(base, market, parts):
    floor = 0.3 / market.items["seller"].n_unique()
    fair = eh.Balance(floors={"*": floor}).fit(base, item_group="seller")
    after = shares(fair.recommend(), parts.train, market.items, "seller")
    assert len(after) == market.items["seller"].n_unique()
    assert min(after.values()) >= floor > min(shares(base.recommend(), parts.train, market.items, "seller").values())


@pytest.mark.parametrize(("group", "floor", "model"), [("Toys", 0.2, "blend"), ("Rare", 0.15, "als")])
def test_run_holds_a_floor_with_a_model_that_has_the_candidates(cli, tmp_path, group, floor, model):
    market = eh.marketplace(300, 900, 9_000)
    rare = market.interactions.group_by("item").len().sort("len", "item")["item"].head(8).implode()
    items = market.items.select(
        "item", category=pl.when(pl.col("item").is_in(rare)).then(pl.lit("Rare")).otherwise("category")
    )
    items.write_csv(tmp_path / "items.csv")
    market.interactions.drop("timestamp").write_csv(tmp_path / "log.csv")
    options = ["--items", tmp_path / "items.csv", "--item-group", "category", "--floor", f"{group}={floor}"]
    done = cli("run", tmp_path / "log.csv", *options, "--out", tmp_path / "out")
    assert done.status == 0, done.err
    assert json.loads((tmp_path / "out" / "audit.json").read_text())["settings"]["model"]["method"] == model
    assert shares(eh.load(tmp_path / "out" / "model").recommend(), market.interactions, items)[group] >= floor
