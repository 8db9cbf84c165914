"""One rule says which rows are positives, wherever a log is read, and a model remembers it."""

from datetime import datetime

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.sparse import csr_array
from shops import pairs

import evenhand as eh
from evenhand.io.readers.logs import read_log


def read(rule=None, **columns):
    """The items that are positives, and those that are rejected, of one user's rows."""
    size = len(next(iter(columns.values())))
    table = pl.DataFrame({"user": [1] * size, "item": range(size), **columns})
    log = read_log(table, eh.EventRule().with_options(**rule or {}))
    return log.positives["item"].to_list(), [] if log.rejected is None else log.rejected["item"].to_list()


@pytest.mark.parametrize(
    ("rule", "columns", "expected"),
    [
        ({}, {"Clicked": [1, 0, None]}, ([0], [])),
        ({}, {"label": ["TRUE", "no", " yes"]}, ([0, 2], [])),
        ({}, {"is_click": [False, True]}, ([1], [])),
        ({}, {"relevance": [2, 0, 1]}, ([0, 2], [])),
        ({}, {"label": ["Sony", "EMI"], "type": ["LP", "CD"]}, ([0, 1], [])),
        ({"label_column": "ok"}, {"ok": [0, 1], "clicked": [1, 0]}, ([1], [])),
        ({"label_column": "none"}, {"clicked": [1, 0]}, ([0, 1], [])),
        ({}, {"rating": [0.5, 0, -1, None]}, ([0, 3], [1, 2])),
        ({"min_rating": 3.3}, {"rating": [3.3, 3.2, None]}, ([0], [1])),
        ({"min_rating": 4}, {"rating": [None, 2], "event": ["view", "view"]}, ([0], [1])),
        ({}, {"Quantity": [2, -1, 0]}, ([0, 2], [1])),
        ({}, {"qty": ["1,5", "-2 kg", "(3)", "-0", "2-"]}, ([0, 3], [1, 2, 4])),
        ({}, {"event_type": ["View", "Add to cart", "impression", "RETURN", "dislike"]}, ([0, 1], [3, 4])),
        ({"events": "purchase=5"}, {"event": ["view", "purchase", "return"]}, ([1], [2])),
        ({"events": {1: 1, 2: 0, -1: -1}, "event_column": "code"}, {"code": [1, 2, -1]}, ([0], [2])),
        ({"weight_column": "paid"}, {"paid": [2.5, 0, -2.5]}, ([0], [2])),
        ({"weight_column": "quantity"}, {"quantity": [3, -1]}, ([0], [1])),
        ({}, {"weight": [0.0, 2], "colour": ["red", "blue"]}, ([0, 1], [])),
    ],
)
def test_which_rows_count(rule, columns, expected):
    assert read(rule, **columns) == expected


@pytest.mark.parametrize(
    ("rule", "columns", "message"),
    [
        ({}, {"event": ["view", "teleport"]}, r"'teleport'.*kinds are 'teleport', 'view'.*`events"),
        ({}, {"type": ["view", "teleport"]}, "`events"),
        ({"events": "view=1"}, {"event": ["view", "teleport"]}, "'teleport'"),
        ({}, {"event": ["view", None]}, "row 2.*no kind"),
        ({}, {"label": ["1", "maybe"]}, "'maybe' is not a number.*`label_column"),
        ({}, {"label": ["like", "dislike"]}, "`event_column"),
        ({}, {"clicked": [0, 0]}, "no row is a positive"),
        ({"label_column": "clickd"}, {"seen": [1]}, "no column 'clickd'"),
        ({"events": "view=1"}, {"seen": [1]}, "`event_column"),
        ({"events": "view=much"}, {"event": ["view"]}, "Write `events`"),
        ({"weight_column": "paid"}, {"paid": [1.0, None]}, "row 2.*not a finite number"),
    ],
)
def test_what_cannot_be_judged_is_refused(rule, columns, message):
    with pytest.raises(eh.InputError, match=message):
        read(rule, **columns)


