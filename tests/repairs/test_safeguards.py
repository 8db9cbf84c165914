"""Each part of the budget's promise, on data where the promise breaks without that part."""

import numpy as np
import polars as pl
import pytest
from repairs.worlds import pairs
from shops import START

import evenhand as eh
from evenhand.data.splitting.held_out import HeldOut
from evenhand.repairs.budget.margin import Paired, lasting
from evenhand.repairs.context import RepairContext

USERS, ITEMS, HEAD = 4000, 40, 2


def ndcg(lists, held_out, train):
    return eh.audit(lists, train=train, test=held_out, intervals=False, references=False)["ndcg"]


def loss(model, held_out, train, users=None, **options):
    before, after = (ndcg(one.recommend(users, **options), held_out, train) for one in (model.unrepaired, model))
    return 1 - after / before


def test_the_margin_keeps_the_budget_on_fresh_samples():
    """Without it, the search stops where validation data reads the budget, and half of all samples lose more."""
    market, kept = eh.marketplace(600, 200, 15_000, seed=2), []
    train, random = market.interactions.drop("timestamp"), np.random.default_rng(0)
    base = eh.ALS(factors=8).fit(train)

    def sample(draws):
        users = np.repeat(np.arange(600, dtype=np.int32), draws)
        return pl.DataFrame({"user": users, "item": market.choices(users, random).astype(np.int32)}).join(
            train, on=["user", "item"], how="anti"
        )

    for _ in range(30):
        fair = eh.HeadPenalty(max_loss=0.1).fit(base, sample(2))
        assert fair.repair.strength > 0
        kept.append(loss(fair, sample(6), train) <= 0.1)
    assert sum(kept) >= 27


def head_and_tail(random):
    """Two head items lead for everyone, each user by their own margin. The rest fall steadily."""
    scores = np.tile(-np.arange(ITEMS, dtype=float), (USERS, 1))
    scores[:, :HEAD] += random.uniform(0, 30, (USERS, 1))
    return scores


