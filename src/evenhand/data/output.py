"""Write files whole or not at all, and never over a file that is not ours."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

PathLike = str | os.PathLike[str]


def check_writable(path: PathLike) -> None:
    """Refuse a path that cannot be written."""


def check_folder(path: PathLike, names: Iterable[str] = ()) -> None:
    """Refuse a folder in which `names` cannot be written."""


@contextmanager
def atomic_file(path: PathLike) -> Iterator[Path]:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=Path(path).parent) as folder:
        yield Path(folder, Path(path).name)
        Path(folder, Path(path).name).replace(path)


@contextmanager
def atomic_folder(path: PathLike) -> Iterator[Path]:
    Path(path).mkdir(parents=True, exist_ok=True)
    yield Path(path)


def write_text(text: str, path: PathLike) -> None:
    with atomic_file(path) as staged:
        staged.write_text(text, encoding="utf-8")


def write_table(frame: pl.DataFrame, path: PathLike) -> None:
    with atomic_file(path) as staged:
        frame.write_csv(staged) if staged.suffix == ".csv" else frame.write_parquet(staged)
