"""The engine against sorting every score."""

import os
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array
from threadpoolctl import threadpool_info, threadpool_limits

from evenhand import InputError
from evenhand.ranking.adjusted import adjusted
from evenhand.ranking.engine import Request, top_k
from evenhand.ranking.scorers import FactorScorer, Scorer, TableScorer


@dataclass
class Blocks(Scorer):
    scores: np.ndarray

    @property
    def shape(self):
        return self.scores.shape

    def block(self, users, items):
        return self.scores[np.ix_(users, items)]

    def pairs(self, users, items):
        return self.scores[users, items]


def as_table(scores):
    scored = np.isfinite(scores)
    return TableScorer(csr_array((scores[scored], np.nonzero(scored)), shape=scores.shape))


def products(users, items):
    return (users.astype(np.float64) @ items.astype(np.float64).T).astype(np.float32)


def assert_sorted_like(scores, scorer, request):
    allowed = (request.seen.toarray() == 0) & np.isin(np.arange(scores.shape[1]), request.items)
    if request.candidates is not None:
        allowed &= request.candidates.toarray() > 0
    scores = np.where(allowed, scores, -np.inf)[request.users]
    ranked = top_k(scorer, request)
    order = np.argsort(-scores, axis=1, kind="stable")[:, : ranked.items.shape[1]]
    best = np.take_along_axis(scores, order, axis=1)
    assert ranked.items.shape[1] == max(1, min(request.k, len(request.items)))
    np.testing.assert_array_equal(ranked.items, np.where(best > -np.inf, order, -1))
    np.testing.assert_array_equal(ranked.scores, best)


def some_request(random, shape, k):
    def pairs(shares):
        return csr_array((random.random(shape) < random.choice(shares, (shape[0], 1))).astype(np.float32))

    users = random.permutation(shape[0])[: random.integers(1, shape[0] + 1)].astype(np.int32)
    pool = np.flatnonzero(random.random(shape[1]) < 0.85).astype(np.int32) if random.random() < 0.3 else None
    return Request(k, users, pairs([0, 0.02, 0.5, 0.999, 1]), pool, pairs([0, 0.3]) if random.random() < 0.2 else None)


VECTORS = {
    "normal": lambda random, shape: random.standard_normal(shape),
    "ties": lambda random, shape: random.integers(-1, 2, shape),
    "near ties": lambda random, shape: 1 + 1e-5 * random.standard_normal(shape),
    "negative": lambda random, shape: -random.random(shape),
    "long tail": lambda random, shape: random.standard_normal(shape) * random.lognormal(0, 1, (shape[0], 1)),
    "any size": lambda random, shape: random.standard_normal(shape) * 10 ** random.uniform(-30, 15, (shape[0], 1)),
    "denormal": lambda random, shape: 1e-22 * random.standard_normal(shape),
    "some zero": lambda random, shape: random.standard_normal(shape) * (random.random((shape[0], 1)) < 0.5),
    "zero": lambda _, shape: np.zeros(shape),
}
SEEDS = st.integers(0, 2**32)
KS = st.sampled_from([1, 3, 10, 100, 6000])


@pytest.mark.parametrize("kind", VECTORS)
@settings(max_examples=30)
@given(SEEDS, st.sampled_from(list(VECTORS)), st.sampled_from([1, 17, 300, 4097, 7000]), st.integers(1, 33), KS)
def test_factors(kind, seed, user_kind, n_items, width, k):
    random = np.random.default_rng(seed)
    users = VECTORS[random.choice([kind, user_kind, "normal"])](random, (11, width)).astype(np.float32)
    items = VECTORS[kind](random, (n_items, width)).astype(np.float32)
    assert_sorted_like(products(users, items), FactorScorer(users, items), some_request(random, (11, n_items), k))


