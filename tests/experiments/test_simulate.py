import json
from typing import ClassVar

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

import evenhand as eh
from evenhand.data.dataset import Dataset
from evenhand.experiments.simulation.loop import play
from evenhand.experiments.simulation.row import Row
from evenhand.experiments.simulation.world import NEVER, Conditions, World
from evenhand.method import Recipe
from evenhand.report.simulation import simulation_page


def world_of(market, **conditions):
    return World.of(Dataset.read(market.interactions, items=market.items), Conditions(**conditions), 0)


def as_set(matrix):
    return set(zip(*matrix.nonzero(), strict=True))


@pytest.fixture(scope="module")
def result(market):
    policies = ["popular", ("popular", eh.HeadPenalty(strength=1)), "random"]
    return eh.simulate(market, policies, rounds=4, seeds=3)


def test_the_generators_choices_follow_its_preferences(market):
    items, draws = np.arange(len(market.items)), 200_000
    counts = np.bincount(market.choices(np.full(draws, 5), np.random.default_rng(0)), minlength=len(items))
    assert stats.chisquare(counts, draws * market.preference(np.full(len(items), 5), items)).pvalue > 0.001


def test_users_look_by_position_and_click_only_what_they_want():
    n = 20_000
    world = World.of(
        Dataset.read(
            pl.DataFrame({"user": np.repeat(np.arange(n), 2), "item": np.tile([0, 3], n)}),
            more_items=[pl.Series([1, 2])],
        ),
        Conditions(new_share=0, position_bias=1),
        0,
    )
    looked, clicked = world.browse(np.tile(np.array([0, 1, 2, 3, -1], np.int32), (n, 1)), 1, 0)
    assert looked.sum(axis=0) / n == pytest.approx([1, 1 / 2, 1 / 3, 1 / 4], abs=0.01)
    assert clicked.sum(axis=0).tolist() == [n, 0, 0, looked.sum(axis=0)[3]]


def test_a_world_keeps_its_parts_apart(market):
    world = world_of(market, rounds=6)
    assert np.bincount(world.arrival[world.arrival < NEVER]).tolist() == [195, 15, 15, 15, 15, 15, 15]
    assert not as_set(world.history) & as_set(world.validation(world.history, 1))
    assert as_set(world.validation(world.history, 1)) != as_set(world.validation(world.history, 2))
    assert not world.arrival[world.history.indices].any()
    assert set(world.arrival[world.trial_wants.indices]) == {NEVER}


