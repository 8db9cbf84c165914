"""Every ordinary form of an interactions file gives the clean table; a faulty one gives a message that locates it."""

import csv
import gzip
import io
import os
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy.sparse import csr_array

from evenhand.errors import InputError
from evenhand.io.readers.logs import read_log
from evenhand.io.readers.tables import read_pairs
from evenhand.io.sources import File


def read_interactions(source):
    return read_log(source).positives


SECONDS = [1700000000, 1700000060, 1700086400]
RAW = pl.DataFrame({"user": [1, 2, 2], "item": ["007", "NA", "é"], "rating": [4.5, 3, 1], "timestamp": SECONDS})
CLEAN = RAW.with_columns(pl.col("rating").cast(pl.Float32), pl.from_epoch("timestamp"))
TEXT = RAW.write_csv()
BODY = TEXT.partition("\n")[2]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="data.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return File(tmp_path / name, **options)

    return save


FORMS = {
    **{f"separator {mark!r}": TEXT.replace(",", mark) for mark in (",", ";", "\t", "|", "::", " ", ", ", " | ")},
    **{f"headerless {mark!r}": BODY.replace(",", mark) for mark in (",", "\t", "::")},
    "decimal comma": TEXT.replace(",", ";").replace(".", ","),
    "quoted decimal comma": TEXT.replace("4.5", '"4,5"').replace(".0", ""),
    "byte-order mark": "\ufeff" + TEXT,
    "byte-order mark and no header": "\ufeff" + BODY,
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "no last line end": TEXT.rstrip(),
    "empty rows": "\n" + TEXT.replace("\n", "\n\n") + "  \n,,,\n",
    "title": "Ratings, by user\n\nExported,2024\n" + TEXT,
    "title in quotes": '"Ratings\nof May"\n' + TEXT,
    "sep line": "sep=;\n" + TEXT.replace(",", ";"),
    "group names above": "who,what,what,when\n" + TEXT,
    "all quoted": RAW.write_csv(quote_style="always"),
    "spaces before quotes": RAW.write_csv(quote_style="always").replace(",", ", "),
    "trailing separator": TEXT.replace("\n", ",\n"),
    "trailing separator below the header": "user,item,rating,timestamp\n" + BODY.replace("\n", ",\n"),
    "pandas index": RAW.to_pandas().to_csv(),
    "other order": RAW[::, ::-1].write_csv(),
    "inch marks in another column": TEXT.replace("\n", ',12" vinyl\n'),
    "opening quotes in a tsv": TEXT.replace(",", "\t").replace("0\n", '0\t"Heat\n').replace("mp\n", "mp\ttitle\n"),
    "joined files": TEXT.replace("2,NA", "user,item,rating,timestamp\n2,NA"),
    "movielens names": "userId,movieId,Rating,TIMESTAMP\n" + BODY,
    "shop names": "Customer ID , SKU ,stars,created_at\n" + BODY,
    "amazon names": "reviewerID,asin,overall,unixReviewTime\n" + BODY,
    "recbole names": ("user_id:token,item_id:token,rating:float,timestamp:float\n" + BODY).replace(",", "\t"),
    "float ids": TEXT.replace("\n1,", "\n1.0,").replace("\n2,", "\n2.0,"),
    "exponents": TEXT.replace("\n1,", "\n1e+00,").replace("\n2,", "\n2.0E+00,"),
    "json lines, cr": RAW.write_ndjson().replace("\n", "\r"),
    "gzip": gzip.compress(TEXT.encode()),
    "gzip with ::": gzip.compress(BODY.replace(",", "::").encode()),
    "json lines": "\ufeff" + RAW.write_ndjson().replace("\n", "\r\n\r\n"),
    "json lines, plain": RAW.write_ndjson(),
    "json lines, gzip": gzip.compress(RAW.write_ndjson().encode()),
    "json": RAW.write_json(),
    "arrow": RAW.write_ipc(None).getvalue(),
    "arrow stream": RAW.write_ipc_stream(None).getvalue(),
    "parquet": RAW.to_pandas().to_parquet(),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_table(saved, form):
    assert_frame_equal(read_interactions(saved(FORMS[form], "data [1]*.CSV")), CLEAN)


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16"])
def test_another_encoding_needs_the_option_which_the_error_names(saved, encoding):
    with pytest.raises(InputError, match=r"data\.csv is not UTF-8.*`encoding"):
        read_pairs(saved(TEXT.encode(encoding)))
    assert_frame_equal(read_interactions(saved(TEXT.encode(encoding), encoding=encoding)), CLEAN)


def test_options_name_columns_and_are_passed_over_where_they_do_not_apply(saved, caplog):
    options = {"user_column": "WHO", "item_column": "user", "separator": "~", "sheet": "x", "date_format": "%d/%m/%Y"}
    assert_frame_equal(read_interactions(saved(("who,user,rating,time\n" + BODY).replace(",", "~"), **options)), CLEAN)
    del options["item_column"]
    assert_frame_equal(read_interactions(saved(TEXT, columns="item,user,a,b", **options)), CLEAN)
    assert read_interactions(saved("a,1,x\n", columns="item, user, other")).rows() == [(1, "a")]
    assert read_interactions(saved(TEXT, rating_column="none")).columns == ["user", "item", "timestamp"]
    assert not caplog.messages
    read_pairs(saved("user_id,item,session\n1,2,3\n", user_column="sesion"))
    assert "no column 'sesion' (--user-column), so 'user_id' is read" in caplog.text


def test_headerless_amazon_ratings_in_both_published_orders(saved, caplog):
    for row in ("A1ZQZ8RJS1XVTX,0657745316", "0657745316,A1ZQZ8RJS1XVTX"):
        assert read_pairs(saved(f"{row},5.0,1381449600\n")).rows() == [("A1ZQZ8RJS1XVTX", "0657745316")]
    assert "is read as item,user,rating,timestamp" in caplog.text


@pytest.mark.parametrize(
    "ids", [["007", "7"], ["NA", "null"], ["+1", "1"], ["-0", "0"], ["1.5", "1.50"], ["1e3", "1000"], ["9" * 30, "1"]]
)
def test_ids_that_no_integer_spells_stay_text(saved, ids):
    assert read_pairs(saved("user,item\n" + "".join(f"1,{one}\n" for one in ids)))["item"].to_list() == ids


@pytest.mark.parametrize("ids", [[9007199254740993, 1234567890123456789], [2**64 - 1, 0], [-5, 5]])
def test_integer_ids_keep_every_digit(saved, ids):
    assert read_pairs(saved("user,item\n" + "".join(f"1,{one}\n" for one in ids)))["item"].to_list() == ids


def test_what_comes_late_in_a_long_file_still_counts(saved):
    start = "user,item,rating\n" + "12345,7,4.0\n" * 400_000
    found = read_interactions(saved(start + "\n1,007, 4.5\n"))
    assert (found.row(0), found.row(-1)) == ((12345, "7", 4), (1, "007", 4.5))
    with pytest.raises(InputError, match="row 400,003, column 'item'"):
        read_pairs(saved(start + "\n1,,4\n"))
    with pytest.raises(InputError, match="`encoding"):
        read_pairs(saved(start.encode() + b"1,\xe9,4\n"))


FAULTS = [
    ("", "is empty"),
    ("user,item\n", "no rows of data"),
    ("who,item\n1,2\n", "no user column among 'who', 'item'.*--user-column"),
    ("who;what\nx;y\n", "no user column among 'who', 'what'"),
    ("1,2\n3,4\n", "no header.*columns='user,item"),
    ("user,sku,product_id\n1,2,3\n", "'sku', 'product_id' could each be the item.*--item-column"),
    ("user,item,item\n1,2,3\n", "could each be the item"),
    ("title\n\nuser,item\n,1\n\n4,\n", "row 6, column 'item': an empty cell"),
    ("user,item\n1,2\n3\n", "row 3, column 'item'"),
    ("user,item,rating\n1,2,4\n1,3,4,5\n", "row 3: there are more values"),
    ("user,item,rating\n1,2,4\n1,3,4,,5\n", "row 3: there are more values"),
    ('user,item\n1,2\n1,"a\n2,b\n', "row 3: a value starts with a quote"),
    ("user,item\n1,1.23457E+18\n", "row 2.*lost its last digits"),
    ("user,item\n1,1.23E+05\n", "row 2.*lost its last digits"),
    ("user,item\n-,-\n1,2\n", "row 2.*'-' is no id"),
    ("user,item\n1,2\n１,2\n", "row 3.*is no id"),
    ("user,item\n1,1234567890123456800.0\n", "row 2.*lost its last digits"),
    ("user,item\n1,#N/A\n", "row 2.*spreadsheet's error"),
    ('user,item\n1,5\n1,"1,200"\n', "row 3.*thousands separator"),
    ("user,item,rating\n1,2,4\n1,3,good\n", "row 3, column 'rating': 'good' is not a number.*`rating_column"),
    ("user,item,rating\n1,2,inf\n", "row 2.*not a finite number"),
    ('user,item,rating\n1,2,"1,234"\n', "row 2.*decimal mark or a thousands separator"),
    ("user;item;rating\n1;2;4,5\n1;3;4.5\n", "row 3.*another decimal mark"),
    (gzip.compress(TEXT.encode() * 500)[:-20], "cannot be read"),
    (FORMS["parquet"][:-20], "cannot be read"),
    (FORMS["arrow"][:-20], "cannot be read"),
    ('{"user": 1, "item": 2}\n{"user": 1,', "JSON"),
    ('{"user": 1, "item": 2}\n{"user": 1, "item": NaN}', "row 2.*NaN is not a finite number"),
    (b"PK\x03\x04 and no more", "workbook"),
    (b"\x80\x04K\x01.", "pickle"),
]


@pytest.mark.parametrize(("content", "message"), FAULTS, ids=range(len(FAULTS)))
def test_a_fault_is_named_with_its_file_and_place(saved, content, message):
    with pytest.raises(InputError, match=rf"data\.csv.*{message}"):
        read_interactions(saved(content))


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("user,item,rating\n1,2,4\n1,3,n/a\n", "row 3, column 'rating': no rating (1 of 2 rows)"),
        ("user,item,time\n1,2,2024-01-01\n1,3,\n", "row 3, column 'time': no timestamp"),
        ("user,item\n1,a\n1,a \n", "differ only in the spaces"),
        ("user,item\n1,2.0\n1,3.0\n", "read as whole numbers"),
        ("user,item\n1,1\n2,1\n3,1\n4,1\nall,4\n", "row 6, column 'user': 'all' is read as an id"),
    ],
)
def test_no_row_is_dropped_or_changed_without_a_word(saved, caplog, content, note):
    assert read_interactions(saved(content)).shape == (content.count("\n") - 1, 2)
    assert note in caplog.text


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(st.lists(st.text('ab",;\n|', max_size=4), min_size=2, max_size=2), min_size=1), st.sampled_from(",;\t"))
def test_what_the_csv_module_writes_reads_back(tmp_path_factory, notes, separator):
    rows = [(number, f"x{item}x", note) for number, (item, note) in enumerate(notes)]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("user", "item", "note"), *rows])
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(text.getvalue().encode())
    assert read_pairs(path).rows() == [row[:2] for row in rows]


