"""The commonest requests, those for one user, in the fewest calls: the calls take longer than the scan."""

import os
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl

from evenhand.arrays import Array, Codes, Floats
from evenhand.data.dataset import Dataset, each
from evenhand.data.sources import Source
from evenhand.data.tables import read_ids
from evenhand.errors import InputError


class OneUser:
    def __init__(self, data: Dataset) -> None:
        self._data = data
        self._users, self._items = data.users.labels.alias("user"), data.items.labels.alias("item")

    def code(self, users: Any) -> int:
        """Of one known user, given by their id in its own type; otherwise −1."""
        one = users[0] if type(users) is list and len(users) == 1 else users
        return self._data.users.code(int(one) if isinstance(one, np.integer) else one)

    def seen(self, user: int, exclude: Source | Sequence[Source] | None) -> Array:
        blocked = self._data.blocked
        seen: Array = blocked.indices[blocked.indptr[user] : blocked.indptr[user + 1]]
        for source in each(exclude):
            users, items = self._data.pair_codes(source, "the excluded pairs")
            seen = np.union1d(seen, items[(users == user) & (items >= 0)])
        return seen

    def table(self, user: int | pl.Series, items: Codes, scores: Floats) -> pl.DataFrame:
        """The list of a user's code, or of a visitor's id."""
        ids, place = (self._users, user) if isinstance(user, int) else (user, 0)
        columns = [self._items[pl.Series(items.view(np.uint32))], _ranks(len(items)), pl.Series("score", scores)]
        return ids.new_from_index(place, len(items)).to_frame().hstack(columns, in_place=True)

    def as_pairs(self, users: Any, given: Any, option: str, *, or_paths: bool = False) -> Any:
        """A plain list of items as the pairs of the one user asked for. Anything else stays as it is."""
        if not isinstance(given, list | tuple | set) or not all(isinstance(v, int | str | np.integer) for v in given):
            return given
        if or_paths and all(isinstance(value, str) for value in given):
            are_items = any(self._data.items.code(text) >= 0 for text in given) and not any(map(os.path.exists, given))
            if not are_items:
                return given
        if users is None or len(asked := user_ids(users)) != 1:
            raise InputError(
                f"A plain list of items as `{option}` is for one user: name them, or give a user, item table."
            )
        return pairs_of_one(asked, given, f"the items of `{option}`")


def pairs_of_one(user: pl.Series, items: Any, what: str) -> pl.DataFrame:
    """A plain list of items as a `user, item` table."""
    ids = read_ids(items, "item", what)
    return pl.DataFrame([user.new_from_index(0, len(ids)), ids])


def user_ids(users: Any) -> pl.Series:
    """The distinct ids in one id, several, or a table."""
    return read_ids([users] if isinstance(users, str | int | np.integer) else users, "user")


@lru_cache(maxsize=16)
def _ranks(length: int) -> pl.Series:
    return pl.Series("rank", np.arange(1, length + 1, dtype=np.int32))
