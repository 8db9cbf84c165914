import sqlite3
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evenhand as eh
from evenhand.traffic.selection import priced_list


def pacer_of(shop, **options):
    return eh.Pacer(items=shop.items, item_group="size", **{"floors": {"small": 0.15}} | options)


def served(pacer, requests, scale=1.0):
    return [pacer.rerank(items, scale * scores).items for items, scores in requests]


def row(pacer, group="small"):
    return pacer.shares().row(by_predicate=pl.col("group") == group, named=True)


def test_a_floor_holds_in_every_eighth_though_the_scale_triples_at_little_more_than_the_best_price(shop):
    requests, pacer = list(shop.requests(4000)), pacer_of(shop)
    lists = served(pacer, requests[:2000]) + served(pacer, requests[2000:], 3)
    assert 0.99 * 0.15 < shop.share(lists) == pytest.approx(row(pacer)["share"])
    assert min(map(shop.share, np.split(np.array(lists), 8))) > 0.85 * 0.15

    items, scores = map(np.array, zip(*requests, strict=True))

    def cost(chosen):
        own = np.take_along_axis(scores, (items[:, None] == np.array(chosen)[:, :, None]).argmax(axis=2), 1)
        return ((-np.sort(-scores)[:, :10] - own) @ shop.weights).sum()

    fixed = (
        np.take_along_axis(items, np.argsort(-scores - p * (items < 200))[:, :10], 1) for p in np.arange(0.6, 1, 0.005)
    )
    assert cost(lists) < 1.25 * cost(next(each for each in fixed if shop.share(each) >= 0.15))


def test_the_scores_scale_and_level_do_not_matter(shop):
    moved = ((items, 4096 * scores + 1e4) for items, scores in shop.requests(300))
    assert served(pacer_of(shop), shop.requests(300)) == served(pacer_of(shop), moved)


def test_a_request_with_wild_scores_does_not_upset_the_next(shop):
    pacer = pacer_of(shop)
    served(pacer, shop.requests(1000))
    served(pacer, shop.requests(1), 1e20)
    assert shop.share(served(pacer, shop.requests(40, 1))) < 0.2


def test_a_floor_that_is_met_anyway_changes_nothing(shop):
    plain = [[items[n] for n in np.argsort(-scores)[:10]] for items, scores in shop.requests(300)]
    assert served(pacer_of(shop, floors={"large": 0.5}), shop.requests(300)) == plain


def test_a_cap_holds(shop):
    assert 0.68 < 1 - shop.share(served(pacer_of(shop, floors=None, caps={"LARGE": 0.7}), shop.requests(2000))) <= 0.7


def test_an_absent_group_is_named_and_then_made_up_for_without_a_burst(shop, caplog):
    pacer = pacer_of(shop)
    without = ((np.array(items)[kept := np.array(items) >= 200], scores[kept]) for items, scores in shop.requests(600))
    lists = served(pacer, without)
    assert (pacer.unmet_floors, row(pacer)["status"]) == (["small"], "not among the candidates")
    assert caplog.text.count("The floor of 'small' cannot be met") == 1
    later = served(pacer, shop.requests(3000, 1))
    assert max(map(shop.share, np.split(np.array(later), 60))) < 1.7 * 0.15
    assert shop.share(lists + later) > 0.99 * 0.15
    assert row(pacer)["status"] == "ok"


def test_one_floor_holds_for_each_of_many_sellers(shop):
    paced, plain = (eh.Pacer(items=shop.items, item_group="seller", floors={"*": floor}) for floor in (0.001, 0))
    for pacer in (paced, plain):
        served(pacer, shop.requests(8000))
    assert paced.shares()["share"].min() > 0.00095 > 0.0004 > plain.shares()["share"].min()


def test_feedback_makes_the_floor_hold_in_the_places_that_are_seen(shop):
    pacer, lists = pacer_of(shop), []
    for items, scores in shop.requests(3000):
        lists.append(pacer.rerank(items, scores).items)
        pacer.feedback(lists[-1], seen=2, clicked=lists[-1][:1])
    assert 0.99 * 0.15 < shop.share(lists, 2) == pytest.approx(row(pacer)["share"])
    assert row(pacer)["clicks"] == sum(items[0] < 200 for items in lists)


