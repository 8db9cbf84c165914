"""What the warm neural models share, against PyTorch's own operations."""

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import evenhand as eh
from evenhand.data.dataset import Dataset
from evenhand.data.pairs import column_counts, keep_pairs, pair_matrix, positions
from evenhand.models.neural.training.dots import dots, take
from evenhand.models.neural.training.examples import Examples
from evenhand.models.neural.training.flat_sample import flat_sample
from evenhand.models.neural.training.optimiser import Optimiser, Table


@given(st.integers(0, 2**16), st.integers(1, 9), st.integers(1, 4))
def test_dots_and_their_gradients_are_those_of_gathered_rows(seed, n_rows, n_columns):
    random = np.random.default_rng(seed)
    left, right = (torch.tensor(random.normal(size=(n, 3)), requires_grad=True) for n in (4, 5))
    rows, columns = random.integers(4, size=(n_rows, 1)), random.integers(5, size=(n_rows, n_columns))
    results = []
    for products in (dots(left, right, rows, columns), (left[rows] * right[columns]).sum(-1)):
        first = torch.autograd.grad(products.sin().sum(), [left, right], create_graph=True)
        second = torch.autograd.grad(sum(slope.square().sum() for slope in first), [left, right])
        results.append([products, *first, *second])
    torch.testing.assert_close(*results)


def test_adam_follows_sparse_adam_on_tables_and_adam_on_weights():
    random = np.random.default_rng(0)
    start = torch.tensor(random.normal(size=(30, 4)))
    table, weights = Table(start.clone()), torch.ones(4, dtype=torch.float64, requires_grad=True)
    embedding = torch.nn.Embedding.from_pretrained(start.clone(), freeze=False, sparse=True)
    their_weights = weights.detach().clone().requires_grad_()
    ours = Optimiser(0.1, [weights])
    theirs = torch.optim.SparseAdam([embedding.weight], 0.1, eps=1e-12), torch.optim.Adam([their_weights], 0.1)
    for _ in range(8):
        codes = random.integers(20, size=(6, 2))
        rows = ours.gather(table, codes)
        ours.descend((take(rows.vectors, rows.places) @ weights).square().sum())
        (embedding(torch.tensor(codes)) @ their_weights).square().sum().backward()
        for optimiser in theirs:
            optimiser.step()
            optimiser.zero_grad()
    torch.testing.assert_close([table.vectors, weights], [embedding.weight, their_weights], atol=1e-6, rtol=0)
    assert torch.equal(table.vectors[20:], start[20:])


def test_the_penalty_counts_a_vector_each_time_it_is_used():
    rows = Optimiser(0.1).gather(Table(torch.tensor([[1.0], [2.0], [9.0]])), np.array([[0, 1], [1, 1]]))
    assert rows.penalty().item() == pytest.approx((1 + 4 + 4 + 4) / 2 / 2)


@pytest.fixture(scope="module")
def uneven():
    """User 0 has 40 items, users 1 to 10 have two each, user 11 has them all, and nobody has item 99."""
    pairs = [(0, i) for i in range(40)] + [(u, 2 * u + 28 + n) for u in range(1, 11) for n in (0, 1)]
    train = pl.DataFrame(pairs + [(11, i) for i in range(50)], ["user", "item"], orient="row")
    return Dataset.read(train, more_items=[pl.Series([99])])


@pytest.mark.parametrize(("draw", "heavy_share"), [("by_interaction", 40 / 60), ("by_user", 1 / 11)])
def test_examples_pair_a_users_own_items_with_unseen_ones(uneven, draw, heavy_share):
    examples = Examples(uneven, eh.LightGCN())
    batches = [batch for _ in range(40) for batch in getattr(examples, draw)(3)]
    users, items = (np.concatenate(side).astype(np.int32) for side in zip(*batches, strict=True))
    seen = positions(uneven.train, users.repeat(4), items.ravel()).reshape(-1, 4) >= 0
    assert (seen == [True, False, False, False]).all()
    assert (items.min(), items.max(), users.max()) == (0, 49, 10)
    assert np.mean(users == 0) == pytest.approx(heavy_share, abs=0.02)
    assert len(batches) == 40 * 10


def test_a_flat_sample_draws_rare_and_popular_items_alike():
    items = np.repeat([0, 1], [20_000, 2_000])
    pairs = pair_matrix(np.arange(len(items)), items, (len(items), 2))
    drawn = column_counts(keep_pairs(pairs, flat_sample(pairs, 0.02, np.random.default_rng(0))))
    assert drawn.sum() == 440
    assert drawn[0] == pytest.approx(drawn[1], rel=0.25)
