"""A table of lists from any system, as a matrix of codes."""

import logging

import numpy as np
import polars as pl

from evenhand.arrays import Array, Codes, kernel
from evenhand.data.ids import Ids
from evenhand.errors import InputError


def list_matrix(lists: pl.DataFrame, users: Ids, items: Ids, depth: int) -> Codes:
    """Each user's first `depth` items, by rank or else by falling score with ties to the lower id; then −1."""
    by_rank = "rank" in lists.columns
    keys = lists["rank"].cast(pl.Float64) if by_rank else -lists["score"].cast(pl.Float64)
    coded = users.codes(lists["user"]), items.codes(lists["item"])
    matrix, repeated, tied = _arrange(*coded, keys.to_numpy(), len(users), len(items), depth)
    if repeated >= 0:
        user, item = lists["user"][repeated], lists["item"][repeated]
        raise InputError(f"The list of user {user!r} holds item {item!r} twice.")
    if by_rank and tied >= 0:
        user, rank = lists["user"][tied], lists["rank"][tied]
        raise InputError(f"The list of user {user!r} has two items at rank {rank}. Give each user one list.")
    places = np.arange(1, matrix.shape[1] + 1)
    if by_rank and keys.filter(keys <= len(places)).sum() != (matrix >= 0).sum(axis=0) @ places:
        logging.getLogger("evenhand").warning("Some lists skip ranks. Their items move up to fill the gaps.")
    return matrix


@kernel
def _arrange(users: Codes, items: Codes, keys: Array, n_users: int, n_items: int, depth: int) -> tuple[Codes, int, int]:
    """The matrix, a row that repeats an item of its list, and a row that ties another (−1 for none)."""
    ends = np.zeros(n_users + 1, np.int64)
    for user in users:
        ends[user + 1] += 1
    matrix = np.full((n_users, max(1, min(depth, ends.max()))), -1, np.int32)
    ends, rows = np.cumsum(ends), np.empty(len(users), np.int32)
    for row, user in enumerate(users):
        rows[ends[user]] = row
        ends[user] += 1
    last_user, tied, start = np.full(n_items, -1, np.int32), -1, 0
    for user in range(n_users):
        stop, in_order = ends[user], True
        for place in range(start, stop):
            if last_user[items[rows[place]]] == user:
                return matrix, rows[place], tied
            last_user[items[rows[place]]] = user
            in_order &= place == start or keys[rows[place - 1]] < keys[rows[place]]
        if not in_order:
            by_item = rows[start:stop][np.argsort(items[rows[start:stop]], kind="mergesort")]
            rows[start:stop] = by_item[np.argsort(keys[by_item], kind="mergesort")]
            for place in range(start + 1, stop):
                if keys[rows[place - 1]] == keys[rows[place]]:
                    tied = rows[place]
        for place in range(min(stop - start, depth)):
            matrix[user, place] = items[rows[start + place]]
        start = stop
    return matrix, -1, tied
