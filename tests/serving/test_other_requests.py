"""The budget outside the request that a repair was fitted for, and lists that must hold no wrong item."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from shops import pairs

import evenhand as eh
from evenhand import registry

BUDGET = 0.05


@pytest.fixture(scope="module")
def split():
    return eh.split(eh.marketplace(3000, 600, 150_000, seed=5).interactions, "random", valid=0.15, test=0.25)


@pytest.fixture(scope="module")
def fair(split):
    return eh.Balance(max_loss=BUDGET).fit(eh.ALS(factors=24).fit(split.train), split.valid)


def graded(model, split, k=10, pool=None, lists=None):
    lists = model.recommend(k=k, exclude=split.valid, pool=pool) if lists is None else lists
    return eh.audit(lists, train=split.train, test=split.test, k=k, pool=pool, intervals=False, references=False)


@pytest.mark.parametrize(
    "request_",
    [{"k": 50}, {"pool": list(range(0, 600, 10))}, {"k": 30, "pool": list(range(0, 600, 4))}],
    ids=["deep", "pool", "both"],
)
def test_the_budget_holds_for_longer_lists_and_smaller_pools(fair, split, request_):
    if "pool" in request_:
        request_ = request_ | {"pool": sorted(set(request_["pool"]) & set(split.train["item"]))}
    as_fitted = replace(fair, repairs=(replace(fair.repair, adapts=False),))
    before, after, unchanged = (graded(model, split, **request_) for model in (fair.unrepaired, fair, as_fitted))
    assert 1 - after["ndcg"] / before["ndcg"] < BUDGET < 1 - unchanged["ndcg"] / before["ndcg"]
    assert after["gini"] < before["gini"] - 0.02


def test_a_longer_list_starts_with_the_shorter_one_for_every_kind_of_user(fair, split):
    history = split.train.filter(pl.col("user") < 3).with_columns(pl.col("user") + 10_000)
    for users, options in ((None, {}), (7, {}), ([10_000, 5, "cold"], {"history": history})):
        long = fair.recommend(users, 40, **options)
        assert_frame_equal(long.filter(pl.col("rank") <= 10), fair.recommend(users, 10, **options))
        assert len(pairs(long)) == len(long) == 40 * long["user"].n_unique()
        assert (long.select(pl.col("score").diff().over("user"))["score"].drop_nulls() <= 0).all()
    assert_frame_equal(fair.recommend(7, 40), fair.recommend(k=40).filter(user=7))


def test_an_export_says_which_k_it_is_for(fair, tmp_path, caplog):
    assert {pl.read_parquet_metadata(path)["evenhand.k"] for path in fair.export(tmp_path)} == {"10"}
    assert "k=10" in caplog.text


@pytest.mark.parametrize(
    "rescaled",
    [pl.col("score") / 100, 30 * pl.col("score") - 200, 1 / (1 + (-pl.col("score")).exp()), -pl.col("rank")],
    ids=str,
)
def test_scores_on_another_scale_are_reranked_as_the_fitted_ones(fair, split, rescaled):
    scores = fair.unrepaired.recommend(k=200, exclude=split.valid)
    expected = graded(fair, split, lists=fair.rerank(scores))["ndcg"]
    assert graded(fair, split, lists=fair.rerank(scores.with_columns(score=rescaled)))["ndcg"] == pytest.approx(
        expected, rel=0.01
    )


def test_a_visitors_scores_on_another_scale(base):
    fair, scores = eh.HeadPenalty(strength=0.2).fit(base), base.recommend(k=100).with_columns(pl.col("user") + 10_000)
    expected = pairs(fair.rerank(scores))
    assert len(pairs(fair.rerank(scores.with_columns(pl.col("score") / 1000))) & expected) > 0.9 * len(expected)


@pytest.mark.parametrize("name", ["popular", "als", *registry.REPAIRS])
def test_on_user_to_user_data_nobody_is_listed_to_themselves(name):
    follows = eh.marketplace(60, 60, 900).interactions.filter(pl.col("user") != pl.col("item"))
    parts = eh.split(follows, "random")
    model = registry.method_class(name if name in registry.MODELS else "als")().fit(parts.train, user_to_user=True)
    if name in registry.REPAIRS:
        model = registry.method_class(name)(strength=0.5).fit(model, parts.valid)
    lists = model.recommend(k=60)
    assert lists.filter(pl.col("user") == pl.col("item")).is_empty()
    test = parts.test.filter(pl.col("item").is_in(parts.train["item"].implode()))
    assert eh.audit(lists, train=parts.train, test=test, k=60, user_to_user=True)["rsp"] == pytest.approx(0, abs=1e-9)


def test_a_person_who_only_was_followed_is_not_listed_to_themselves():
    model = eh.Popular().fit({"user": ["a", "b"], "item": ["star", "a"]}, user_to_user=True)
    assert model.recommend("star")["item"].to_list() == ["a"]
    assert model.recommend("star", history=["a"]).is_empty()


def test_an_impossible_target_is_refused_before_any_search_and_names_the_group(base, parts, market, monkeypatch):
    absent = market.items.filter(seller="Shop 3")["item"]
    scores = base.recommend(k=100).filter(~pl.col("item").is_in(absent.implode()))
    model = eh.import_model(train=parts.train, scores=scores, items=market.items, item_group="seller")
    monkeypatch.setattr(eh.Balance, "prepare", None)
    with pytest.raises(eh.InputError, match=r"'Shop 3' needs 5 slots, and has no candidates"):
        eh.Balance(min_group_slots=5).fit(model, parts.valid)
    with pytest.raises(eh.InputError, match=r"groups need 6,000 slots, and all lists have 4,000"):
        eh.Balance(min_group_slots=1000).fit(base, item_group="seller")


def test_an_id_is_never_taken_for_a_path(parts, tmp_path, monkeypatch):
    model = eh.Popular().fit(parts.train.with_columns(item=pl.format("i{}", "item")))
    best = model.recommend(5, 3)["item"].to_list()
    monkeypatch.chdir(tmp_path)
    for name in (best[0], "unknown"):
        (tmp_path / name).write_text(f"user,item\n5,{best[1]}\n")
    for exclude in ([best[0]], [best[0], "unknown"], best[0], np.array([best[0]])):
        assert model.recommend(5, 2, exclude=exclude)["item"].to_list() == best[1:]
    assert model.recommend(5, 3, exclude=["unknown"])["item"].to_list() == best
    with pytest.raises(eh.InputError, match=r"pathlib\.Path"):
        model.recommend(5, exclude=["valid.parquet"])
