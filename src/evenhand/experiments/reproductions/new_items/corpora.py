"""The three settings of the reproduction, from the files as their authors publish them or from Parquet copies."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl

from evenhand import registry
from evenhand.data.splitting.parts import Split
from evenhand.data.splitting.splits import split
from evenhand.experiments.reproductions.choices import data_folder
from evenhand.experiments.setup import EvaluationSetup
from evenhand.io.readers.logs import read_log
from evenhand.io.readers.tables import read_side_table
from evenhand.models.imported import import_model
from evenhand.serving.model import Model

BASES = ("heater", "dropoutnet", "deepmusic", "content-knn")
MDG_DEPTH = 100

_AUTHORS_NAMES = {"heater": "Heater", "dropoutnet": "DropoutNet", "deepmusic": "DeepMusic"}
_AUTHORS_SPLIT = ("train_df.csv", "cold_vali_df.csv", "cold_test_df.csv")


@dataclass(frozen=True)
class Corpus:
    about: str
    setup: EvaluationSetup
    bases: dict[str, Callable[[], Model]]
    published: bool
    """Whether the split is the talk's."""


def authors(data: Path, seed: int) -> Corpus:
    folder = data_folder(
        data, "authors", ("ml1m-cold", ["heater/user_factors.parquet"]), ("ml1m", ["U_emb_Heater.npy"])
    )
    as_published = folder.name == "ml1m"
    parts = Split.read(folder) if not as_published else _authors_split(folder)

    def imported(base: str) -> Model:
        if as_published:
            users, items = (folder / f"{side}_emb_{_AUTHORS_NAMES[base]}.npy" for side in "UI")
        else:
            users, items = (folder / base / f"{side}_factors.parquet" for side in ("user", "item"))
        return import_model(train=parts.train, user_factors=users, item_factors=items)

    about = "MovieLens-1M, with the authors' split and their own factors. Their KNN scores are not among them."
    bases: dict[str, Callable[[], Model]] = {base: partial(imported, base) for base in _AUTHORS_NAMES}
    return Corpus(about, EvaluationSetup(parts, k=30, mdg_depth=MDG_DEPTH), bases, published=True)


def ml1m_cold(data: Path, seed: int) -> Corpus:
    folder = data_folder(data, "ml1m-cold", ("ml1m-cold", ["plots.parquet"]))
    items, plots = (read_side_table(folder / f"{name}.parquet", "item") for name in ("items", "plots"))
    items = items.select("item", "genres").join(plots, on="item", how="left")
    setup = EvaluationSetup(Split.read(folder), {"items": items}, k=30, mdg_depth=MDG_DEPTH)
    about = (
        "MovieLens-1M, with the authors' split and our models on genres and plots. The authors' content was the far "
        "richer tag genome, so the published figures are not a like comparison."
    )
    return Corpus(about, setup, _trained(setup, seed), published=True)


def citeulike(data: Path, seed: int) -> Corpus:
    folder = data_folder(data, "citeulike-a", ("citeulike-a", ["item_tags.parquet"]), ("citeulike-a", ["item-tag.dat"]))
    if (folder / "item_tags.parquet").is_file():
        log, tags = read_log(folder / "interactions.parquet").positives, pl.read_parquet(folder / "item_tags.parquet")
    else:
        log, tags = (
            _counted_lines(folder / "users.dat", "user", "item"),
            _counted_lines(folder / "item-tag.dat", "item", "tag"),
        )
    items = tags.group_by("item").agg("tag")
    parts = split(log.join(items, on="item", how="semi"), "new-items", valid=0.1, test=0.2, seed=seed)
    setup = EvaluationSetup(parts, {"items": items}, k=20, mdg_depth=MDG_DEPTH)
    about = (
        "CiteULike-a's tagged articles, split 70/10/20 into training, validation and test items; our models on tags."
    )
    return Corpus(about, setup, _trained(setup, seed), published=False)


CORPORA = {"authors": authors, "ml1m-cold": ml1m_cold, "citeulike-a": citeulike}


def _authors_split(folder: Path) -> Split:
    train, valid, test = (read_log(folder / name).positives for name in _AUTHORS_SPLIT)
    return Split(train, valid, test)


def _trained(setup: EvaluationSetup, seed: int) -> dict[str, Callable[[], Model]]:
    def train(base: str) -> Model:
        return setup.trained(registry.method_class(base)(seed=seed))[-1]

    return {base: partial(train, base) for base in BASES}


def _counted_lines(path: Path, row: str, value: str) -> pl.DataFrame:
    """Line n holds a count, and then that many ids that go with id n."""
    lines = (
        pl.Series(value, path.read_text().splitlines()).str.extract_all(r"\d+").list.slice(1).cast(pl.List(pl.Int32))
    )
    return lines.to_frame().with_row_index(row).cast({row: pl.Int32}).explode(value).drop_nulls()
