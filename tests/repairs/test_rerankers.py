"""What holds for every published re-ranker, on awkward input too."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from repairs.worlds import lists_of, model_of, pairs, world

import evenhand as eh
from evenhand.ranking.engine import Request
from evenhand.ranking.scorers import Scorer
from evenhand.repairs.context import RepairContext

ODDS = {"hit_odds": (-4, -0.7, 0.8)}
METHODS = {
    "fairrec": (eh.FairRec(), "gini"),
    "dpp": (eh.DPP(), "avg_popularity"),
    "uof": (eh.UOF(**ODDS), None),
    "cpfair": (eh.CPFair(), "head_share"),
    "p-mmf by group": (eh.PMMF(providers="groups"), "head_share"),
    "p-mmf": (eh.PMMF(), "gini"),
    "elasticrank by group": (eh.ElasticRank(providers="groups"), "head_share"),
    "elasticrank": (eh.ElasticRank(), "gini"),
    "xquad": (eh.XQuAD(), "head_share"),
    "calibrated": (eh.Calibrated(), "upd"),
    "magnitude": (eh.Magnitude(), "gini"),
}


@pytest.fixture(params=METHODS, scope="module")
def method(request):
    return METHODS[request.param][0].with_settings(strength=0.7)


def assert_sound(lists, allowed, k):
    """Full lists of distinct, allowed items, which their scores alone would put in the same order."""
    users, items = lists["user"].to_numpy(), lists["item"].to_numpy()
    assert allowed[users, items].all()
    assert not lists.select("user", "item").is_duplicated().any()
    assert np.bincount(users, minlength=len(allowed)).tolist() == np.minimum(allowed.sum(axis=1), k).tolist()
    assert lists["score"].is_finite().all()
    assert lists.equals(lists.sort("user", "score", "item", descending=[False, True, False]))


@settings(max_examples=25)
@given(
    seed=st.integers(0, 999),
    shape=st.sampled_from([(1, 1), (1, 7), (6, 1), (9, 14), (20, 30)]),
    scores_are=st.sampled_from(["mixed", "negative", "constant", "zero", "huge", "tied"]),
    scorer=st.sampled_from(["factors", "table", "blocks"]),
    sellers=st.sampled_from([None, "one", "each", "overlapping"]),
    limit=st.sampled_from([None, "pool", "candidates", "exclude"]),
    k=st.sampled_from([1, 3, 5, 50]),
    strength=st.sampled_from([0.01, 0.6, 1]),
)
def test_lists_are_sound(method, seed, shape, scores_are, scorer, sellers, limit, k, strength):
    random, (scores, seen) = np.random.default_rng(seed), world(seed, *shape)
    changed = {"negative": scores - 100, "constant": 0 * scores + 2, "zero": 0 * scores, "huge": scores * 1e12}
    scores = (changed | {"mixed": scores, "tied": scores.round()})[scores_are]
    seen[-1] |= seed % 2 == 0
    labels = {"one": ["a"] * shape[1], "each": range(shape[1]), "overlapping": (["a|b", None, "b"] * 10)[: shape[1]]}
    model = model_of(scores, seen, table=scorer == "table", sellers=labels.get(sellers))
    if scorer == "blocks":
        model = replace(model, scorers=(Scorer.of_users(model.scorer, np.arange(shape[0], dtype=np.int32)),))
    marked = random.random(shape) < 0.5
    marked[0, -1] = True
    given, allowed = {
        None: (None, ~seen),
        "pool": (pairs(marked[:1]).select("item"), ~seen & marked[0]),
        "candidates": (pairs(marked), ~seen & marked),
        "exclude": (pairs(marked), ~seen & ~marked),
    }[limit]
    fair = method.with_settings(strength=strength).fit(model, k=3, pool=given if limit == "pool" else None)
    assert_sound(fair.recommend(k=k, **({limit: given} if limit else {})), allowed, k)


@pytest.fixture(scope="module")
def biased(parts):
    return eh.ALS(factors=4, regularization=10, alpha=1).fit(parts.train)


@pytest.mark.parametrize("name", METHODS)
def test_the_effect_grows_steadily_from_the_base_lists(name, biased, parts):
    (method, metric), base = METHODS[name], biased
    before, moved, values = base.recommend(), [], []
    for strength in (0, 1e-4, 0.3, 0.6, 1):
        lists = method.with_settings(strength=strength).fit(base).recommend()
        moved.append(len(lists.join(before, ["user", "item"], how="anti")) / len(lists))
        values.append(eh.audit(lists, train=parts.train, test=parts.test, references=False)[metric or "ndcg"])
    assert moved[0] == 0
    assert moved[1] < 0.005
    assert moved == sorted(moved)
    assert moved[-1] > 0.01
    if metric:
        assert values[0] > values[2] > values[3] > values[4]


def test_the_scale_of_the_scores_does_not_matter(method):
    scores, seen = world(11, 60, 40)
    small, large = (lists_of(method.fit(model_of(scores * scale, seen)), 10) for scale in (2.0**-10, 2.0**10))
    assert small == large


def test_it_is_stored_and_updated(method, base, tmp_path):
    fair = method.fit(base)
    fair.save(tmp_path / "model")
    loaded = eh.load(tmp_path / "model")
    assert loaded.recommend().equals(fair.recommend())
    later = pl.DataFrame({"user": [-1, -1, 0], "item": [3, -1, -1]})
    updated = eh.update(loaded, interactions=later)
    assert updated.recommend().equals(method.fit(eh.update(base, interactions=later)).recommend())
    assert updated.recommend().filter(user=-1).height == 10


def test_it_declares_what_it_can_do(method, base):
    fair = method.fit(base)
    assert method.exportable == (fair.policy is None)
    busiest = int(base.data.user_counts.argmax())
    if not method.serves_one_user:
        with pytest.raises(eh.InputError, match="all users at once"):
            fair.recommend(busiest)
        return
    theirs = fair.recommend().filter(user=busiest)
    assert fair.recommend(busiest).equals(theirs)
    assert fair.recommend(busiest, history=[])["item"].equals(theirs["item"])
    assert fair.recommend("visitor", history=[1, 2, 3]).height == 10


def test_a_pool_with_no_items_yet_can_be_shipped(method, base):
    fair = method.apply(RepairContext(base, pool=np.empty(0, np.int32)), 0.5)
    assert (fair.rank(Request.everyone(base.data.train, 10, np.empty(0, np.int32))).items == -1).all()
    assert fair.recommend().height == 10 * len(base.data.users)