@pytest.mark.parametrize(("shelf", "repeats"), [(2, False), (0, False), (2, True)])
def test_the_loop_agrees_with_one_written_with_sets(market, shelf, repeats):
    """Without position bias every slot is looked at, and `popular` is a sort."""
    world = world_of(market, rounds=3, position_bias=0, repeats=repeats, new_share=0.5)
    rows = Row(world, eh.Popular(), None, 4), Row(world, eh.Popular(), None, shelf) if shelf else None
    wanted, log, (n_users, n_items) = as_set(world.data.train), as_set(world.history), world.data.shape
    seen, passed_over = log, set()
    for n, played in enumerate(play(world, *rows), 1):
        counts = np.bincount([item for _, item in log], minlength=n_items)
        order = [item for item in np.argsort(-counts, kind="stable") if world.arrival[item] <= n]
        shown = set()
        for user in range(n_users):
            unseen = [item for item in order if (user, item) not in seen and (user, item) not in passed_over]
            new = [item for item in unseen if world.arrival[item] == n and shelf]
            shown |= {(user, item) for item in [item for item in unseen if item not in new][:4] + new[:shelf]}
        head = set(order[: len(order) // 20])
        rates = [
            np.mean([pair in shown for pair in wanted - seen if pair[1] in group])
            for group in (head, set(order) - head)
        ]
        log, seen = log | (shown & wanted), seen | (shown & wanted if repeats else shown)
        slots = np.bincount([item for _, item in shown], minlength=n_items)
        counts = np.bincount([item for _, item in log], minlength=n_items)
        passes_at = max(np.quantile(counts[order], 0.8), 20)
        passed_over = {pair for pair in passed_over | shown if world.arrival[pair[1]] and counts[pair[1]] < passes_at}
        arrived = [item for item in order if world.arrival[item] and world.audience[item]]
        expected = {
            "clicks": len(shown & wanted) / n_users,
            "total_clicks": (len(log) - world.history.nnz) / n_users,
            "gini": np.abs(slots[order, None] - slots[order]).mean() / (2 * slots[order].mean()),
            "reo": np.std(rates) / np.mean(rates),
            "new_reach": np.mean(counts[arrived] / world.audience[arrived]),
            "new_unclicked": np.mean(counts[arrived] == 0),
        }
        assert {name: played.metrics[name] for name in expected} == pytest.approx(expected)
        assert played.cohorts["slots"].to_list() == [slots[world.arrival == c].mean() for c in range(1, n + 1)]


def test_a_policy_learns_from_clicks_and_sees_nothing_of_the_future(market, monkeypatch):
    class Watcher(eh.Popular):
        given: ClassVar[list] = []

        def learn(self, data, valid):
            self.given.append((data, valid))
            return super().learn(data, valid)

    monkeypatch.setattr(Recipe, "build", lambda recipe: Watcher() if recipe.method == "popular" else eh.Random())
    world = world_of(market, rounds=3)
    played = list(play(world, Row(world, Watcher(), None, 5), Row(world, eh.Random(), None, 2)))
    assert [valid is None for _, valid in Watcher.given] == [False, True, True]
    for n, (data, _) in enumerate(Watcher.given):
        assert world.arrival[data.items.labels].max() == n
        assert data.train.nnz == world.history.nnz + round(400 * sum(one.metrics["clicks"] for one in played[:n]))


def test_policies_meet_the_same_luck_and_a_seed_repeats(market, result):
    again = eh.simulate(
        market, {"a": "popular", "b": ("popular", eh.HeadPenalty(strength=0))}, rounds=4, seeds=1, seed=2
    )
    expected = result.rounds.filter(policy="popular", seed=2).drop("policy")
    for name in "ab":
        assert_frame_equal(again.rounds.filter(policy=name).drop("policy"), expected)
    assert again.final("a")["clicks"].low is None
    assert "One seed" in simulation_page(again)


def test_intervals_over_seeds_are_paired(result):
    ours, theirs = (result.rounds.filter(policy=name, round=4)["gini"] for name in ("random", "popular"))
    change = result.final("random", against="popular")["gini"]
    assert (change.low, change.high) == pytest.approx(tuple(stats.ttest_rel(ours, theirs).confidence_interval()))
    assert change.high < 0


def test_the_page_shows_every_policy_and_the_assumptions(result):
    html = simulation_page(result)
    assert all(f"Each cohort under {policy}<" in html for policy in result.policies)
    assert "fewer clicks" in html
    assert "never shown to that user again" in html


def test_a_budget_is_searched_in_each_round_for_each_row(market):
    policy = eh.ALS(factors=8, regularization=5, alpha=5), "magnitude"
    [chosen] = eh.simulate(market, [policy], rounds=2, seeds=1, max_loss=0.5).settings["chosen"]
    assert [chosen[row]["model"]["method"] for row in ("main", "shelf")] == ["als", "content-knn"]
    assert all(len(chosen[row]["strengths"]) == 2 and min(chosen[row]["strengths"]) > 0 for row in ("main", "shelf"))


def test_the_command_on_a_log_without_new_items(cli, market, tmp_path):
    market.interactions.write_csv(tmp_path / "log.csv")
    arguments = (
        "--policy popular --policy popular+head-penalty --set head-penalty.strength=0.5 --rounds 2 --new-share 0"
    )
    done = cli("simulate", tmp_path / "log.csv", *arguments.split(), "--out", tmp_path / "out")
    assert done.status == 0, done.err
    summary = json.loads((tmp_path / "out" / "simulation.json").read_text())
    assert f"{summary['final']['popular']['gini']['value']:.4f}" in done.out
    assert summary["final"]["popular"]["new_reach"]["value"] is None
    assert summary["settings"]["chosen"][1]["main"]["strengths"] == [0.5, 0.5]
    assert len(pl.read_csv(tmp_path / "out" / "rounds.csv")) == 2 * 2 * 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--policy gen", "like als+gen"),
        ("--policy als+nothing", "no method 'nothing'"),
        ("--policy als --policy ALS", "given twice"),
        ("--policy als --set factors=3", "METHOD.NAME=VALUE"),
        ("--policy als --rounds 0", "rounds cannot be 0"),
        ("--policy als --rounds 900", "too few"),
        ("--policy als --min-rating 3", "describe a log"),
        ("--policy popular --shelf-model als --set als.factors=2 --set als.alpha=2", "cannot score"),
    ],
)
def test_bad_input_gets_one_message_and_no_files(cli, tmp_path, arguments, message):
    done = cli("simulate", *arguments.split(), "--out", tmp_path / "out")
    assert done.status == 2
    assert message in done.err
    assert not (tmp_path / "out").exists()


def test_balance_does_not_drift_as_users_pass_items_over(market):
    policy = eh.ALS(factors=8, regularization=5, alpha=5), eh.Balance(strength=0.15)
    rounds = eh.simulate(market, [policy[0], policy], rounds=6, seeds=1, k=5, new_share=0).rounds
    plain, repaired = rounds.filter(round=6)["head_share"]
    assert repaired > plain / 2


def test_notes_are_not_repeated_each_round(market, caplog):
    with caplog.at_level("INFO", "evenhand"):
        eh.simulate(market, "popular", rounds=3, seeds=1)
    assert caplog.text.count("Content:") == 1


def test_a_fitted_model_is_no_policy(market, base):
    with pytest.raises(eh.InputError, match="trained again each round"):
        eh.simulate(market, [base])
