"""Requirements, the reference rankers and the JSON."""

import json

import polars as pl
import pytest

import evenhand as eh


@pytest.fixture(scope="module")
def result(base, parts):
    return eh.audit(base.recommend(exclude=parts.valid), train=parts.train, exclude=parts.valid, test=parts.test)


def test_a_requirement_tests_the_value_or_the_bound_that_it_names(result):
    gini = result.metrics["gini"]
    assert gini.low < gini.value < gini.high
    between = (gini.value + gini.high) / 2
    expected = {
        f"gini<={gini.value!r}": True,
        f"gini<{gini.value!r}": False,
        f" GINI.value <= {between}": True,
        f"gini.high<={between}": False,
        f"gini.low>={gini.value}": False,
        f"gini>{100 * gini.low}%": True,
        "ndcg>1e-3": True,
    }
    judged = result.require(*expected)
    assert {verdict.requirement: verdict.passed for verdict in judged.requirements} == expected
    assert (result.passed, judged.passed) == (True, False)


def test_an_undefined_metric_has_a_reason_and_fails_any_requirement():
    pairs = [pl.DataFrame({"user": [1], "item": [item], "rank": [1]}) for item in (1, 2)]
    found = eh.audit(pairs[1], train=pairs[0], test=pairs[1], require=["ugf_ndcg<=1", "ndcg.low>=0"])
    assert found.to_dict()["metrics"]["ugf_ndcg"] == {
        **dict.fromkeys(("value", "low", "high")),
        "reason": "It needs two user groups with graded users.",
    }
    assert [verdict.passed for verdict in found.requirements] == [False, False]


@pytest.mark.parametrize("requirement", ["gini", "gini=0.5", "gini<=", "gini<=0,8", "jini<=1", "gini.top<=1", "<=1"])
def test_a_requirement_that_means_nothing_is_refused(result, requirement):
    with pytest.raises(eh.InputError, match="requirement"):
        result.require(requirement)


def test_the_reference_rankers(result, base, parts):
    optimal, random = result.references["optimal"], result.references["random"]
    assert (optimal["ndcg"], optimal["hit_rate"]) == (pytest.approx(1), 1)
    assert optimal["precision"] == pytest.approx(parts.test.group_by("user").len()["len"].clip(0, 10).mean() / 10)
    assert random["ndcg"] < result["ndcg"] / 3
    assert random["coverage"] > 0.99
    assert random["rsp"] < 0.1


def test_the_json_is_strict_and_whole(result, tmp_path):
    result.require("gini<=0").to_json(tmp_path / "audit.json")
    found = json.loads((tmp_path / "audit.json").read_text(), parse_constant=pytest.fail)
    assert found["k"] == 10
    assert found["metrics"]["ndcg"] == {key: getattr(result.metrics["ndcg"], key) for key in ("value", "low", "high")}
    assert [group["name"] for group in found["user_groups"] + found["item_groups"]] == [
        "active",
        "rest",
        "head",
        "tail",
    ]
    assert found["requirements"] == [
        {"requirement": "gini<=0", "metric": "gini", "measured": result["gini"], "passed": False}
    ]


def test_test_data_that_was_all_trained_on_is_refused(base, parts):
    with pytest.raises(eh.InputError, match="Every test pair is also in the training"):
        eh.audit(base.recommend(), train=parts.train, test=parts.train)


def test_the_groups_as_a_table(result):
    users, items = (result.group_frame(side).rows_by_key("group", named=True, unique=True) for side in ("user", "item"))
    assert abs(users["active"]["ndcg"] - users["rest"]["ndcg"]) == pytest.approx(result["ugf_ndcg"])
    assert items["head"]["slot_share_low"] < result["head_share"] < items["head"]["slot_share_high"]
    assert items["head"]["slots"] + items["tail"]["slots"] == result.counts["slots"]
