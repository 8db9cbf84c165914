import numpy as np
import polars as pl
import pytest
import torch
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

import evenhand as eh
from evenhand.data.dataset import Dataset


@pytest.fixture(scope="module")
def planted():
    """Two independent attributes, each of which decides half of what a user chooses."""
    random = np.random.default_rng(0)
    first, second = random.integers(2, size=(2, 400))
    items = np.hstack([random.integers(20, size=(400, 6)) + 20 * shelf[:, None] for shelf in (first, 2 + second)])
    train = pl.DataFrame({"user": np.arange(400).repeat(12), "item": items.ravel()}).unique()
    return Dataset.read(train, users=pl.DataFrame({"user": range(400), "first": first, "second": second}))


@pytest.mark.parametrize(("revealed", "hidden"), [("first", "second"), ("second", "first")])
def test_a_fresh_classifier_reads_only_the_attribute_whose_filter_is_off(planted, revealed, hidden):
    settings = {"attributes": ["first", "second"], "reveal": [revealed]}
    vectors = eh.CFC(**settings).learn(planted, None).scorer.user_factors
    auc = {
        name: cross_val_score(SVC(), vectors, planted.user_table[name].to_numpy(), scoring="roc_auc").mean()
        for name in (revealed, hidden)
    }
    assert auc[revealed] > 0.95
    assert auc[hidden] < 0.65


def test_one_network_has_a_filter_for_each_attribute_and_a_step_moves_only_those_it_uses(planted):
    network = eh.CFC(attributes="first, second").network(planted, torch.device("cpu"))
    before = {name: layers[0].weight.clone() for name, layers in network.filters.items()}
    network.step(*next(network.examples.by_user(1)), ["first"])
    assert not torch.equal(network.filters["first"][0].weight, before["first"])
    assert torch.equal(network.filters["second"][0].weight, before["second"])
    first, second, both = (
        network.filtered(network.users.vectors, names) for names in (["first"], ["second"], ["first", "second"])
    )
    assert not torch.allclose(first, second)
    torch.testing.assert_close(both, (first + second) / 2)


def test_the_model_does_not_carry_the_hidden_columns(planted):
    assert eh.CFC(attributes=["first"], epochs=1).learn(planted, None).data.user_table is None


def test_attributes_that_cannot_be_found_are_refused(planted, parts):
    with pytest.raises(eh.InputError, match="give `users`"):
        eh.CFC(attributes=["first"]).fit(parts.train)
    with pytest.raises(eh.InputError, match="third"):
        eh.CFC(attributes=["third"]).learn(planted, None)
    with pytest.raises(eh.InputError, match="not among its attributes"):
        eh.CFC(attributes=["first"], reveal=["second"]).learn(planted, None)
