"""Sums add, differences are paired, and the intervals hold the truth about as often as they say."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy import stats

import evenhand as eh
from benchmarks.intervals import Population, coverage
from evenhand.evaluation.evaluator import REFERENCES, Evaluator, reference_lists
from evenhand.evaluation.intervals import students_t
from evenhand.evaluation.sums import Shard, tally


@pytest.fixture(scope="module")
def evaluator(base, parts):
    return Evaluator.of(base.data, base.data.known_pairs(parts.test, "the test data"), mdg_depth=20)


def audit(lists, parts, **options):
    return eh.audit(lists, train=parts.train, test=parts.test, references=False, **options)


@pytest.mark.parametrize("ranker", [None, *REFERENCES])
def test_the_sums_of_shards_add_up_to_everyones(evaluator, base, ranker):
    whole, catalogue, ranked = evaluator.shard, evaluator.catalogue, base.rank(evaluator.request).items

    def sums_of(users):
        groups = replace(whole.groups, members=whole.groups.members[users])
        shard = Shard(whole.keys[users], whole.train[users], whole.seen[users], whole.test[users], None, groups)
        return tally(reference_lists(ranker, shard, catalogue) if ranker else ranked[users], shard, catalogue, 16)

    first, second, third = np.split(np.random.default_rng(0).permutation(len(ranked)), [1, 150])
    added = sums_of(first) + sums_of(second) + sums_of(third)
    for ours, everyones in zip(added.arrays, sums_of(np.arange(len(ranked))).arrays, strict=True):
        assert everyones.any()
        np.testing.assert_allclose(ours, everyones, atol=1e-9)


def test_the_t_quantile_is_scipys():
    np.testing.assert_allclose([students_t(n) for n in range(1, 256)], stats.t.ppf(0.975, range(1, 256)), rtol=1e-5)


def test_a_mean_and_a_paired_difference_get_about_the_textbook_interval(evaluator, base):
    before = base.rank(evaluator.request).items
    after = before[:, [1, 0, *range(2, 20)]]
    audits = [evaluator.audit(lists, references=False) for lists in (before, after)]
    each = [evaluator.accuracy(lists)[evaluator.graded] for lists in (before, after)]
    change = audits[1].difference(audits[0])["ndcg"]
    for found, values in ((audits[0].metrics["ndcg"], each[0]), (change, each[1] - each[0])):
        assert found.value == pytest.approx(values.mean())
        assert found.high - found.value == pytest.approx(1.96 * values.std() / np.sqrt(len(values)), rel=0.2)
    assert change.high - change.low < 0.6 * (audits[0].metrics["ndcg"].high - audits[0].metrics["ndcg"].low)


def test_the_same_lists_differ_by_exactly_nothing(base, parts):
    one, other = (audit(lists, parts) for lists in (base.recommend(), base.recommend().reverse()))
    assert {
        (found.value, found.low, found.high) for name, found in one.difference(other).items() if one[name] is not None
    } == {(0, 0, 0)}


def test_audits_on_another_footing_are_not_compared(base, parts):
    lists = base.recommend()
    for other in (
        audit(lists, parts, k=5),
        audit(lists, parts, mdg_depth=5),
        audit(lists, replace(parts, test=parts.valid)),
        audit(lists, replace(parts, train=parts.train[1:])),
    ):
        with pytest.raises(eh.InputError, match="same k"):
            audit(lists, parts).difference(other)


def test_a_small_group_without_a_hit_is_not_certain_to_have_none():
    users = pl.DataFrame({"user": range(1000), "size": ["small"] * 10 + ["large"] * 990})
    lists = users.select("user", item=pl.lit(1), rank=1)
    test = users.select("user", item=pl.when(pl.col("user") % 20 == 19).then(1).otherwise(2))
    found = eh.audit(lists, train=lists.with_columns(item=0), test=test, k=1, users=users, user_group="size")
    small = found.user_groups[1].metrics
    assert (small["hit_rate"].value, small["hit_rate"].high) == (0, pytest.approx(0.3))
    assert not small["hit_rate_gap"].excludes_zero  # At 5%, ten users go without a hit more often than not.


def test_values_alone_are_the_same_values(base, parts):
    whole, alone = (audit(base.recommend(), parts, intervals=intervals) for intervals in (True, False))
    for name, found in alone.metrics.items():
        assert found.value == pytest.approx(whole[name])
        assert (found.low, found.high) == (None, None)
        assert found.value is None or found.reason == "No interval was asked for."


def test_the_intervals_hold_the_truth_about_95_times_in_100():
    found = coverage(Population.of(8_000, 120, mdg_depth=40), n_users=300, n_audits=100)
    held = {key: share for key, (share, _) in found.items()}
    assert {key: share for key, share in held.items() if share < 0.88} == {}
    assert min(given for key, (_, given) in found.items() if "cold_ndcg" not in key) == 1
    assert 0.93 <= np.median(list(held.values())) <= 0.98
