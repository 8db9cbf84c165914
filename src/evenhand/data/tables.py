"""Read users' tables into clean frames with our column names."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evenhand.data.sources import File, Source
from evenhand.errors import InputError

_NAMES = {"userid": "user", "user_id": "user", "movieid": "item", "item_id": "item", "features": "factors"}


def _load(source: Any) -> pl.DataFrame:
    if isinstance(source, str | Path | File):
        path = Path(source.path if isinstance(source, File) else source)
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        if path.name == "u.data":
            names = ["user", "item", "rating", "timestamp"]
            return pl.read_csv(path, separator="\t", has_header=False, new_columns=names)
        source = pl.read_csv(path) if path.suffix == ".csv" else pl.read_parquet(path)
    frame = source.collect() if isinstance(source, pl.LazyFrame) else pl.DataFrame(source)
    return frame.rename(lambda name: _NAMES.get(name.lower(), name))


def _pick(source: Source, what: str, needed: list[str], optional: list[str]) -> pl.DataFrame:
    frame = _load(source)
    return frame.select(*(find_column(frame, n, what) for n in needed), *(n for n in optional if n in frame.columns))


def read_interactions(source: Source, what: str = "the interactions") -> pl.DataFrame:
    frame = _pick(source, what, ["user", "item"], ["rating", "timestamp"])
    return frame.cast({"rating": pl.Float32}) if "rating" in frame.columns else frame


def read_pairs(source: Source, what: str = "the pairs") -> pl.DataFrame:
    return _pick(source, what, ["user", "item"], [])


def read_lists(source: Source, what: str = "the lists") -> pl.DataFrame:
    return _pick(source, what, ["user", "item"], ["rank", "score"])


def read_scores(source: Source, what: str = "the scores") -> pl.DataFrame:
    return _pick(source, what, ["user", "item", "score"], []).cast({"score": pl.Float32})


def read_factors(source: Any, side: str, what: str | None = None) -> tuple[pl.Series, NDArray[np.float32]]:
    if isinstance(source, np.ndarray):
        return pl.Series(side, np.arange(len(source))), np.ascontiguousarray(source, np.float32)
    frame = _pick(source, what or f"the {side} factors", [side, "factors"], [])
    return frame[side], np.array(frame["factors"].explode().to_numpy().reshape(len(frame), -1), np.float32)


def read_side_table(source: Source, side: str, what: str | None = None) -> pl.DataFrame:
    return _load(source).select(side, pl.exclude(side))


def read_ids(source: Any, side: str, what: str | None = None) -> pl.Series:
    plain = isinstance(source, list | tuple | range | np.ndarray | pl.Series)
    return (pl.Series(side, source) if plain else _load(source)[side]).unique(maintain_order=True)


def find_column(frame: pl.DataFrame, name: str, what: str = "the table") -> str:
    for column in frame.columns:
        if column.lower().rstrip("s") == name.lower().rstrip("s"):
            return column
    raise InputError(f"{what} has no column {name!r}. Its columns are {frame.columns}.")
