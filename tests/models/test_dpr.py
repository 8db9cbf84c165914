import numpy as np
import pytest
import torch
from scipy.sparse import csr_array

import evenhand as eh
from evenhand.evaluation.evaluator import Evaluator
from evenhand.models.neural.dpr.network import Evidence, distance_from_normal
from evenhand.ranking.engine import top_k


def test_the_closed_form_divergence_is_that_of_the_dense_scores():
    users, items = (torch.tensor(np.random.default_rng(n).normal(0.3, size=(n, 4))) for n in (7, 20))
    scores = users @ items.T
    fitted = torch.distributions.Normal(scores.mean(1), scores.std(1, correction=0))
    expected = torch.distributions.kl_divergence(fitted, torch.distributions.Normal(0.0, 1.0)).mean()
    torch.testing.assert_close(distance_from_normal(users, items), expected)


def test_the_error_at_the_knots_is_the_adversarys_error_on_every_score():
    random = np.random.default_rng(0)
    scores = torch.tensor(random.normal(size=300), requires_grad=True)
    groups, weights = torch.tensor(random.random((300, 3)) < 0.4).double(), torch.tensor(random.random(300))

    def adversary(column):
        return (column * torch.tensor([1.0, -2, 0.5]) + 0.3).sigmoid()

    evidence = Evidence.of(scores, csr_array(groups.numpy()), weights)
    ours = evidence.error(adversary(evidence.knots))
    direct = weights @ (adversary(scores[:, None]) - groups).square().sum(1) / weights.sum()
    torch.testing.assert_close(ours, direct, rtol=1e-3, atol=0)
    gradients, expected = (torch.autograd.grad(error, scores)[0] for error in (ours, direct))
    assert (gradients - expected).norm() < 0.05 * expected.norm()


@pytest.mark.parametrize(("method", "sees_negatives"), [("DPRRSP", True), ("DPRREO", False)])
def test_only_rsp_shows_the_adversary_the_negatives(base, method, sees_negatives):
    network = getattr(eh, method)(bpr_epochs=1).network(base.data, torch.device("cpu"))
    _, items = next(network.examples.by_interaction(2))
    scores = torch.linspace(-2, 2, items.size).view(items.shape).requires_grad_()
    evidence = network.evidence(scores, items)
    evidence.error((evidence.knots * torch.tensor([1.0, -1])).sigmoid()).backward()
    assert scores.grad[:, 0].all()
    assert scores.grad[:, 1:].any() == sees_negatives


def test_each_item_group_weighs_the_same_whatever_its_size(base):
    network = eh.DPRRSP(bpr_epochs=1).network(base.data, torch.device("cpu"))
    warm = network.examples.warm
    np.testing.assert_allclose(np.bincount(base.data.item_groups.labels[warm], network.weights[warm]), 1, rtol=1e-5)


@pytest.mark.parametrize("method", ["DPRRSP", "DPRREO"])
def test_the_adversary_lowers_the_metric_that_it_aims_at(base, parts, method):
    evaluator, trainer = (
        Evaluator.of(base.data, base.data.known_pairs(parts.test, "the held-out pairs")),
        getattr(eh, method)(epochs=6),
    )
    backbone, fair = (
        evaluator.values(top_k(one.learn(base.data, None).scorer, evaluator.request))[trainer.aim]
        for one in (trainer.with_settings(fairness_weight=0, adversary_steps=1), trainer)
    )
    assert fair < 0.75 * backbone
