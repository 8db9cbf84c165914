import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import evenhand as eh
from evenhand.data.dataset import Dataset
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
    data = Dataset(users, items, pair_matrix(*np.nonzero(trained), trained.shape))
    scorer = FactorScorer(rng.integers(-1, 2, (3, 2)), rng.integers(-1, 2, (n_items, 2)))
    model = eh.Model(data, scorer, eh.Popular().recipe)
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
