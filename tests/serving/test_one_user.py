from functools import reduce

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import evenhand as eh
from evenhand.data.dataset import Dataset
from evenhand.data.events import Events
from evenhand.data.ids import Ids
from evenhand.data.pairs import pair_matrix
from evenhand.ranking.scorers import FactorScorer

SPELLINGS = [
    lambda n: pl.Series(n, dtype=pl.Int32),
    lambda n: pl.Series(n * 10**12),
    lambda n: "é" + pl.Series(n).cast(str),
]


@given(st.integers(0, 10**6), st.integers(1, 40), st.integers(1, 45), st.sampled_from(SPELLINGS))
def test_one_users_list_is_the_sorted_scores_with_ties_to_the_lower_id(seed, n_items, k, spelled):
    rng = np.random.default_rng(seed)
    users, items = Ids.of(spelled(np.arange(3))), Ids.of(spelled(np.arange(n_items)))
    trained, excluded = (rng.random((3, n_items)) < rng.random() for _ in range(2))
    data = Dataset(users, items, Events.of_pairs(pair_matrix(*np.nonzero(trained), trained.shape)))
    scorer = FactorScorer(rng.integers(-1, 2, (3, 2)), rng.integers(-1, 2, (n_items, 2)))
    model = eh.Model(data, (scorer,), eh.Popular().recipe)
    exclude = {"user": users.take(np.nonzero(excluded)[0]), "item": items.take(np.nonzero(excluded)[1])}
    scores = scorer.item_factors @ scorer.user_factors[1]
    best = [item for item in np.argsort(-scores, kind="stable") if not (trained | excluded)[1, item]][:k]
    lists = model.recommend(users.labels[1], k, exclude=exclude)
    assert lists["item"].to_list() == items.take(best).to_list()
    assert_frame_equal(lists, model.recommend(k=k, exclude=exclude).filter(user=users.labels[1]), check_exact=True)


def test_an_id_is_found_however_it_is_typed(base):
    user = base.data.users.labels[3]
    for spelled in (np.int16(user), [user], (user,), str(user), pl.Series([user]), {"user": [user]}):
        assert_frame_equal(base.recommend(spelled), base.recommend(user))


def test_changing_an_answer_does_not_change_the_next(base):
    user = base.data.users.labels[3]
    first = base.recommend(user)
    expected = first.to_dicts()
    first[0, "rank"], first[0, "user"] = 99, 99
    assert base.recommend(user).to_dicts() == expected


@pytest.fixture(scope="module", params=["base", "balance", "head-penalty twice", "scale"])
def served(request, base):
    repairs = {
        "base": [],
        "balance": [eh.Balance(strength=0.3)],
        "head-penalty twice": [eh.HeadPenalty(strength=0.5), eh.Magnitude(strength=0.5)],
        "scale": [eh.Scale()],
    }
    return reduce(lambda model, repair: repair.fit(model), repairs[request.param], base)


@pytest.mark.parametrize("visitor", ["guest", -7, 10**12])
@pytest.mark.parametrize("history", [[], [3], [40, 3, 200, 3], [3, -1]])
def test_a_visitors_plain_list_is_served_like_their_table(served, visitor, history):
    table = pl.DataFrame({"item": pl.Series(history, dtype=pl.Int64)}).with_columns(user=pl.lit(visitor))
    expected = served.recommend([visitor], history=table)
    assert_frame_equal(served.recommend(visitor, history=history), expected, check_exact=True)


@pytest.mark.parametrize("k", [1, 10, 100])
def test_one_users_scores_are_reranked_as_they_are_among_others(served, k):
    seen = pl.DataFrame({"user": [5], "item": served.data.items.take(served.data.train[[5]].indices[:1])})
    scores = served.unrepaired.recommend([5, 6], 40).drop("rank")
    scores = pl.concat([scores, seen.with_columns(score=9.0).cast(scores.schema)]).reverse()
    expected = served.rerank(scores, k, exclude=scores[-3:]).filter(user=5)
    assert_frame_equal(served.rerank(scores.filter(user=5), k, exclude=scores[-3:]), expected, check_exact=True)


def test_one_users_bad_scores_are_refused(base):
    scores = base.recommend(5, 4)
    with pytest.raises(eh.InputError, match="twice"):
        base.rerank(pl.concat([scores, scores[:1].with_columns(pl.col("score") + 1)]))
    with pytest.raises(eh.InputError, match="not a finite"):
        base.rerank(scores.with_columns(pl.col("score") / 0))


@pytest.mark.parametrize("spelled", [pl.col("item"), "i" + pl.col("item").cast(str)], ids=["numbers", "text"])
def test_a_plain_list_holds_one_users_excluded_or_candidate_items(parts, spelled):
    model = eh.ALS(factors=4).fit(parts.train.with_columns(item=spelled))
    best = model.recommend(5, 6)["item"].to_list()
    assert model.recommend(5, 4, exclude=best[:2])["item"].to_list() == best[2:]
    assert model.recommend(5, candidates=best[::-2])["item"].to_list() == best[1::2]
    with pytest.raises(eh.InputError, match="is for one user"):
        model.recommend([5, 6], exclude=best[:2])
    with pytest.raises(eh.InputError, match="is none"):
        model.recommend(5, exclude=["misspelt.csv"])
