import numpy as np
import pytest
import torch

import evenhand as eh
from evenhand.data.pairs import pair_matrix
from evenhand.models.neural.lightgcn.network import Graph, Smoothing
from evenhand.models.neural.training import torch_session

CPU = torch.device("cpu")


def test_ncf_at_the_published_sizes_has_the_published_number_of_weights(base):
    network = eh.NCF(factors=8).network(base.data, CPU)
    weights = [network.users.vectors, network.items.vectors, *network.parameters()]
    assert sum(weight.numel() for weight in weights) == 40 * sum(base.data.shape) + 2761


@torch.no_grad()
def test_ncf_scores_as_the_paper_writes_it(base):
    with torch_session(eh.NCF()):
        network = eh.NCF(factors=8).network(base.data, CPU)
        for weight in (network.users.vectors, network.items.vectors, *network.parameters()):
            weight.data.normal_(std=0.5)
    users, items = np.random.default_rng(0).integers(200, size=(2, 50), dtype=np.int32)
    user_deep, user_product = network.users.vectors[users].split([32, 8], 1)
    item_deep, item_product = network.items.vectors[items].split([32, 8], 1)
    first = torch.hstack([network.from_user.weight, network.from_item.weight])
    hidden = (torch.hstack([user_deep, item_deep]) @ first.T + network.from_user.bias).relu()
    second, third, last = network.tower[::2]
    joined = torch.hstack([user_product * item_product, third(second(hidden).relu()).relu()])
    expected = joined @ torch.cat([network.product_weights, last.weight[0]]) + last.bias
    gather = network.optimiser.gather
    in_training = network(gather(network.users, users[:, None]), gather(network.items, items[:, None]))[:, 0]
    np.testing.assert_allclose(in_training, expected, atol=1e-4)
    np.testing.assert_allclose(network.scorer().pairs(users, items), expected, atol=1e-4)

    last.weight.zero_(), last.bias.zero_(), network.product_weights.fill_(1)
    np.testing.assert_allclose(network.scorer().pairs(users, items), (user_product * item_product).sum(1), atol=1e-5)


@pytest.mark.parametrize("typed", ["16,8", "[16, 8]", "16 8"])
def test_widths_are_read_as_they_are_typed(typed):
    assert eh.NCF(widths=typed).widths == eh.CFC(adversary_widths=typed).adversary_widths == (16, 8)


def test_ncf_refuses_an_input_that_two_embeddings_cannot_fill():
    with pytest.raises(eh.InputError, match="must be even"):
        eh.NCF(widths=[7, 4])


def test_lightgcn_on_one_user_with_two_items_and_an_isolated_item():
    user, first, second, isolated = vectors = torch.tensor([[1.0, 2], [3, 5], [7, 11], [13, 17]])
    final = Graph(pair_matrix(np.array([0, 0]), np.array([0, 1]), (1, 3)), 1, CPU).smoothed(vectors)
    torch.testing.assert_close(final[0], (user + (first + second) / 2**0.5) / 2)
    torch.testing.assert_close(final[3], isolated / 2)


@pytest.mark.parametrize("layers", [0, 1, 3])
def test_lightgcn_and_its_gradient_are_the_mean_of_powers_of_the_normalised_graph(layers):
    random = np.random.default_rng(layers)
    train = pair_matrix(random.integers(6, size=15), random.integers(8, size=15), (7, 9))
    edges = np.block([[np.zeros((7, 7)), train.toarray()], [train.toarray().T, np.zeros((9, 9))]])
    roots = np.sqrt(np.maximum(edges.sum(1), 1))
    mean = np.mean([np.linalg.matrix_power(edges / np.outer(roots, roots), n) for n in range(layers + 1)], axis=0)
    vectors = torch.tensor(random.normal(size=(16, 3)), dtype=torch.float32, requires_grad=True)
    finals = Smoothing.apply(vectors, Graph(train, layers, CPU)), torch.tensor(mean).float() @ vectors
    torch.testing.assert_close(*finals)
    torch.testing.assert_close(*(torch.autograd.grad(final.sin().sum(), vectors) for final in finals))
