import numpy as np
import polars as pl
import pytest
from scipy.optimize import linprog
from scipy.sparse import csc_array, csr_array

import evenhand as eh
from evenhand.data.pairs import no_pairs
from evenhand.evaluation.evaluator import Evaluator
from evenhand.ranking.adjusted import adjusted
from evenhand.ranking.engine import Request, top_k
from evenhand.ranking.scorers import FactorScorer
from evenhand.repairs.balance.objective import Exposure, FloorSets, Objective
from evenhand.repairs.balance.shortlists import Shortlists, pair_scores, widened
from evenhand.repairs.context import RepairContext

SHAPE = {"user_power": 0.75, "item_power": 0.2, "popularity": 1, "user_weights": {}}


def graded(model, parts, **tables):
    lists = model.recommend(exclude=parts.valid)
    return eh.audit(lists, train=parts.train, exclude=parts.valid, test=parts.test, references=False, **tables)


def slots(model):
    listed = model.data.items.codes(model.recommend()["item"])
    return np.bincount(listed, minlength=len(model.data.items))


def test_evenness_rises_steadily_with_the_strength(base, parts, market):
    audits = [
        graded(eh.Balance(strength=s, **SHAPE).fit(base), parts, items=market.items) for s in (0, 0.05, 0.3, 0.6, 1)
    ]
    ginis = [audit["gini"] for audit in audits]
    assert ginis == sorted(ginis, reverse=True)
    assert ginis[-1] < 0.35
    assert audits[2]["reo"] < audits[0]["reo"]
    assert audits[-1]["ndcg"] < audits[0]["ndcg"]


def test_it_beats_a_head_penalty_at_the_same_cost(base, parts):
    ours, theirs = (method(max_loss=0.1).fit(base, parts.valid) for method in (eh.Balance, eh.HeadPenalty))
    assert graded(ours, parts)["gini"] < graded(theirs, parts)["gini"] - 0.1


def test_its_lists_are_the_best_ones_with_their_exposure(market):
    """By duality, no other lists that give each item as many slots have a higher total of the unpriced score."""
    small = market.interactions.filter(pl.col("user") < 40, pl.col("item") < 60)
    fair = eh.Balance(strength=0.5, **SHAPE).fit(eh.ALS(factors=8).fit(small), k=3)
    users, items = np.nonzero(fair.data.train.toarray() == 0)
    unpriced = fair.scorer.pairs(users.astype(np.int32), items.astype(np.int32)) - fair.repair.stage.price[items]
    lists = fair.rank(Request.everyone(fair.data.train, 3)).items
    chosen = (lists[users] == items[:, None]).any(axis=1)
    totals = np.vstack([users == np.arange(len(lists))[:, None], items == np.arange(len(fair.data.items))[:, None]])
    best = linprog(-unpriced, A_eq=totals, b_eq=totals @ chosen.astype(float), bounds=(0, 1))
    assert unpriced[chosen].sum() == pytest.approx(-best.fun, rel=1e-5)


def test_a_sweep_over_every_pair_is_a_ranking():
    random = np.random.default_rng(0)
    scorer = FactorScorer(random.normal(size=(30, 4)), random.normal(size=(20, 4)))
    everything, nothing = csr_array(np.ones((30, 20))), Request.everyone(no_pairs((30, 20)), 5)
    shortlists = Shortlists(everything, pair_scores(scorer, everything), np.ones(30), 5)
    for price in random.normal(size=(3, 20)):
        slots, _ = shortlists.sweep(price)
        expected = top_k(adjusted(scorer, price=price), nothing).items
        assert np.array_equal(shortlists.lists(nothing.users).items, expected)
        assert np.array_equal(slots, np.bincount(expected.ravel(), minlength=20))
    dense, bars = scorer.user_factors @ scorer.item_factors.T, random.normal(size=30).astype(np.float32)
    margins = dense - bars[:, None]
    once = widened(nothing.seen, scorer, nothing, bars, 3)
    assert np.array_equal(widened(once, scorer, nothing, bars, 2).toarray(), margins >= np.sort(margins, axis=0)[-5])


