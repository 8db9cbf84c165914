from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from scipy.sparse import csr_array, random_array
from sklearn.linear_model import Ridge

import evenhand as eh
from evenhand.data.pairs import pair_matrix
from evenhand.models.content.ridge import ridge
from evenhand.models.neural.cold_start.trainer import TrainingSet
from evenhand.models.neural.dropoutnet.network import DropoutNetNetwork
from evenhand.models.neural.heater.network import HeaterNetwork
from evenhand.ranking.scorers import FactorScorer

SMALL = {"hidden": 32, "epochs": 4}
METHODS = {
    "knn": eh.ContentKNN(),
    "knn-nearest": eh.ContentKNN(neighbours=30),
    "linear": eh.DeepMusic(hidden=0),
    "deepmusic": eh.DeepMusic(**SMALL),
    "dropoutnet": eh.DropoutNet(**SMALL),
    "heater": eh.Heater(**SMALL),
}

TIES = 5e-3
"""More than the term that breaks ties moves a score."""


def scores(model):
    return model.scorer.block(*(np.arange(size, dtype=np.int32) for size in model.data.shape))


@pytest.fixture(scope="module", params=METHODS)
def early(request, market, cold, pool):
    """Trained before the test items were known."""
    return METHODS[request.param].fit(cold.train, cold.valid, items=market.items.join(pool, on="item", how="anti"))


@pytest.fixture(scope="module")
def examples(linear):
    return TrainingSet(
        linear.data, linear.trainer_state.content.encode(linear.data), linear.trainer_state.collaborative.scorer
    )


def test_a_saved_model_ranks_later_items_well_alone_and_mixed(early, market, cold, pool, tmp_path):
    early.save(tmp_path / "model")
    model = eh.update(eh.load(tmp_path / "model"), items=market.items.join(pool, on="item"))
    audit = eh.audit(model.recommend(pool=pool), train=cold.train, test=cold.test, pool=pool)
    assert audit["ndcg"] > 1.4 * audit.references["random"]["ndcg"]
    assert model.recommend(k=100).join(pool, on="item").height
    earlier = early.data.items.labels
    np.testing.assert_allclose(scores(model)[:, model.data.items.codes(earlier)], scores(early), atol=1e-4)


def test_an_item_without_content_is_the_average_training_item_and_that_is_said(early, caplog):
    model = eh.update(early, items=pl.DataFrame({"item": [9999], "tags": ["never|seen"]}))
    assert "such as 9999" in caplog.text
    found = scores(model)
    np.testing.assert_allclose(found[:, -1], found[:, model.data.item_counts > 0].mean(axis=1), atol=TIES)


def test_a_later_user_with_a_known_history_is_served_much_as_its_owner(early, cold):
    owner = cold.train["user"].mode().min()
    model = eh.update(early, interactions=cold.train.filter(user=owner).select("item", user=pl.lit(9999)))
    found = scores(model)
    assert np.corrcoef(found[-1], found[model.data.users.codes(pl.Series([owner]))[0]])[0, 1] > 0.9


@pytest.mark.parametrize("method", METHODS)
def test_a_model_without_content_is_refused(method, cold):
    with pytest.raises(eh.InputError, match="give an items table"):
        METHODS[method].fit(cold.train)


def test_loading_updating_and_repairing_need_no_torch(market, cold, python, tmp_path):
    METHODS["heater"].fit(cold.train, items=market.items).save(tmp_path / "model")
    code = """import sys, polars as pl, evenhand as eh
model = eh.update(eh.load(sys.argv[1]), items=pl.DataFrame({"item": [9999], "category": ["Toys"]}))
print(len(eh.Gen(epochs=2).fit(model).recommend(0, pool=[9999])), "torch" in sys.modules)"""
    assert python(code, tmp_path / "model").split() == ["1", "False"]


@pytest.mark.parametrize(("width", "density"), [(8, 1.0), (400, 0.05)])
@pytest.mark.parametrize("neighbours", [None, 5])
def test_knn_is_the_double_sum_of_cosines_whatever_an_items_length(width, density, neighbours):
    rng = np.random.default_rng(0)
    vectors = rng.random((40, width)) * (rng.random((40, width)) < density)
    seen = rng.random((60, 30)) < 0.3
    train = pl.DataFrame(dict(zip(("user", "item"), np.nonzero(seen), strict=True)))
    items = pl.DataFrame({"item": range(40), "v": vectors * rng.uniform(0.1, 10, (40, 1))})
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    cosines = unit[:30] @ unit.T
    if neighbours:
        cosines[cosines < np.sort(cosines, axis=0)[-neighbours]] = 0
    model = eh.ContentKNN(neighbours=neighbours).fit(train, items=items)
    np.testing.assert_allclose(scores(model), seen @ cosines, atol=TIES)
    lists = model.recommend(k=5)
    np.testing.assert_allclose(lists["score"], (seen @ cosines)[lists["user"], lists["item"]], atol=TIES)


def test_knn_on_many_terms_says_how_to_export_it_and_then_exports_the_same_scores(market, cold, tmp_path):
    items = market.items.select("item", tags=pl.format("a{}|b{}", pl.col("item") % 100, pl.col("item") % 71))
    sparse, vectors = (eh.ContentKNN(as_vectors=on).fit(cold.train, items=items) for on in (False, True))
    with pytest.raises(eh.InputError, match="as_vectors=true"):
        sparse.export(tmp_path)
    users, items = (np.array(pl.read_parquet(path)["factors"].to_list()) for path in vectors.export(tmp_path)[:2])
    assert items.shape[1] > 128
    np.testing.assert_allclose(users @ items.T, scores(sparse), atol=TIES)
    with pytest.raises(eh.InputError, match="leave out as_vectors"):
        eh.ContentKNN(as_vectors=True, neighbours=5)


