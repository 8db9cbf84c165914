from itertools import permutations

import numpy as np
import pytest
import torch

import evenhand as eh
from evenhand.models.neural.fultr.network import disparities, exposure_prices
from evenhand.models.neural.fultr.plackett_luce import policy_gradient

ATTENTION = 1 / np.arange(1.0, 5)


def test_the_policy_gradient_is_that_of_the_reward_summed_over_every_ranking():
    scores = torch.tensor([0.3, -1.0, 1.2, 0.0], requires_grad=True)
    merit, prices = np.array([1.0, 1, 0, 0]), np.array([0.5, -0.4, 0.2, 0])
    reward, exposure = 0, np.zeros(4)
    for order in map(list, permutations(range(4))):
        chance = torch.stack([scores[order[rank:]].softmax(0)[0] for rank in range(4)]).prod()
        reward += chance * (merit[order] @ (1 / np.log2(np.arange(2, 6))) - prices[order] @ ATTENTION)
        exposure[order] += chance.item() * ATTENTION
    reward.backward()
    queries = [np.tile(row, (100_000, 1)) for row in (scores.detach().numpy(), merit, prices)]
    # With only two samples a query, a baseline that included the sample itself would halve the gradient.
    delays = np.random.default_rng(0).standard_exponential((100_000, 2, 4), np.float32)
    gradients, exposures, _ = policy_gradient(*queries, ATTENTION, delays)
    np.testing.assert_allclose(gradients.mean(0), scores.grad, atol=0.002)
    np.testing.assert_allclose(exposures.mean(0), exposure, atol=0.003)


def test_extreme_scores_and_tied_draws_still_give_a_whole_ranking():
    scores, ones = np.array([[1e4, -1e4, 0, 0]], np.float32), np.ones((1, 4))
    gradients, exposure, _ = policy_gradient(scores, ones, ones, ATTENTION, np.ones((1, 2, 4), np.float32))
    assert np.isfinite(gradients).all()
    np.testing.assert_allclose(exposure[0], ATTENTION)


def test_two_groups_have_the_published_disparity_and_its_slope():
    groups, merit = np.array([[0, 1, 1, -1]]), np.array([[1.0, 1, 1, 1]])
    xi = 2 * 1 - 1 * (1 / 2 + 1 / 3)  # M1 X0 − M0 X1
    found = disparities(groups, merit, ATTENTION[None], 2)
    np.testing.assert_allclose(found, [xi, -xi])
    np.testing.assert_allclose(exposure_prices(groups, merit, found), [[xi * 2, -xi, -xi, 0]])


def test_opposite_queries_cancel_and_a_query_of_one_group_counts_nothing():
    groups = np.array([[0, 0, 1, 1], [1, 1, 0, 0], [0, 0, 0, 0]])
    exposure = np.tile(ATTENTION, (3, 1))
    assert disparities(groups[:1], np.ones((1, 4)), exposure[:1], 2)[0] > 1
    np.testing.assert_allclose(disparities(groups, np.ones((3, 4)), exposure, 2), 0, atol=1e-12)


def test_fairness_closes_the_disparity_and_shows_the_head_less(base):
    backbone, fair = (eh.FULTR(fairness_weight=weight).learn(base.data, None) for weight in (0, 1))
    disparity = [np.mean([row["disparity"] for row in model.history[-5:]]) for model in (backbone, fair)]
    head = base.data.items.take(np.flatnonzero(base.data.item_groups.labels == 0)).to_list()
    shares = [model.recommend()["item"].is_in(head).mean() for model in (backbone, fair)]
    assert disparity[1] == pytest.approx(0, abs=disparity[0] / 2)
    assert shares[1] < shares[0]
