"""Each command end to end: its files, its exit status, and nothing half written."""

import json
import shlex
import shutil

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import evenhand as eh

AUDIT = "audit lists.csv --train split/train.parquet --test split/test.parquet --exclude split/valid.parquet"
TRAIN = "--train split/train.parquet"


@pytest.fixture(scope="module")
def prepared(tmp_path_factory, market, parts, base):
    folder = tmp_path_factory.mktemp("prepared")
    market.interactions.write_csv(folder / "log.csv")
    market.items.write_csv(folder / "items.csv")
    parts.save(folder / "split")
    base.save(folder / "model")
    base.recommend(exclude=parts.valid).write_csv(folder / "lists.csv")
    for side, vectors in zip(("user", "item"), base.scorer.vectors, strict=True):
        pl.DataFrame({side: range(len(vectors)), "factors": vectors}).write_parquet(folder / f"{side}s.parquet")
    (folder / "junk.csv").write_text("colour,size\nred,1\n")
    return folder


@pytest.fixture
def sh(cli, prepared, tmp_path, monkeypatch):
    shutil.copytree(prepared, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def call(line, status=0):
        done = cli(*shlex.split(line))
        assert done.status == status, done.err
        return done

    return call


def read_json(path):
    with open(path) as file:
        return json.load(file)


def test_the_steps_one_by_one_give_what_python_gives(sh, market):
    sh("split log.csv --seed 3 --out s")
    sh("train als --train s/train.parquet --valid s/valid.parquet --set factors=8 --items items.csv --out m")
    assert "(chosen)" in sh("repair head-penalty m --valid s/valid.parquet --max-loss 0.2 --k 5 --out fair").out
    sh("recommend fair --k 5 --exclude s/valid.parquet --out l.parquet")
    sh("audit l.parquet --train s/train.parquet --test s/test.parquet --k 5 --json a.json --html a.html")

    parts = eh.split(market.interactions, seed=3)
    model = eh.ALS(factors=8).fit(parts.train, parts.valid, items=market.items)
    fair = eh.HeadPenalty(max_loss=0.2).fit(model, parts.valid, k=5)
    lists = fair.recommend(k=5, exclude=parts.valid)
    assert fair.repair.strength > 0
    assert_frame_equal(pl.read_parquet("l.parquet"), lists, check_dtypes=False)
    assert (
        read_json("a.json")["metrics"] == eh.audit(lists, train=parts.train, test=parts.test, k=5).to_dict()["metrics"]
    )


def test_import_and_an_update_in_place(sh, base, parts):
    sh(f"import --user-factors users.parquet --item-factors items.parquet {TRAIN} --out factors")
    sh(f"import --scores lists.csv {TRAIN} --out scores")
    for name in ("factors", "scores"):
        sh(f"recommend {name} --exclude split/valid.parquet --out {name}.csv")
        assert_frame_equal(pl.read_csv(f"{name}.csv"), pl.read_csv("lists.csv"))
        sh(f"update {name} --interactions split/test.parquet --out {name}")
        assert eh.load(name).data.train.nnz == len(parts.train) + len(parts.test)


def test_a_failed_requirement_exits_with_1_and_still_writes_the_audit(sh):
    assert "PASS  gini<=1" in sh(f"{AUDIT} --require 'gini<=1'").out
    assert "FAIL  ndcg.low>0.9" in sh(f"{AUDIT} --require 'gini<=1' --require 'ndcg.low>0.9' --json a.json", 1).out
    assert [verdict["passed"] for verdict in read_json("a.json")["requirements"]] == [True, False]


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("split absent.csv --out new", "absent.csv"),
        ("split junk.csv --out new", "colour"),
        ("split log.csv --test-share 0.95 --out new", "leave some"),
        ("split log.csv --out log.csv", "log.csv"),
        (f"train svd {TRAIN} --out new", "als"),
        (f"train als {TRAIN} --set factors=0 --out new", "factors"),
        (f"train als {TRAIN} --set factors --out new", "NAME=VALUE"),
        (f"train als {TRAIN} --item-group seller --out new", "--items"),
        (f"train als {TRAIN} --items items.csv --item-group maker --out new", "seller"),
        (f"train als {TRAIN} --set alpha=1e30 --out new", "ALS"),
        (f"train bpr {TRAIN} --set learning_rate=10 --set regularization=10 --out new", "rate"),
        (f"train popular {TRAIN} --out log.csv", "log.csv"),
        (f"import {TRAIN} --user-factors users.parquet --out new", "--item-factors"),
        (f"import {TRAIN} --scores junk.csv --out new", "junk.csv"),
        ("repair head-penalty model --out new", "--valid"),
        ("repair head-penalty model --valid split/train.parquet --out new", "trained on"),
        ("repair head-penalty model --strength 2 --out new", "strength"),
        ("repair head-penalty model --strength 0.5 --max-loss 0.1 --out new", "not both"),
        ("repair head-penalty log.csv --strength 0.5 --out new", "not an evenhand model"),
        ("recommend model --k 0 --out new.csv", "at least 1"),
        ("recommend model --out log.csv", "log.csv"),
        ("recommend absent --out new.csv", "no such file"),
        (f"{AUDIT} --require 'jini<1' --json new.json --html new.html", "names no metric"),
        (f"{AUDIT} --html new.html --json junk.csv", "junk.csv"),
        (f"{AUDIT} --html new --json new", "both"),
        (f"{AUDIT} --mdg-depth 0 --json new.json", "at least 1"),
        ("audit absent.csv --train absent.csv --test absent.csv --require 'ugf_gini<1'", "names no metric"),
        ("run absent.csv --require 'mdg_min5>0' --out new", "names no metric"),
        (AUDIT.replace("lists.csv", "model"), "is a stored model"),
        ("recommend absent --out new.xls", ".xlsx"),
        ("recommend model", "--user"),
        ("recommend model --user 1 --users log.csv", "not both"),
        ("compare split --set dpp.depth=5 --out new", "METHOD.NAME=VALUE"),
        ("update model --out new", "nothing to update"),
        ("update model --interactions junk.csv --out model", "junk.csv"),
        ("run log.csv --model model --out new", "split"),
        ("run log.csv --require 'jini<1' --out new", "names no metric"),
        ("run split --model model --repair svd --out new", "balance"),
    ],
)
def test_bad_input_gets_one_message_and_changes_no_file(sh, tmp_path, line, named):
    def files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    before, done = files(), sh(line, 2)
    (error,) = (said for said in done.err.splitlines() if not said.startswith("Note: "))
    assert error.startswith("Error: ")
    assert named in error
    assert files() == before


