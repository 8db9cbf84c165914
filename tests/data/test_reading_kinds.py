"""Times, lists, scores, factors, side tables and lists of ids."""

from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

from evenhand.errors import InputError
from evenhand.io.readers.logs import read_log
from evenhand.io.readers.tables import (
    find_column,
    read_factors,
    read_ids,
    read_lists,
    read_scores,
    read_side_table,
)
from evenhand.io.sources import File


def read_interactions(source):
    return read_log(source).positives


MOMENT = datetime(2024, 1, 31, 15, 4, 5)
EPOCH = int(MOMENT.replace(tzinfo=UTC).timestamp())
MATRIX = np.array([[0.5, -1], [2, 0.25]], np.float32)


@pytest.fixture
def saved(tmp_path):
    def save(text, name="data.csv", **options):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return File(tmp_path / name, **options)

    return save


@pytest.fixture
def times(saved):
    def read(*cells, **options):
        file = saved("user\titem\ttime\n" + "".join(f"1\t2\t{cell}\n" for cell in cells), **options)
        return read_interactions(file)["timestamp"].to_list()

    return read


@pytest.mark.parametrize(
    "cell",
    [
        *(EPOCH * unit for unit in (1, 1.0, 10**3, 10**6, 10**9)),
        *("20240131150405", "2024-01-31 15:04:05", "2024-01-31T15:04:05.000Z", "2024-01-31T20:34:05+05:30"),
        *("2024-01-31 15:04:05 UTC", "2024/01/31 15:04:05", "31.01.2024 15:04:05", "31/1/2024, 15:04:05"),
        *("1/31/2024 3:04:05 PM", "31-Jan-2024 15:04:05", "January 31st, 2024 3:04:05pm", "2024年1月31日 15:04:05"),
        "45322.6278356481",
        "Wed, 31 Jan 2024 11:34:05 -0330",
    ],
)
def test_spellings_of_one_moment(times, cell):
    assert times(cell) == [MOMENT]


def test_day_and_month_are_never_guessed(times):
    with pytest.raises(InputError, match=r"row 3, column 'time': '01/02/2024' could have the day.*`date_format"):
        times("01/01/2024", "01/02/2024")
    assert times("01/02/2024", "13/02/2024")[0] == datetime(2024, 2, 1)
    assert times("01/02/2024", "02/13/2024")[0] == datetime(2024, 1, 2)
    assert times("01/02/2024 12:30 am", date_format="%m/%d/%Y") == [datetime(2024, 1, 2, 0, 30)]
    assert times("01/02/24", date_format="%d/%m/%y") == [datetime(2024, 2, 1)]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["13/02/2024", "02/14/2024"], "row 3.*another order"),
        (["2024-01-31", "2024-02-30"], "row 3.*not a time"),
        (["24-01-31"], "row 2.*`date_format"),
        (["2024-01-31 25:00"], "row 2.*not a time"),
        ([EPOCH * 1000, EPOCH], "row 3.*another unit"),
    ],
)
def test_times_that_cannot_be_ordered(times, cells, message):
    with pytest.raises(InputError, match=message):
        times(*cells)


def test_typed_times_and_counters_keep_their_order(times):
    zoned = pl.Series([MOMENT]).dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo").dt.cast_time_unit("ns")
    for column, expected in ((zoned, MOMENT), ([date(2024, 1, 31)], datetime(2024, 1, 31))):
        assert read_interactions({"user": [1], "item": [1], "timestamp": column})["timestamp"][0] == expected
    assert np.argsort(times(10, 9, 100, 9.5)).tolist() == [1, 3, 0, 2]


def test_lists_need_a_rank_or_a_score(saved, caplog):
    assert read_lists(saved("user;item;prediction\n1;a;0,123\n1;b;1,250\n"))["score"].to_list() == [0.123, 1.25]
    assert read_lists(saved("user,item,rank,score\n1,a,1.0,\n")).rows() == [(1, "a", 1)]
    assert read_lists(saved("user,item,rank,rating\n1,a,1,\n1,b,2,4\n")).columns == ["user", "item", "rank"]
    assert read_lists(saved("user,item,position\n1,a,0\n1,b,1\n"))["rank"].to_list() == [1, 2]
    assert "start at 0" in caplog.text
    for text, message in (
        ("user,item\n1,a\n", "`rank_column` or `score_column`"),
        ("user,item,rank\n1,a,1.5\n", "row 2.*whole numbers"),
        ("user,item,rank\n1,a,-1\n", "row 2.*start at 1"),
        ("user,item,rank\n1,a,1\n1,b,\n", "row 3"),
    ):
        with pytest.raises(InputError, match=message):
            read_lists(saved(text))


def test_lists_with_one_row_for_each_user():
    spark = [[{"movieId": 8, "rating": 0.9}, {"movieId": 3, "rating": 0.5}], []]
    for column in ({"recommendations": spark}, {"items": [[8, 3], []]}, {"item": [[8, 3], None]}):
        assert read_lists({"userId": [1, 2], **column}).rows() == [(1, 8, 1), (1, 3, 2)]


