"""Splits, random draws, ids and the synthetic marketplace."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy.sparse import csr_array
from scipy.stats import chisquare

import evenhand as eh
from evenhand.data.ids import Ids
from evenhand.data.pairs import pair_matrix, row_codes
from evenhand.data.sampling import fill_at_random


def pairs(table):
    return set(table.select("user", "item").rows())


def each_part(split):
    return split.train, split.valid, split.test


@pytest.mark.parametrize("by", ["random", "time", "new-items"])
def test_the_parts_share_no_pair_and_ignore_the_order_of_rows(market, by):
    log = market.interactions
    parts = eh.split(pl.concat([log, log[:500]]), by)
    assert sum(map(len, each_part(parts))) == len(log)
    assert set.union(*map(pairs, each_part(parts))) == pairs(log)
    for ours, theirs in zip(each_part(parts), each_part(eh.split(log.reverse(), by)), strict=True):
        assert_frame_equal(ours, theirs)
    sizes = [part["item"].n_unique() if by == "new-items" else len(part) for part in each_part(parts)]
    assert np.array(sizes) / sum(sizes) == pytest.approx([0.8, 0.1, 0.1], abs=0.005)
    assert (pairs(eh.split(log, by, seed=1).test) == pairs(parts.test)) == (by == "time")


def test_no_part_sees_its_own_future_even_with_tied_times(market):
    train, valid, test = each_part(eh.split(market.interactions.with_columns(pl.col("timestamp") // 10**6), "time"))
    assert train["timestamp"].max() < valid["timestamp"].min()
    assert valid["timestamp"].max() < test["timestamp"].min()


def test_new_items_are_in_one_part_each(market):
    items = [set(part["item"]) for part in each_part(eh.split(market.interactions, "new-items"))]
    assert sum(map(len, items)) == market.interactions["item"].n_unique()


def test_low_ratings_can_be_left_out(market):
    rated = market.interactions.with_columns(rating=pl.col("item") % 5 + 1)
    assert set.union(*map(pairs, each_part(eh.split(rated, min_rating=4)))) == pairs(rated.filter(pl.col("rating") > 3))


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (2, {}, "too few"),
        (99, {"by": "time"}, "timestamp"),
        (99, {"by": "user"}, "Choose from"),
        (99, {"valid": 0.5, "test": 0.5}, "leave some"),
        (99, {"test": float("nan")}, "leave some"),
        (99, {"min_rating": 3}, "rating column"),
    ],
)
def test_a_split_that_cannot_be_made_says_why(market, rows, options, message):
    with pytest.raises(eh.InputError, match=message):
        eh.split(market.interactions.select("user", "item")[:rows], **options)


@pytest.mark.parametrize("valid", [0.1, 0])
def test_a_saved_split_reads_back(market, tmp_path, valid):
    parts = eh.split(market.interactions, valid=valid)
    parts.save(tmp_path / "split")
    for ours, theirs in zip(each_part(eh.Split.read(tmp_path / "split")), each_part(parts), strict=True):
        assert_frame_equal(ours, theirs)


def test_candidates_are_the_test_items_and_so_many_unseen_ones(parts):
    drawn = eh.sample_candidates(parts.test, avoid=[parts.train, parts.valid], negatives=7)
    assert pairs(parts.test) <= pairs(drawn)
    assert not pairs(drawn) & (pairs(parts.train) | pairs(parts.valid))
    assert len(pairs(drawn)) == len(drawn) == len(parts.test) + 7 * parts.test["user"].n_unique()


@given(st.integers(0, 2**31), st.integers(1, 40), st.integers(1, 30), st.booleans())
def test_draws_are_allowed_distinct_and_the_same_in_any_batch(seed, n_items, width, own_rows):
    random = np.random.default_rng(seed)
    avoid = random.random((12, n_items)) < random.choice([0, 0.5, 0.95, 1], (12, 1))
    offered = np.broadcast_to(random.random((12 if own_rows else 1, n_items)) < 0.8, avoid.shape)

    def drawn(users):
        source = csr_array(offered[users]) if own_rows else np.flatnonzero(offered[0]).astype(np.int32)
        return fill_at_random(np.full((len(users), width), -1, np.int32), source, csr_array(avoid[users]), seed, users)

    lists = drawn(np.arange(12))
    for row, allowed in zip(lists, offered & ~avoid, strict=True):
        length = min(width, allowed.sum())
        assert len(set(row[:length]) & set(np.flatnonzero(allowed))) == length
        assert (row[length:] == -1).all()
    assert drawn(np.array([7, 2])).tolist() == lists[[7, 2]].tolist()


@pytest.mark.parametrize("n_avoided", [2, 17])
def test_every_allowed_item_is_as_likely_at_every_place(n_avoided):
    avoid = csr_array(np.tile(np.arange(20) < n_avoided, (9000, 1)))
    lists = fill_at_random(np.full((9000, 3), -1, np.int32), np.arange(20, dtype=np.int32), avoid, 0, np.arange(9000))
    assert min(chisquare(np.bincount(place)[n_avoided:]).pvalue for place in lists.T) > 0.001


WHOLE = st.one_of(st.integers(-20, 20), st.integers(-(2**63), 2**63 - 1))


@given(st.lists(WHOLE, min_size=1), st.lists(WHOLE), st.sampled_from([pl.Int64, pl.String]), st.sampled_from([1, 9000]))
def test_codes_follow_the_numbers_order_in_either_spelling(known, asked, dtype, copies):
    ids, ordered = Ids.of(pl.Series(np.tile(known, copies)).cast(dtype)), sorted(set(known))
    expected = [ordered.index(one) if one in ordered else -1 for one in asked + known]
    for spelling in (pl.Int64, pl.String):
        assert ids.codes(pl.Series(asked + known, dtype=pl.Int64).cast(spelling)).tolist() == expected


@pytest.mark.parametrize("dtype", [pl.Int8, pl.UInt32, pl.Int64])
def test_many_ids_keep_their_type(dtype):
    values = pl.Series("user", np.tile([127, 3, 0 if dtype == pl.UInt32 else -128], 50_000)).cast(dtype)
    ids = Ids.of(values)
    assert ids.labels.equals(values.unique().sort(), check_dtypes=True, check_names=True)
    assert ids.take(ids.codes(values)).equals(values)


def test_the_marketplace_repeats_and_its_choices_follow_its_preferences(market):
    assert_frame_equal(eh.marketplace(400, 300, 12_000, seed=1).interactions, market.interactions)
    assert len(pairs(market.interactions)) == len(market.interactions)
    assert market.interactions["item"].n_unique() <= 285
    chances = market.preference(np.zeros(300, int), np.arange(300))
    counts = np.bincount(market.choices(np.zeros(300_000, int), np.random.default_rng(0)), minlength=300)
    assert chisquare(counts, 300_000 * chances).pvalue > 0.001


def test_many_pairs_in_any_order_give_scipys_matrix():
    users, items = np.random.default_rng(0).integers(-1, 900, (2, 200_000))
    known = (users >= 0) & (items >= 0)
    expected = csr_array((np.ones(known.sum()), (users[known], items[known])), shape=(901, 900)).sign()
    found = pair_matrix(users, items, (901, 900))
    for part in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(getattr(found, part), getattr(expected, part))
    np.testing.assert_array_equal(row_codes(found), expected.nonzero()[0])
