import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import evenhand as eh
from evenhand.evaluation.intervals import Estimate
from evenhand.experiments.comparison.result import pooled
from evenhand.experiments.result_cache import digest
from evenhand.ranking.adjusted import adjusted

QUICK = {"seeds": 1, "strengths": []}


def als(**settings):
    return eh.ALS(**{"factors": 8, "regularization": 10, "alpha": 2, **settings})


@pytest.fixture(scope="module")
def result(parts):
    repairs = ["fairrec", "magnitude"]
    return eh.compare(parts, models=[als(), "random"], repairs=repairs, max_loss=0.1, seeds=2, strengths=[0.5, 1])


@pytest.fixture
def calls(monkeypatch):
    """The names of the methods that were fitted."""
    made = []
    for method, name in ((eh.ALS, "learn_folds"), (eh.FairRec, "learn_windows"), (eh.Magnitude, "learn_windows")):
        unpatched = getattr(method, name)

        def learn(self, *given, original=unpatched):
            made.append(self.name)
            return original(self, *given)

        monkeypatch.setattr(method, name, learn)
    return made


def test_the_figures_are_those_of_the_steps_done_by_hand(result, parts):
    def audit(model):
        lists = model.recommend(exclude=parts.valid)
        return eh.audit(lists, train=parts.train, exclude=parts.valid, test=parts.test, references=False)

    models = [als(seed=seed).fit(parts.train) for seed in (0, 1)]
    chosen = [eh.FairRec(max_loss=0.1).fit(model, parts.valid) for model in models]
    entry = result["als + fairrec"]
    assert entry.strength == np.mean([model.repair.strength for model in chosen]) > 0
    assert entry.test["gini"].value == pytest.approx(np.mean([audit(model)["gini"] for model in chosen]))
    losses = [1 - audit(eh.FairRec(strength=0.5).fit(model))["ndcg"] / audit(model)["ndcg"] for model in models]
    assert entry.curve[0.5]["loss"].low < entry.curve[0.5]["loss"].value == pytest.approx(np.mean(losses))


def test_the_fairest_method_is_not_the_best_when_it_is_over_the_budget(result):
    assert min(result.entries, key=lambda entry: entry.validation["gini"]).model == "random"
    assert result.status(result["random"]) == "over budget"
    within = [entry for entry in result.entries if entry.model == "als"]
    assert result.best is min(within, key=lambda entry: entry.validation["gini"])
    assert replace(result, metric="coverage").best is max(within, key=lambda entry: entry.validation["coverage"])


def test_test_data_has_no_say(result, parts):
    other = replace(parts, test=parts.test.with_columns(pl.col("item").reverse()))
    changed = eh.compare(other, models=als(), repairs=["fairrec", "magnitude"], max_loss=0.1, seeds=2, strengths=[])
    assert changed.best.name == result.best.name
    for entry in changed.entries:
        assert (entry.strength, entry.validation) == (result[entry.name].strength, result[entry.name].validation)
        assert entry.test["ndcg"].value < result[entry.name].test["ndcg"].value


def test_it_goes_on_after_an_interruption(parts, tmp_path, calls, monkeypatch):
    def job(**more):
        return eh.compare(parts, models=als(), repairs=["fairrec", "magnitude"], **QUICK, **more)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(eh.Magnitude, "prepare", interrupt)
        with pytest.raises(KeyboardInterrupt):
            job(out=tmp_path)
    calls.clear()
    resumed = job(out=tmp_path)
    assert calls == ["magnitude"]
    assert resumed.to_dict() == job().to_dict()
    for file in (tmp_path / "progress").glob("*/*"):
        file.write_bytes(file.read_bytes()[:-20])
    assert job(out=tmp_path).to_dict() == resumed.to_dict()


def test_nothing_is_reused_from_other_data_or_settings(parts, market, tmp_path, calls):
    def fitted(split=parts, **changes):
        calls.clear()
        eh.compare(split, **{"models": als(), "repairs": "magnitude", "out": tmp_path, **QUICK, **changes})
        return calls

    both = ["als", "magnitude"]
    assert fitted() == both
    assert fitted(metric="reo") == []
    for change in ({"max_loss": 0.2}, {"strengths": [1]}, {"repairs": eh.Magnitude(strength=0.1)}):
        assert fitted(**change) == ["magnitude"]
    by_seller = {"items": market.items, "item_group": "seller"}
    renamed = by_seller | {"items": market.items.with_columns(pl.col("seller").reverse())}
    for change in ({"k": 5}, {"seeds": [7]}, {"models": als(alpha=3)}, by_seller, renamed):
        assert fitted(**change) == both
    for part in ("train", "valid", "test"):
        assert fitted(replace(parts, **{part: getattr(parts, part)[1:]})) == both


def test_fitted_models_and_categories_are_told_apart_by_their_contents(base, parts, tmp_path):
    base.save(tmp_path / "model")
    assert digest(eh.load(tmp_path / "model")) == digest(eh.load(tmp_path / "model"))
    assert digest(base) != digest(
        replace(base, scorers=(adjusted(base.scorer, item_scale=np.full(base.data.shape[1], 2)),))
    )
    assert len({digest(pl.DataFrame({"a": pl.Series([text], dtype=pl.Categorical)})) for text in "xy"}) == 2
    result = eh.compare(parts, models=[tmp_path / "model", als()], repairs=[], **QUICK)
    assert [entry.name.count("factors=") for entry in result.entries] == [1, 1]
    assert "factors=16" in result.reference


