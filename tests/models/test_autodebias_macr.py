import numpy as np
import polars as pl
import pytest
import torch

import evenhand as eh
from evenhand.data.pairs import column_counts, pair_matrix
from evenhand.models.neural.autodebias.network import AutoDebiasNetwork
from evenhand.models.neural.training import torch_session

CPU = torch.device("cpu")


def head_share(model):
    head = model.data.items.take(np.flatnonzero(model.data.item_groups.labels == 0)).to_list()
    return model.recommend()["item"].is_in(head).mean()


@pytest.fixture
def small():
    """A network in double precision with every weight at random, and its dense training matrix."""
    random = np.random.default_rng(0)
    train = pair_matrix(np.arange(14) % 5, np.arange(14) % 6, (5, 6))
    uniform = pair_matrix(np.arange(5), np.array([5, 0, 4, 1, 2]), (5, 6), np.array([1, -1, -1, 1, -1]))
    network = AutoDebiasNetwork(eh.AutoDebias(factors=2), train, uniform, CPU)
    for weight in (*network.factors, *network.logits, network.imputed):
        weight.data = torch.tensor(random.normal(size=weight.shape))
    return network, torch.tensor(train.toarray()).double(), torch.tensor(uniform.toarray()).double()


def dense_scores(users, items):
    return users[:, :-1] @ items[:, :-1].T + users[:, -1:] + items[:, -1]


def dense_loss(network, train):
    (of_user, of_item, if_observed), scores = network.logits, dense_scores(*network.factors)
    w1 = ((of_user[:, :1] + of_item[:, 0]) / 5).exp()
    w2 = ((of_user[:, 1:] + of_item[:, 1] + if_observed * train) / 5).exp()
    imputed = network.imputed.tanh()[train.long()]
    errors = train * w1 * (scores - 1).square() + network.imputation_weight * w2 * (scores - imputed).square()
    return errors.sum() + network.regularization / 2 * sum(side[:, :-1].square().sum() for side in network.factors)


def test_autodebias_sums_over_all_pairs_without_visiting_them(small):
    network, train, _ = small
    torch.testing.assert_close(network.training_loss(), dense_loss(network, train))


def test_autodebias_meta_gradient_matches_finite_differences_through_a_dense_trial_step(small):
    network, train, uniform = small

    def after_trial_step():
        gradients = torch.autograd.grad(dense_loss(network, train), network.factors)
        scores = dense_scores(*(side - 0.01 * slope for side, slope in zip(network.factors, gradients, strict=True)))
        return (scores - uniform)[uniform != 0].square().mean().item()

    weights = [*network.logits, network.imputed]
    gradients = torch.autograd.grad(network.uniform_loss([0.01] * 2, np.arange(5)), weights)
    for weight, slope in zip(weights, gradients, strict=True):
        for place in range(weight.numel()):
            before = after_trial_step()
            weight.data.view(-1)[place] += 1e-6
            assert (after_trial_step() - before) / 1e-6 == pytest.approx(
                slope.flatten()[place].item(), rel=1e-3, abs=1e-7
            )


def test_autodebias_follows_the_uniform_labels(base, tmp_path):
    random, data = np.random.default_rng(0), base.data
    users, items = random.integers(400, size=4000), random.choice(np.flatnonzero(data.item_counts), 4000)
    shown = pl.DataFrame({"user": data.users.take(users), "item": data.items.take(items)}).unique(maintain_order=True)
    even_shares = []
    for parity in (0, 1):
        path = tmp_path / f"{parity}.csv"
        shown.with_columns(rating=1 + 4 * (pl.col("item") % 2 == parity)).write_csv(path)
        even_shares.append(
            (eh.AutoDebias(uniform=path, epochs=12).learn(data, None).recommend()["item"] % 2 == 0).mean()
        )
    assert even_shares[0] > 0.75
    assert even_shares[1] < 0.25


@pytest.mark.parametrize(("ratings", "message"), [({}, "no rating column"), ({"rating": 5}, "both liked and")])
def test_autodebias_refuses_uniform_data_without_both_labels(base, parts, tmp_path, ratings, message):
    parts.test.select("user", "item", **ratings).write_csv(tmp_path / "uniform.csv")
    with pytest.raises(eh.InputError, match=message):
        eh.AutoDebias(uniform=tmp_path / "uniform.csv").learn(base.data, None)


def test_the_pseudo_uniform_set_is_named_and_its_positives_leave_the_training_data(base, caplog):
    train, uniform = eh.AutoDebias()._pseudo_uniform(base.data)
    assert "pseudo-uniform" in caplog.text
    assert (train + (uniform > 0) != base.data.train).nnz == 0
    assert base.data.train.multiply(uniform < 0).nnz == 0
    assert (uniform > 0).nnz == pytest.approx(0.05 * base.data.train.nnz, rel=0.1)
    assert ((column_counts(train) > 0) == (base.data.item_counts > 0)).all()


def test_autodebias_shows_the_head_less_than_its_backbone(shared_data):
    train = shared_data / "yardstick" / "ml-100k" / "train.parquet"
    backbone, fair = (head_share(eh.AutoDebias(meta_rate=rate).fit(train)) for rate in (0, 0.05))
    assert fair < backbone - 0.05


@pytest.fixture(scope="module")
def branches(base):
    with torch_session(eh.MACR()):
        network = eh.MACR().network(base.data, CPU)
        for _ in range(25):
            list(network.epoch())
    return network.branches()


@pytest.mark.parametrize("c", [0, 3])
def test_macr_scores_are_the_published_ones_less_each_users_mean(branches, c):
    users, items = np.arange(400, dtype=np.int32), np.flatnonzero(branches.warm).astype(np.int32)
    expected = (branches.match.block(users, items) - c) * branches.item_gates[items] * branches.user_gates[:, None]
    expected -= expected.mean(axis=1, keepdims=True)
    np.testing.assert_allclose(branches.scorer(c).block(users, items), expected, atol=1e-4)


def test_macr_learns_popularity_in_the_item_branch_and_a_huge_c_ranks_against_it(base, branches):
    items = np.flatnonzero(branches.warm).astype(np.int32)
    gates = branches.item_gates[items]
    assert np.corrcoef(gates, np.log(base.data.item_counts[items]))[0, 1] > 0.5
    scores = branches.scorer(1e7).block(np.arange(5, dtype=np.int32), items)
    assert (np.diff(gates[np.argsort(-scores)]) > -1e-5).all()


def test_macr_shows_the_head_less_than_its_factual_model(base):
    factual, fair = (head_share(eh.MACR(reference=value, epochs=25).learn(base.data, None)) for value in (0, None))
    assert fair < factual - 0.05
