"""The re-rankers that serve each user alone, against brute force and worked values."""

import itertools

import numpy as np
import polars as pl
import pytest
from repairs.worlds import best, lists_of, model_of, world
from scipy.optimize import LinearConstraint, milp
from scipy.spatial.distance import jensenshannon

import evenhand as eh
from evenhand.data.groups import popularity_bands


def stretched(row, shortlist):
    return (row - row[shortlist].min()) / np.ptp(row[shortlist])


def greedy(shortlist, k, worth):
    chosen = []
    while len(chosen) < k:
        chosen.append(max((item for item in shortlist if item not in chosen), key=lambda item: worth([*chosen, item])))
    return chosen


def factors(side, vectors):
    return pl.DataFrame({side: range(len(vectors)), "factors": np.asarray(vectors, float).tolist()})


def from_vectors(users, items):
    train = pl.DataFrame({"user": [0], "item": [0]})
    return eh.import_model(train=train, user_factors=factors("user", users), item_factors=factors("item", items))


@pytest.mark.parametrize("strength", [0.3, 0.8])
def test_dpp_picks_as_a_greedy_search_over_determinants_does(strength):
    scores, seen = world(4, 12, 20, density=0.4)
    columns = seen / np.maximum(np.sqrt(seen.sum(axis=0)), 1)
    similar = (1 + columns.T @ columns) / 2  # With 12 users the truncated SVD is exact.
    np.fill_diagonal(similar, 1)
    model, theta = model_of(scores, seen), 1 - strength
    lists = lists_of(eh.DPP(strength=strength, depth=9).fit(model, k=4), 4)
    for user, found in enumerate(lists):
        shortlist = best(scores[user], ~seen[user], 9)
        quality = np.exp(theta / (2 * (1 - theta)) * stretched(scores[user], shortlist))
        kernel = quality[:, None] * similar * quality
        assert found == greedy(shortlist, 4, lambda items, kernel=kernel: np.linalg.det(kernel[np.ix_(items, items)]))
    assert lists != lists_of(model, 4)


def test_dpp_leaves_a_duplicate_until_nothing_else_is_left():
    model = from_vectors([[3, 2, 1]], [[1, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]])
    assert lists_of(eh.DPP(strength=0.01, similarity="model").fit(model), 4, mask_seen=False) == [[0, 2, 3, 1]]


@pytest.mark.parametrize("variant", ["smooth", "binary"])
def test_xquad_follows_its_formula_with_overlapping_groups(variant):
    scores, seen = world(5)
    member = np.random.default_rng(0).random((24, 3)) < 0.4
    model = model_of(scores, seen, sellers=["|".join(np.array(list("abc"))[row]) for row in member])
    fair = eh.XQuAD(strength=0.6, variant=variant, depth=12).fit(model)
    lists, weight = lists_of(fair, 5), fair.policy.weight
    for user, found in enumerate(lists):
        shortlist = best(scores[user], ~seen[user], 12)
        liking, relevance = (
            member[seen[user]].sum(axis=0) / max(seen[user].sum(), 1),
            stretched(scores[user], shortlist),
        )

        def worth(items, liking=liking, relevance=relevance):
            listed = member[items[:-1]]
            covered = listed.any(axis=0) if variant == "binary" else listed.sum(axis=0) / max(len(listed), 1)
            return (1 - weight) * relevance[items[-1]] + weight * (liking * member[items[-1]] * (1 - covered)).sum()

        assert found == greedy(shortlist, 5, worth)
    assert lists != lists_of(model, 5)


def test_xquad_gives_no_tail_to_a_user_who_never_chose_any():
    seen = np.zeros((2, 8), bool)
    seen[0, 0] = seen[1, 7] = True
    model = model_of([range(8, 0, -1)] * 2, seen, sellers=["head"] * 5 + ["tail"] * 3)
    assert lists_of(eh.XQuAD(strength=1).fit(model), 3) == [[1, 2, 3], [5, 0, 6]]


def test_calibrated_is_the_greedy_search_over_the_whole_catalogue():
    scores, seen = world(6)
    model, bands = model_of(scores, seen), popularity_bands(seen.sum(axis=0))
    fair = eh.Calibrated(strength=0.7).fit(model, k=5)
    weight = fair.policy.weight
    for user, found in enumerate(lists_of(fair, 5)):
        tops = [item for band in range(3) for item in best(scores[user], ~seen[user] & (bands == band), 5)]
        own, relevance = np.bincount(bands[seen[user]], minlength=3), stretched(scores[user], tops)

        def worth(items, own=own, relevance=relevance):
            apart = jensenshannon(own, np.bincount(bands[items], minlength=3), 2) ** 2 if own.any() else 0
            return (1 - weight) * relevance[items].sum() - weight * apart

        assert found == greedy(best(scores[user], ~seen[user], 24), 5, worth)
    assert lists_of(fair, 5) != lists_of(model, 5)