def trained_on(scores, times=None):
    """The first half of the users have one interaction, the others three. An extra user makes the head."""
    seen = np.zeros((USERS + 3 * USERS, ITEMS), bool)
    seen[:USERS, -1], seen[USERS // 2 : USERS, -3:], seen[USERS:, :HEAD] = True, True, True
    train = pairs(seen) if times is None else pairs(seen).with_columns(timestamp=times)
    factors = {"user": np.pad(scores, ((0, 3 * USERS), (0, 0))), "item": np.eye(ITEMS)}
    tables = {f"{side}_factors": pl.DataFrame({side: range(len(f)), "factors": f}) for side, f in factors.items()}
    return eh.import_model(train=train, **tables), train


def wanting(items, users=None):
    return pl.DataFrame({"user": np.arange(USERS) if users is None else users, "item": items})


def test_the_lighter_half_keeps_the_budget_by_itself_on_later_data():
    """Light users want the head, and heavy users what is under it: together they lose next to nothing."""
    base, train = trained_on(head_and_tail(np.random.default_rng(0)), START)
    light = np.arange(USERS) < USERS // 2
    valid = wanting(np.where(light, 0, HEAD))[:-2].with_columns(
        timestamp=pl.lit(START) + pl.duration(days=pl.col("user") + 1)
    )
    fair = eh.HeadPenalty(max_loss=0.05).fit(base, valid)
    assert 0.03 < loss(fair, valid.filter(pl.col("user") < USERS // 2), train) <= 0.05
    at_random = eh.HeadPenalty(max_loss=0.05).fit(base, valid.drop("timestamp"))
    assert at_random.repair.strength > 2 * fair.repair.strength


def test_the_worst_served_group_keeps_the_budget_by_itself():
    """All that the model finds for one region is in the last place, which a repair takes first."""
    parts = eh.split(eh.marketplace(3000, 300, 60_000, seed=3).interactions, "random", valid=0.3, test=0)
    north, base = pl.col("user") % 4 == 0, eh.ALS(factors=8).fit(parts.train)
    theirs = base.recommend(k=200).filter(north, (pl.col("rank") == 10) | (pl.col("rank") > 195)).select("user", "item")
    valid = pl.concat([parts.valid.filter(~north).select("user", "item"), theirs])
    users = base.data.users.labels.to_frame().with_columns(north=north)
    fair = eh.Balance(max_loss=0.05, user_weights={}).fit(base, valid, users=users, user_group="north")
    unaware = eh.Balance(max_loss=0.05, user_weights={}).fit(base, valid)
    assert loss(fair, theirs, parts.train) <= 0.05 < 0.2 < loss(unaware, theirs, parts.train)


def test_the_loss_is_that_of_lists_without_the_validation_items():
    """Each user wants both head items. Once one counts as seen, the other has further to fall."""
    base, train = trained_on(head_and_tail(np.random.default_rng(0)))
    fair = eh.HeadPenalty(max_loss=0.1).fit(base, pl.concat([wanting(0), wanting(1)]))
    chosen = next(trial for trial in fair.repair.curve if trial.strength == fair.repair.strength)
    served = [
        sum(ndcg(model.recommend(exclude=wanting(1 - own)), wanting(own), train) for own in (0, 1))
        for model in (base, fair)
    ]
    later = 1 - served[1] / served[0]
    assert chosen.loss + 2 * chosen.error < later <= 0.1


def test_a_gain_is_spent_only_as_far_as_every_window_shows_it_and_their_spread_is_a_margin(monkeypatch):
    """In the first window people turn to the tail. In the others they want the head."""
    base, train = trained_on(head_and_tail(np.random.default_rng(0)), START)
    context, day = RepairContext(base), pl.lit(START) + pl.duration(days=pl.col("user") + 1)
    windows = [(context, HeldOut.read(base.data, wanting(item).with_columns(timestamp=day))) for item in (HEAD, 0, 0)]
    with_spread = eh.HeadPenalty(max_loss=0.05).learn_windows(context, windows)
    assert loss(with_spread, wanting(0), train) < 0.03
    monkeypatch.setattr("evenhand.repairs.budget.search.between_windows", lambda _: 0)
    monkeypatch.setattr("evenhand.repairs.budget.search.group_between_windows", lambda *_: 0)
    fair = eh.HeadPenalty(max_loss=0.05).learn_windows(context, windows)
    chosen = next(trial for trial in fair.repair.curve if trial.strength == fair.repair.strength)
    assert chosen.windows[0] < -0.05
    assert 0.03 < loss(fair, wanting(0), train) < 0.075


def test_the_light_users_spread_between_windows_is_a_margin_though_everyones_loss_is_steady(monkeypatch):
    """A quarter of the users want the head in each window, and ever more of those are light."""
    base, train = trained_on(head_and_tail(np.random.default_rng(0)), START)
    context, day, users = (
        RepairContext(base),
        pl.lit(START) + pl.duration(days=pl.col("user") + 1),
        np.arange(USERS - 2),
    )

    def period(light_share):
        share = np.where(users < USERS // 2, light_share, 0.5 - light_share)
        return wanting(np.where(users % 100 < 100 * share, 0, HEAD + 4), users).with_columns(timestamp=day)

    def light_users_loss_next():
        windows = [(context, HeldOut.read(base.data, period(share))) for share in (0.25, 0.35, 0.45)]
        fair = eh.HeadPenalty(max_loss=0.05).learn_windows(context, windows)
        return loss(fair, period(0.5).filter(pl.col("user") < USERS // 2), train)

    assert 0 < light_users_loss_next() <= 0.05
    monkeypatch.setattr("evenhand.repairs.budget.search.group_between_windows", lambda *_: 0)
    assert light_users_loss_next() > 0.05


def test_worked_values_of_a_lasting_gain():
    assert lasting(np.array([-0.25, -0.5])) == -0.25
    assert lasting(np.array([-0.5, 0.25])) == 0.125


def test_a_user_who_is_in_two_windows_counts_once_in_the_error():
    before, after, users = np.ones(100), np.random.default_rng(0).random(100), np.arange(100)
    once = Paired(before, after, users, np.zeros(100, int))
    twice = Paired(*(np.tile(column, 2) for column in (before, after, users)), np.repeat([0, 1], 100))
    assert twice.loss == pytest.approx(once.loss)


def test_cold_users_count_in_the_budget():
    """The known users do not mind losing the head. The strangers want nothing else."""
    base, train = trained_on(head_and_tail(np.random.default_rng(0)))
    strangers = wanting(0, np.arange(10**6, 10**6 + USERS))
    valid = pl.concat([wanting(HEAD)[:200], strangers])
    fair = eh.HeadPenalty(max_loss=0.05).fit(base, valid)
    assert fair.repair.strength < eh.HeadPenalty(max_loss=0.05).fit(base, valid[:200]).repair.strength
    assert loss(fair, valid, train, users=valid) <= 0.05


def test_tuning_finds_the_form_that_a_model_needs():
    """This model has lost its best-sellers' lead, which a larger `popularity` term gives back."""
    parts = eh.split(eh.marketplace(3000, 400, 90_000, seed=4).interactions, "random", valid=0.2, test=0.2)
    als = eh.ALS(factors=16).fit(parts.train)
    users, items = als.scorer.vectors
    flat = items / (0.05 + np.linalg.norm(items, axis=1, keepdims=True))
    base = eh.import_model(
        train=parts.train,
        user_factors={"user": als.data.users.labels, "factors": users},
        item_factors={"item": als.data.items.labels, "factors": flat},
    )
    tuned, untuned = (eh.Balance(strength=0.22).fit(base, valid) for valid in (parts.valid, None))
    on_test = [loss(model, parts.test, parts.train, exclude=parts.valid) for model in (tuned, untuned)]
    assert on_test[0] < on_test[1] - 0.02


def test_tuning_flattens_the_tail_where_scores_are_log_odds():
    parts = eh.split(eh.marketplace(3000, 400, 90_000, seed=4).interactions, "random", valid=0.2, test=0.2)
    base = eh.BPR(factors=16).fit(parts.train)
    tuned, untuned = (eh.Balance(strength=0.22, tail_weight=weight).fit(base, parts.valid) for weight in (None, 0))
    on_test = [loss(model, parts.test, parts.train, exclude=parts.valid) for model in (tuned, untuned)]
    assert tuned.recipe.settings["tail_weight"] < 0
    assert on_test[0] < on_test[1] - 0.01


def test_repairs_of_repairs_share_one_budget(base, parts):
    model = base
    for _ in range(3):
        model = eh.HeadPenalty(max_loss=0.1).fit(model, parts.valid)
    assert 0 < loss(model, parts.valid, parts.train) <= 0.1
