"""Stored models: one safetensors file with the arrays, and a JSON description of how they fit together.

Only dataclasses marked `@stored` are ever built from a file, so opening one runs no foreign code.
"""

import dataclasses
import io
import json
import os
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file
from scipy.sparse import csr_array, issparse

from evenhand import registry
from evenhand.arrays import Array
from evenhand.errors import InputError
from evenhand.io.output.atomic import atomic_file

FORMAT_VERSION = 2

_CLASSES: dict[str, type] = {}
_KINDS: dict[type, str] = {}
_Migration = Callable[..., dict[str, Any]]
_MIGRATIONS: dict[tuple[str, int], _Migration] = {}


def stored[Class: type](kind: str) -> Callable[[Class], Class]:
    """Let a dataclass be saved. `kind` and the field names become part of the file format.

    Fields may hold JSON values, arrays, CSR matrices, Polars frames and series, other stored classes, and tuples,
    lists and dicts (with text keys) of those.
    """

    def register(cls: Class) -> Class:
        if _CLASSES.setdefault(kind, cls) is not cls:
            raise TypeError(f"Two classes are stored as {kind!r}.")
        _KINDS[cls] = kind
        return cls

    return register


def migration(kind: str, *, from_format: int) -> Callable[[_Migration], _Migration]:
    """Mark the function that takes the fields of `kind` in that format, and gives those of the next."""
    return lambda migrate: _MIGRATIONS.setdefault((kind, from_format), migrate)


def save(value: object, path: str | os.PathLike[str], methods: Iterable[str]) -> None:
    """Write `value` atomically. `methods` names the methods whose modules define its classes."""
    packer = _Packer()
    description = json.dumps({"methods": list(methods), "root": packer.pack(value), "nodes": packer.nodes})
    # The description is a tensor because safetensors caps the size of its header.
    arrays = {**packer.arrays, "description": np.frombuffer(description.encode(), np.uint8)}
    with atomic_file(Path(path)) as temporary:
        try:
            save_file(arrays, temporary, {"evenhand": str(FORMAT_VERSION), "checksum": _checksum(arrays)})
        except SafetensorError as error:
            raise OSError(str(error)) from error


def load(path: str | os.PathLike[str]) -> Any:
    """Read back what `save` wrote, or say why the file is not that."""
    arrays, version = _verified_arrays(Path(path).expanduser())
    try:
        description = json.loads(arrays["description"].tobytes())
        for name in description["methods"]:
            if name in registry.METHODS:
                registry.method_class(name)
        built: list[Any] = []
        for node in description["nodes"]:
            built.append(_build(node, built, arrays, version))
        return _unpack(description["root"], built)
    except (LookupError, TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise InputError(f"{path} is damaged, or holds a part that this evenhand does not know: {error}") from error


def _verified_arrays(path: Path) -> tuple[dict[str, Array], int]:
    if not path.is_file():
        raise InputError(f"{path} is not a model: " + ("it is a folder." if path.is_dir() else "no such file."))
    try:
        with safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            version = header.get("evenhand", "")
            if not version.isdecimal():
                raise InputError(f"{path} is not an evenhand model.")
            if int(version) > FORMAT_VERSION:
                raise InputError(
                    f"{path} is in the newer model format {version}; this evenhand reads up to {FORMAT_VERSION}. "
                    "Upgrade evenhand."
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    except (SafetensorError, TypeError, OSError) as error:
        with path.open("rb") as raw:
            ours = b'"evenhand"' in raw.read(200)
        raise InputError(f"{path} is " + ("truncated or damaged." if ours else "not an evenhand model.")) from error
    if header.get("checksum") != _checksum(arrays):
        raise InputError(f"{path} is damaged: its contents do not match its checksum.")
    return arrays, int(version)


def _checksum(arrays: dict[str, Array]) -> str:
    total = 0
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), total)
        total = zlib.crc32(array.reshape(-1).view(np.uint8).data, total)
    return f"{total:08x}"


class _Packer:
    """Turns objects into nodes that refer only to earlier ones. An object met twice is stored once."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self.nodes: list[dict[str, Any]] = []
        self._met: dict[int, tuple[int, object]] = {}

    def pack(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list):
            return [self.pack(part) for part in value]
        if isinstance(value, tuple):
            return {"tuple": self.pack(list(value))}
        if isinstance(value, dict):
            return {"dict": {key: self.pack(part) for key, part in value.items()}}
        if id(value) not in self._met:
            self.nodes.append(self._node(value))
            self._met[id(value)] = len(self.nodes) - 1, value  # Holding the value keeps its id from being reused.
        return {"node": self._met[id(value)][0]}

    def _node(self, value: Any) -> dict[str, Any]:
        if isinstance(value, np.ndarray):
            name = str(len(self.arrays))
            self.arrays[name] = np.asarray(value, order="C")
            return {"kind": "array", "name": name}
        if issparse(value):
            value = value.tocsr()
            kind, fields = "csr", {name: getattr(value, name) for name in ("data", "indices", "indptr", "shape")}
        elif isinstance(value, pl.Series):
            kind, fields = "series", {"frame": value.to_frame()}
        elif isinstance(value, pl.DataFrame):
            buffer = io.BytesIO()
            value.write_parquet(buffer)
            kind, fields = "frame", {"parquet": np.frombuffer(buffer.getvalue(), np.uint8)}
        elif type(value) in _KINDS:
            kind = _KINDS[type(value)]
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
        else:
            raise TypeError(f"{type(value).__name__} is not marked @stored.")
        return {"kind": kind, "fields": self.pack(fields)}


def _unpack(value: Any, built: list[Any]) -> Any:
    match value:
        case list():
            return [_unpack(part, built) for part in value]
        case {"tuple": parts}:
            return tuple(_unpack(parts, built))
        case {"dict": parts}:
            return {key: _unpack(part, built) for key, part in parts.items()}
        case {"node": index}:
            return built[index]
    return value


def _build(node: dict[str, Any], built: list[Any], arrays: dict[str, Array], version: int) -> Any:
    if node["kind"] == "array":
        return arrays[node["name"]]
    fields = _unpack(node["fields"], built)
    match node["kind"]:
        case "csr":
            matrix = csr_array((fields["data"], fields["indices"], fields["indptr"]), shape=fields["shape"])
            matrix.check_format()
            return matrix
        case "series":
            return fields["frame"].to_series()
        case "frame":
            return pl.read_parquet(fields["parquet"].tobytes())
    for earlier in range(version, FORMAT_VERSION):
        if (migrate := _MIGRATIONS.get((node["kind"], earlier))) is not None:
            fields = migrate(**fields)
    if node["kind"] not in _CLASSES and (node["kind"], version) in _MIGRATIONS:
        return fields  # A kind of an earlier format, which its owner's migration takes in.
    return _CLASSES[node["kind"]](**fields)