@pytest.mark.parametrize("pool", [False, True], ids=["catalogue", "new items"])
def test_a_strength_gives_the_same_prices_whatever_was_solved_before(market, parts, pool):
    model = eh.DeepMusic(hidden=0).fit(parts.train, items=market.items, content=["category", "tags"])
    new = np.flatnonzero(model.data.item_counts == 0).astype(np.int32) if pool else None
    fresh, used = (eh.Balance().prepare(RepairContext(model, 3, 3, new)) for _ in range(2))
    for strength in (0.9, 0.02, 0.41):
        used(strength)
    assert np.array_equal(used(0.4).stage.price, fresh(0.4).stage.price)


def test_a_refit_at_the_chosen_strength_gives_the_same_lists(base, parts):
    fair = eh.Balance(max_loss=0.1).fit(base, parts.valid)
    again = fair.recipe.build().with_settings(max_loss=None, strength=fair.repair.strength).fit(base)
    assert again.recommend().equals(fair.recommend())


def test_a_step_changes_no_argument_and_lowers_the_price_of_what_is_shown_more():
    objective = Objective(
        np.arange(3),
        0.9,
        1.0,
        1.0,
        csr_array(np.ones((3, 1))),
        np.ones(1),
        0,
        FloorSets(csc_array((3, 0)), np.zeros(0), np.zeros(0, bool)),
        np.zeros(0),
    )
    start, exposure = objective.start(), Exposure(np.array([0.0, 1, 9]), np.ones(3), np.ones(3))
    first, second = (objective.step(start, exposure, 1) for _ in range(2))
    assert first.levels.value.tolist() == second.levels.value.tolist() == pytest.approx([0.25, 0.125, 0.025])
    assert first.height.value > start.height.value


@pytest.mark.parametrize(("scale", "shift"), [(1000, 0), (0.001, 0), (1, -50)])
def test_the_unit_and_zero_of_the_scores_do_not_matter(base, parts, scale, shift):
    users, items = base.scorer.vectors
    tables = {
        f"{side}_factors": pl.DataFrame(
            {side: ids.labels, "factors": np.column_stack([vectors, np.full(len(vectors), extra)])}
        )
        for side, ids, vectors, extra in (
            ("user", base.data.users, users * scale, shift),
            ("item", base.data.items, items, 1),
        )
    }
    moved = eh.import_model(train=parts.train, **tables)
    first, second = (graded(eh.Balance(strength=0.3, **SHAPE).fit(model), parts) for model in (base, moved))
    assert second["gini"] == pytest.approx(first["gini"], abs=0.01)
    assert second["ndcg"] == pytest.approx(first["ndcg"], rel=0.04)


def test_a_table_of_scores_is_repaired_within_its_pairs(base, parts):
    scores = base.recommend(k=60).drop("rank")
    fair = eh.Balance(strength=0.2, **SHAPE).fit(eh.import_model(train=parts.train, scores=scores))
    assert fair.recommend().join(scores, on=["user", "item"], how="anti").is_empty()
    assert graded(fair, parts)["gini"] < graded(base, parts)["gini"] - 0.08


def test_the_head_gets_at_most_its_target_and_not_much_less(base, parts, market):
    fair = eh.Balance(max_head_share=0.2).fit(base, parts.valid)
    lists = fair.recommend()
    share = eh.audit(lists, train=parts.train, test=parts.test, items=market.items)["head_share"]
    assert 0.17 < share <= 0.2


def test_new_items_all_get_slots_among_users_who_want_them(market, parts):
    content = eh.DeepMusic(hidden=0).fit(parts.train, items=market.items, content=["category", "tags"])
    fair = eh.Balance(min_new_share=0.15).fit(content, parts.valid)
    new, counts = fair.data.item_counts == 0, slots(fair)
    assert 0.15 <= counts[new].sum() / counts.sum() < 0.2
    assert counts[new].min() >= 0.5 * counts[new].mean()
    shown = fair.recommend().filter(pl.col("item").is_in(np.flatnonzero(new)))
    users, items = shown["user"].to_numpy(), shown["item"].to_numpy()
    assert market.preference(users, items).mean() > 1.5 * market.preference(np.roll(users, 200), items).mean()


