import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evenhand.data.dataset import Dataset
from evenhand.models.neural.fair import FAiR
from evenhand.models.neural.fair.batches import Batches, unit_ratings
from evenhand.models.neural.fair.inputs import Inputs
from evenhand.models.neural.fair.protocol import sampled_grader, sampled_metrics
from evenhand.ranking.engine import top_k


def rated(ratings):
    return Dataset.read(pl.DataFrame({"user": range(len(ratings)), "item": 1, "rating": ratings}))


def test_ratings_are_divided_by_the_highest():
    assert unit_ratings(rated([1.0, 5.0, 4.0])).tolist() == pytest.approx([0.2, 1, 0.8])
    assert unit_ratings(rated([3.0, 3.0])).tolist() == [1, 1]


@given(st.lists(st.floats(0.125, 1e6, width=32), min_size=2, max_size=6))
def test_any_ratings_land_between_zero_and_one_in_order(ratings):
    unit = unit_ratings(rated(ratings))
    assert unit.min() >= 0
    assert unit.max() == 1
    assert (np.diff(unit[np.argsort(ratings)]) >= 0).all()


@pytest.mark.parametrize("balanced", [True, False])
def test_batches_are_unbiased(base, balanced):
    data, method = (
        base.data,
        FAiR(batch_size=64, group_samples=32, scale_users=8, scale_items=8, balance_groups=balanced),
    )
    batches = Batches(method, data, Inputs.of(method, data, *base.scorer.vectors))
    drawn, head = [batches.draw() for _ in range(500)], data.item_groups.labels == 0
    users, items = (
        np.concatenate(parts) for parts in zip(*((b.rows[0][b.users], b.rows[1][b.items]) for b in drawn), strict=True)
    )
    assert data.train[users, items].all()
    assert head[items].mean() == pytest.approx(data.item_counts[head].sum() / data.train.nnz, abs=0.02)
    assert all((data.item_groups.labels[b.rows[1][b.shown[1]]] == b.labels[1]).all() for b in drawn)
    share = head[data.item_counts > 0].mean()
    assert np.mean([b.labels[1] == 0 for b in drawn]) == pytest.approx(0.5 if balanced else share, abs=0.02)
    assert np.mean([b.weights[1] @ head[b.rows[1]] for b in drawn]) == pytest.approx(share, abs=0.01)


def test_the_protocol_against_a_count_by_hand(base, parts):
    data = base.data
    test, seen = data.known_pairs(parts.test, "test"), data.seen(parts.valid)
    evaluator = sampled_grader(data, test, seen, seed=0)
    lists = top_k(base.scorer, evaluator.request)
    offered, held_out, listed = evaluator.shard.candidates.toarray() > 0, test.toarray() > 0, np.zeros(data.shape, bool)
    np.put_along_axis(listed, lists.items, True, axis=1)
    assert ((offered & ~held_out).sum(axis=1) == 10).all()
    assert not (offered & (seen.toarray() > 0)).any()
    hits, active, head = listed & held_out, data.user_groups.labels == 0, data.item_groups.labels == 0
    graded = held_out.any(axis=1)
    recall = hits.sum(axis=1) / np.maximum(held_out.sum(axis=1), 1)

    def spread(top, bottom):
        rates = [top[:, side].sum() / bottom[:, side].sum() for side in (head, ~head)]
        return np.std(rates) / np.mean(rates)

    expected = {
        "pooled_precision": hits.sum() / listed.sum(),
        "pooled_recall": hits.sum() / held_out.sum(),
        "pooled_ugf_precision": abs(hits[active].sum(axis=1).mean() - hits[~active].sum(axis=1).mean()) / 10,
        "pooled_ugf_recall": abs(hits[active].sum() - hits[~active].sum()) / held_out.sum(),
        "ugf_recall": abs(recall[active & graded].mean() - recall[~active & graded].mean()),
        "rsp": spread(listed, offered),
        "reo": spread(hits, held_out),
    }
    found = sampled_metrics(evaluator, lists)
    assert {name: found[name] for name in expected} == pytest.approx(expected)
