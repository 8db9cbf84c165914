import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import evenhand as eh
from evenhand import registry
from evenhand.data.dataset import Dataset
from evenhand.data.events import Events
from evenhand.data.ids import Ids
from evenhand.data.pairs import no_pairs
from evenhand.ranking.scorers import FactorScorer

ALONE = [name for name in registry.REPAIRS if registry.method_class(name).serves_one_user]


@pytest.fixture(scope="module", params=ALONE)
def repaired(request, base, parts):
    return registry.method_class(request.param)(strength=0.6).fit(base, parts.valid if request.param == "uof" else None)


@pytest.fixture(scope="module")
def fair(base):
    return eh.HeadPenalty(strength=0.6).fit(base)


def of(lists, users):
    return pl.concat([lists.filter(user=user) for user in users])


def all_scores(model, users):
    data = model.data
    codes = np.repeat(data.users.codes(pl.Series(users)), len(data.items))
    items = np.tile(np.arange(len(data.items), dtype=np.int32), len(users))
    scores = model.scorer.pairs(codes, items)
    return pl.DataFrame({"user": data.users.take(codes), "item": data.items.take(items), "score": scores})


def test_a_few_users_get_the_lists_of_the_batch(repaired, parts, market):
    users = repaired.data.users.labels[[301, 5, 77]].to_list()
    candidates = parts.test.select("user").unique().join(market.items.select("item")[::3], how="cross")
    users_with_candidates = candidates["user"].unique().sort()[[40, 2]].to_list()
    for options, asked in (
        ({}, users),
        ({"exclude": [parts.valid, parts.test]}, users),
        ({"exclude": parts.valid, "pool": market.items[::2]}, users),
        ({"exclude": parts.valid, "candidates": candidates}, users_with_candidates),
    ):
        batch = repaired.recommend(**options)
        assert_frame_equal(repaired.recommend(asked, **options), of(batch, asked), check_exact=True)
        assert_frame_equal(repaired.recommend(asked[0], **options), of(batch, asked[:1]), check_exact=True)


def test_threads_share_a_model_from_its_first_request(fair, parts, tmp_path):
    fair.save(tmp_path / "model")
    shared, users = eh.load(tmp_path / "model"), fair.data.users.labels[:60].to_list()
    history = parts.train["item"][:9]

    def serve(model, user):
        return pl.concat([model.recommend(user, exclude=parts.valid), model.recommend(user, history=history)])

    with ThreadPoolExecutor(8) as threads:
        served = list(threads.map(lambda user: serve(shared, user), users))
    assert_frame_equal(pl.concat(served), pl.concat([serve(fair, user) for user in users]), check_exact=True)


def test_a_request_holds_nothing_the_size_of_all_users(base):
    n_users, rng = 1_000_000, np.random.default_rng(0)
    data = Dataset(
        Ids(pl.Series(np.arange(n_users))), Ids(pl.Series(np.arange(50))), Events.of_pairs(no_pairs((n_users, 50)))
    )
    model = eh.Model(data, (FactorScorer(rng.random((n_users, 1)), rng.random((50, 1))),), base.recipe)
    best = model.recommend(999_999, 2)["item"]
    tracemalloc.start()
    lists = model.recommend(999_999, 1, exclude={"user": [999_999], "item": [best[0]]})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert lists["item"].to_list() == [best[1]]
    assert peak < n_users / 2


def test_a_visitor_gets_the_repaired_list_of_the_least_squares_vector(fair, base):
    items = base.scorer.item_factors.astype(np.float64)
    liked = np.array([3, 40, 41, 200])
    weights = np.ones(len(items))
    weights[liked] = 5
    vector = np.linalg.solve(items.T * weights @ items + 10 * np.eye(16), 5 * items[liked].sum(axis=0))
    scores = items @ vector + fair.repair.stage.price
    scores[liked] = -np.inf
    lists = fair.recommend("visitor", history=base.data.items.take(liked).to_list())
    assert lists["item"].to_list() == base.data.items.take(np.argsort(-scores)[:10]).to_list()
    np.testing.assert_allclose(lists["score"], np.sort(scores)[::-1][:10], atol=1e-5)
    assert lists["user"].to_list() == ["visitor"] * 10


def test_a_visitor_with_a_users_history_is_served_much_as_that_user(repaired, parts):
    users = repaired.data.users.labels[:40]
    history = parts.train.filter(pl.col("user").is_in(users.implode())).with_columns(twin=pl.format("twin {}", "user"))
    visits = history.select(user="twin", item="item")
    if repaired.recipe.method == "noise":
        with pytest.raises(eh.InputError, match="`update`"):
            repaired.recommend(history=visits)
        return
    lists = repaired.recommend(history=visits).join(history.select(user="twin", real="user").unique(), "user")

    def shared_with(model):
        return len(lists.join(model.recommend(users), left_on=["real", "item"], right_on=["user", "item"])) / len(lists)

    assert shared_with(repaired) > 0.7
    if repaired.recipe.method not in ("scale", "gen"):  # Those are estimated for a visitor: see the next test.
        assert shared_with(repaired) > shared_with(repaired.unrepaired)
    one = visits["user"][0]
    assert_frame_equal(repaired.recommend(one, history=visits), lists.filter(user=one).drop("real"))