def test_one_line_says_what_was_counted_and_later_faults_keep_their_rows(tmp_path, caplog):
    rows = "user,item,event,time\n,a,view,x\n1,a,view,2024-01-01\n1,b,impression,x\n2,a,buy,2024-01-02\n"
    (tmp_path / "log.csv").write_text(rows)
    assert pairs(read_log(tmp_path / "log.csv").positives) == {(1, "a"), (2, "a")}
    assert [record.getMessage().partition(": ")[2] for record in caplog.records] == [
        "2 of 4 rows count as positives (1 buy, 1 view); not 1 without a user, 1 of kind 'impression'."
    ]
    (tmp_path / "log.csv").write_text(rows + "3,a,buy,soon\n")
    with pytest.raises(eh.InputError, match="row 6, column 'time'"):
        read_log(tmp_path / "log.csv")


def test_a_sparse_matrix_follows_the_rule():
    model = eh.Popular().fit(csr_array([[2.0, -1, 0], [0, 1, 3]]))
    assert model.recommend(0)["item"].to_list() == [2]


def test_rows_that_are_no_positives_change_no_model_and_no_audit(parts):
    def with_non_clicks(rows):
        others = rows.with_columns(item=pl.col("item") + 1000, clicked=0)
        return pl.concat([others, rows.with_columns(clicked=1)], how="vertical_relaxed")

    lists = eh.ALS(factors=8).fit(parts.train, parts.valid).recommend()
    train, valid, test = map(with_non_clicks, (parts.train, parts.valid, parts.test))
    assert_frame_equal(eh.ALS(factors=8).fit(train, valid).recommend(), lists)
    assert (
        eh.audit(lists, train=train, test=test).metrics == eh.audit(lists, train=parts.train, test=parts.test).metrics
    )


@pytest.fixture
def ratings(market):
    return market.interactions.with_columns(rating=1 + (pl.col("user") * 7 + pl.col("item")) % 5)


def test_a_shipped_model_never_offers_what_was_rated_low_and_updates_by_its_rule(ratings, tmp_path):
    early, low = ratings.filter(pl.col("user") < 350), pairs(ratings.filter(pl.col("rating") < 4))
    eh.run(early, min_rating=4, model=eh.ALS(factors=8), strength=0.2).model.save(tmp_path / "model")
    model = eh.load(tmp_path / "model")
    assert not pairs(model.recommend(k=300)) & low
    updated = eh.update(model, interactions=ratings)
    assert updated.data.train.nnz == len(ratings) - len(low)
    assert not pairs(updated.recommend(k=300)) & low
    visitors = model.recommend(k=300, history=ratings.filter(pl.col("user") >= 350))
    assert visitors["user"].n_unique() == 50
    assert not pairs(visitors) & low


def test_a_rejection_holds_for_an_item_that_becomes_known_later():
    model = eh.Popular().fit({"user": [1, 1, 2], "item": ["a", "z", "b"], "quantity": [1, -1, 1]})
    assert eh.update(model, interactions={"user": [2], "item": ["z"]}).recommend(1)["item"].to_list() == ["b"]


def test_a_splits_files_hold_positives_alone_and_carry_the_rule(ratings, tmp_path, cli):
    ratings.write_csv(tmp_path / "log.csv")
    assert cli("split", tmp_path / "log.csv", "--min-rating", 4, "--repeats", "--out", tmp_path / "s").status == 0
    assert all(pl.read_parquet(tmp_path / "s" / f"{part}.parquet")["rating"].min() == 4 for part in ("train", "test"))
    assert eh.Popular().fit(tmp_path / "s" / "train.parquet").data.rule == eh.EventRule(min_rating=4, repeats=True)
    assert len(eh.Split.read(tmp_path / "s").rejected) == len(ratings.filter(pl.col("rating") < 4))
    assert cli("split", tmp_path / "log.csv", "--out", tmp_path / "s").status == 0
    assert eh.Split.read(tmp_path / "s").rejected is None


def test_events_keep_their_details_through_a_file_and_count_once_in_an_update(tmp_path):
    days = [datetime(2024, 1, day) for day in (1, 2, 2, 3)]
    log = pl.DataFrame({"user": 1, "item": [5, 5, 5, 6], "timestamp": days, "event": ["view", "buy", "buy", "view"]})
    eh.Popular().fit(log[:3], events="view=1,buy=5", repeats=True).save(tmp_path / "model")
    for later in (log, log[3:]):
        data = eh.update(eh.load(tmp_path / "model"), interactions=later).data
        assert sorted(pl.DataFrame({"item": data.items.take(data.events.items), **data.events.details}).rows()) == [
            (5, days[0], 1, "view"),
            (5, days[1], 5, "buy"),
            (5, days[1], 5, "buy"),
            (6, days[3], 1, "view"),
        ]
