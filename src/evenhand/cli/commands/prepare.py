"""`split`, `train` and `import`: from a log to a base model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import evenhand as eh
from evenhand.cli import options
from evenhand.cli.files import Files, reads_files, writing
from evenhand.cli.settings import method_with
from evenhand.cli.show import saved
from evenhand.io.sources import SideTables
from evenhand.registry import MODELS


@reads_files
def split(
    files: Files,
    interactions: options.Log,
    out: options.OutFolder,
    by: options.By = None,
    test_from: options.TestFrom = None,
    valid_share: Annotated[float, Option(help="The share for validation.")] = 0.1,
    test_share: Annotated[float, Option(help="The share for testing.")] = 0.1,
    repeats: options.Repeats = None,
    seed: options.Seed = 0,
) -> None:
    """Split a log into train.parquet, valid.parquet and test.parquet."""
    parts = eh.split(
        files(interactions), by, valid=valid_share, test=test_share, test_from=test_from, repeats=repeats, seed=seed
    )
    parts.save(out)
    print(f"Wrote {out}: {parts.sizes}{', split by time' * parts.is_by_time}.")


@reads_files
def train(
    files: Files,
    tables: SideTables,
    method: Annotated[str, Argument(metavar="METHOD", help=f"One of: {', '.join(MODELS)}.")],
    train: options.Train,
    out: options.OutModel,
    valid: Annotated[Path | None, Option(help="Held-out interactions, to choose settings and epochs on.")] = None,
    content: options.Content = None,
    repeats: options.Repeats = None,
    settings: options.Settings = None,
    seed: options.Seed = 0,
) -> None:
    """Train a model."""
    trainer = method_with(method, MODELS, settings, seed=seed)
    with writing(out):
        model = trainer.fit(
            files(train),
            files(valid),
            content=options.columns(content),
            repeats=repeats,
            **tables,
        )
        saved(model, out)


@reads_files
def import_model(
    files: Files,
    tables: SideTables,
    train: options.Train,
    out: options.OutModel,
    user_factors: Annotated[Path | None, Option(help="A table of user, factors; or .npy, or implicit's .npz.")] = None,
    item_factors: Annotated[Path | None, Option(help="The same for items.")] = None,
    scores: Annotated[Path | None, Option(help="A table of user, item, score, in place of factors.")] = None,
    repeats: options.Repeats = None,
    check_fit: Annotated[bool, Option(help="Refuse factors that do not fit the training pairs.")] = True,
) -> None:
    """Make a model of another system's factors or scores."""
    with writing(out):
        model = eh.import_model(
            train=files(train),
            user_factors=files(user_factors),
            item_factors=files(item_factors),
            scores=files(scores),
            check_fit=check_fit,
            repeats=repeats,
            **tables,
        )
        saved(model, out)
