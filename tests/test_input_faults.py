"""Faults that users of other recommender tools have reported, each with its right result, through the commands."""

import io
import json
import math
import sys

import numpy as np
import polars as pl
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import evenhand as eh
from evenhand.io.output.atomic import write_table

TRAIN = "user,item\nu,x\nv,a\nv,b\nv,c\n"
LIST = "user,item,rank\nu,a,1\nu,b,2\nu,c,3\n"


@pytest.fixture
def command(cli, tmp_path, monkeypatch):
    """Runs a command line in a scratch folder, after writing each keyword's text to `KEYWORD.csv`."""
    monkeypatch.chdir(tmp_path)

    def call(line, **files):
        for name, text in files.items():
            (tmp_path / f"{name}.csv").write_text(text)
        return cli(*line.split())

    return call


@pytest.fixture
def audit(command, tmp_path):
    def call(options="--k 3", lists=LIST, train=TRAIN, test="user,item\nu,a\n", **files):
        line = f"audit lists.csv --train train.csv --test test.csv --json audit.json {options}"
        done = command(line, lists=lists, train=train, test=test, **files)
        if done.status:
            return done, None
        return done, {name: found["value"] for name, found in read_json(tmp_path / "audit.json")["metrics"].items()}

    return call


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def refused(done, *words):
    return done.status == 2 and "Traceback" not in done.err and all(word in done.err for word in words)


def test_text_ids_match_integer_ids():
    lists = {"user": ["1", "1"], "item": ["7", "8"], "rank": [1, 2]}
    assert eh.audit(lists, train={"user": [1], "item": [9]}, test={"user": [1], "item": [7]}, k=2)["ndcg"] == 1


def test_ids_that_do_not_overlap_are_shown_from_both_sides(audit):
    assert refused(audit(test="user,item\nU-1,a\n")[0], "'U-1'", "'u'")
    numbers = {"train": "user,item\nu,9\nv,7\n", "test": "user,item\nu,7\n"}
    assert refused(audit(lists="user,item,rank\nu,007,1\n", **numbers)[0], "'007'", "'7'")


def test_a_test_pair_twice_counts_once(audit):
    metrics = audit(test="user,item\nu,a\nu,a\n")[1]
    assert (metrics["precision"], metrics["recall"]) == (pytest.approx(1 / 3), 1)


def test_precision_is_over_k(audit):
    assert audit("--k 5", lists=LIST + "u,d,4\nu,e,5\n")[1]["precision"] == pytest.approx(0.2)


def test_an_item_twice_in_a_list_names_the_user(audit):
    assert refused(audit(lists=LIST + "u,a,4\n")[0], "user 'u'", "twice")


def test_seen_items_in_lists_and_test_data_are_counted_and_said(audit):
    done, _ = audit(lists=LIST + "v,a,1\nv,b,2\n", test="user,item\nu,a\nv,c\n")
    assert done.status == 0
    assert [line.split()[1] for line in done.err.splitlines() if "seen" in line or "training" in line] == ["2", "1"]


def test_skipped_ranks_are_said(audit):
    assert "skip ranks" in audit(lists="user,item,rank\nu,a,1\nu,b,3\nv,x,1\nv,y,2\nv,z,3\n")[0].err
    assert "skip ranks" not in audit("--k 2", lists=LIST + "v,x,1\n")[0].err


def test_a_label_that_the_terminal_cannot_show(audit, monkeypatch, tmp_path):
    (tmp_path / "users.csv").write_text("user,city\nu,Zürich\nv,東京\n", encoding="utf-8")
    monkeypatch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert audit("--k 3 --users users.csv --user-group city")[0].status == 0
    assert rb"Z\xfcrich" in terminal.buffer.getvalue()


def test_an_empty_pool_is_refused(audit):
    assert refused(audit("--pool pool.csv", pool="item\n")[0], "pool has no items")


def test_group_labels_and_groups_without_members(audit):
    tables = {"lists": LIST + "v,x,1\n", "test": "user,item\nu,b\nv,x\nw,a\n"}
    options = "--k 3 --users users.csv --user-group plan"
    gap = pytest.approx(1 - 1 / math.log2(3))
    done, metrics = audit(options, users="user,plan\nu,Free trial\nv,Bezahlt\nz,Staff\n", **tables)
    assert metrics["ugf_ndcg"] == gap
    assert "'Staff'" in done.err
    assert "such as user 'w', have no 'plan'" in done.err
    assert audit(options, users="user,plan\nu,Free\nv,Free\nw,Free\n", **tables)[1]["ugf_ndcg"] is None


@pytest.mark.parametrize("method", ["popular", "als", "bpr"])
def test_lists_hold_unseen_items_only_and_no_filler(command, tmp_path, method):
    assert command(f"train {method} --train log.csv --out m", log="user,item\nu,a\nv,a\nv,b\nv,c\n").status == 0
    assert command("recommend m --k 5 --out lists.csv").status == 0
    assert sorted(pl.read_csv(tmp_path / "lists.csv").select("user", "item").rows()) == [("u", "b"), ("u", "c")]
    assert "'stranger'" in command("recommend m --users who.csv --out lists.csv", who="user\nstranger\n").err
    assert pl.read_csv(tmp_path / "lists.csv").select("item", "fallback").rows() == [(item, True) for item in "abc"]


