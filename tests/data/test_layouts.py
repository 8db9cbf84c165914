"""Layouts that people really have give the clean result, and those that would mislead are refused."""

import gzip
import json

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.sparse import csr_array, save_npz
from shops import pairs

import evenhand as eh
from evenhand.data.groups import Groups
from evenhand.io.readers.logs import read_log
from evenhand.io.readers.side_tables import read_side_table
from evenhand.io.readers.tables import read_lists, read_scores


@pytest.fixture
def saved(tmp_path):
    def save(text, name="table.csv", **options):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return eh.File(tmp_path / name, **options)

    return save


@pytest.mark.parametrize(
    "cells",
    [
        ("07 b2", "c3"),
        ("07|b2", "c3"),
        ('"07, b2"', "c3"),
        ("\"['07', 'b2']\"", "['c3']"),
        ("['07' 'b2']", "['c3' '-1']"),
        ('"[""07"",""b2""]"', '"[""c3""]"'),
        ("\"[np.str_('07'), np.str_('b2')]\"", "[np.str_('c3')]"),
    ],
)
def test_a_list_in_one_cell(saved, cells):
    found = read_lists(saved(f"user,recommendations\n1,{cells[0]}\n2,{cells[1]}\n"))
    assert found.rows() == [(1, "07", 1), (1, "b2", 2), (2, "c3", 1)]


def test_a_log_with_several_items_in_a_cell_but_not_names_of_several_words(saved):
    expected = {(1, 5), (1, 6), (2, 7), (2, 8)}
    for text in ("user,item\n1,5 6\n2,7 8\n", 'user,item\n1,"[5, 6]"\n2,[7]\n2,[8]\n'):
        assert pairs(read_log(saved(text)).positives) == expected
    assert pairs(read_log({"user": [1, 2], "item": [[5, 6], [7, 8]]}).positives) == expected
    assert pairs(read_log(saved("user,item\n1,Apollo 13\n2,Toy ReportSubject\n")).positives) == {
        (1, "Apollo 13"),
        (2, "Toy ReportSubject"),
    }


def test_lines_of_a_user_and_their_items(saved):
    assert pairs(read_log(saved("0 5 6\n1 7\n2\n")).positives) == {(0, 5), (0, 6), (1, 7)}
    with pytest.raises(eh.InputError, match="columns='user,items"):
        read_log(saved("0 5 6\n1 7 8\n"))
    assert len(read_log(saved("0 5 6\n1 7 8\n", columns="user,items")).positives) == 4


def test_fields_of_nested_json(saved):
    line = json.dumps({"input": {"id": "u"}, "output": {"best": ["a", "b"]}})
    file = saved(line + "\n", "batch.out", user_column="input.id", item_column="output.best")
    assert read_lists(file).rows() == [("u", "a", 1), ("u", "b", 2)]


def test_headerless_files_of_several_widths(saved):
    both = ["user,item,score", "item,user"]
    assert read_scores(saved("1\t2\t0.5\n", columns=both)).rows() == [(1, 2, 0.5)]
    assert pairs(read_log(saved("1\t2\n", columns=both)).positives) == {(2, 1)}
    ratings = "1\t2\t4\t880000000\n"
    assert pairs(read_log(saved(ratings, columns="user,item,score")).positives) == {(1, 2)}
    with pytest.raises(eh.InputError, match="no header"):
        read_log(saved(ratings, columns="item,user,score"))
    with pytest.raises(eh.InputError, match="two layouts"):
        read_log(saved("1\t2\n", columns=["user,item", "item,user"]))
    assert read_lists(saved("7 Q0 9 1 3.5 mine\n")).rows() == [(7, 9, 1, 3.5)]


def test_a_folder_of_text_parts(saved, tmp_path):
    saved("user,item\n1,2", "log/part-0.csv"), saved(gzip.compress(b"user,item\n3,4\n"), "log/part-1.csv.gz")
    saved("", "log/_SUCCESS")
    assert pairs(read_log(tmp_path / "log").positives) == {(1, 2), (3, 4)}
    saved("item,user\n5,6\n", "log/part-2.csv")
    with pytest.raises(eh.InputError, match="header"):
        read_log(tmp_path / "log")