@pytest.mark.parametrize("read", [read_lists, read_scores])
@pytest.mark.parametrize("cell", ["NaN", "inf", "-Infinity", "", "high"])
def test_a_score_that_is_not_finite_is_refused_by_row(saved, read, cell):
    with pytest.raises(InputError, match=r"data\.csv, row 3, column 'score'"):
        read(saved(f"user,item,score\n1,a,1\n1,b,{cell}\n"))


def test_numbers_with_separators(saved):
    for cells in (["1,234.5", "-2"], ["1.234,5", "−2"], ["1\xa0234,5", "-２"], ["1'234.5", "-2E0"], ["1,2345e3", "-2"]):
        text = "user\titem\tscore\n" + "".join(f"1\t{item}\t{cell}\n" for item, cell in enumerate(cells))
        assert read_scores(saved(text))["score"].to_list() == [1234.5, -2]


def test_a_repeated_pair_of_scores(saved, caplog):
    assert read_scores(saved("user,item,score\n1,a,1\n1,b,2\n1,a,1\n")).rows() == [(1, "a", 1), (1, "b", 2)]
    assert "1 rows are copies" in caplog.text
    with pytest.raises(InputError, match="rows 2 and 4: user 1 with item 'a' is there twice"):
        read_scores(saved("user,item,score\n1,a,1\n1,b,2\n1,a,3\n"))


@pytest.mark.parametrize(
    "source",
    [
        pl.DataFrame({"id": [5, 6], "features": MATRIX.tolist()}),
        pl.DataFrame({"item": [5, 6], "factors": MATRIX}),
        pl.DataFrame({"item": [5, 6, 5], "factors": MATRIX[[0, 1, 0]]}),
        pd.DataFrame({"item_id": [5, 6], "embedding": list(MATRIX)}),
        pd.DataFrame(MATRIX, index=pd.Index([5, 6], name="item")),
        'item,factors\n5,"[0.5, -1]"\n6,[ 2.   2.5e-01]\n',
        "item;f10;f9\n5;-1;0,5\n6;0,25;2\n",
        "item,0,1\n5,0.5,-1\n6,2,0.25\n",
    ],
)
def test_forms_of_factors(saved, source):
    ids, matrix, _ = read_factors(saved(source) if isinstance(source, str) else source, "item")
    assert (ids.name, ids.to_list(), matrix.dtype) == ("item", [5, 6], np.float32)
    assert matrix.flags.c_contiguous
    assert matrix.flags.writeable
    np.testing.assert_array_equal(matrix, MATRIX)


def test_arrays_and_implicit_models(tmp_path):
    from implicit.cpu.als import AlternatingLeastSquares

    model = AlternatingLeastSquares(factors=2)
    model.user_factors, model.item_factors = MATRIX * 2, MATRIX
    model.save(str(tmp_path / "model.npz"))
    np.save(tmp_path / "items.npy", np.asfortranarray(MATRIX, np.float64))
    for source in (MATRIX, model, tmp_path / "model.npz", tmp_path / "items.npy"):
        ids, matrix, _ = read_factors(source, "item")
        assert (ids.to_list(), matrix.tolist()) == ([0, 1], MATRIX.tolist())
    assert read_factors(tmp_path / "model.npz", "user")[1].tolist() == (MATRIX * 2).tolist()
    np.save(tmp_path / "objects.npy", np.array([{}]))
    with pytest.raises(InputError, match="pickle is never opened"):
        read_factors(tmp_path / "objects.npy", "item")
    for name in ("items.npy", "model.npz"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-9])
        with pytest.raises(InputError, match="cannot be read"):
            read_factors(tmp_path / name, "item")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.array([[1, 2], [np.inf, 0]]), r"row 1 \(counting from 0\)"),
        (np.zeros(3), "a row for each item"),
        (np.zeros((1, 20_000)), "past the limit"),
        ({"item": ["a", "b"], "factors": [[1.0], [np.nan]]}, "row 2: a factor of item 'b'"),
        ({"item": ["a", "b"], "factors": [[1.0], [None]]}, "row 2: a factor of item 'b'"),
        ({"item": ["a", "b"], "factors": [[1.0], [1e300]]}, "row 2: a factor of item 'b'"),
        ({"item": ["a", "b"], "factors": ["[1 2 3]", "[1 ... 3]"]}, "row 2: a factor of item 'b'"),
        ({"item": ["a", "b"], "factors": [[1.0], None]}, "row 2.*holds no factors"),
        ({"item": ["a", "b"], "factors": [[1, 2], [1]]}, "row 2.*1 factors, where the other rows have 2"),
        ({"item": ["a", "a"], "factors": [[1], [2]]}, "rows 1 and 2: item 'a' is there twice"),
        ({"user": ["a"], "factors": [[1]]}, "no item column"),
        ({"item": ["a"], "price": [1]}, "no list column 'factors'"),
    ],
)
def test_faulty_factors(source, message):
    with pytest.raises(InputError, match=message):
        read_factors(source, "item")