def test_a_folder_of_parts_as_spark_writes_it(tmp_path):
    for name, part in (("user=1/part-0", RAW[:1]), ("user=2/part-0", RAW[1:2]), ("user=2/part-1", RAW[2:, ::-1])):
        part.drop("user").write_parquet(tmp_path / f"{name}.parquet", mkdir=True)
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / ".part-0.crc").write_text("crc")
    assert_frame_equal(read_interactions(tmp_path), CLEAN.cast({"user": pl.String}))
    RAW.write_parquet(tmp_path / "test.parquet")
    with pytest.raises(InputError, match="not one table in parts"):
        read_interactions(tmp_path)


def test_a_pipe_is_read_once():
    source, sink = os.pipe()
    os.write(sink, TEXT.encode())
    os.close(sink)
    assert_frame_equal(read_interactions(f"/dev/fd/{source}"), CLEAN)
    os.close(source)


def test_a_path_is_never_a_pattern_or_a_url(saved, tmp_path):
    saved(TEXT)
    for path in (tmp_path / "*.csv", f"file://{tmp_path}/data.csv"):
        with pytest.raises(InputError, match="does not exist"):
            read_pairs(path)


def test_a_workbook_with_a_title_an_empty_row_and_other_sheets(tmp_path):
    def write(sheets):
        with xlsxwriter.Workbook(tmp_path / "book.xlsx", {"default_date_format": "dd/mm/yy"}) as book:
            for name, rows in sheets.items():
                sheet = book.add_worksheet(name)
                for number, row in enumerate(rows):
                    sheet.write_row(number + 1, 1, row)
        return tmp_path / "book.xlsx"

    rows = [["Ratings"], [], CLEAN.columns, CLEAN.row(0), [], *CLEAN[1:].rows()]
    assert_frame_equal(read_interactions(write({"Notes": [["Read me"]], "May": rows})), CLEAN)
    path = write({"May": rows, "June": [*rows, [1234567890123456789, "a", 1, datetime(2024, 1, 1)]]})
    with pytest.raises(InputError, match=r"'May', 'June'.*`sheet"):
        read_pairs(path)
    assert_frame_equal(read_interactions(File(path, sheet="may")), CLEAN)
    with pytest.raises(InputError, match=r"row 9, column 'user'.*lost its last digits"):
        read_pairs(File(path, sheet="June"))


