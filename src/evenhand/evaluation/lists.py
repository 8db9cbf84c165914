"""A table of lists from any system, as a matrix of codes."""

import logging

import numpy as np
import polars as pl

from evenhand.arrays import Array, Codes
from evenhand.data.ids import Ids
from evenhand.data.pairs import pair_keys
from evenhand.errors import InputError
from evenhand.limits import check_memory


def list_matrix(lists: pl.DataFrame, users: Ids, items: Ids, depth: int) -> Codes:
    """Each user's first `depth` items, by rank or else by falling score with ties to the lower id; then −1."""
    by_rank = "rank" in lists.columns
    keys = lists["rank"].to_numpy() if by_rank else 0.0 - lists["score"].cast(pl.Float64).to_numpy()
    owners, listed = users.codes(lists["user"]), items.codes(lists["item"])
    _refuse_repeats(owners, listed, users, items)
    if not _in_order(owners, keys, listed):
        rows = pl.DataFrame({"user": owners, "key": keys, "item": listed})
        order = rows.select(pl.arg_sort_by(rows.columns)).to_series().to_numpy()
        owners, keys, listed = owners[order], keys[order], listed[order]
    follows = owners[1:] == owners[:-1]
    if by_rank and len(tied := np.flatnonzero(follows & (keys[1:] == keys[:-1]))):
        user, rank = users.take(owners[tied[:1]])[0], keys[tied[0]]
        raise InputError(f"The list of user {user!r} has two items at rank {rank}. Give each user one list.")
    places = np.arange(len(owners), dtype=np.int32)
    places -= np.maximum.accumulate(places * np.r_[True, ~follows])  # The row at which each row's list starts.
    if places.max() >= depth:
        owners, keys, listed, places = (column[places < depth] for column in (owners, keys, listed, places))
    if by_rank and (keys != places + 1).any():
        logging.getLogger("evenhand").warning("Some lists skip ranks. Their items move up to fill the gaps.")
    check_memory(16 * len(users) * int(places.max()), f"auditing {len(users):,} lists at a depth of {depth:,}")
    matrix = np.full((len(users), places.max() + 1), -1, np.int32)
    matrix[owners, places] = listed
    return matrix


def _refuse_repeats(owners: Codes, listed: Codes, users: Ids, items: Ids) -> None:
    pairs = pair_keys(owners, listed)
    pairs.sort()
    if len(twice := pairs[1:][pairs[1:] == pairs[:-1]][:1]):
        user, item = users.take(twice >> 32)[0], items.take(twice & 0xFFFFFFFF)[0]
        raise InputError(f"The list of user {user!r} holds item {item!r} twice.")


def _in_order(owners: Codes, keys: Array, listed: Codes) -> bool:
    """Whether each user's rows are together and best first, as most systems write them."""
    ends = owners[1:] != owners[:-1]
    rising = (keys[1:] > keys[:-1]) | ((keys[1:] == keys[:-1]) & (listed[1:] > listed[:-1]))
    return bool((ends | rising).all() and np.bincount(np.r_[owners[0], owners[1:][ends]]).max() == 1)
