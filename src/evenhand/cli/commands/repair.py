"""`repair` and `update`: from one stored model to another."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import evenhand as eh
from evenhand.cli import options
from evenhand.cli.files import Files, reads_files, writing
from evenhand.cli.settings import method_with
from evenhand.cli.show import saved, show_curve
from evenhand.io.sources import SideTables
from evenhand.registry import REPAIRS


@reads_files
def repair(
    files: Files,
    tables: SideTables,
    method: Annotated[str, Argument(metavar="METHOD", help=f"One of: {', '.join(REPAIRS)}.")],
    model: options.StoredModel,
    out: options.OutModel,
    valid: Annotated[Path | None, Option(help="Held-out interactions, to measure the cost on.")] = None,
    exclude: options.Exclude = None,
    pool: options.Pool = None,
    k: options.K = 10,
    mdg_depth: options.MdgDepth = None,
    max_loss: options.MaxLoss = None,
    strength: options.Strength = None,
    budget_on: options.BudgetOn = None,
    floors: options.Floors = None,
    caps: options.Caps = None,
    settings: options.Settings = None,
    seed: options.Seed = 0,
) -> None:
    """Make a model fairer, within an accuracy budget."""
    chosen = method_with(
        method,
        REPAIRS,
        settings,
        max_loss=max_loss,
        strength=strength,
        budget_on=budget_on,
        floors=options.shares(floors),
        caps=options.shares(caps),
        seed=seed,
    )
    with writing(out):
        repaired = chosen.fit(
            eh.load(model),
            files(valid),
            exclude=files.each(exclude) or None,
            pool=files(pool),
            k=k,
            mdg_depth=mdg_depth,
            **tables,
        )
        show_curve(repaired.repair)
        saved(repaired, out)


@reads_files
def update(
    files: Files,
    model: options.StoredModel,
    out: options.OutModel,
    interactions: Annotated[Path | None, Option(help="Later interactions, or the whole log.")] = None,
    users: options.Users = None,
    items: options.Items = None,
    user_factors: Annotated[Path | None, Option(help="Later users' factors, for an imported model.")] = None,
    item_factors: Annotated[Path | None, Option(help="Later items' factors, for an imported model.")] = None,
    exclude: options.Exclude = None,
    pool: options.Pool = None,
    valid: Annotated[Path | None, Option(help="Fresh held-out interactions, to search the budget again.")] = None,
    retrain: Annotated[
        bool, Option("--retrain", help="Train again on all events, in place of a quick update.")
    ] = False,
) -> None:
    """Give a model later items, users or interactions.

    Its repair is refreshed, and keeps its strength unless --valid is given.
    """
    with writing(out):
        updated = eh.update(
            eh.load(model),
            interactions=files(interactions),
            users=files(users),
            items=files(items),
            user_factors=files(user_factors),
            item_factors=files(item_factors),
            exclude=files.each(exclude) or None,
            pool=files(pool),
            valid=files(valid),
            retrain=retrain,
        )
        if valid is not None and updated.repair is not None:
            show_curve(updated.repair)
        saved(updated, out)
