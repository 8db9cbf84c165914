"""The kernels that train ALS and BPR, against implicit and against their equations in NumPy."""

import numpy as np
import pytest
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from scipy.special import expit
from scipy.stats import ttest_1samp

import evenhand as eh
from evenhand.data.dataset import Dataset
from evenhand.data.pairs import values_at
from evenhand.models.factorization.least_squares import converged, solved
from evenhand.models.factorization.pairwise import Descent


@pytest.fixture(scope="module")
def large():
    """Enough pairs for several threads."""
    data = Dataset.read(eh.marketplace(9_000, 600, 200_000).interactions)
    assert data.train.nnz > 100_000
    return data


def start(data, width):
    return [np.random.default_rng(n).normal(0, 0.1, (n, width)).astype(np.float32) for n in data.shape]


@pytest.mark.filterwarnings("ignore:OpenBLAS")
@pytest.mark.parametrize("width", [1, 16, 21, 64])
def test_als_finds_the_factors_that_implicit_does(base, width):
    ours = eh.ALS(factors=width, regularization=10, alpha=5, iterations=4, seed=3).learn(base.data, None)
    theirs = AlternatingLeastSquares(width, 10, 5, iterations=4, random_state=3)
    theirs.fit(csr_matrix(base.data.train), show_progress=False)
    np.testing.assert_allclose(ours.scorer.user_factors, theirs.user_factors, atol=2e-3)
    np.testing.assert_allclose(ours.scorer.item_factors, theirs.item_factors, atol=2e-3)


@pytest.mark.parametrize("alpha", [0.5, 5, 500])
def test_the_steps_of_an_update_reach_the_exact_solution(base, alpha):
    pairs, users = base.data.train.T.tocsr(), base.scorer.user_factors
    pairs = pairs * (alpha * np.random.default_rng(0).uniform(0.5, 2, pairs.shape[1]).astype(np.float32))
    pairs = pairs.tocsr()
    exact = solved(pairs, users, users.T.astype(float) @ users, 0.1)
    np.testing.assert_allclose(converged(pairs, users, 0.1), exact, atol=1e-4 * np.abs(exact).max())


def test_als_that_overflows_says_which_setting_to_change(base):
    with pytest.raises(eh.InputError, match="Lower alpha"):
        eh.ALS(alpha=1e30).learn(base.data, None)


@pytest.mark.parametrize("method", [eh.ALS(factors=8, iterations=2), eh.BPR(factors=8, epochs=2)], ids=["als", "bpr"])
def test_the_number_of_threads_changes_no_bit(large, method, monkeypatch):
    found = []
    for threads in "1", "3":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        found.append(np.vstack(method.learn(large, None).scorer.vectors))
    np.testing.assert_array_equal(*found)


def test_an_epoch_of_bpr_is_the_published_update_for_each_of_its_steps(base):
    users, items = start(base.data, 21)
    descent = Descent(base.data.train, users, items, seed=0)
    descent.epoch(1, rate=0.1, decay=0.05)
    ((steps,),) = descent.steps(1)
    for user, liked, other in steps:
        taste, lead = users[user].copy(), items[liked] - items[other]
        push = expit(-taste @ lead)
        users[user] += 0.1 * (push * lead - 0.05 * taste)
        items[liked] += 0.1 * (push * taste - 0.05 * items[liked])
        items[other] += 0.1 * (-push * taste - 0.05 * items[other])
    np.testing.assert_allclose(np.vstack(descent.vectors), np.vstack([users, items]), atol=1e-5)


def test_bpr_draws_unseen_items_evenly_and_its_threads_share_no_vector(large):
    descent = Descent(large.train, *start(large, 1), seed=0)
    epochs = [descent.steps(epoch) for epoch in range(20)]
    (first, second), (third, fourth) = epochs[0]
    for one, other in (first, fourth), (second, third):
        assert not set(one[:, 0]) & set(other[:, 0])
        assert not set(one[:, 1:].flat) & set(other[:, 1:].flat)
    by_epoch = [np.vstack([steps for part in epoch for steps in part]) for epoch in epochs]
    users, liked, other = np.vstack(by_epoch).T
    assert values_at(large.train, users, liked).all()
    assert not values_at(large.train, users, other).any()
    chances = large.train.nnz - large.user_counts @ large.train
    drawn = np.array([np.bincount(steps[:, 2], minlength=len(chances)) / len(steps) for steps in by_epoch])
    assert np.mean(ttest_1samp(drawn, chances / chances.sum()).pvalue < 0.05) < 0.08
    assert len(np.unique(other[liked == large.item_counts.argmax()])) == len(chances) - 1
