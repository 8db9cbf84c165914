"""Tables of items give the same groups and content however they were saved, and a partial one loses nothing."""

import json
from datetime import date

import pandas as pd
import polars as pl
import pytest

import evenhand as eh
from evenhand.data.dataset import Dataset
from evenhand.data.update import DatasetUpdate
from evenhand.io.readers.side_tables import read_side_table
from evenhand.io.readers.tables import read_lists

PAIRS = pl.DataFrame({"user": 1, "item": [1, 2, 3]})


def groups(items):
    found = Dataset.read(PAIRS, items=items, item_group="brand").item_groups
    return dict(zip(found.names, found.sizes.tolist(), strict=True))


def test_codes_with_a_gap_keep_their_names(tmp_path):
    frame = pd.DataFrame({"item": [1, 2, 3], "brand": [71, None, 9]})
    frame.to_csv(tmp_path / "items.csv")
    with_nan = pl.DataFrame({"item": [1, 2, 3], "brand": [71.0, float("nan"), 9.0]})
    assert groups(frame) == groups(tmp_path / "items.csv") == groups(with_nan) == {"9": 1, "71": 1}


def test_one_brand_typed_in_three_ways_is_one_group():
    brands = ["L'Oréal Paris", "L'Ore\u0301al\u00a0Paris", "L\u2019Oréal Paris"]
    assert groups(pl.DataFrame({"item": [1, 2, 3], "brand": brands})) == {"L'Oréal Paris": 3}


def test_dates_in_json_are_dates(tmp_path):
    (tmp_path / "items.json").write_text(json.dumps([{"item": 1, "launched": "13/01/2023", "code": "7"}]))
    assert read_side_table(tmp_path / "items.json", "item").row(0) == (1, date(2023, 1, 13), "7")


def test_broken_json_is_told_by_its_line(tmp_path):
    (tmp_path / "items.json").write_text('[{"item": 1},\n{"item": 2},\n]')
    with pytest.raises(eh.InputError, match=r"not JSON: .* in line \d"):
        read_side_table(tmp_path / "items.json", "item")


def test_a_row_of_totals_is_no_user(tmp_path):
    (tmp_path / "lists.csv").write_text("user,item,rank\nann,4,1\nann,5,2\nTotal,9,3\n")
    with pytest.raises(eh.InputError, match=r"row 4, .* row of totals"):
        read_lists(tmp_path / "lists.csv")


def test_an_empty_column_of_a_sheet_prints_nothing(tmp_path, python):
    pl.DataFrame({"item": [1, 2], "note": pl.Series([None, None], dtype=pl.String)}).write_excel(tmp_path / "i.xlsx")
    code = (
        "from evenhand.io.readers.tables import *; import sys; sys.stderr = sys.stdout; read_ids(sys.argv[1], 'item')"
    )
    assert python(code, tmp_path / "i.xlsx") == ""


def test_a_table_of_some_items_leaves_the_others_as_they_were():
    data = Dataset.read(PAIRS, items=pl.DataFrame({"item": [1, 2, 3], "tags": [["a", "b"], ["b"], ["c"]], "price": 5}))
    later = pl.DataFrame({"item": [2], "Tags": ["c|d"]})
    for changed in (data.described(items=later), DatasetUpdate.of(data, items=later).after):
        assert changed.item_table.rows() == [("a|b", 5), ("c|d", 5), ("c", 5)]


def test_new_items_are_audited_by_a_table_of_them_alone():
    new = pl.DataFrame({"item": [8, 9], "brand": ["a", "b"]})
    lists = pl.DataFrame({"user": 1, "item": [8, 9], "rank": [1, 2]})
    options = {"train": PAIRS, "test": lists[:1], "pool": new, "item_group": "brand"}
    assert [group.facts["hits"] for group in eh.audit(lists, items=new, **options).item_groups] == [1, 0]
    with pytest.raises(eh.InputError, match="same ids"):
        eh.audit(lists, items=new.with_columns(pl.col("item") + 10), **options)
