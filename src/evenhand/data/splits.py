"""Training, validation and test data from one log, and sampled candidates."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self, get_args

import numpy as np
import polars as pl

from evenhand.arrays import Array
from evenhand.data.dataset import each
from evenhand.data.ids import Ids
from evenhand.data.output import atomic_folder, check_folder, write_table
from evenhand.data.pairs import code_pairs, pair_keys, union
from evenhand.data.sampling import fill_at_random
from evenhand.data.sources import Source, as_file
from evenhand.data.tables import read_interactions, read_pairs
from evenhand.errors import InputError

By = Literal["random", "time", "new-items"]
PARTS = ("train", "valid", "test")
_log = logging.getLogger("evenhand")


@dataclass(frozen=True, eq=False, repr=False)
class Split:
    train: pl.DataFrame
    valid: pl.DataFrame
    test: pl.DataFrame

    def __repr__(self) -> str:
        return f"<evenhand split: {self.sizes}>"

    @property
    def sizes(self) -> str:
        return f"{len(self.train):,} training, {len(self.valid):,} validation and {len(self.test):,} test rows"

    @classmethod
    def read(cls, folder: str | os.PathLike[str]) -> Self:
        """The validation and test parts may have no rows."""
        train, *paths = (Path(folder, f"{part}.parquet") for part in PARTS)
        rows = read_interactions(train)
        return cls(rows, *(rows.clear() if read_pairs(path).is_empty() else read_interactions(path) for path in paths))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write `train.parquet`, `valid.parquet` and `test.parquet`: all three or none."""
        check_folder(folder, [f"{part}.parquet" for part in PARTS])
        with atomic_folder(folder) as staged:
            for part in PARTS:
                write_table(getattr(self, part), staged / f"{part}.parquet")


def split_folder(source: object) -> Path | None:
    """The folder that `source` names, if a split is stored in it."""
    folder = None if (file := as_file(source)) is None else Path(file.path).expanduser()
    return folder if folder is not None and (folder / "train.parquet").exists() else None


def split(
    interactions: Source,
    by: By = "random",
    *,
    valid: float = 0.1,
    test: float = 0.1,
    min_rating: float | None = None,
    seed: int = 0,
) -> Split:
    """Hold out the shares `valid` and `test`: of the pairs at random, of the latest pairs, or of the items.

    Every row is a positive, unless its rating is under `min_rating`. A repeated pair counts once, at its first time,
    so that no pair is in two parts. The result does not depend on the order of the rows.
    """
    if by not in get_args(By):
        raise InputError(f"Cannot split by {by!r}. Choose from: {', '.join(get_args(By))}.")
    if not (valid >= 0 and test >= 0 and valid + test < 1):
        raise InputError(f"The validation and test shares ({valid} and {test}) must leave some data for training.")
    if seed < 0:
        raise InputError(f"The seed cannot be negative: {seed}.")
    rows = read_interactions(interactions)
    if by == "time" and "timestamp" not in rows.columns:
        raise InputError("A split by time needs a time in every row. Name their column with --timestamp-column.")
    if min_rating is not None:
        if "rating" not in rows.columns:
            raise InputError("--min-rating needs a rating column. Name it with --rating-column.")
        rows = rows.filter(pl.col("rating") >= min_rating)
    rows, items = _distinct_pairs(rows)
    random = np.random.default_rng(seed)
    if by == "new-items":
        n_items = int(items.max(initial=-1)) + 1
        parts = _parts(random.permutation(n_items), valid, test, "items")[items]
    else:
        places = random.permutation(len(rows))
        if by == "time":
            # Rows with the same time stay together, so that no part sees its own future.
            places = rows["timestamp"].rank("min").to_numpy() - 1
        parts = _parts(places, valid, test, "distinct times" if by == "time" else "distinct pairs")
    return Split(*(rows.filter(parts == part) for part in range(len(PARTS))))


def _distinct_pairs(rows: pl.DataFrame) -> tuple[pl.DataFrame, Array]:
    """One row for each pair, in id order, and its item's code."""
    users, items = (Ids.of(rows[side]).codes(rows[side]) for side in ("user", "item"))
    keys = pair_keys(users, items)
    keyed = rows.with_columns(pair=pl.Series(keys))[pl.Series(np.argsort(keys).astype(np.uint32))]
    if (np.diff(keyed["pair"].to_numpy()) == 0).any():
        order = ["pair", *(name for name in ("timestamp", "rating") if name in rows.columns)]
        keyed = keyed.sort(order).filter(pl.col("pair").is_first_distinct())
        _log.warning(f"{len(rows) - len(keyed):,} rows repeat a (user, item) pair; each pair counts once.")
    return keyed.drop("pair"), keyed["pair"].to_numpy() & 0xFFFFFFFF


def _parts(places: Array, valid: float, test: float, units: str) -> Array:
    """0, 1 or 2 for each place in an order whose last places are the test's."""
    n_valid, n_test = (max(round(share * len(places)), int(share > 0)) for share in (valid, test))
    parts = (places >= len(places) - n_test - n_valid).astype(np.int8) + (places >= len(places) - n_test)
    if (np.bincount(parts, minlength=3) < [1, valid > 0, test > 0]).any():
        raise InputError(f"There are too few {units} ({len(np.unique(places)):,}) to fill each part of the split.")
    return parts


def sample_candidates(
    test: Source, *, avoid: Source | list[Source], negatives: int = 10, seed: int = 0
) -> pl.DataFrame:
    """Each test user's test items, and `negatives` random items that they have in neither `test` nor `avoid`."""
    tables = [read_pairs(source) for source in (test, *each(avoid))]
    users, items = (Ids.of(*(table[side] for table in tables)) for side in ("user", "item"))
    tested, *others = (code_pairs(table, users, items) for table in tables)
    graded = np.flatnonzero(np.diff(tested.indptr))
    drawn = np.full((len(graded), min(negatives, len(items))), -1, np.int32)
    fill_at_random(drawn, np.arange(len(items), dtype=np.int32), union(tested, *others)[graded], seed, graded)
    rows, columns = tested.nonzero()
    codes = np.concatenate([rows, graded[np.nonzero(drawn >= 0)[0]]]), np.concatenate([columns, drawn[drawn >= 0]])
    return pl.DataFrame({"user": users.take(codes[0]), "item": items.take(codes[1])}).sort("user", "item")
