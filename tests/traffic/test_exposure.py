import json
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

import evenhand as eh

ITEMS = pl.DataFrame({"item": range(40), "seller": [f"S{n // 10}" for n in range(39)] + ["Idle"]})


def log_of(seed=0, n_users=300, n=6000):
    """Users differ in taste, so a user's rows are alike."""
    random = np.random.default_rng(seed)
    users = random.integers(n_users, size=n)
    items = (random.geometric(0.08, n_users)[users] + random.integers(4, size=n)) % 37
    times = [datetime(2026, 3, 1) + timedelta(minutes=m) for m in range(n)]
    columns = {"position": random.integers(1, 6, n), "click": 1 * (random.random(n) < 0.1), "timestamp": times}
    return pl.DataFrame({"user": users, "item": items, **columns, "arm": np.where(users % 5, "b", "a")})


def audited(log, **options):
    return eh.exposure(log, items=ITEMS, item_group="seller", **options)


def assert_matches(figures, rows):
    exposure = np.bincount(rows["item"], 1 / np.log2(1 + rows["position"].to_numpy()), 40)
    assert figures["gini_weighted"] == pytest.approx(np.abs(exposure[:, None] - exposure).mean() / 2 / exposure.mean())
    assert figures["ctr"] == pytest.approx(rows["click"].mean())
    assert figures.counts["never_shown"] == 40 - rows["item"].n_unique()
    for group in figures.item_groups:
        theirs = ITEMS.filter(seller=group.name)["item"].to_numpy()
        assert group.metrics["exposure_share"].value == pytest.approx(exposure[theirs].sum() / exposure.sum())
        assert group.facts["clicks"] == rows.filter(pl.col("item").is_in(theirs))["click"].sum()


@pytest.mark.parametrize("small_tables", [False, True])
def test_the_whole_each_day_and_each_user_group_agree_with_brute_force(small_tables, monkeypatch):
    if small_tables:
        monkeypatch.setattr("evenhand.io.formats.opening.ROWS_IN_A_BATCH", 700)
        monkeypatch.setattr("evenhand.evaluation.exposure.sums._MOST_CELLS", 1000)
    log = log_of()
    result = audited(log, per="day", users=log.select("user", "arm").unique(), user_group="arm")
    assert_matches(result, log)
    assert [part.name for part in result.parts] == [f"2026-03-0{day}" for day in range(1, 6)]
    for part in result.parts:
        assert_matches(part, log.filter(pl.col("timestamp").dt.date().cast(pl.String) == part.name))
    for group in result.user_groups:
        assert_matches(group, log.filter(arm=group.name))
    assert (len(result.user_groups), result.counts["groups_never_shown"], result.differences) == (2, 1, [])


def test_a_file_as_people_save_it_gives_the_same_whole_or_in_batches(tmp_path, monkeypatch):
    log = log_of().sort("item")
    messy = log.with_columns(pl.col("position") - 1, click=pl.col("click").replace_strict({0: "No", 1: "YES"}))
    (tmp_path / "log.csv").write_text(
        "Export\n" + messy.rename({"item": "Product ID"}).write_csv(separator=";") + ";;;;;\n"
    )
    expected = audited(log, per="arm").to_dict()["parts"]
    assert audited(tmp_path / "log.csv", per="ARM").to_dict()["parts"] == expected
    monkeypatch.setattr("evenhand.io.formats.delimited._STREAMED_FROM", 0)
    monkeypatch.setattr("evenhand.io.formats.delimited.ROWS_IN_A_BATCH", 500)
    assert audited(tmp_path / "log.csv", per="arm").to_dict()["parts"] == expected
    assert eh.exposure(tmp_path / "log.csv").items.equals(eh.exposure(log).items)
    with (tmp_path / "log.csv").open("a") as file:
        file.write("1;2;third;No;;a\n")
    with pytest.raises(eh.InputError, match="row 6,004, column 'position'"):
        audited(tmp_path / "log.csv")


def test_clicks_may_have_rows_of_their_own():
    log = log_of()
    clicks = log.filter(click=1).with_columns(event=pl.lit("Click"), position=None)
    assert_matches(audited(pl.concat([log.with_columns(event=pl.lit("impression")), clicks]).drop("click")), log)


def test_like_arms_of_unlike_sizes_seldom_differ_and_a_real_difference_shows():
    changes = [audited(log_of(seed), per="arm").differences[0] for seed in range(40)]
    assert sum(change.item_groups[1].metrics["exposure_share"].excludes_zero for change in changes) <= 5
    assert sum(change.metrics["gini_weighted"].excludes_zero for change in changes) <= 5
    assert abs(np.mean([change["gini_weighted"] for change in changes])) < 0.025
    by_rows = [audited(log_of(seed).drop("user"), per="arm").differences[0] for seed in range(20)]
    assert sum(change.item_groups[1].metrics["exposure_share"].excludes_zero for change in by_rows) > 7
    better = log_of().with_columns(click=(pl.col("click") == 1) | ((pl.col("arm") == "b") & (pl.col("position") == 1)))
    assert audited(better, per="arm").differences[0].metrics["ctr"].low > 0.1


def test_audits_of_two_arms_lists_cannot_be_compared(base, parts):
    lists = base.recommend(exclude=parts.valid)
    one, other = (
        eh.audit(lists.filter(pl.col("user") % 2 == arm), train=parts.train, test=parts.test) for arm in (0, 1)
    )
    with pytest.raises(eh.InputError, match="different users"):
        one.difference(other)


def test_the_command_on_open_bandit(cli, shared_data, tmp_path):
    folder = shared_data / "open-bandit"
    arguments = [
        folder / "impressions.csv.gz",
        "--items",
        folder / "items.csv",
        "--item-group",
        "item_feature_3",
        "--per",
        "policy",
    ]
    done = cli(
        "exposure", *arguments, "--json", tmp_path / "a.json", "--html", tmp_path / "a.html", "--require", "ctr>=1%"
    )
    result = json.loads((tmp_path / "a.json").read_text())
    assert (done.status, result["metrics"]["ctr"]["value"]) == (1, 80 / 20_000)
    assert result["differences"][0]["metrics"]["gini_weighted"]["high"] < -0.4
    assert "random − bts" in done.out


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"per": "shop"}, "takes hour, day"),
        ({}, {"require": "ndcg>0"}, "names no metric"),
        ({}, {"require": "exposure_share[nobody]>0"}, "names no metric"),
        ({"item": pl.col("item") + 100}, {}, "No item id of the impressions"),
        ({"position": pl.col("position") - 3}, {}, "is not a position"),
        ({"click": pl.col("click") / 3}, {}, "is not a click"),
    ],
)
def test_bad_input_is_refused(change, options, message):
    with pytest.raises(eh.InputError, match=message):
        audited(log_of().with_columns(**change), **options)


def test_a_requirement_can_name_a_group():
    verdicts = audited(log_of(), require=["exposure_share[S0]>=10%", "exposure_share[idle].high>0"]).requirements
    assert [verdict.passed for verdict in verdicts] == [True, False]