@pytest.mark.parametrize("name", ["scale", "gen"])
def test_a_learned_repair_moves_a_visitor_as_it_moves_users_like_them(name, base):
    fair = registry.method_class(name)().fit(base)
    estimated = fair.scorers_for(base.data, base.scorer)[-1]
    everything = [np.arange(count, dtype=np.int32) for count in base.data.shape]
    before, real, estimate = (scorer.block(*everything) for scorer in (base.scorer, fair.scorer, estimated))
    assert np.corrcoef((real - before).ravel(), (estimate - before).ravel())[0, 1] > 0.5


def test_known_users_and_visitors_come_in_the_order_asked(fair):
    known = fair.data.users.labels[7]
    usual = fair.recommend(known, 4)
    stranger = type(known)(10**6)
    history = {"user": [known, stranger], "item": [usual["item"][0]] * 2}
    lists = fair.recommend([stranger, known], 3, history=history)
    assert lists["user"].to_list() == [stranger] * 3 + [known] * 3
    assert lists["item"][3:].to_list() == usual["item"][1:].to_list()
    assert usual["item"][0] not in lists["item"]


def test_a_visitor_with_no_usable_history_gets_what_is_selling(base, parts, caplog):
    expected = eh.Trending().fit(parts.train).recommend("new", 5)["item"].to_list()
    assert base.recommend("new", 5, history=[])["item"].to_list() == expected
    assert base.recommend("new", 5, history=["no such item"])["item"].to_list() == expected
    assert "no such item" in caplog.text


def test_the_fold_in_is_fitted_once(base, parts, monkeypatch):
    users, items = base.scorer.vectors
    imported = eh.import_model(
        train=parts.train,
        user_factors={"user": base.data.users.labels, "factors": users},
        item_factors={"item": base.data.items.labels, "factors": items},
    )
    first = imported.recommend("new", history=parts.train["item"][:5])
    monkeypatch.setattr(np.linalg, "solve", None)
    assert_frame_equal(imported.recommend("new", history=parts.train["item"][:5]), first)


def test_reranking_the_base_scores_gives_the_repaired_lists(repaired, base, parts):
    users = base.data.users.labels[[9, 250, 3]].to_list()
    lists = repaired.rerank(all_scores(base, users), exclude=parts.valid)
    assert_frame_equal(lists, repaired.recommend(users, exclude=parts.valid), abs_tol=1e-5)


def test_reranking_uses_the_callers_scores_for_anyone(fair, caplog):
    head, tail = (
        fair.data.items.take(np.flatnonzero(part))[0]
        for part in (fair.repair.stage.price < 0, fair.repair.stage.price == 0)
    )
    penalty = -fair.repair.stage.price.min()
    for lead, order in ((0.9, [tail, head]), (1.1, [head, tail])):
        lists = fair.rerank(
            {"user": ["new"] * 3, "item": [head, tail, type(head)(10**6)], "score": [lead * penalty, 0, 9]}
        )
        assert lists["item"].to_list() == order
    assert "Passed over 1 of 3" in caplog.text


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.recommend(["a", "b"], history=[1, 2]), "history of one user"),
        (lambda model: model.recommend("a", history={"user": ["A"], "item": [1]}), "spelled the same way"),
        (lambda model: model.rerank({"user": ["a"], "item": ["?"], "score": [1.0]}), "spelled the same way"),
        (lambda model: eh.FairRec(strength=0.5).fit(model).recommend("a", history=[1]), "among all users"),
        (lambda model: eh.FairRec(strength=0.5).fit(model).recommend(model.data.users.labels[0]), "among all users"),
    ],
)
def test_a_request_that_cannot_be_served_says_why(base, call, message):
    with pytest.raises(eh.InputError, match=message):
        call(base)


def test_serving_factors_imports_no_pytorch(fair, python, tmp_path):
    fair.save(tmp_path / "model")
    code = """
import sys, evenhand as eh
model = eh.load(sys.argv[1])
lists = model.recommend()
model.recommend("new", history=lists["item"][:3]), model.rerank(lists), model.export(sys.argv[2])
print(sorted({"torch", "pyspark", "implicit"} & set(sys.modules)))
"""
    assert python(code, tmp_path / "model", tmp_path / "out").strip() == "[]"
