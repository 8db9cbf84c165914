"""The audit's values against brute force, and against figures computed elsewhere from real data."""

import random

import numpy as np
import polars as pl
import pytest
from evaluation import brute_force
from hypothesis import given, settings
from hypothesis import strategies as st

import evenhand as eh
from evenhand.evaluation import sums

SPELLINGS = {"numbers": lambda n: n, "far apart": lambda n: (n - 9) * 10**15, "text": lambda n: f"id {n}"}


def table(pairs, kind):
    return pl.DataFrame(list(pairs), {"user": kind, "item": kind}, orient="row")


@settings(max_examples=150)
@given(st.integers(0, 2**32), st.sampled_from(list(SPELLINGS)), st.integers(1, 8), st.integers(1, 12))
def test_every_value_is_that_of_brute_force(seed, spelling, k, depth):
    chance = random.Random(seed)
    users, items = ([SPELLINGS[spelling](n) for n in range(chance.choice([1, 3, 25, 45]))] for _ in range(2))
    kind = pl.String if spelling == "text" else pl.Int64

    def pairs(share):
        return {(user, item) for user in users for item in items if chance.random() < share} | {(users[0], items[0])}

    def labels(ids, names):
        return {one: chance.sample(names, chance.randint(one == ids[0], 2)) for one in ids[: 1 + 9 * len(ids) // 10]}

    def maybe(value):
        return value if chance.random() < 0.4 else None

    lists = {user: chance.sample(items, chance.randint(1, len(items))) for user in users[: 1 + 4 * len(users) // 5]}
    lists[users[0]] = chance.sample(items, len(items))
    train, test, exclude = pairs(chance.choice([0.03, 0.3])), pairs(chance.choice([0.02, 0.3])), maybe(pairs(0.1))
    pool, candidates = maybe({items[0], *chance.sample(items, len(items) // 2)}), maybe(pairs(0.5))
    user_labels, item_labels = maybe(labels(users, "abc")), maybe(labels(items, "wxyz"))
    rows = [(user, item, rank, -rank / 7) for user in lists for rank, item in enumerate(lists[user], 1)]
    if chance.random() < 0.5:
        chance.shuffle(rows)
    options = {}
    for side, given_labels in (("user", user_labels), ("item", item_labels)):
        if given_labels:
            described = {side: list(given_labels), "label": ["|".join(own) for own in given_labels.values()]}
            options |= {f"{side}s": pl.DataFrame(described), f"{side}_group": "label"}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sums, "_USERS_AT_ONCE", chance.choice([4, 1000]))
        found = eh.audit(
            pl.DataFrame(rows, ["user", "item", "rank", "score"], orient="row").drop(chance.choice(["rank", "score"])),
            train=table([*train, *list(train)[:3]], kind),
            test=table([*test, *list(test)[:3]], kind),
            exclude=exclude and table(exclude, kind),
            pool=pool and pl.DataFrame({"item": list(pool)}),
            candidates=candidates and table(candidates, kind),
            k=k,
            mdg_depth=depth,
            intervals=chance.random() < 0.5,
            **options,
        )

    exclude = exclude or set()
    values, groups = brute_force.audit(
        lists, train, test, k, depth, exclude, pool, candidates, user_labels, item_labels
    )
    assert {name: found[name] for name in found.metrics} == pytest.approx(values, abs=1e-9)
    assert {group.name for group in found.user_groups + found.item_groups} == set(groups)
    for group in found.user_groups + found.item_groups:
        assert {name: group.metrics[name].value for name in groups[group.name]} == pytest.approx(groups[group.name])
    shown = {(user, item) for user in lists for item in lists[user][:k]}
    assert found.counts["seen_slots"] == len(shown & (train | exclude))
    assert found.counts["seen_test_pairs"] == sum(not pool or item in pool for _, item in test & (train | exclude))
    for estimate in found.metrics.values():
        assert estimate.reason if estimate.low is None else 0 <= estimate.low <= estimate.value <= estimate.high + 1e-12


def test_tied_scores_go_to_the_lower_id():
    lists = pl.DataFrame({"user": 1, "item": ["10", "9", "11"], "score": [0.0, -0.0, 0.0]})
    pairs = [pl.DataFrame({"user": [1], "item": [item]}) for item in ("12", "9")]
    assert eh.audit(lists, train=pairs[0], test=pairs[1], k=1)["ndcg"] == 1


def imported(folder, train):
    factors = {f"{side}_factors": folder / f"{side}_factors.parquet" for side in ("user", "item")}
    return eh.import_model(train=train, **factors)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("heater", [0.5332, 0, 0, 0.2272]),
        ("dropoutnet", [0.5316, 0, 0, 0.2295]),
        ("deepmusic", [0.5167, 0, 0.0001, 0.2323]),
    ],
)
def test_the_new_item_figures_of_the_authors_factors(shared_data, name, expected):
    folder = shared_data / "ml1m-cold"
    train, test, pool = (folder / f"{part}.parquet" for part in ("train", "test", "test_items"))
    lists = imported(folder / name, train).recommend(k=100, pool=pool)
    found = eh.audit(lists, train=train, test=test, pool=pool, k=30, mdg_depth=100, intervals=False, references=False)
    measured = [found[metric] for metric in ("ndcg", "mdg_min10", "mdg_min20", "mdg_max10")]
    np.testing.assert_allclose(measured, expected, atol=0.00005)


@pytest.mark.parametrize(
    ("name", "ndcg", "expected"),
    [
        ("ml-100k", 0.3269, [0.970, 0.731, 0.930, 0.218, 0.717]),
        ("ml-1m", 0.2978, [0.985, 0.847, 0.954, 0.179, 0.843]),
        ("amazon-grocery", 0.0639, [0.961, 0.808, 0.952, 0.201, 0.722]),
    ],
)
def test_the_figures_of_the_fixed_splits(shared_data, name, ndcg, expected):
    parts = eh.Split.read(shared_data / "yardstick" / name)
    lists = imported(shared_data / "yardstick" / name, parts.train).recommend(exclude=parts.valid)
    found = eh.audit(lists, train=parts.train, exclude=parts.valid, test=parts.test)
    assert found["ndcg"] == pytest.approx(ndcg, abs=0.00005)
    measured = [found[metric] for metric in ("rsp", "reo", "gini", "coverage", "head_share")]
    np.testing.assert_allclose(measured, expected, atol=0.0005)
    finer = {
        "ml-100k": (0.9379, 0.0060, 0.1665, 0.2528),
        "ml-1m": (0.9596, 0.0013, 0.1568, 0.1960),
        "amazon-grocery": (0.9571, 0.0032, 0.0523, 0.0602),
    }
    measured = [found[metric] for metric in ("gini_weighted", "bottom80_recall", "hit_coverage", "light_ndcg")]
    np.testing.assert_allclose(measured, finer[name], atol=0.00005)
