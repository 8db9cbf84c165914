import numpy as np
import pytest
from scipy.sparse import csr_array

from evenhand.io import storage
from evenhand.ranking.engine import Request, top_k
from evenhand.ranking.mlp import MlpScorer
from evenhand.ranking.scorers import FactorScorer

USERS, ITEMS = np.arange(30, dtype=np.int32), np.arange(90, dtype=np.int32)


def random_scorer(extras):
    rng = np.random.default_rng(0)

    def draw(*shape):
        return rng.normal(size=shape).astype(np.float32)

    more = {"slope": 0.2, "dot": FactorScorer(draw(30, 3), draw(90, 3)), "film": (draw(30, 26), draw(90, 26))}
    return MlpScorer(draw(30, 8), draw(90, 8), (draw(8, 5), draw(5, 1)), (draw(5), draw(1)), **(more if extras else {}))


def by_hand(scorer, user, item):
    hidden = scorer.user_part[user].astype(float) + scorer.item_part[item]
    for units, weights, bias in zip((slice(0, 8), slice(8, 13)), scorer.weights, scorer.biases, strict=True):
        if scorer.film:
            scale, shift = np.split(scorer.film[0][user] + scorer.film[1][item], 2)
            hidden = hidden * scale[units] + shift[units]
        hidden = np.where(hidden > 0, hidden, scorer.slope * hidden) @ weights + bias
    return hidden[0] + (scorer.dot.user_factors[user] @ scorer.dot.item_factors[item] if scorer.dot else 0)


@pytest.mark.parametrize("extras", [False, True])
def test_blocks_and_pairs_equal_a_plain_forward_pass(extras):
    scorer = random_scorer(extras)
    expected = np.array([[by_hand(scorer, user, item) for item in ITEMS] for user in USERS])
    np.testing.assert_allclose(scorer.block(USERS, ITEMS), expected, rtol=1e-4, atol=1e-4)
    pairs = scorer.pairs(np.repeat(USERS, 90), np.tile(ITEMS, 30))
    np.testing.assert_allclose(pairs, expected.ravel(), rtol=1e-4, atol=1e-4)


def test_a_list_is_the_same_alone_in_a_batch_and_after_storage(tmp_path):
    scorer, seen = random_scorer(True), csr_array((30, 90), dtype=np.float32)
    storage.save(scorer, tmp_path / "scorer", [])
    together = top_k(scorer, Request.everyone(seen, 10))
    alone = top_k(storage.load(tmp_path / "scorer"), Request(10, USERS[7:8], seen))
    assert alone.items[0].tolist() == together.items[7].tolist()
    assert alone.scores[0].tolist() == together.scores[7].tolist()