def test_a_failure_loses_nothing_else_and_is_tried_again(parts, tmp_path, monkeypatch):
    def job():
        return eh.compare(parts, models=["popular", als()], repairs=["fairrec", "magnitude"], out=tmp_path, **QUICK)

    def fail(*_):
        raise RuntimeError("<b>broken</b>")

    with monkeypatch.context() as patch:
        patch.setattr(eh.Popular, "learn", fail)
        patch.setattr(eh.FairRec, "prepare", fail)
        result = job()
        assert [entry.name for entry in result.entries if not entry.error] == ["als", "als + magnitude"]
        assert result.reference == result.best.model == "als"
        assert "RuntimeError: &lt;b&gt;broken" in (tmp_path / "report.html").read_text()
        with pytest.raises(eh.InputError, match=r"No method could be measured\. popular: RuntimeError"):
            eh.compare(parts, models="popular", repairs=[], **QUICK)
    again = job()
    assert not any(entry.error for entry in again.entries)
    assert again["als"].test["loss"].value < 0 == again["popular"].test["loss"].value


def test_new_items_are_compared_on_their_own_pool(market):
    content = {"items": market.items, "content": ["category", "tags"], "models": ["content-knn", "random"]}
    result = eh.compare(
        market.interactions, by="new-items", repairs="elasticrank", max_loss=0.3, k=3, **content, **QUICK
    )
    assert result.metric == "mdg_min10"
    assert [entry.test["new_share"].value for entry in result.entries] == [1] * 4
    assert result["content-knn + elasticrank"].test["gini"].value < result["content-knn"].test["gini"].value


def test_all_are_repaired_and_audited_by_the_groups_that_a_fitted_model_brings(parts, market):
    by_seller = {"items": market.items, "item_group": "seller"}
    models = ["popular", als().fit(parts.train, **by_seller)]
    brought, told = (eh.compare(parts, models=models, repairs=[], **QUICK, **groups) for groups in ({}, by_seller))
    assert (brought.metric, brought.settings["item_group"]) == ("rsp", "seller")
    titled = eh.compare(parts, models=models, repairs=[], **QUICK, items=market.items.select("item", "title"))
    for found in brought, titled:
        assert [entry.test for entry in found.entries] == [entry.test for entry in told.entries]


def test_a_split_without_validation_rows_is_refused(parts):
    with pytest.raises(eh.InputError, match="no validation rows"):
        eh.compare(replace(parts, valid=parts.valid.clear()), models="popular", **QUICK)


@pytest.mark.parametrize(("users", "seeds"), [(1, 0.1), (1, 1), (0.1, 1)])
def test_pooled_intervals_cover_the_truth(users, seeds):
    random, covered = np.random.default_rng(0), []
    for _ in range(1500):
        values = random.normal(0, users) + random.normal(0, seeds, 3)
        found = pooled([Estimate(value, value - 1.96 * users, value + 1.96 * users) for value in values])
        covered.append(found.low <= 0 <= found.high)
    assert 0.92 < np.mean(covered) < 0.98


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--repair", "fairest"], "no method 'fairest'"),
        (["--metric", "joy"], "cannot be chosen by 'joy'"),
        (["--strengths", "0.5,2"], "from 0 to 1"),
        (["--strengths", "half"], "numbers with commas"),
        (["--max-loss", 3], "from 0 to 1"),
        (["--set", "depth=3"], "METHOD.NAME=VALUE"),
        (["--repair", "dpp", "--set", "dpp.deep=3"], "no setting 'deep'"),
    ],
)
def test_bad_options_are_refused_before_any_work(cli, tmp_path, options, message):
    done = cli("compare", tmp_path / "missing.csv", "--out", tmp_path / "out", *options)
    assert (done.status, message in done.err) == (2, True)
    assert not (tmp_path / "out").exists()


def test_the_command_splits_a_log_for_each_seed_and_writes_three_files(cli, market, tmp_path):
    market.interactions.drop("timestamp").write_csv(tmp_path / "log.csv")
    options = ["--model", "popular", "--repair", "xquad,cpfair", "--set", "xquad.variant=binary", "--strengths", "1"]
    done = cli("compare", tmp_path / "log.csv", *options, "--seeds", 2, "--seed", 5, "--out", tmp_path)
    assert done.status == 0, done.err
    found = json.loads((tmp_path / "compare.json").read_text())
    assert f"against popular: {found['best']}." in done.out
    methods = {method["name"]: method for method in found["methods"]}
    assert methods["popular + xquad"]["seeds"][1]["settings"]["variant"] == "binary"
    assert [seed["seed"] for seed in methods["popular"]["seeds"]] == [5, 6]
    assert len({seed["test"]["ndcg"]["value"] for seed in methods["popular"]["seeds"]}) == 2
    assert pl.read_csv(tmp_path / "compare.csv")["method"].to_list() == list(methods)
    assert "<svg" in (tmp_path / "report.html").read_text()