def test_every_seller_gets_the_floor(base, parts):
    fair = eh.Balance(min_group_share=0.7, max_head_share=0.4).fit(base, parts.valid, item_group="seller")
    groups, counts = fair.data.item_groups, slots(fair)
    floor = 0.7 * counts.sum() * groups.sizes / len(counts)
    assert (slots(base) @ groups.members < floor).any()
    assert (counts @ groups.members >= floor).all()


def test_a_budget_spends_what_the_targets_leave(base, parts):
    alone, both = (eh.Balance(max_head_share=0.45, **more).fit(base, parts.valid) for more in ({}, {"max_loss": 0.25}))
    assert graded(both, parts)["head_share"] <= 0.45
    assert graded(both, parts)["gini"] < graded(alone, parts)["gini"] - 0.05


def test_targets_past_the_budget_say_how_far_it_goes(base, parts):
    with pytest.raises(eh.InputError, match=r"within a loss of 5.0%.*head takes \d+.*Meeting them loses \d+"):
        eh.Balance(max_head_share=0.01, max_loss=0.05).fit(base, parts.valid)


def test_impossible_targets_say_how_far_one_can_get(base, parts):
    with pytest.raises(
        eh.InputError, match=r"cannot be met. At best, .*item groups reach the floor.*'Shop \d'.*at a loss"
    ):
        eh.Balance(min_group_slots=660, max_head_share=0, min_new_share=0.9).fit(base, parts.valid, item_group="seller")


def test_a_user_weight_moves_the_cost_to_that_group(base, parts):
    active = base.data.user_groups.labels == 0
    before = base.rank(Request.everyone(base.data.train, 10)).items

    def kept(weights):
        fair = eh.Balance(strength=0.4, **SHAPE | {"user_weights": weights}).fit(base)
        same = (fair.rank(Request.everyone(base.data.train, 10)).items[:, :, None] == before[:, None]).any(axis=2)
        return same[active].mean(), same[~active].mean()

    even, leaning = kept({}), kept({"active": 0.5})
    assert leaning[0] < even[0] - 0.1
    assert leaning[1] > even[1]


def test_an_update_keeps_the_strength_and_most_slots(base, parts, market):
    fair = eh.Balance(strength=0.3, **SHAPE).fit(base)
    later = pl.DataFrame({"user": [-1, -1, -1, 5], "item": [3, 4, -7, -7]})
    updated = eh.update(fair, interactions=later)
    kept = updated.recommend().join(fair.recommend(), on=["user", "item"], how="semi")
    assert updated.repair.strength == 0.3
    assert len(kept) > 0.9 * 10 * len(fair.data.users)
    assert len(updated.recommend(-1)) == 10


def test_the_worst_off_new_items_rise_and_accuracy_holds():
    market = eh.marketplace(1500, 600, 60_000, seed=2)
    split = eh.split(market.interactions, "new-items", valid=0.2, test=0.2)
    model = eh.DeepMusic(hidden=0).fit(split.train, items=market.items, content=["category", "tags"])
    pool = split.test.select("item").unique()
    fair = eh.Balance(max_loss=0.05).fit(model, split.valid, pool=pool, k=5, mdg_depth=15)
    test = model.data.known_pairs(split.test, "the test data")
    evaluator = Evaluator.of(model.data, test, k=5, mdg_depth=15, pool=model.data.pool(pool))
    before, after = (evaluator.values(each.rank(evaluator.request)) for each in (model, fair))
    assert after["mdg_min20"] > 1.2 * before["mdg_min20"]
    assert after["ndcg"] > 0.95 * before["ndcg"]


def test_prices_fit_the_lists_that_exclusions_leave(base, parts):
    shown = [base.recommend(k=15), parts.valid]
    method = eh.Balance(strength=0.2, **SHAPE)

    def gini(model, exclude):
        return eh.audit(model.recommend(exclude=exclude), train=parts.train, test=parts.test)["gini"]

    wanted = gini(base, shown) - 0.2 * (gini(base, shown) - 0.2)
    assert gini(method.fit(base, parts.valid, exclude=shown[1:]), shown[1:]) < gini(base, shown[1:]) - 0.1
    assert gini(method.fit(base, exclude=shown), shown) == pytest.approx(wanted, abs=0.03)
    assert gini(method.fit(base), shown) < wanted - 0.04
