"""The item-to-item models, against dense formulas and a peer's solver."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from sklearn.linear_model import ElasticNet

import evenhand as eh
from evenhand.models.neighbours.products import nearest

CHOSEN = (np.random.default_rng(0).random((60, 25)) < np.linspace(0.6, 0.1, 25)).astype(np.float32)
OFF_DIAGONAL = 1 - np.eye(25)


def weights(method):
    return method.weights(csr_array(CHOSEN)).toarray()


@given(st.integers(0, 1000), st.integers(1, 12))
def test_nearest_keeps_the_largest_entries_of_each_row(seed, count):
    random = np.random.default_rng(seed)
    left, right = (np.float32(random.random(shape) * (random.random(shape) < 0.4)) for shape in ((9, 7), (7, 9)))
    product = left @ right * (1 - np.eye(9))
    expected = product * (np.argsort(np.argsort(-product, axis=1), axis=1) < count)
    np.testing.assert_allclose(nearest(csr_array(left), csr_array(right), count).toarray(), expected, rtol=1e-5)


def test_rp3beta_is_a_walk_from_an_item_through_a_user():
    to_users, to_items = (side / side.sum(axis=1, keepdims=True) for side in (CHOSEN.T, CHOSEN))
    expected = to_users**0.7 @ to_items**0.7 / CHOSEN.sum(axis=0) ** 0.4
    np.testing.assert_allclose(weights(eh.RP3beta(alpha=0.7, beta=0.4)), expected * OFF_DIAGONAL, rtol=1e-4)


def test_turbo_cf_is_a_power_of_the_normalised_graph():
    normalised = CHOSEN / CHOSEN.sum(axis=1, keepdims=True) ** 0.6 / CHOSEN.sum(axis=0) ** 0.4
    expected = (normalised.T @ normalised) ** 0.7
    np.testing.assert_allclose(weights(eh.TurboCF(alpha=0.6, power=0.7)), expected * OFF_DIAGONAL, rtol=1e-4)


def test_slim_is_scikit_learns_elastic_net_for_each_item():
    ours = weights(eh.SLIM(l1=0.5, l2=4, user_power=0, iterations=200))
    peer = ElasticNet(4.5 / 60, l1_ratio=0.5 / 4.5, fit_intercept=False, positive=True, tol=1e-10)
    for item in range(25):
        np.testing.assert_allclose(
            ours[:, item], peer.fit(CHOSEN * OFF_DIAGONAL[item], CHOSEN[:, item]).coef_, atol=1e-4
        )


@pytest.mark.parametrize("method", [eh.RP3beta, eh.TurboCF, eh.SLIM])
def test_lists_are_the_top_of_history_times_weights_and_the_weights_stay_sparse(method, parts):
    model = method(neighbours=5).fit(parts.train, parts.valid)
    train, learned = model.data.train.toarray(), model.scorer.weights
    expected = np.sort(np.where(train > 0, -1, train @ learned.toarray()), axis=1)[:, :-11:-1]
    np.testing.assert_allclose(model.recommend()["score"].to_numpy().reshape(-1, 10), expected, rtol=1e-4)
    assert learned.nnz <= 5 * learned.shape[0]
    tried = {row["ndcg"]: row for row in model.history}
    chosen = next(row for row in tried.values() if all(model.recipe.settings.get(k, v) == v for k, v in row.items()))
    assert chosen["ndcg"] > max(tried) / 1.005


def test_slim_from_neighbours_products_is_exact_with_all_of_them_and_near_with_few(base):
    train = base.data.train
    for neighbours, tolerance in ((train.shape[1], 1e-3), (60, 0.25)):
        exact, quick = (
            eh.SLIM(l2=60, user_power=0.5, neighbours=neighbours, exact=one).weights(train) for one in (True, False)
        )
        assert abs(quick - exact).sum() < tolerance * exact.sum()
