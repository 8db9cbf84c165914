import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.sparse import csr_array

from evenhand.models.neural.training import NegativeSampler, shuffled_batches


@settings(derandomize=True, deadline=None, max_examples=60)
@given(arrays(bool, (4, 7)), st.none() | st.sets(st.integers(0, 6)))
def test_draws_are_exactly_the_unseen_items_of_the_pool(seen, pool):
    codes = None if pool is None else np.array(sorted(pool), np.int32)
    sampler = NegativeSampler(csr_array(seen.astype(np.float32)), codes)
    for user, row in enumerate(sampler.draw(np.arange(4), 200, np.random.default_rng(0))):
        unseen = {item for item in (range(7) if pool is None else pool) if not seen[user, item]}
        assert set(row) == (unseen or {-1})


def test_draws_are_uniform():
    sampler = NegativeSampler(csr_array(np.array([[1, 1, 0, 1, 0, 0, 1, 0]], np.float32)))
    shares = np.bincount(sampler.draw(np.arange(1), 40_000, np.random.default_rng(0))[0]) / 40_000
    np.testing.assert_allclose(shares, [0, 0, 0.25, 0, 0.25, 0.25, 0, 0.25], atol=0.01)


def test_batches_cover_everything_once_and_none_is_tiny():
    batches = shuffled_batches(21, 10, np.random.default_rng(0))
    assert sorted(np.concatenate(batches)) == list(range(21))
    assert [len(batch) for batch in batches] == [7, 7, 7]
