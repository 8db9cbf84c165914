"""FairRec, P-MMF and ElasticRank against dense, literal readings of their papers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from repairs.worlds import best, lists_of, model_of, world
from scipy.optimize import brentq, minimize

import evenhand as eh
from evenhand.repairs.rerankers import provider_candidates as menus
from evenhand.repairs.rerankers.p_mmf import project


def dense_fairrec(scores, seen, k, copies, spare=0):
    taken, held = np.zeros(scores.shape[1], int), np.zeros(scores.shape, bool)
    for _ in range(k):
        for user in range(len(scores)):
            for item in best(scores[user], ~seen[user] & ~held[user] & (taken < copies + (spare > 0)), 1):
                spare -= taken[item] == copies
                taken[item] += 1
                held[user, item] = True
    for user in range(len(scores)):
        held[user, best(scores[user], ~seen[user] & ~held[user], k - held[user].sum())] = True
    return [best(scores[user], held[user], k) for user in range(len(scores))]


def test_fairrec_users_take_turns():
    fair = eh.FairRec(strength=1).fit(model_of([[4, 3, 2, 1]] * 4), k=2)
    assert lists_of(fair, 2, mask_seen=False) == [[0, 2], [0, 2], [1, 3], [1, 3]]


@pytest.mark.parametrize("alpha", [0.1, 0.45, 0.8, 1])
@pytest.mark.parametrize("whole", [False, True])
def test_fairrec_is_the_round_robin(alpha, whole):
    scores, seen = world(1, 150, 120)
    scores += np.linspace(30, 0, 120, dtype=np.float32)  # All want the same, so their wishes run out again and again.
    copies, spare = divmod(int(alpha * 150 * 5), 120)
    fair = eh.FairRec(strength=alpha, whole_copies=whole).fit(model_of(scores, seen), k=5)
    assert lists_of(fair, 5) == dense_fairrec(scores, seen, 5, copies, 0 if whole else spare)


@given(st.integers(0, 999), st.sampled_from([0.3, 0.7, 1]))
def test_fairrec_keeps_its_floor_for_all_but_fewer_than_k_items(seed, alpha):
    scores = np.exp(world(seed, 12, 9)[0])
    lists = np.array(lists_of(eh.FairRec(strength=alpha).fit(model_of(scores), k=3), 3, mask_seen=False))
    assert (np.bincount(lists.ravel(), minlength=9) < int(alpha * 12 * 3 / 9)).sum() < 3


def test_fairrec_says_when_whole_copies_round_to_none(base, caplog):
    assert eh.FairRec(strength=0.01, whole_copies=True).fit(base).recommend().equals(base.recommend())
    assert "less than one whole copy" in caplog.text


def test_a_user_who_has_seen_everything_does_not_end_fairrec_for_the_rest():
    scores, seen = world(2)
    seen[0] = True
    lists = lists_of(eh.FairRec(strength=0.5).fit(model_of(scores, seen), k=4), 4)
    assert lists[0] == []
    assert {item for row in lists for item in row} == set(range(24))


@pytest.mark.parametrize("method", [eh.FairRec, eh.PMMF])
def test_a_longer_list_starts_with_the_repaired_one(base, method):
    fair = method(strength=0.9).fit(base, k=5)
    assert fair.recommend(k=40).filter(rank=1).height == len(base.data.users)
    assert [row[:5] for row in lists_of(fair, 40)] == lists_of(fair, 5)


@pytest.mark.parametrize("seed", range(8))
def test_the_projection_is_the_nearest_feasible_point(seed):
    start, most = np.random.default_rng(seed).normal(size=6), seed / 4
    subsets = (np.arange(1, 64)[:, None] >> np.arange(6)) & 1
    constraint = {"type": "ineq", "fun": lambda z: subsets @ z + most}
    expected = minimize(lambda z: ((z - start) ** 2).sum(), np.ones(6), constraints=constraint, tol=1e-12).x
    project(start, most)
    np.testing.assert_allclose(start, expected, atol=1e-5)


def dense_p_mmf(scores, seen, sellers, k, horizon, rate):
    merit = np.bincount(sellers, seen.sum(axis=0) + 1)
    rho, lists = (1 + 1 / len(merit)) * merit / merit.sum(), []
    for user, row in enumerate(scores):
        if user % horizon == 0:
            mu, gradient, budget = 0 * rho, 0 * rho, horizon * k * rho
        chosen = best(row - np.where(budget > 0, mu, 1e6)[sellers], ~seen[user], k)
        lists.append(sorted(chosen, key=lambda item: -row[item]))
        slots = np.bincount(sellers[chosen], minlength=len(rho))
        budget = budget - slots
        gradient = 0.1 * (budget / (horizon * k) - slots / k) + 0.9 * gradient
        z = rho * (mu - rate / horizon**0.5 * gradient / rho**2)
        if np.minimum(z, 0).sum() < -0.1:
            lift = brentq(lambda tau, z=z: np.minimum(z + tau, 0).sum() + 0.1, 0, -z.min(), xtol=1e-15)
            z = np.where(z < 0, np.minimum(z + lift, 0), z)
        mu = z / rho
    return lists


def dense_elastic(scores, gains, seen, sellers, k, weight, t, anchor):
    utility, lists = np.ones(sellers.max() + 1), []
    for user, row in enumerate(scores):
        share = utility / utility.sum()
        level = np.sort(share)[min(int(len(share) * anchor), len(share) - 1)]
        bonus = (1 - t) * (level ** (1 - t) - share ** (1 - t)) * share**-t
        lists.append(best(row + weight * bonus[sellers], ~seen[user], k))
        np.add.at(utility, sellers[lists[-1]], gains[user, lists[-1]])
    return lists


@pytest.fixture(params=["few sellers", "many sellers", "one each", "table"])
def shop(request, monkeypatch):
    """One for each way in which a menu is made, over several blocks of users."""
    monkeypatch.setattr(menus, "CELLS_AT_ONCE", 1)
    scores, seen = world(3, 50, 200)
    sellers = np.arange(200)[::-1] // {"few sellers": 70, "one each": 1}.get(request.param, 20)
    return scores, seen, sellers, model_of(scores, seen, table=request.param == "table", sellers=sellers)


@pytest.mark.parametrize("rate", [0.001, 0.3])
def test_p_mmf_at_full_strength_is_the_published_dual_descent(shop, rate):
    scores, seen, sellers, model = shop
    fair = eh.PMMF(strength=1, horizon=20, learning_rate=rate).fit(model, k=4)
    lists = lists_of(fair, 4)
    assert lists == dense_p_mmf(scores / fair.policy.unit, seen, sellers, 4, 20, rate)
    assert lists[0] == lists_of(model, 4)[0]
    assert lists != lists_of(model, 4)


@pytest.mark.parametrize(("t", "anchor"), [(1.05, 1), (2, 0.1), (0.5, 0.8)])
def test_elasticrank_is_the_published_curve(shop, t, anchor):
    scores, seen, sellers, model = shop
    fair = eh.ElasticRank(strength=0.8, elasticity=t, anchor=anchor).fit(model, k=4)
    policy = fair.policy
    weight = policy.weight / ((1 - t) ** 2 * (sellers.max() + 1) ** (2 * t - 1))
    gains = np.maximum((scores - policy.origin) / policy.span, 0.05)
    assert lists_of(fair, 4) == dense_elastic(scores, gains, seen, sellers, 4, weight, t, anchor)
    assert lists_of(fair, 4) != lists_of(model, 4)


def test_an_elasticity_that_would_change_nothing_is_refused():
    with pytest.raises(eh.InputError, match="every bonus is 0"):
        eh.ElasticRank(elasticity=1)