@pytest.mark.parametrize("scorer", [as_table, Blocks])
@given(SEEDS, st.sampled_from(list(VECTORS)), st.sampled_from([1, 17, 4200]), KS)
def test_tables_and_blocks(scorer, seed, kind, n_items, k):
    random = np.random.default_rng(seed)
    scores = VECTORS[kind](random, (9, n_items)).astype(np.float32)
    scores[random.random(scores.shape) < random.choice([0, 0.5])] = -np.inf
    assert_sorted_like(scores, scorer(scores), some_request(random, scores.shape, k))


@pytest.mark.parametrize("kind", ["factors", "table", "blocks"])
def test_scales_prices_and_offsets_in_many_batches(kind):
    random = np.random.default_rng(0)
    users, items, left, right = (random.integers(-3, 4, (n, 5)).astype(np.float32) for n in (1100, 90) * 2)
    scores = products(users, items)
    base = {"factors": FactorScorer(users, items), "table": as_table(scores), "blocks": Blocks(scores)}[kind]
    user_scale, item_scale, price = (random.integers(1, 4, n) for n in (1100, 90, 90))
    scorer = adjusted(base, user_scale=user_scale, item_scale=item_scale, price=price, offset=FactorScorer(left, right))
    expected = user_scale[:, None] * item_scale * scores + price + left @ right.T
    assert_sorted_like(expected, scorer, Request.everyone(csr_array(random.random(scores.shape) < 0.1), 10))


def test_a_list_is_the_same_to_the_bit_alone_and_in_a_batch():
    random = np.random.default_rng(1)
    scorer = FactorScorer(random.standard_normal((600, 40)), 1 + 1e-6 * random.standard_normal((4500, 40)))
    seen = csr_array(scorer.shape, dtype=np.float32)
    everyone = top_k(scorer, Request.everyone(seen, 20))
    for user in (0, 3, 301, 599):
        alone = top_k(scorer, Request(20, np.array([user], np.int32), seen))
        assert alone.items[0].tolist() == everyone.items[user].tolist()
        assert alone.scores[0].tolist() == everyone.scores[user].tolist()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_score_that_is_no_number_is_never_ranked(bad):
    with pytest.raises(InputError, match="NaN or infinite"):
        top_k(Blocks(np.array([[1, bad]], np.float32)), Request.everyone(csr_array((1, 2)), 2))
    with pytest.raises(InputError, match="Row 2 of the item factors"):
        FactorScorer(np.ones((1, 1)), np.array([[1], [bad]]))


@pytest.mark.parametrize("sign", [1, -1])
def test_factors_whose_product_overflows_are_refused(sign):
    with pytest.raises(InputError, match="too large"):
        FactorScorer(np.full((1, 2), 1e20), np.full((3, 2), sign * 1e20))


@pytest.mark.parametrize("fails", [False, True])
def test_blas_has_one_thread_under_ours_and_gets_its_setting_back(fails):
    def blas_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    class Watching(Blocks):
        def block(self, users, items):
            during.update(blas_threads())
            return super().block(users, items)

    during, scorer = set(), Watching(np.full((300, 4), np.nan if fails else 1, np.float32))
    with threadpool_limits(3, "blas"):
        before = blas_threads()
        try:
            top_k(scorer, Request.everyone(csr_array((300, 4)), 2))
        except InputError:
            assert fails
        assert 3 in before
        assert (during, blas_threads()) == ({1}, before)


@pytest.mark.skipif(not os.path.exists("/proc/self/status"), reason="Reads the peak memory as Linux gives it.")
def test_a_hundred_thousand_users_and_items_need_little_memory(python):
    printed = python("""
import re, numpy as np
from scipy.sparse import csr_array
from evenhand.ranking.engine import Request, top_k
from evenhand.ranking.scorers import FactorScorer
users, items = np.random.default_rng(0).standard_normal((2, 100_000, 8), np.float32)
lists = top_k(FactorScorer(users, items), Request.everyone(csr_array((100_000, 100_000)), 10)).items
assert (lists[::5000] == np.argsort(-users[::5000].astype(float) @ items.T)[:, :10]).all()
print(re.search(r"VmHWM:\\s*(\\d+) kB", open("/proc/self/status").read())[1])
""")
    assert int(printed) < 700_000  # The matrix of scores would take 40 GB.