def test_a_side_table_from_text_gets_types_without_changing_a_label(saved):
    text = ";Name ;ID;zip;age;price;since;size;\n0; Zoe\u0308 ;7;01234;31;1,5;2024-01-31;1.10;\n1;NA;8;99;;2;;1.1;\n"
    table = read_side_table(saved(text), "user")
    assert table.columns == ["user", "Name", "zip", "age", "price", "since", "size"]
    assert table.rows() == [
        (7, "Zoë", "01234", 31, 1.5, date(2024, 1, 31), "1.10"),
        (8, "NA", "99", None, 2, None, "1.1"),
    ]
    assert read_side_table(table, "user").equals(table)


def test_gaps_and_local_dates_in_a_side_table(saved, caplog):
    table = read_side_table(saved("item,price,added,sold\n1,NA,31.01.2024,01/02/2024\n2,2.5,-,\n"), "item")
    assert table.rows() == [(1, None, date(2024, 1, 31), "01/02/2024"), (2, 2.5, None, None)]
    assert "row 2, column 'price': 'NA' is read as a missing value" in caplog.text
    assert "date_format='%m/%d/%Y'`. The column is kept as text" in caplog.text


def test_side_tables_with_several_labels_or_rows(saved):
    recbole = read_side_table(saved("item_id:token\tclass:token_seq\n1\tDrama War\n"), "item")
    assert recbole.to_dicts() == [{"item": 1, "class": ["Drama", "War"]}]
    tags = read_side_table(saved("userId,movieId,tag,timestamp\n1,5,b,9\n2,5,a,9\n3,5,a,9\n3,6,c,9\n"), "item")
    assert tags.rows() == [(5, "a|b"), (6, "c")]
    assert len(read_side_table(saved("user,sex,*\n1,F,x\n1,F,x\n"), "user")) == 1
    with pytest.raises(InputError, match="rows 2 and 3: user 1 is there twice"):
        read_side_table(saved("user,sex\n1,F\n1,M\n"), "user")


def test_a_value_is_not_taken_for_the_header(saved):
    with pytest.raises(InputError, match="no user column among 'login', 'role'"):
        read_side_table(saved("login,role\nann,admin\nbob,user\ncy,admin\n"), "user")
    assert read_side_table(saved("Customer\nid,role\nann,user\n"), "user").rows() == [("ann", "user")]
    with pytest.raises(InputError, match="no header"):
        read_side_table(saved("1,a,b,c\n", columns="user,item,rating,timestamp"), "item")


@pytest.mark.parametrize(
    ("name", "side", "rows", "column", "first"),
    [
        ("ml-100k/u.user", "user", 943, "gender", "M"),
        ("ml-100k/u.item", "item", 1682, "genre", "Animation|Children's|Comedy"),
        ("ml-1m/users.dat", "user", 6040, "gender", "F"),
        ("ml-1m/movies.dat", "item", 3883, "genre", "Animation|Children's|Comedy"),
        ("ml-latest-small/movies.csv", "item", 9742, "genre", "Adventure|Animation|Children|Comedy|Fantasy"),
        ("ml-latest-small/links.csv", "item", 9742, "imdb_id", "0114709"),
        ("ml-latest-small/tags.csv", "item", 1572, "tags", "Highly quotable|comedy|funny|will ferrell"),
    ],
)
def test_the_published_movielens_tables(shared_data, name, side, rows, column, first):
    table = read_side_table(File(shared_data / name, encoding=None if "latest" in name else "latin-1"), side)
    assert (len(table), table[find_column(table, column)][0]) == (rows, first)


def test_lists_of_ids(saved):
    plain = [3, 1, 3]
    for source in (plain, np.array(plain), list(np.array(plain)), pd.Series(plain), pl.Series(plain), iter(plain)):
        assert read_ids(source, "item").to_list() == [3, 1]
    for text in ("3\n1\n3\n", "item\n3\n\n1\n", "New this week\nsku\n3\n1\n", "id,name\n3,a\n1,b\n"):
        assert read_ids(saved(text), "item").to_list() == [3, 1]
    assert read_ids(pl.DataFrame({"item": plain}).to_arrow(), "item").to_list() == [3, 1]
    assert read_ids([7, "007"], "user").to_list() == ["7", "007"]
    assert read_ids(saved("item\nred shoe\nblue hat\n"), "item").to_list() == ["red shoe", "blue hat"]
    assert read_ids(saved("x^a\nb\n", columns="item"), "item").to_list() == ["x^a", "b"]
    assert read_ids([], "user").is_empty()
    for source in ([1, None], [1.5], [True], saved("a\nb\n")):
        with pytest.raises(InputError):
            read_ids(source, "user")


def test_columns_are_found_in_any_case_and_number():
    frame = pl.DataFrame(schema=["Genres", "Category", "tag", "tags"])
    assert [find_column(frame, name) for name in ("genre", "categories", "tags")] == ["Genres", "Category", "tags"]
    with pytest.raises(InputError, match="no column 'sex' in the users table"):
        find_column(frame, "sex", "the users table")