@pytest.mark.parametrize("density", [0.1, 1.0])
def test_ridge_agrees_with_scikit_learn(density):
    rng = np.random.default_rng(0)
    content = csr_array(random_array((80, 30), density=density, rng=rng, dtype=np.float32))
    targets, weights = rng.normal(size=(80, 3)).astype(np.float32), rng.uniform(0.5, 2, 80).astype(np.float32)
    expected = Ridge(alpha=2).fit(content.toarray(), targets, weights).predict(content.toarray())
    coefficients, bias = ridge(content, targets, weights, 2)
    np.testing.assert_allclose(content @ coefficients + bias, expected, atol=0.03)


def test_deepmusic_recovers_linear_factors_and_leaves_the_others(examples):
    content = csr_array(np.random.default_rng(0).normal(size=(len(examples.warm), 6)).astype(np.float32))
    truth = content @ np.random.default_rng(1).normal(size=(6, examples.factors.user_factors.shape[1]))
    factors = FactorScorer(examples.factors.user_factors, np.where(examples.warm[:, None], truth, 99))
    planted = replace(examples, content=content, factors=factors)
    scorer = planted.scorer(eh.DeepMusic(hidden=0, penalty=0).mapped(planted).mapping)
    np.testing.assert_allclose(scorer.item_factors, truth, atol=0.1)
    np.testing.assert_array_equal(scorer.item_factors[examples.warm], factors.item_factors[examples.warm])
    np.testing.assert_array_equal(scorer.user_factors, factors.user_factors)


def test_deepmusic_learns_what_no_linear_map_can(examples):
    first, second = np.random.default_rng(0).integers(2, size=(2, len(examples.warm)))
    content = csr_array(np.column_stack([first, 1 - first, second, 1 - second]).astype(np.float32))
    truth = (first ^ second)[:, None]
    planted = replace(examples, content=content, factors=FactorScorer(examples.factors.user_factors[:, :1], truth))
    errors = [
        np.abs(planted.scorer(method.mapped(planted).mapping).item_factors - truth)[~examples.warm].mean()
        for method in (eh.DeepMusic(**SMALL, content_dropout=0), eh.DeepMusic(hidden=0))
    ]
    assert errors[0] < 0.1 < 0.4 < errors[1]


def stepped(kind, settings, examples):
    """A network, its losses on all the warm items, and what its item tower was given."""
    torch.manual_seed(0)
    network, given = kind(settings.with_settings(content_dropout=0), examples), []
    network.item.register_forward_pre_hook(lambda _, inputs: given.append(inputs[0]))
    return network, network.losses(examples.warm_items), given[0]


def relabelled(examples):
    """Other labels, among the same warm items and users."""
    users, items = examples.data.train.nonzero()
    train = pair_matrix(users, np.random.default_rng(0).permutation(items), examples.data.shape)
    return replace(examples, data=examples.data.with_pairs(train))


def test_dropoutnet_drops_whole_factor_vectors_and_never_reads_the_labels(examples):
    network, losses, given = stepped(DropoutNetNetwork, METHODS["dropoutnet"], examples)
    factors, content = network.inputs(examples.warm_items)
    theirs, their_content = given.split([factors.shape[1], content.shape[1]], dim=1)
    dropped = (theirs == 0).all(dim=1)
    assert 0.35 < dropped.float().mean() < 0.65
    assert torch.equal(theirs[~dropped], factors[~dropped])
    assert torch.equal(their_content, content)
    items, users = network.chosen.nonzero()
    np.testing.assert_allclose(network.chosen.data, examples.factors.pairs(users, items), atol=1e-6)
    assert stepped(DropoutNetNetwork, METHODS["dropoutnet"], relabelled(examples))[1] == losses


def test_heater_switches_whole_rows_between_factors_and_distinct_experts_and_reads_the_labels(examples):
    network, losses, given = stepped(HeaterNetwork, METHODS["heater"], examples)
    factors, content = network.inputs(examples.warm_items)
    from_factors, from_content = ((given == side).all(dim=1) for side in (factors, network.transformed(content)))
    assert (from_factors ^ from_content).all()
    assert 0.35 < from_content.float().mean() < 0.65
    first, second, *others = network.experts(content).split(factors.shape[1], dim=1)
    assert len(others) == 3
    assert not torch.allclose(first, second)
    assert stepped(HeaterNetwork, METHODS["heater"], relabelled(examples))[1]["loss"] != losses["loss"]


@pytest.mark.parametrize(("kind", "name"), [(DropoutNetNetwork, "dropoutnet"), (HeaterNetwork, "heater")])
def test_the_stored_mapping_is_the_network_and_ignores_a_new_items_factors(kind, name, examples):
    network = kind(METHODS[name].with_settings(epochs=1), examples)
    mapping = network.learned(torch.device("cpu")).mapping
    network.eval()
    factors, content = network.inputs(np.arange(len(examples.warm)))
    warm = torch.as_tensor(examples.warm[:, None])
    if name == "heater":
        inputs = torch.where(warm, factors, network.transformed(content))
    else:
        inputs = torch.cat([factors * warm, content], dim=1)
    spoiled = np.where(examples.warm[:, None], examples.factors.item_factors, np.float32(7))
    np.testing.assert_allclose(
        mapping.items(spoiled, examples.content, examples.warm), network.item(inputs).detach(), atol=1e-4
    )


@pytest.mark.parametrize("method", METHODS)
def test_the_smallest_data_trains(method):
    train = pl.DataFrame({"user": [0, 0, 1], "item": [0, 1, 2]})
    items = pl.DataFrame({"item": range(4), "kind": list("aaba")})
    assert METHODS[method].fit(train, items=items).recommend(pool=[3])["user"].to_list() == [0, 1]
