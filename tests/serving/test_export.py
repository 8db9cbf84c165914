import faiss
import numpy as np
import polars as pl
import pytest

import evenhand as eh
from evenhand import registry


def read(folder, name):
    return pl.read_parquet(folder / f"{name}.parquet")


def matrix(column):
    return np.array(column.to_list(), np.float32)


def dense(model):
    return model.scorer.block(*(np.arange(count, dtype=np.int32) for count in model.data.shape))


def adjusted(folder, scores):
    users, items = read(folder, "user_adjustments"), read(folder, "item_adjustments")
    scores = users["scale"].to_numpy()[:, None] * items["scale"].to_numpy() * scores + items["price"].to_numpy()
    return scores + (matrix(users["offset"]) @ matrix(items["offset"]).T if "offset" in users else 0)


def repair(name, model):
    return registry.method_class(name)(strength=0.6).fit(model)


@pytest.mark.parametrize("name", ["balance", "head-penalty", "magnitude", "scale", "gen"])
def test_a_flat_index_serves_the_repaired_lists(name, base, parts, cli, tmp_path):
    fair = repair(name, base)
    fair.save(tmp_path / "model")
    assert cli("export", tmp_path / "model", "--out", tmp_path / "out").status == 0
    users, items = read(tmp_path / "out", "user_factors"), read(tmp_path / "out", "item_factors")
    index = faiss.IndexFlatIP(len(items["factors"][0]))
    index.add(matrix(items["factors"]))
    scores, rows = index.search(matrix(users["factors"]), len(items))
    found = pl.DataFrame(
        {"user": users["user"].gather(np.arange(rows.size) // len(items)), "item": items["item"].gather(rows.ravel())}
    ).with_columns(score=scores.ravel())
    found = found.join(parts.train, ["user", "item"], "anti", maintain_order="left")
    found, ours = found.group_by("user", maintain_order=True).head(10), fair.recommend()
    assert (found["item"] == ours["item"]).mean() >= 0.999
    np.testing.assert_allclose(found["score"], ours["score"], atol=1e-5)


@pytest.mark.parametrize(
    "names", [[], ["balance"], ["head-penalty", "magnitude"], ["head-penalty", "balance", "magnitude"]]
)
def test_the_tables_turn_base_scores_into_repaired_ones(names, base, tmp_path):
    model = base
    for name in names:
        model = repair(name, model)
    model.export(tmp_path)
    np.testing.assert_allclose(adjusted(tmp_path, dense(base)), dense(model), atol=1e-5)


def test_a_graph_index_finds_more_of_the_lists_in_the_exported_coordinates(shared_data, tmp_path):
    folder = shared_data / "yardstick" / "amazon-grocery"
    factors = {f"{side}_factors": folder / f"{side}_factors.parquet" for side in ("user", "item")}
    fair = eh.Balance(strength=0.3).fit(eh.import_model(train=folder / "train.parquet", **factors))
    fair.export(tmp_path)
    users, items = fair.scorer.vectors
    best = np.argsort(-users[::30] @ items.T)[:, :10]

    def share_found(users, items):
        index = faiss.IndexHNSWFlat(items.shape[1], 32, faiss.METRIC_INNER_PRODUCT)
        index.add(items)
        found = index.search(users[::30].copy(), 10, params=faiss.SearchParametersHNSW(efSearch=64))[1]
        return (best[:, :, None] == found[:, None]).any(axis=2).mean()

    exported = (matrix(read(tmp_path, f"{side}_factors")["factors"]) for side in ("user", "item"))
    assert share_found(*exported) > max(0.85, share_found(users, items) + 0.05)


def test_users_who_are_all_alike_export_the_same_scores(parts, tmp_path):
    fair = repair("head-penalty", eh.Popular().fit(parts.train))
    fair.export(tmp_path)
    users, items = (matrix(read(tmp_path, f"{side}_factors")["factors"]) for side in ("user", "item"))
    np.testing.assert_allclose(users @ items.T, dense(fair), atol=1e-4)


def test_imported_scores_export_the_tables_alone(base, parts, tmp_path, caplog):
    imported = eh.import_model(train=parts.train, scores=base.recommend(k=60))
    with pytest.raises(eh.InputError, match="imported as scores"):
        imported.export(tmp_path / "plain")
    fair = repair("head-penalty", imported)
    assert [path.name for path in fair.export(tmp_path)] == ["user_adjustments.parquet", "item_adjustments.parquet"]
    assert "imported as scores" in caplog.text
    np.testing.assert_allclose(adjusted(tmp_path, dense(imported)), dense(fair), atol=1e-5)


@pytest.mark.parametrize(("name", "reason"), [("dpp", "picks the items of a list together"), ("noise", "dot product")])
def test_a_model_that_cannot_be_exported_says_why(name, reason, base, cli, tmp_path):
    repair(name, base).save(tmp_path / "model")
    status, _, error = cli("export", tmp_path / "model", "--out", tmp_path / "out")
    assert (status, name in error, reason in error) == (2, True, True)
    assert not (tmp_path / "out").exists()


def test_an_export_replaces_an_earlier_one_and_never_mixes_with_it(base, tmp_path):
    base.export(tmp_path)
    repair("head-penalty", base).export(tmp_path)
    assert read(tmp_path, "item_adjustments")["price"].min() < 0
    before = (tmp_path / "item_factors.parquet").read_bytes()
    with pytest.raises(eh.InputError, match="from another model"):
        repair("scale", base).export(tmp_path)
    assert (tmp_path / "item_factors.parquet").read_bytes() == before
