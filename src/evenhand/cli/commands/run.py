"""`run` and `demo`: the whole job in one command."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

import evenhand as eh
from evenhand.cli import options
from evenhand.cli.files import Files, reads_files
from evenhand.cli.settings import method_with
from evenhand.cli.show import gate, show_run
from evenhand.errors import InputError
from evenhand.io.sources import SideTables
from evenhand.registry import MODELS, REPAIRS


@reads_files
def run(
    files: Files,
    tables: SideTables,
    interactions: options.LogOrSplit,
    out: options.OutFolder,
    by: options.By = None,
    test_from: options.TestFrom = None,
    model: Annotated[
        str | None, Option(help="A method or, with a split, a stored model. Default: blend; see the guide.")
    ] = None,
    repair: Annotated[str, Option(help=f"One of: {', '.join(REPAIRS)}.")] = "balance",
    max_loss: options.MaxLoss = None,
    strength: options.Strength = None,
    budget_on: options.BudgetOn = None,
    floors: options.Floors = None,
    caps: options.Caps = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="A setting of the repair, or model.NAME=VALUE. Repeatable."),
    ] = None,
    k: options.K = 10,
    mdg_depth: options.MdgDepth = None,
    content: options.Content = None,
    repeats: options.Repeats = None,
    require: options.Require = None,
    seed: options.Seed = 0,
) -> None:
    """Do the whole job, from a log to a report and a model to ship.

    Splits, trains, audits, repairs within a budget and audits again.
    """
    for_model = [text.removeprefix("model.") for text in settings or [] if text.startswith("model.")]
    for_repair = [text for text in settings or [] if not text.startswith("model.")]
    if for_model and model is None:
        raise InputError(
            "Name the --model whose settings you are giving. The default is blend, which is not one dot product: "
            "for factors and a vector index, give --model als."
        )
    result = eh.run(
        files(interactions),
        by=by,
        test_from=test_from,
        model=method_with(model, MODELS, for_model, seed=seed) if model and for_model else model,
        repair=method_with(
            repair,
            REPAIRS,
            for_repair,
            max_loss=max_loss,
            strength=strength,
            budget_on=budget_on,
            floors=options.shares(floors),
            caps=options.shares(caps),
            seed=seed,
        ),
        k=k,
        mdg_depth=mdg_depth,
        content=options.columns(content),
        repeats=repeats,
        require=require or [],
        seed=seed,
        out=out,
        **tables,
    )
    show_run(result, out)
    gate(result.repaired, passed=result.passed)


def demo(out: options.OutFolder = Path("out"), seed: options.Seed = 0) -> None:
    """Do the whole job on a synthetic marketplace.

    First for its catalogue, then for new items.
    """
    market = eh.marketplace(seed=seed)
    job = partial(eh.run, users=market.users, items=market.items, seed=seed, title="Synthetic marketplace")
    print(f"A synthetic marketplace: {len(market.users):,} users and {len(market.items):,} items.\n\nThe catalogue")
    show_run(job(market.interactions, by="random", out=out), out)
    print("\nNew items, scored by their content")
    folder = out / "new-items"
    show_run(job(market.interactions, by="new-items", content=["category", "tags"], out=folder), folder)