def test_run_on_a_split_with_an_imported_model(sh, parts):
    sh(f"import --user-factors users.parquet --item-factors items.parquet {TRAIN} --out theirs")
    sh("run split --model theirs --max-loss 0.2 --require 'gini<0.01' --out out", 1)
    found = read_json("out/audit.json")
    assert found["repaired"]["metrics"]["gini"]["value"] < found["base"]["metrics"]["gini"]["value"]
    sh(f"{AUDIT.replace('lists.csv', 'out/lists.parquet')} --json again.json")
    assert read_json("again.json")["metrics"] == found["repaired"]["metrics"]
    assert_frame_equal(eh.load("out/model").recommend(exclude=parts.valid), pl.read_parquet("out/lists.parquet"))


def test_run_audits_the_groups_that_a_stored_model_is_repaired_for(sh):
    sh(f"train popular {TRAIN} --items items.csv --item-group seller --out theirs")
    run = "run split --model theirs --repair magnitude --strength 0"
    assert "evenhand update" in sh(f"{run} --out kept").out
    sh(f"{run} --items items.csv --item-group seller --out given")
    assert read_json("kept/audit.json")["base"] == read_json("given/audit.json")["base"]
    sh(f"{run} --item-group category --out other")
    assert "Garden" in [group["name"] for group in read_json("other/audit.json")["base"]["item_groups"]]


def test_one_user_is_shown_on_the_screen(sh, base):
    rows = [line.split() for line in sh("recommend model --user 7 --k 3").out.splitlines()[2:]]
    assert [int(row[1]) for row in rows] == base.recommend(7, k=3)["item"].to_list()


def test_visitors_are_served_from_their_history(sh, base):
    history = pl.DataFrame({"user": "guest", "item": [3, 5]})
    history.write_csv("history.csv")
    sh("recommend model --history history.csv --out guest.parquet")
    assert_frame_equal(pl.read_parquet("guest.parquet"), base.recommend("guest", history=[3, 5]))


def test_standard_output_holds_the_output_alone(sh, python):
    def piped(line):
        return python("from evenhand.cli import main; main()", *shlex.split(line))

    assert pl.read_csv(piped("recommend model --user 7 --out /dev/stdout").encode())["rank"].to_list() == [
        *range(1, 11)
    ]
    assert json.loads(piped(f"{AUDIT} --json /dev/stdout"))["k"] == 10


def test_a_suffix_that_names_no_format_is_said_to_get_parquet(sh):
    assert "lists.cvs is written as Parquet" in sh("recommend model --user 7 --out lists.cvs").err
    assert sh("recommend model --user 7 --out plain").err == ""
    assert_frame_equal(pl.read_parquet("lists.cvs"), pl.read_parquet("plain"))


def test_a_budget_may_be_a_percentage(sh):
    repair = "repair head-penalty model --valid split/valid.parquet --out fair --max-loss"
    sh(f"{repair} 20%")
    assert eh.load("fair").repair.max_loss == 0.2
    assert "0.03 or 3%" in sh(f"{repair} 3", 2).err


def test_the_help_cuts_no_commands_summary_short(sh):
    assert "..." not in sh("--help").out.partition("Commands:")[2]


def test_run_on_a_split_without_validation_data_needs_a_strength(sh):
    sh("split log.csv --valid-share 0 --out two")
    assert "--strength" in sh("run two --model popular --repair head-penalty --out out", 2).err
    sh("run two --model popular --repair head-penalty --strength 0.5 --out out")
    assert eh.load("out/model").repair.strength == 0.5


def test_run_on_the_published_movielens_file(cli, shared_data, tmp_path):
    done = cli("run", shared_data / "ml-100k" / "u.data", "--out", tmp_path)
    assert done.status == 0, done.err
    assert {path.name for path in tmp_path.iterdir()} >= {
        "report.html",
        "audit.json",
        "lists.parquet",
        "model",
        "split",
    }
    found = read_json(tmp_path / "audit.json")
    before, after = (
        {name: one["value"] for name, one in found[stage]["metrics"].items()} for stage in ("base", "repaired")
    )
    assert before["ndcg"] > 0.3
    assert after["ndcg"] > 0.95 * before["ndcg"]
    assert after["gini"] < before["gini"] - 0.01
    assert eh.load(tmp_path / "model").data.train.nnz == 100_000