@given(
    st.lists(st.tuples(st.floats(-5, 5), st.floats(-50, 50)), min_size=1, max_size=30),
    st.integers(1, 12),
    st.floats(0, 1),
)
def test_no_request_loses_more_than_its_bound(candidates, k, bound):
    scores, prices = np.array(candidates).T
    places, priced, _ = priced_list(scores, prices, k, bound)
    weights, above = 1 / np.log2(2 + np.arange(len(places))), scores - scores.min()
    assert above[places] @ weights >= (1 - bound) * (np.sort(above)[::-1][:k] @ weights) - 1e-9
    assert list(priced) == sorted(priced, reverse=True)


def test_threads_lose_no_count_and_a_restart_keeps_them_through_other_groups(shop, tmp_path):
    with pacer_of(shop, state=tmp_path / "state") as pacer, ThreadPoolExecutor(4) as threads:
        lists = list(threads.map(lambda request: pacer.rerank(*request).items, shop.requests(800)))
    eh.Pacer(items=shop.items, item_group="seller", state=tmp_path / "state").close()
    with pacer_of(shop, state=tmp_path / "state") as again, pacer_of(shop, state=tmp_path / "state", name="b") as other:
        assert (again.exposure, other.exposure) == pytest.approx((800 * shop.weights.sum(), 0))
        assert row(again)["share"] == pytest.approx(shop.share(lists))
        assert row(again)["price"] > 0


def test_a_model_adds_a_groups_items_that_are_not_among_its_best(base, market):
    best = base.recommend(k=64)["item"].value_counts()
    rare = market.items.join(best, on="item", how="left").select("item", rare=pl.col("count").fill_null(0) == 0)
    pacer = eh.Pacer(base, items=rare, item_group="rare", floors={"true": 0.05})
    for user in np.resize(base.data.users.labels, 1200).tolist():
        listed = pacer.recommend(user, exclude=[0])
        assert not {0, *base.data.train[[base.data.users.code(user)]].indices} & set(listed.items)
    assert row(pacer, "true")["share"] > 0.049


def test_without_a_price_the_lists_are_the_repaired_models_and_newer_items_stay(base, parts):
    fair, user = eh.Balance(max_loss=0.2).fit(base, parts.valid), parts.train["user"][0]
    pacer, offered = eh.Pacer(fair), base.recommend(user, k=100)
    assert pacer.recommend(user).items == fair.recommend(user)["item"].to_list()
    listed = pacer.rerank([*offered["item"], "newer"], [*offered["score"], 99.0], 11, user=user)
    assert listed.items == ["newer", *fair.rerank(offered)["item"]]


def test_a_trial_fades_with_live_non_clicks(market, parts):
    model = eh.DeepMusic(hidden=0).fit(parts.train, items=market.items.join(parts.train, on="item", how="semi"))
    fair = eh.Balance(strength=0.4).fit(
        eh.update(model, items=market.items.tail(2).with_columns(item=pl.Series([900, 901])))
    )
    pacer, users = eh.Pacer(fair), fair.data.users.labels.to_list()

    def slots():
        return [
            sum(item in listed for listed in lists)
            for lists in [[pacer.recommend(u).items for u in users]]
            for item in (900, 901)
        ]

    before = slots()
    for n in range(100):
        pacer.feedback([900, 901], clicked=[901] * (n % 3 == 0))
    pacer.shares()
    after = slots()
    assert after[0] < 0.4 * before[0]
    assert after[1] >= before[1] > 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"floors": {"tiny": 0.1}}, "The groups: 'large', 'small'"),
        ({"floors": {"small": 8}}, "share from 0 to 1"),
        ({"floors": {"*": 0.6}}, "add up to 120"),
        ({"caps": {"small": 0.1}}, "above its cap"),
        ({"caps": {"*": 0.4}}, "add up to only"),
        ({"state": "http://localhost"}, "starts with redis://"),
    ],
)
def test_bounds_that_cannot_be_kept_are_refused(shop, options, message):
    with pytest.raises(eh.InputError, match=message):
        pacer_of(shop, **options)


def test_another_programs_file_is_left_alone(shop, tmp_path):
    sqlite3.connect(tmp_path / "shop.db").execute("CREATE TABLE orders (id)").connection.close()
    (tmp_path / "notes").write_text("Not a database. " * 100)
    for path in (tmp_path / "shop.db", tmp_path / "notes"):
        before = path.read_bytes()
        with pytest.raises(eh.InputError, match=r"another program|cannot hold"):
            pacer_of(shop, state=path)
        assert path.read_bytes() == before