def test_na_among_numbers_in_a_sheet_is_an_id(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([("user", "item"), (123456789012, 1), ("NA", "null")]):
            sheet.write_row(number, 0, row)
    assert read_pairs(tmp_path / "book.xlsx").rows() == [("123456789012", "1"), ("NA", "null")]


@pytest.mark.parametrize(
    "frame",
    [
        RAW.lazy(),
        RAW.to_arrow(),
        RAW.to_dicts(),
        RAW.to_dict(as_series=False),
        RAW.cast({"item": pl.Categorical, "user": pl.Decimal(38, 0)}),
        RAW.to_pandas().set_index(["user", "item"]),
        RAW.to_pandas().astype({"user": float, "item": "category"}).assign(other=[1, "x", object()]),
    ],
)
def test_tables_in_memory(frame):
    assert_frame_equal(read_interactions(frame), CLEAN)


def test_odd_tables_in_memory():
    assert read_pairs(pd.DataFrame({"user": [7, "a7"], "item": [1, 2]}))["user"].to_list() == ["7", "a7"]
    assert read_interactions(csr_array([[0, 2], [3, 0]])).rows() == [(0, 1, 2), (1, 0, 3)]
    assert read_pairs(pd.DataFrame({"user": [1, np.nan], "item": 5})).rows() == [(1, 5)]
    for ids, cause in (([1, 1.5], "not a whole number"), ([1, 2.0**60], "last digits")):
        with pytest.raises(InputError, match=f"The test data, row 2, column 'user'.*{cause}"):
            read_pairs(pd.DataFrame({"user": ids, "item": 1}), "the test data")
    with pytest.raises(InputError, match="not 'int'"):
        read_pairs(3)


def test_a_clean_frame_is_not_copied(caplog):
    again = read_interactions(CLEAN)
    assert_frame_equal(again, CLEAN)
    assert all(np.shares_memory(again[name].to_numpy(), CLEAN[name].to_numpy()) for name in ("user", "rating"))
    assert not caplog.messages
