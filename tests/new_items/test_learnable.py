from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

import evenhand as eh
from evenhand.ranking.adjusted import adjusted
from evenhand.ranking.scorers import FactorScorer, TableScorer
from evenhand.repairs.new_items.autoencoder import Autoencoder
from evenhand.repairs.new_items.generator import _NOISE, Generator
from evenhand.repairs.new_items.mmd import Grid
from evenhand.repairs.new_items.noise import NoisyScorer
from evenhand.repairs.new_items.scores import ScoreMatrix, score_matrix
from evenhand.repairs.new_items.space import ScoreSpace

L2 = 1e-3
LEARNABLE = [eh.Scale(), eh.Gen(epochs=30)]


def dense(scorer):
    return scorer.block(*(np.arange(size, dtype=np.int32) for size in scorer.shape))


def standardised(scores):
    return (scores - scores.mean(axis=1, keepdims=True)) / scores.std(axis=1, keepdims=True)


def exact_mmd(first, second):
    def mean_kernel(one, other):
        return torch.exp(-((one[:, None] - other) ** 2)).mean()

    return mean_kernel(first, first) - 2 * mean_kernel(first, second) + mean_kernel(second, second)


@pytest.fixture(scope="module")
def space(linear):
    return ScoreSpace.of(linear.scorer, linear.data.train, 100, np.random.default_rng(0))


@given(st.integers(0, 1000), st.lists(st.integers(1, 300), min_size=1, max_size=4), st.floats(0.05, 0.8))
def test_the_fast_mmd_agrees_with_the_exact_one_in_value_and_gradient(seed, sizes, spread):
    rng, starts = np.random.default_rng(seed), np.cumsum([0, *sizes])
    values = np.clip(rng.normal(0, spread, sum(sizes)), -3, 3).astype(np.float32)
    reference = rng.normal(0.3, 0.2, 200).astype(np.float32)
    grid = Grid(-3, 3)
    excess = grid.shares(values, starts) - grid.shares(reference)
    theirs, target = (torch.tensor(part, dtype=torch.float64, requires_grad=True) for part in (values, reference))
    exact = torch.stack([exact_mmd(sample, target) for sample in theirs.split(sizes)])
    exact.sum().backward()
    np.testing.assert_allclose((excess @ grid._kernel * excess).sum(axis=1), exact.detach(), atol=1.5e-3)
    weights = np.repeat(sizes, sizes)
    np.testing.assert_allclose(
        grid.gradient(excess, values, starts) * weights, theirs.grad.numpy() * weights, atol=3e-3
    )
    at_reference = grid.gradient(-excess.mean(axis=0, keepdims=True), reference)
    np.testing.assert_allclose(at_reference * 200, target.grad * 200 / len(sizes), atol=3e-3)


def test_the_generators_gradients_are_those_of_autograd():
    generator = Generator(0, np.random.default_rng(0))
    parameters = [part for layer in generator.layers for part in (layer.weights, layer.gain, layer.shift)]
    parameters += [generator.weights, generator.bias]
    mirrors, found = [torch.tensor(part.value, requires_grad=True) for part in parameters], {}
    for place, part in enumerate(parameters):
        part.step = lambda gradient, _, place=place: found.update({place: gradient})
    signal = torch.tensor(_NOISE)
    for weights, gain, shift in (mirrors[:3], mirrors[3:6]):
        signal = torch.batch_norm(signal @ weights, gain, shift, None, None, True, 0, 1e-3, False).relu()
    pull = np.random.default_rng(1).normal(size=len(signal)).astype(np.float32)
    ((signal @ mirrors[6] + mirrors[7]) @ torch.tensor(pull)).backward()
    generator.sample()
    generator.learn(pull, 0)
    for place, mirror in enumerate(mirrors):
        np.testing.assert_allclose(found[place], mirror.grad, atol=1e-4)


def test_the_generator_learns_a_skewed_distribution():
    generator, grid = Generator(0, np.random.default_rng(0)), Grid(-2, 3)
    target = np.random.default_rng(1).gamma(2, 0.25, 5000).astype(np.float32)
    for step in range(600):
        sample = generator.sample()
        generator.learn(grid.gradient(grid.shares(sample) - grid.shares(target), sample), 0.01 * (1 - step / 600))
    levels = [0.25, 0.5, 0.75, 0.9]
    np.testing.assert_allclose(np.quantile(generator.sample(), levels), np.quantile(target, levels), atol=0.05)


def dense_gradient(space, autoencoder, change, boosts, pull=0):
    """Of the loss as it is written down, on the whole matrix of scores."""
    inputs, change = torch.tensor(space.coordinates @ space.basis.T), torch.tensor(change, requires_grad=True)
    outputs = inputs + torch.tensor(autoencoder.codes) @ change.T
    weights = change[:, :-1] * torch.tensor(autoencoder.codes[:, :-1].std(axis=0) / space.coordinates.std(axis=0))
    penalty = L2 * inputs.square().sum(dim=1).mean() * weights.square().sum()
    distances = ((outputs - inputs - torch.tensor(boosts)).square().sum(dim=1) + penalty + 2.0**2).sqrt()
    (distances.mean() + (outputs * torch.tensor(pull)).sum()).backward()
    return change.grad.numpy()


def test_the_autoencoders_gradient_is_that_of_the_dense_loss(space):
    autoencoder, rng = Autoencoder(space, L2), np.random.default_rng(0)
    change = rng.normal(0, 0.05, autoencoder.no_change().shape).astype(np.float32)
    pull = space.at_pairs(rng.normal(0, 1e-3, space.trained.nnz).astype(np.float32))
    expected = dense_gradient(space, autoencoder, change, 0, pull.toarray())
    np.testing.assert_allclose(autoencoder.gradient(change, pull), expected, atol=1e-5)


