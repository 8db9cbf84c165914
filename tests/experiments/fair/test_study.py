import json
import sys
from statistics import stdev

import numpy as np
import polars as pl
import pytest

import evenhand as eh
from evenhand import registry
from evenhand.experiments.reproductions.fair import parts as study_parts
from evenhand.experiments.reproductions.fair.corpora import CORPORA
from evenhand.experiments.reproductions.fair.experiment import Experiment
from evenhand.models.baselines.simple import Popular

pytest.importorskip("torch")


class Broken(Popular):
    name = "broken"

    def learn(self, data, valid):
        raise RuntimeError("it broke")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    (folder / "amazon-grocery").mkdir()
    eh.marketplace(120, 120, 2500, seed=1).interactions.write_parquet(folder / "amazon-grocery/interactions.parquet")
    return folder


def compare(out, folder, **options):
    study = eh.reproduce_fair(out, folder, datasets=["amazon-grocery"], parts=["comparison"], **options)
    return study, {row.label: row for row in study.findings["amazon-grocery"]["comparison"].tables[0].rows}


def test_every_part_through_the_command_line(cli, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(study_parts, "LAMBDAS", (0.1,))
    options = ["--runs", 1, "--method", "als,fair,dpp", "--set", "epochs=1", "--set", "steps_per_epoch=1"]
    done = cli("reproduce", "fair", "--data", folder, "--dataset", "amazon-grocery", "--out", tmp_path, *options)
    assert done.status == 0, done.err
    results, page = json.loads((tmp_path / "results.json").read_text()), (tmp_path / "report.html").read_text()
    assert not results["failures"]
    for name in (
        "Table 2",
        "Fig. 2",
        "Fig. 4",
        "Table 3",
        "Figs. 6-7",
        "Table 4",
        "Fig. 8",
        "Fig. 9",
        "Table 5",
        "Fig. 10",
    ):
        assert name in page
    for part in ("comparison", "ablations", "regrouped", "sweep"):
        assert all(
            "whole_ndcg" in row["mean"] for row in results["findings"]["amazon-grocery"][part]["tables"][0]["rows"]
        )


def test_registered_methods_join_and_a_failure_loses_nothing_else(folder, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "added", sys.modules[__name__])
    monkeypatch.setattr(registry, "METHODS", {"broken": "added:Broken", "popular": "added:Popular"})
    study, rows = compare(tmp_path, folder, runs=2)
    assert {label: row.runs for label, row in rows.items()} == {"broken": 0, "popular": 2, "optimal": 2}
    assert all("it broke" in error for error in study.failures.values())
    assert rows["optimal"].mean["whole_ndcg"] == pytest.approx(1)


def test_a_study_resumes_and_averages_its_runs(folder, tmp_path, monkeypatch):
    each = [
        compare(tmp_path, folder, methods=["popular"], runs=1, seed=seed)[1]["popular"].mean["rsp"] for seed in (0, 1)
    ]
    monkeypatch.setattr(Experiment, "train", None)
    row = compare(tmp_path, folder, methods=["popular"], runs=2)[1]["popular"]
    assert (row.mean["rsp"], row.sd["rsp"]) == pytest.approx((np.mean(each), stdev(each)))


def test_other_settings_are_not_served_from_the_cache(folder, tmp_path):
    def ndcg(centring):
        settings = {"epochs": 1, "steps_per_epoch": 1, "centring": centring}
        return compare(tmp_path, folder, methods=["fair"], runs=1, settings=settings)[1]["fair"].mean["whole_ndcg"]

    assert ndcg(0) != ndcg(1)


def test_nobody_is_offered_themselves():
    ends = np.random.default_rng(0).integers(30, size=(2, 300))
    pairs = pl.DataFrame({"user": ends[0], "item": ends[1]}).filter(pl.col("user") != pl.col("item"))
    experiment = Experiment.of(CORPORA["wiki-vote"], pairs, None, 0)
    assert experiment.whole.shard.seen.diagonal().all()
    assert not experiment.sampled.shard.candidates.diagonal().any()


@pytest.mark.parametrize(
    ("option", "value"), [("--part", "table-9"), ("--method", "heater"), ("--dataset", "wiki-vote")]
)
def test_bad_choices_are_named(cli, folder, tmp_path, option, value):
    done = cli("reproduce", "fair", "--data", folder, "--out", tmp_path, option, value)
    assert done.status == 2
    assert value in done.err


def test_movielens_statistics_are_the_papers(shared_data, tmp_path):
    study = eh.reproduce_fair(tmp_path, shared_data, parts=["statistics"])
    (row,) = study.findings["ml-100k"]["statistics"].tables[0].rows
    assert row.mean == pytest.approx(row.published, abs=0.005)
