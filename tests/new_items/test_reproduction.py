import json

import numpy as np
import polars as pl
import pytest

from evenhand.experiments.reproductions.new_items.study import REPAIRS, reproduce_new_items


@pytest.fixture(scope="module")
def published_files(market, cold, linear, tmp_path_factory):
    """The marketplace, in the layouts of the authors' repository and of CiteULike-a."""
    data = tmp_path_factory.mktemp("data")
    for folder in ("ml1m", "citeulike-a"):
        (data / folder).mkdir()
    for name, part in (("train", cold.train), ("cold_vali", cold.valid), ("cold_test", cold.test)):
        part.select(uid="user", iid="item").write_csv(data / "ml1m" / f"{name}_df.csv")
    users = np.zeros((len(market.users), linear.scorer.user_factors.shape[1]), np.float32)
    users[linear.data.users.labels] = linear.scorer.user_factors
    np.save(data / "ml1m" / "U_emb_Heater.npy", users)
    np.save(data / "ml1m" / "I_emb_Heater.npy", linear.scorer.item_factors)
    histories = market.interactions.group_by("user").agg(pl.col("item")).sort("user")["item"].to_list()
    for name, lines in (("users.dat", histories), ("item-tag.dat", market.shelves[:1].T.tolist())):
        (data / "citeulike-a" / name).write_text("".join(f"{len(ids)} {' '.join(map(str, ids))}\n" for ids in lines))
    return data


def test_the_command_writes_both_tables_and_the_curves(cli, published_files, pool, tmp_path):
    done = cli(
        *("reproduce", "new-items", "--data", published_files, "--out", tmp_path, "--dataset", "authors"),
        *("--model", "heater", "--repair", "noise,scale,gen,balance"),
    )
    assert done.status == 0, done.err
    rows = json.loads((tmp_path / "results.json").read_text())["findings"]["authors"]["rows"]
    assert [row["repair"] or row["base"] for row in rows] == ["heater", *REPAIRS, "optimal", "random"]
    for row in rows:
        assert len(row["mdg"]) == len(pool)
        assert np.mean(row["mdg"][: len(pool) // 5]) == pytest.approx(row["metrics"]["mdg_min20"], abs=1e-5)
    assert "(0.5206)" in done.out
    assert "heater, repaired" in (tmp_path / "report.html").read_text()


def test_our_own_models_run_on_citeulikes_files(published_files):
    study = reproduce_new_items(published_files, datasets=["citeulike-a"], models=["content-knn"], repairs=[])
    knn, optimal, random = (row.metrics["ndcg"] for row in study.findings["citeulike-a"].rows)
    assert optimal == pytest.approx(1)
    assert knn > 1.3 * random


@pytest.mark.parametrize(
    ("options", "message"), [([], "ml1m-cold/plots.parquet"), (["--model", "als"], "Choose from: heater")]
)
def test_what_is_missing_is_named_before_any_work(cli, published_files, tmp_path, options, message):
    done = cli("reproduce", "new-items", "--data", published_files, "--out", tmp_path / "out", *options)
    assert (done.status, message in done.err, (tmp_path / "out").exists()) == (2, True, False)


def test_scale_and_gen_reach_the_talks_rows_on_heater(shared_data):
    study = reproduce_new_items(shared_data, datasets=["authors"], models=["heater"], repairs=["scale", "gen"])
    base, *repaired = study.findings["authors"].rows[:3]
    assert base.metrics == pytest.approx(base.published, abs=1e-4)
    for row in repaired:
        assert row.metrics["ndcg"] >= row.published["ndcg"] - 0.005
        assert all(row.metrics[name] >= 0.85 * row.published[name] for name in ("mdg_min10", "mdg_min20"))
