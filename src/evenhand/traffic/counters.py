"""What a pacer has served and what it charges, in the form that workers share."""

import json
import time
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
import safetensors.numpy

from evenhand.arrays import Doubles
from evenhand.errors import InputError

SUMS = ("exposure", "reported", "clicks", "requests", "got", "most", "least", "offered")
"""What workers add to. `reported` counts the impressions that feedback told of. The last five are since the last step:
the exposure got, the most and the least that prices could have given, and the most that the candidates held."""
_STATE = (
    "recent",
    "recent_offered",
    "used_at",
    *(f"{side}_{part}" for side in ("floor", "cap") for part in ("owed", "put_off", "price", "rate", "gap")),
)
_FORMAT = 1
_KEPT_SECONDS = 30 * 86_400


@dataclass(frozen=True, eq=False)
class Counters:
    """Each column has a value for each name. The first is of all items together."""

    names: tuple[str, ...]
    columns: dict[str, Doubles]

    @classmethod
    def empty(cls, names: tuple[str, ...]) -> Self:
        return cls(names, {column: np.zeros(len(names)) for column in (*SUMS, *_STATE)})

    @classmethod
    def of_bytes(cls, stored: bytes | None, names: tuple[str, ...]) -> Self:
        """These names come first. Others follow for a month, since another worker may have other groups."""
        if stored is None:
            return cls.empty(names)
        columns = safetensors.numpy.load(stored)
        if columns.pop("format").item() > _FORMAT:
            raise InputError("These counters were written by a newer evenhand. Upgrade, or give another `state`.")
        theirs = _decoded(columns.pop("names").tobytes())
        in_use = columns["used_at"] > time.time() - _KEPT_SECONDS
        if theirs[: len(names)] == names and in_use.all():
            return cls(theirs, columns)
        places = {name: place for place, name in enumerate(theirs)}
        everyone = tuple(dict.fromkeys([*names, *(name for name, kept in zip(theirs, in_use, strict=True) if kept)]))
        rows = np.array([places.get(name, -1) for name in everyone])
        return cls(everyone, {column: np.append(values, 0)[rows] for column, values in columns.items()})

    def to_bytes(self) -> bytes:
        header = {"format": np.array([_FORMAT]), "names": np.frombuffer(_encoded(self.names), np.uint8)}
        return safetensors.numpy.save(header | self.columns)

    def plus(self, sums: Doubles) -> Self:
        """`sums` is [`SUMS`, each of the first names]."""
        columns = {column: values.copy() for column, values in self.columns.items()}
        for column, added in zip(SUMS, sums, strict=True):
            columns[column][: len(added)] += added
        columns["used_at"][: sums.shape[1]] = time.time()
        return type(self)(self.names, columns)


@lru_cache(4)
def _encoded(names: tuple[str, ...]) -> bytes:
    return json.dumps(names).encode()


@lru_cache(4)
def _decoded(text: bytes) -> tuple[str, ...]:
    return tuple(json.loads(text))