@pytest.mark.parametrize("history", [(5, 3, 2), (10, 0, 0)])
def test_calibrated_at_full_strength_gives_the_history_s_mix(history):
    seen = np.ones((9, 150), bool)
    seen[:2] = False
    seen[0, [*range(history[0]), *range(50, 50 + history[1]), *range(140, 140 + history[2])]] = True
    seen[1] = ~seen[0]  # All are as popular, so the bands are the first 30 items, the next 90 and the last 30.
    found = lists_of(eh.Calibrated(strength=1).fit(model_of(world(7, 9, 150)[0], seen)), 10)[0]
    assert tuple(np.histogram(found, [0, 30, 120, 150])[0]) == history


def test_cpfair_solves_its_programme():
    scores, seen = world(8, 6, 9, density=0.1)
    head, ahead = np.where(np.arange(9) < 3, 1, -1), np.where(np.arange(6) < 2, 1, -1)
    model = model_of(scores, seen, sellers=head, teams=["a", "a", "b", "b", "b", "b"])
    fair = eh.CPFair(strength=0.8, consumer_weight=0.5, advantaged=("a",)).fit(model, k=3)
    producer = -fair.repair.stage.price[0]
    assert producer > 0
    worth = scores - 0.4 * ahead[:, None] * scores - producer * head
    for user, found in enumerate(lists_of(fair, 3)):
        sets = itertools.combinations(np.flatnonzero(~seen[user]), 3)
        assert set(found) == set(max(sets, key=lambda items, user=user: worth[user, list(items)].sum()))
    assert lists_of(fair, 3) != lists_of(model, 3)


def test_cpfair_finds_the_better_served_users_on_validation_data(base, parts):
    audit = eh.audit(base.recommend(), train=parts.train, test=parts.valid, references=False)
    ahead = max(audit.user_groups, key=lambda group: group.metrics["ndcg"].value).name
    assert eh.CPFair(strength=0.5).fit(base, parts.valid).recipe.settings["advantaged"] == [ahead]
    with pytest.raises(eh.InputError, match="no user group 'vip'"):
        eh.CPFair(strength=0.5, advantaged=["vip"]).fit(base)


@pytest.mark.parametrize("strength", [0.3, 0.7])
def test_uof_meets_its_bound_and_no_integer_solution_does_so_with_a_higher_score(strength):
    scores, seen = world(9, 16, 10, density=0)
    ahead = np.arange(16) < 8
    model = model_of(scores, seen, teams=np.where(ahead, "a", "b"))
    fair = eh.UOF(strength=strength, hit_odds=(-1, -1, 0), group_odds={"a": 0.6}).fit(model, k=3)
    ranks = np.argsort(np.argsort(-np.where(seen, -np.inf, scores), axis=1), axis=1) + 1
    hit = ~seen / (1 + np.exp(1 + np.log(ranks) - 0.6 * ahead[:, None]))
    gap = 2 * hit / (3 + hit.sum(axis=1, keepdims=True)) * np.where(ahead, 1, -1)[:, None] / 8
    chosen = np.zeros(scores.shape)
    np.put_along_axis(chosen, np.array(lists_of(fair, 3)), 1, axis=1)
    allowed, reached = (1 - strength) * gap[ranks <= 3].sum(), (gap * chosen).sum()
    assert allowed - np.ptp(gap[ahead]) <= reached <= allowed + 1e-9
    constraints = [
        LinearConstraint(np.kron(np.eye(16), np.ones(10)), 3, 3),
        LinearConstraint(gap.ravel(), ub=reached + 1e-9),
    ]
    exact = milp(-scores.ravel(), integrality=1, bounds=(0, ~seen.ravel()), constraints=constraints)
    assert (scores * chosen).sum() == pytest.approx(-exact.fun, abs=1e-3)
    assert lists_of(fair, 3)[8:] == lists_of(model, 3)[8:]


def test_uof_recovers_the_odds_that_made_the_validation_hits():
    scores, seen = world(10, 3000, 20, density=0)
    ahead, ranks = np.arange(3000) % 2, np.argsort(np.argsort(-scores, axis=1), axis=1) + 1
    hits = np.random.default_rng(0).random(scores.shape) < 1 / (1 + np.exp(1 + 0.8 * np.log(ranks) - ahead[:, None]))
    users, items = np.nonzero(hits & ~seen)
    fair = eh.UOF(strength=0.5).fit(model_of(scores, seen, teams=ahead), pl.DataFrame({"user": users, "item": items}))
    settings = fair.recipe.settings
    assert settings["hit_odds"][1] == pytest.approx(-0.8, abs=0.05)
    assert settings["group_odds"]["1"] - settings["group_odds"]["0"] == pytest.approx(1, abs=0.1)


def test_uof_does_not_guess_without_validation_data(base):
    with pytest.raises(eh.InputError, match="needs validation data"):
        eh.UOF(strength=0.5).fit(base)


def test_magnitude_is_the_published_length_in_the_same_direction(base):
    alpha, before = 1.5, base.scorer.item_factors
    lengths = np.linalg.norm(before, axis=1, keepdims=True)
    warm = base.data.item_counts > 0
    after = eh.Magnitude(strength=alpha / (1 + alpha)).fit(base).scorer.item_factors
    wanted = (lengths[warm] + alpha * lengths[warm].mean()) / (1 + alpha)
    np.testing.assert_allclose(after[warm], before[warm] / lengths[warm] * wanted, rtol=1e-4, atol=1e-7)
    assert not after[~warm].any()
