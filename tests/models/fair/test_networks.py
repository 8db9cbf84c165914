import numpy as np
import pytest

torch = pytest.importorskip("torch")

from evenhand.models.neural.fair import FAiR  # noqa: E402
from evenhand.models.neural.fair.discriminators import Discriminator, Evidence, scale_evidence  # noqa: E402
from evenhand.models.neural.fair.filters import Filter  # noqa: E402
from evenhand.models.neural.fair.predictor import Predictor  # noqa: E402


@pytest.fixture(autouse=True)
def _seeded():
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        yield


def scrambled(network):
    for parameter in network.parameters():
        parameter.normal_(0, 0.3)
    return network


@pytest.mark.parametrize("film", ["elementwise", "matrix", "none"])
def test_a_residual_filter_starts_as_the_identity(film):
    inputs = torch.randn(5, 6)
    assert torch.equal(Filter(FAiR(film=film), 6)(inputs), inputs)


def test_matrix_film_is_equations_13_and_14():
    network, inputs = scrambled(Filter(FAiR(film="matrix", filter_layers=2, film_width=3), 6)), torch.randn(4, 6)
    film, (first, second) = network.film, network.layers
    for x, found in zip(inputs, network(inputs), strict=True):
        alpha = torch.eye(6) + torch.einsum("r,rij->ij", film.hidden(x).tanh(), film.matrices.weight.view(3, 6, 6))
        beta = film.shift(x)
        hidden = torch.nn.functional.leaky_relu((first.weight @ alpha) @ x + (first.bias + beta), 0.2)
        torch.testing.assert_close(found, x + (second.weight @ alpha) @ hidden + (second.bias + beta))


def test_elementwise_film_scales_and_shifts_each_unit():
    network, inputs = scrambled(Filter(FAiR(filter_layers=1), 6)), torch.randn(4, 6)
    made = network.film[0](inputs)
    torch.testing.assert_close(network(inputs), inputs + network.layers[0](inputs) * (1 + made[:, :6]) + made[:, 6:])


@pytest.mark.parametrize(("kind", "film"), [("dot", False), ("mlp", False), ("mlp", True), ("mlp+dot", True)])
def test_the_served_scores_are_the_trained_networks(kind, film):
    predictor = scrambled(Predictor(FAiR(predictor=kind, predictor_film=film, predictor_widths=(7, 3)), 4, 0.5))
    users, items, rows = torch.randn(5, 4), torch.randn(5, 4), torch.arange(5)
    of_pairs, of_grid = predictor(users, items, (rows, rows.flip(0)), (rows, rows))
    scorer, codes = predictor.scorer(users.numpy(), items.numpy()), np.arange(5, dtype=np.int32)
    np.testing.assert_allclose(scorer.block(codes, codes), of_grid, atol=1e-5)
    np.testing.assert_allclose(scorer.pairs(codes, codes[::-1].copy()), of_pairs, atol=1e-5)


@pytest.mark.parametrize("loss", ["minimax", "flipped"])
def test_the_generators_loss_for_three_groups(loss):
    evaluator = Discriminator(FAiR(generator_loss=loss), 4, 3, strength=1, noise=0)
    evidence = Evidence(torch.randn(6, 4), torch.tensor([0, 1, 2, 2, 1, 0]), 6)
    right = evaluator(evidence.samples).softmax(1)[torch.arange(6), evidence.labels]
    torch.testing.assert_close(evaluator.own_loss(evidence), -right.log().mean())
    expected = right.log().mean() if loss == "minimax" else -(1 - right).log().mean()
    torch.testing.assert_close(evaluator.generators_loss(evidence), expected)


def test_the_pooled_reference_mixes_users_and_keeps_items():
    scores = torch.arange(20.0)[:, None] + 100 * torch.arange(30.0)
    evidence = scale_evidence(scores, None)
    theirs, reference = evidence.samples.split(20)
    assert evidence.labels.tolist() == [0] * 20 + [1] * 20
    source = (reference[:, None] - theirs).abs().argmin(1)
    torch.testing.assert_close(reference, theirs.gather(0, source))
    assert all(len(row.unique()) > 5 for row in source)