@pytest.mark.parametrize("bad", ["NaN", "inf"])
def test_scores_and_factors_that_are_not_finite_name_the_row(command, tmp_path, bad):
    files = {"train": TRAIN, "s": f"user,item,score\nu,a,1\nu,b,{bad}\n", "u": "user,f0\nu,1\n"}
    assert refused(command("import --train train.csv --scores s.csv --out m", **files), "s.csv, row 3")
    line = "import --train train.csv --user-factors u.csv --item-factors i.csv --out m"
    assert refused(command(line, i=f"item,f0\na,1\nb,{bad}\n"), "i.csv, row 3")
    assert not (tmp_path / "m").exists()


def test_lists_do_not_depend_on_the_batch_and_strength_zero_changes_nothing(base, parts):
    everyone = base.recommend()
    assert eh.HeadPenalty(strength=0).fit(base, parts.valid).recommend().equals(everyone)
    users = everyone["user"].unique().sort()
    assert base.recommend(users.reverse()).sort("user", "rank").equals(everyone)
    assert pl.concat(base.recommend(user) for user in users[:20]).equals(everyone[:200])


def test_an_output_never_replaces_an_input(command, tmp_path):
    assert command("train popular --train log.csv --out m", log=TRAIN).status == 0
    for line in (
        "train popular --train log.csv --out log.csv",
        "recommend m --out log.csv",
        "recommend m --out m",
        "split log.csv --out log.csv",
    ):
        assert refused(command(line), line.split()[-1])
    assert (tmp_path / "log.csv").read_text() == TRAIN
    assert eh.load(tmp_path / "m").methods == ["popular"]


@pytest.mark.parametrize(
    ("folder", "log", "users", "items"),
    [
        ("ml-100k", "u.data", "u.user", "u.item"),
        ("ml-1m", "interactions.parquet", "users.dat", "movies.dat"),
        ("ml-latest-small", "ratings.csv", None, "movies.csv"),
    ],
)
def test_the_published_movielens_files_run_as_they_are(cli, shared_data, tmp_path, folder, log, users, items):
    folder = shared_data / folder
    line = ["run", folder / log, "--items", folder / items, "--item-group", "genre", "--out", tmp_path]
    line += ["--model", "popular", "--repair", "head-penalty", "--strength", 0.5]
    if users:
        line += ["--users", folder / users, "--user-group", "gender"]
        assert refused(cli(*line), items, "--encoding latin-1")
        line += ["--encoding", "latin-1"]
    assert cli(*line).status == 0
    base = read_json(tmp_path / "audit.json")["base"]
    assert [group["name"] for group in base["user_groups"]] == (["F", "M"] if users else ["active", "rest"])
    assert {"Comedy", "Film-Noir", "Western"} < {group["name"] for group in base["item_groups"]}
    assert len(base["item_groups"]) <= 20
    assert base["metrics"]["ndcg"]["value"] > 0.05


def random_tables(seed):
    random = np.random.default_rng(seed)
    users, items = np.divmod(random.permutation(20 * 25), 25)
    pairs = pl.DataFrame({"user": users, "item": items})
    return {
        "lists": pairs[120:300].with_columns(score=random.integers(0, 4, 180) / 4),  # With many ties.
        "train": pairs[:120],
        "test": pairs[220:360],
        "users": pl.DataFrame({"user": range(20), "plan": random.choice(["free", "paid"], 20)}),
        "items": pl.DataFrame({"item": range(25), "genre": random.choice(["a", "b|c", "c"], 25)}),
    }


def values(tables, groups):
    result = eh.audit(**tables, k=4, **({"user_group": "plan", "item_group": "genre"} if groups else {}))
    return {name: result[name] for name in result.metrics if result[name] is not None}


RENAMINGS = [
    lambda ids: ids,
    lambda ids: ids * 7 - 50,
    lambda ids: ids + 1_234_567_890_123_456_789,
    lambda ids: ids.cast(pl.String),
    lambda ids: ids.cast(pl.String).str.zfill(3),
    lambda ids: "é " + ids.cast(pl.String).str.zfill(2),
]


@settings(max_examples=30)
@given(
    seed=st.integers(0, 1000),
    rename=st.sampled_from(RENAMINGS),
    suffixes=st.permutations([".csv", ".tsv.gz", ".parquet", ".jsonl", ".arrow", ".xlsx"]),
    groups=st.booleans(),
)
def test_names_row_order_and_formats_change_no_metric(tmp_path_factory, seed, rename, suffixes, groups):
    tables, folder, paths = random_tables(seed), tmp_path_factory.mktemp("forms"), {}
    for (name, table), suffix in zip(tables.items(), suffixes, strict=False):
        paths[name] = folder / (name + suffix)
        renamed = table.with_columns(rename(pl.col(side)).alias(side) for side in ("user", "item") if side in table)
        write_table(renamed.sample(fraction=1, shuffle=True, seed=seed), paths[name])
    expected = values(tables, groups)
    assume(expected["ndcg"] > 0)
    assert values(paths, groups) == pytest.approx(expected, rel=1e-12)
