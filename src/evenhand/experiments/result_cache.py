"""How a long study goes on where it stopped: each finished step is on disk, under a digest of all that it rests on."""

import hashlib
import json
import logging
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, is_dataclass
from importlib.metadata import distributions
from pathlib import Path
from typing import Any
from uuid import uuid4

import polars as pl
from safetensors.numpy import load_file

import evenhand
from evenhand.errors import InputError
from evenhand.evaluation.result import write_json
from evenhand.method import Method
from evenhand.serving.model import Model, load

_LIBRARIES = ("numba", "numpy", "polars", "scikit-learn", "scipy", "torch")
"""Those whose versions can change a figure."""


class ResultCache:
    def __init__(self, folder: Path | None) -> None:
        """With None nothing is kept."""
        self._folder = folder and folder / _code_digest()

    def result(self, key: str, measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        if self._folder is None:
            return measure()
        path = self._folder / f"{key}.json"
        with suppress(FileNotFoundError, ValueError, KeyError):
            return dict(json.loads(path.read_bytes())["result"])
        result = measure()
        write_json({"result": result}, path)
        return result

    def model(self, key: str, train: Callable[[], Model]) -> Model:
        if self._folder is None:
            return train()
        path = self._folder / f"{key}.model"
        with suppress(InputError):
            return load(path)
        model = train()
        model.save(path)
        return model


def failure(step: str, error: Exception) -> str:
    """Report a step's error and give its reason, so that the other steps can go on. It is never kept."""
    if isinstance(error, OSError):
        raise error  # Such as a full disk, which would lose every later step too.
    reason = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    logging.getLogger("evenhand").warning(f"{step} failed: {reason}")
    return reason


def digest(*parts: object) -> str:
    """Of JSON values, tables, files, methods, fitted models and dataclasses of those, by their contents."""
    return hashlib.sha256(json.dumps(parts, default=_contents, sort_keys=True).encode()).hexdigest()[:32]


def _code_digest() -> str:
    sources = sorted(Path(evenhand.__file__).parent.rglob("*.py"))
    # After an edit, this process may run older code than the files hold, and no other may take its results.
    edited = any(evenhand._IMPORTED_AT < source.stat().st_mtime <= time.time() for source in sources)
    versions = [[found.version for found in distributions(name=name)] for name in _LIBRARIES]
    return digest(sources, versions, edited and evenhand._IMPORTED_AT)[:12]


def _contents(value: object) -> object:
    """What cannot be read here gets a new name each time, and so is never reused."""
    match value:
        case pl.DataFrame():
            # The hash of a category may be that of its code, so hash its text.
            rows = value.with_columns(pl.selectors.categorical().cast(pl.String)).hash_rows()
            return [str(value.schema), hashlib.sha256(rows.to_numpy().tobytes()).hexdigest()]
        case Path() if value.expanduser().is_file():
            with value.expanduser().open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        case Method() if type(value).__module__.startswith("evenhand."):
            return [value.name, dict(value)]
        case Model():
            with tempfile.TemporaryDirectory() as folder:
                value.save(Path(folder, "model"))
                arrays = load_file(Path(folder, "model"))
            return {name: hashlib.sha256(array.tobytes()).hexdigest() for name, array in arrays.items()}
        case _ if is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in fields(value)}
    return uuid4().hex