@pytest.mark.parametrize("rows_before", [0, 500])
def test_quotes_escaped_with_a_backslash(saved, rows_before):
    rows = "".join(f'"{n}";"Plain";"P"\n' for n in range(1, rows_before + 1))
    found = read_side_table(saved('"item";"title";"house"\n' + rows + '"0";"A 12\\" Record; and More";"H"\n'), "item")
    assert found.row(-1) == (0, 'A 12" Record; and More', "H")


def test_a_saved_sparse_matrix(tmp_path):
    save_npz(tmp_path / "log.npz", csr_array([[0, 2], [3, 0]]))
    assert read_log(tmp_path / "log.npz").positives.rows() == [(0, 1, 2), (1, 0, 3)]
    np.savez(tmp_path / "other.npz", format=np.array([{}], object))
    with pytest.raises(eh.InputError, match="sparse matrix"):
        read_log(tmp_path / "other.npz")


@pytest.mark.parametrize(
    "order", [{"rank": [1, 2, 3, 1, 2]}, {"score": [1.0, -3.4e38, float("-inf"), 2.0, float("nan")]}]
)
def test_padding_is_no_item_unless_the_log_has_it(order):
    lists, test = {"user": [1, 1, 1, 2, 2], "item": [5, -1, -1, 6, -1], **order}, {"user": [1, 2], "item": [5, 6]}
    audit = eh.audit(lists, train={"user": [3, 3], "item": [5, 6]}, test=test)
    assert (audit.counts["slots"], audit.counts["items"], audit["new_share"]) == (2, 2, 0)
    real = eh.audit(
        {"user": [1], "item": [-1], "rank": [1]}, train={"user": [3], "item": [-1]}, test={"user": [1], "item": [-1]}
    )
    assert real["ndcg"] == 1


@pytest.mark.parametrize("rival", ["user_id", "customer_id"])
def test_two_columns_that_could_be_the_user_must_agree(saved, rival):
    assert pairs(read_log(saved(f"user,{rival},item\n1,1,5\n")).positives) == {(1, 5)}
    with pytest.raises(eh.InputError, match=f"'user', '{rival}' could each be the user"):
        read_log(saved(f"user,{rival},item\n1,1,5\n2,9,5\n"))
    assert pairs(read_log(saved(f"user,{rival},item\n2,9,5\n", user_column=rival)).positives) == {(9, 5)}


@pytest.mark.parametrize(
    ("own", "other", "cause"),
    [("007", "7", "zeros"), ("ab", "AB", "case"), ("ab", "ab ", "spaces"), ("12", "12.0", "decimal")],
)
def test_ids_that_match_only_after_respelling_are_refused_in_any_table(own, other, cause):
    train, odd = {"user": [1, 2, 2], "item": [own, "x", "y"]}, {"user": [1, 2], "item": ["x", other]}
    model, fine = eh.Popular().fit(train), {"user": [1], "item": ["y"], "rank": [1]}
    for call in (
        lambda: eh.audit(fine, train=train, test=odd),
        lambda: eh.audit(odd | {"rank": [1, 1]}, train=train, test=fine),
        lambda: eh.Popular().fit(train, odd),
        lambda: eh.Popular().fit(train, items={"item": ["x", other], "seller": ["a", "b"]}),
        lambda: eh.import_model(train=train, scores=odd | {"score": [1.0, 2]}),
        lambda: eh.update(model, interactions=odd),
        lambda: model.recommend(exclude=odd),
    ):
        with pytest.raises(eh.InputError, match=cause):
            call()


def test_ids_that_one_table_tells_apart_may_differ_between_two():
    train = {"user": [1, 1, 1], "item": ["a", "A", "b"]}
    assert eh.update(eh.Popular().fit(train), interactions={"user": [2], "item": ["B"]}).data.shape == (2, 4)


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        (["Acme | Store", "Bolt | Store", "Cog"], ("Acme | Store", "Bolt | Store", "Cog")),
        (["Drama | Crime", "Drama", "Crime"], ("Crime", "Drama")),
        (["a|b", "Acme | Store|c"], ("Acme | Store", "a", "b", "c")),
        ([["a|b"], ["c"]], ("a|b", "c")),
    ],
)
def test_a_bar_in_a_name(cells, names):
    assert Groups.by_column(pl.Series("seller", cells)).names == names