def test_scale_targets_the_training_users_alone_and_reaches_the_least_loss(linear, space):
    warm = linear.data.item_counts > 0
    shifted, liked = standardised(dense(linear.scorer)[:, warm]), linear.data.train.toarray()[:, warm]
    shifted = (shifted - shifted.min()) * space.coordinates.std() * np.sqrt(space.coordinates.shape[1] / len(shifted))
    means = (shifted * liked).sum(axis=0) / liked.sum(axis=0)
    expected = (shifted * liked * ((means.max() / means) ** 4 - 1)).T
    boosts = space.at_pairs(eh.Scale().boosts(space))
    np.testing.assert_allclose(boosts.toarray(), expected, rtol=1e-3, atol=1e-3)
    autoencoder = Autoencoder(space, L2)
    before, after = (
        np.linalg.norm(dense_gradient(space, autoencoder, change, expected))
        for change in (autoencoder.no_change(), autoencoder.fitted(boosts))
    )
    assert after < 0.01 * before


def test_gen_draws_the_items_scores_for_their_own_users_together(space):
    autoencoder = Autoencoder(space, L2)
    before = space.item_means(space.trained.data)
    after = space.item_means(autoencoder.trained_scores(eh.Gen().trained(autoencoder, space, np.random.default_rng(0))))
    under = before < before.mean()
    assert after.std() < 0.9 * before.std()
    assert (after - before)[under].mean() > max((after - before)[~under].mean(), 0)


def test_a_table_with_gaps_is_read_as_its_blocks_are(linear):
    table = linear.data.train.copy()
    table.data = np.random.default_rng(0).normal(size=table.nnz).astype(np.float32)
    items, others = np.arange(0, 200, dtype=np.int32), np.arange(150, 300, dtype=np.int32)
    quick, plain = score_matrix(TableScorer(table), items), ScoreMatrix(TableScorer(table), items)
    probe, weights = (
        np.random.default_rng(1).normal(size=(size, 3)).astype(np.float32) for size in (200, table.shape[0])
    )
    for read in (
        lambda m: [m.mean, m.sd, m.floor],
        lambda m: m.times(probe),
        lambda m: m.transposed_times(weights, others),
    ):
        np.testing.assert_allclose(read(quick), read(plain), atol=1e-3)


@pytest.mark.parametrize("repair", LEARNABLE, ids=lambda repair: repair.name)
def test_factors_stay_factors_and_any_form_or_unit_of_the_scores_gives_the_same_repair(repair, linear):
    repaired = repair.fit(linear).scorer
    assert isinstance(repaired, FactorScorer)
    np.testing.assert_array_equal(repaired.item_factors, linear.scorer.item_factors)
    expected = standardised(dense(repaired))
    assert np.abs(expected - standardised(dense(linear.scorer))).mean() > 0.05
    users = linear.scorer.shape[0]
    for scorer in (
        adjusted(linear.scorer, user_scale=np.geomspace(1e-3, 1e3, users)),
        TableScorer(csr_array(dense(linear.scorer) + 5)),
        NoisyScorer(linear.scorer, np.zeros(users, np.float32), 0),
    ):
        found = standardised(dense(repair.fit(replace(linear, scorers=(scorer,))).scorer))
        assert np.abs(found - expected).mean() < 0.01


@pytest.mark.parametrize("repair", LEARNABLE, ids=lambda repair: repair.name)
def test_a_later_item_is_repaired_as_an_earlier_one_with_its_content_is(repair, market, cold, pool):
    model = repair.fit(eh.DeepMusic(hidden=0).fit(cold.train, items=market.items))
    twin = market.items.join(pool[0], on="item")
    later = dense(eh.update(model, items=twin.with_columns(item=9999)).scorer)
    np.testing.assert_allclose(later[:, :-1], dense(model.scorer), atol=1e-4)
    np.testing.assert_allclose(later[:, -1], later[:, twin["item"][0]], atol=1e-3)


@pytest.mark.parametrize("repair", LEARNABLE, ids=lambda repair: repair.name)
def test_scores_for_new_items_alone_are_refused(repair, linear, cold, pool):
    model = eh.import_model(train=cold.train, scores=linear.recommend(pool=pool).drop("rank"))
    with pytest.raises(eh.InputError, match="scores for its training items"):
        repair.fit(model)


def test_a_repair_that_does_not_help_says_so(linear, cold, pool, caplog):
    class Backwards(eh.Scale):
        def boosts(self, space):
            return -10 * super().boosts(space)

    Backwards().fit(linear, cold.valid, pool=pool, mdg_depth=30)
    assert "does not help here" in caplog.text


def test_noise_is_gaussian_in_each_users_unit_and_the_same_in_any_batch(linear):
    model, base = eh.Noise(strength=0.25).fit(linear), dense(linear.scorer)
    noise = (dense(model.scorer) - base) / base.std(axis=1, keepdims=True)
    assert (noise.mean(), noise.std(), (np.abs(noise) > 1).mean()) == pytest.approx((0, 0.5, 0.0455), abs=0.005)
    assert abs(np.corrcoef(noise[:, :-1].ravel(), noise[:, 1:].ravel())[0, 1]) < 0.01
    assert model.recommend(7).equals(model.recommend().filter(pl.col("user") == 7))
    assert not model.recommend().equals(eh.Noise(strength=0.25, seed=1).fit(linear).recommend())
