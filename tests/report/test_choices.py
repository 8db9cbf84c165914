"""What a reader can do with a page: find who pays, choose a budget, and repeat the job."""

import json
import re
import shlex

import polars as pl
import pytest

import evenhand as eh
from evenhand.report import run_page
from evenhand.report.compare import compare_page
from evenhand.report.exposure import exposure_page
from evenhand.report.simulation import simulation_page


def command_on(page):
    return shlex.split(page.pieces[page.pieces.index("The command") + 1])[1:]


def test_the_seller_who_pays_most_is_first_and_every_seller_is_in_the_table(read, repaired, market):
    before, after = (
        lists.join(market.items, on="item").group_by("seller").len() for lists in (repaired.base_lists, repaired.lists)
    )
    lost = (
        before.join(after, on="seller", how="left")
        .fill_null(0)
        .sort(pl.col("len_right").cast(int) - pl.col("len"))
        .row(0)
    )
    html = run_page(repaired)
    pieces = read(html).pieces
    assert pieces[pieces.index("Who pays most") + 4 :: 2][:2] == [lost[0], f"{lost[1]:,} → {lost[2]:,}"]
    rows = json.loads(re.search(r'application/json">(.*?)</script>', html)[1])["rows"]
    assert {row[0] for row in rows} == set(market.items["seller"])


def test_another_budgets_row_foretells_that_run(read, parts, base):
    first, other = (eh.run(parts, model=base, repair="magnitude", max_loss=budget) for budget in (0.005, 0.1))
    pieces = read(run_page(first)).pieces
    chosen = next(trial for trial in other.record.curve if trial.strength == other.record.strength)
    assert float(pieces[pieces.index("--max-loss 10%") + 4]) == pytest.approx(chosen.metrics["gini"], abs=0.01)
    assert chosen.metrics["gini"] < other.record.curve[0].metrics["gini"] - 0.03


def test_where_no_strength_fits_the_budget_that_is_named_does(read, parts, base):
    gain = read(run_page(eh.run(parts, model=base, max_loss=0))).answers["What the repair gains"]
    named = float(re.search(r"A budget of ([\d.]+)% would", gain)[1]) / 100
    assert eh.run(parts, model=base, max_loss=named).record.strength > 0


def test_targets_are_on_the_first_screen(read, parts, base):
    page = read(run_page(eh.run(parts, model=base, repair=eh.Balance(max_head_share=0.2))))
    assert re.search(r"Passes Targets: the head takes 1\d\.\d% of the slots \(at most 20.0%\)", page.text)
    assert "the least that meets the targets" in page.answers["What it costs"]


def test_the_command_repeats_the_run_and_its_periods_are_shown(read, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    market = eh.marketplace(600, 200, 40_000)
    market.interactions.rename({"item": "Article no"}).write_csv("my log.csv")
    market.items.rename({"item": "Article no"}).write_csv("items.csv")
    log, items = (eh.File(tmp_path / name, item_column="Article no") for name in ("my log.csv", "items.csv"))
    als = eh.ALS(factors=8, regularization=5, alpha=5)
    done = eh.run(log, items=items, item_group="seller", model=als, repair="head-penalty", max_loss=0.2, k=5, seed=0)
    page = read(run_page(done))
    assert cli(*command_on(page)).status == 0
    assert pl.read_parquet("out/lists.parquet").equals(done.lists)
    assert (
        sum(
            bool(re.fullmatch(r"(Test: )?\d{4}-\S+ to \d{4}-\S+", piece))
            for piece in page.pieces[: page.pieces.index("How to repeat it", 100)]
        )
        > 2
    )


def test_the_other_pages_commands_run(read, cli, market, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    market.interactions.write_csv("log.csv")
    policies = ["popular", ("popular", eh.HeadPenalty(strength=0))]
    compared = read(compare_page(eh.compare("log.csv", models="popular", repairs="magnitude", strengths=[1], seeds=1)))
    simulated = read(simulation_page(eh.simulate("log.csv", policies, rounds=2, seeds=1, new_share=0)))
    for page in (compared, simulated, read(exposure_page(eh.exposure("log.csv", per="month")))):
        assert cli(*command_on(page)).status == 0
    assert simulated.answers["popular+head-penalty"].startswith("Not tested")
    assert simulated.answers["Best policy"].startswith("popular |")
    assert {"Chosen strength", "budget 3%", "best"} <= set(compared.pieces)