def test_two_group_columns_give_both_and_their_intersections(base, parts, tmp_path):
    users = pl.DataFrame({"user": range(400)}).with_columns(even=pl.col("user") % 2, half=pl.col("user") // 200)

    def ndcg(groups, table=users):
        audit = eh.audit(base.recommend(), train=parts.train, test=parts.test, users=table, user_group=groups)
        return dict(audit.group_frame("user").select("group", "ndcg").rows())

    both = ndcg(["even", "half"])
    assert len(both) == 8
    assert both["half=1"] == pytest.approx(ndcg("half")["1"])
    assert both["even=0 & half=1"] == pytest.approx(
        ndcg("x", users.with_columns(x=pl.format("{}-{}", "even", "half")))["0-1"]
    )
    eh.Balance(strength=0.2).fit(base, parts.valid, users=users, user_group=["even", "half"]).save(tmp_path / "m")
    assert len(eh.load(tmp_path / "m").data.user_groups) == 8


@pytest.mark.parametrize(
    "twice", [("--k", 5, "--k", 6), ("--set", "seed=1", "--set", "seed=2"), ("--strength", 1, "--set", "strength=0")]
)
def test_an_option_given_twice_is_refused(cli, twice):
    finished = cli("repair", "balance", "model", "--out", "out", *twice)
    assert finished.status == 2
    assert any(word in finished.err for word in ("2 times", "twice", "both"))


@pytest.fixture
def factors(base):
    data, (users, items) = base.data, base.scorer.vectors
    return pl.DataFrame({"user": data.users.labels, "factors": users}), pl.DataFrame(
        {"item": data.items.labels, "factors": items}
    )


def test_biases_count_on_import_and_in_an_update(base, parts, factors):
    users, items = (
        factors[0].with_columns(bias=pl.col("user") / 7),
        factors[1].with_columns(item_bias=pl.col("item") / 999),
    )
    model = eh.import_model(train=parts.train, user_factors=users, item_factors=items)
    found = model.recommend(k=300).join(base.recommend(k=300), on=["user", "item"])
    np.testing.assert_allclose(
        found["score"], found["score_right"] + found["user"] / 7 + found["item"] / 999, atol=1e-4
    )
    later = pl.DataFrame({"item": [900], "factors": [[0.0] * 16], "bias": [50.0]})
    assert eh.update(model, items=later).recommend(7, 1).select("item", "score").row(0) == (900, 51)
    with pytest.raises(eh.InputError, match="bias"):
        eh.update(model, item_factors=later.drop("bias"))


def test_a_column_that_may_be_a_part_of_the_model_is_not_dropped(base, parts, factors):
    described = factors[1].with_columns(title=pl.lit("x"), price=9.99)
    assert_frame_equal(
        eh.import_model(train=parts.train, user_factors=factors[0], item_factors=described).recommend(),
        base.recommend(),
    )
    with pytest.raises(eh.InputError, match="'offset' may be a part of the model"):
        eh.import_model(
            train=parts.train, user_factors=factors[0], item_factors=described.with_columns(offset=pl.col("item") / 7)
        )


@pytest.mark.parametrize("side", [0, 1])
def test_factors_in_another_order_are_refused(parts, factors, side):
    mixed = [table.with_columns(pl.nth(0).shuffle(1)) if n == side else table for n, table in enumerate(factors)]
    given = {"train": parts.train, "user_factors": mixed[0], "item_factors": mixed[1]}
    with pytest.raises(eh.InputError, match="do not fit the training pairs"):
        eh.import_model(**given)
    assert len(eh.import_model(**given, check_fit=False).recommend()) == 4000


def test_implicits_factors_on_a_gpu_are_fetched(base):
    """Its `Matrix` has `to_numpy`, and is no array."""
    matrix = type("Matrix", (), {"__module__": "implicit.gpu._cuda", "to_numpy": lambda _: np.eye(2)})
    als = type("ALS", (), {"user_factors": matrix(), "item_factors": matrix()})()
    model = eh.import_model(train={"user": [0, 1], "item": [1, 0]}, user_factors=als, item_factors=als)
    assert model.recommend().select("item", "score").rows() == [(0, 1), (1, 1)]
