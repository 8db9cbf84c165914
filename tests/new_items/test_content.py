import datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfTransformer

from evenhand import InputError
from evenhand.data.content.features import Content
from evenhand.data.content.kinds import kind_of
from evenhand.data.dataset import Dataset

TAGS = [["red", "wool"], ["red", "silk"], ["blue", "wool"], ["blue", "silk", "wool"], ["red"], ["silk", "green"]]


def dataset(items, warm=None, **options):
    table = pl.DataFrame(items).with_row_index("item") if isinstance(items, dict) else items
    warm = len(table) - 1 if warm is None else warm
    return Dataset.read(pl.DataFrame({"user": [0] * warm, "item": range(warm)}), items=table, **options)


def cosines(items, warm=None, **options):
    data = dataset(items, warm, **options)
    rows = Content.fit(data).encode(data).toarray()
    return rows @ rows.T


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("genres", ["a|b", "b", "c|a"], "tags"),
        ("tags", ["a, b", "b, c", "c, a"], "tags"),
        ("tags", [[3, 9], [9], [1, 2, 3]], "tags"),
        ("brand", ["Acme Ltd", "Bolt", "Acme Ltd", "Bolt"], "category"),
        ("seller_id", [7, 8, 7], "category"),
        ("brandInferred", [7, 8, 7], "category"),
        ("seller_rating", [7, 8, 7], "number"),
        ("paid", [7, 8, 7], "number"),
        ("price", ["7.5", "8", None], "number"),
        ("plot", ["A man, tired of the city, walks to the sea", "Two friends find a map and, later, gold"], "text"),
        ("embedding", [[0.1, 0.2], [0.3, -1.0]], "vector"),
        ("embedding", ["[0.1, 0.2]", "[3e-1, -1.0]"], "vector"),
    ],
)
def test_a_column_is_read_as_what_it_holds(name, values, kind):
    assert kind_of(pl.Series(name, values))[0] == kind


def test_tags_are_tf_idf_fitted_on_the_warm_items_alone():
    counts = np.array([[tag in tags for tag in ("red", "blue", "wool", "silk")] for tags in TAGS])
    expected = TfidfTransformer().fit(counts[:-1]).transform(counts).toarray()
    np.testing.assert_allclose(cosines({"tags": TAGS}), expected @ expected.T, atol=1e-6)


@pytest.mark.parametrize("spell", ["|".join, ", ".join, ";".join, str, lambda tags: " | ".join(tags).upper()])
def test_every_spelling_of_tags_gives_the_same_content(spell):
    np.testing.assert_allclose(cosines({"tags": [spell(tags) for tags in TAGS]}), cosines({"tags": TAGS}), atol=1e-6)


def test_a_csv_file_gives_the_same_content_as_a_typed_table(market, tmp_path):
    vectors = np.random.default_rng(0).normal(size=(len(market.items), 4))
    typed = market.items.with_columns(embedding=pl.Series(vectors.tolist()))
    typed.with_columns(embedding=pl.Series([str(row) for row in vectors.tolist()])).write_csv(tmp_path / "items.csv")
    np.testing.assert_allclose(cosines(tmp_path / "items.csv", 200), cosines(typed, 200), atol=1e-5)


def test_vectors_keep_their_cosines():
    vectors = np.random.default_rng(0).normal(size=(6, 5))
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    np.testing.assert_allclose(cosines({"v": vectors}), unit @ unit.T, atol=1e-6)


@given(st.floats(1e-3, 1e6), st.floats(-1e3, 1e3))
def test_a_number_does_not_depend_on_its_unit(scale, shift):
    prices = np.array([1.0, 2, 5, 40, 900, 4])
    found = cosines({"price": prices * scale + shift})
    np.testing.assert_allclose(found, cosines({"price": prices}), atol=1e-4)
    assert found[5, 2] > found[5, 1] > found[5, 4] == 0


def test_dates_are_numbers():
    days = [0, 10, 400, 900, 12]
    dates = [datetime.date(2020, 1, 1) + datetime.timedelta(day) for day in days]
    np.testing.assert_allclose(cosines({"released": dates}), cosines({"released": days}), atol=1e-6)


def test_columns_of_flags_are_one_set_of_tags():
    flags = {tag: [int(tag in tags) for tags in TAGS] for tag in ("red", "blue", "wool", "silk")}
    assert cosines(flags)[0, 1] == pytest.approx(0.5)


def test_the_columns_and_their_kinds_are_said_and_content_chooses_them(caplog):
    items = {"tags": TAGS, "price": [1, 2, 3, 4, 5, 6], "url": [f"x/{n}" for n in range(6)]}
    with caplog.at_level("INFO", "evenhand"):
        cosines(items)
    assert "tags as tags; price as a number" in caplog.text
    assert "training items: url" in caplog.text
    np.testing.assert_array_equal(cosines(items, content=["tags"]), cosines({"tags": TAGS}))


def test_a_stated_kind_overrides_the_guess():
    data = dataset({"zone": [1, 3, 1, 3, 2]})
    assert Content.fit(data).encode(data)[[4]].nnz == 2
    assert Content.fit(data, {"zone": "category"}).encode(data)[[4]].nnz == 0


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ({"colour": ["red"] * 4}, "no content to learn from"),
        ({"colour": [None, None, None, "red"]}, "no content to learn from"),
        ({"v": [[0.5, 1.0], [0.5, 1.5, 2.0], [1.0, 2.0], [1.0, 2.0]]}, "both 3 and 2 numbers"),
        ({"v": [[0.5, 1.0], [0.5, float("nan")], [1.0, 2.0], [1.0, 2.0]]}, "not a finite number"),
        ({"price": ["1", "2", "3", "cheap"]}, "holds 'cheap'"),
    ],
)
def test_bad_content_is_refused(items, message):
    with pytest.raises(InputError, match=message):
        cosines(items)
