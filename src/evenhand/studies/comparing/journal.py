"""Finished work on disk, under a digest of everything that it depends on."""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import polars as pl
from safetensors.numpy import load_file

from evenhand.auditing.result import write_json
from evenhand.data.splits import PARTS
from evenhand.method import Method
from evenhand.models.model import Model, load
from evenhand.studies.protocol import Protocol


@dataclass(frozen=True)
class Journal:
    folder: Path | None
    """With None nothing is kept."""

    def result(self, key: str, measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        if self.folder is None:
            return measure()
        path = self.folder / f"{key}.json"
        with suppress(FileNotFoundError, ValueError, KeyError):
            return dict(json.loads(path.read_bytes())["result"])
        result = measure()
        write_json({"result": result}, path)
        return result

    def model(self, key: str, train: Callable[[], Model]) -> Model:
        if self.folder is None:
            return train()
        path = self.folder / f"{key}.model"
        with suppress(ValueError):
            return load(path)
        model = train()
        model.save(path)
        return model


def digest(*parts: object) -> str:
    """Of JSON values, protocols, methods and fitted models, by their contents."""
    return hashlib.sha256(json.dumps(parts, default=_contents, sort_keys=True).encode()).hexdigest()[:32]


def _contents(value: object) -> object:
    match value:
        case Protocol():
            tables = [getattr(value.split, part) for part in PARTS]
            return [version("evenhand"), pl.__version__, {**vars(value), "split": tables}]
        case pl.DataFrame():
            # The hash of a category may be that of its code, so hash its text.
            rows = value.with_columns(pl.selectors.categorical().cast(pl.String)).hash_rows()
            return [str(value.schema), hashlib.sha256(rows.to_numpy().tobytes()).hexdigest()]
        case Method():
            settings = value.recipe.settings
            files = [Path(text) for text in settings.values() if isinstance(text, str) and os.path.isfile(text)]
            return [value.name, settings, [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]]
        case Model():
            with tempfile.TemporaryDirectory() as folder:
                value.save(Path(folder, "model"))
                arrays = load_file(Path(folder, "model"))
            return {name: hashlib.sha256(array.tobytes()).hexdigest() for name, array in arrays.items()}
    raise TypeError(f"There is no digest of a {type(value).__name__}.")
