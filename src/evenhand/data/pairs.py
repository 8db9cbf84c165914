"""Sets of (user, item) pairs, held as CSR matrices with sorted, distinct columns."""

from functools import cache

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes, Mask
from evenhand.data.ids import Ids
from evenhand.kernels.decorators import kernel
from evenhand.kernels.threads import spans


def pair_matrix(users: Array, items: Array, shape: tuple[int, int], values: Array | None = None) -> csr_array:
    """A matrix of ones, or of `values` (their mean where a pair is repeated). Pairs with a code of −1 are left out."""
    if len(users) and min(users.min(), items.min()) < 0:
        known = (users >= 0) & (items >= 0)
        users, items, values = users[known], items[known], None if values is None else values[known]
    if shape[0] == 1:  # One user's request, for which SciPy is slow.
        distinct = np.array(sorted(set(items.tolist())), np.int32)
        if values is None:
            return one_row(distinct, np.ones(len(distinct), np.float32), shape[1])
        if len(distinct) == len(items):
            return one_row(distinct, values[items.argsort()].astype(np.float32), shape[1])
    if values is not None:
        places = users.astype(np.int32, copy=False), items.astype(np.int32, copy=False)
        matrix = csr_array((np.ones(len(users), np.float32), places), shape=shape)
        matrix.data[:] = csr_array((values.astype(np.float64), places), shape=shape).data / matrix.data
        return matrix
    keys = pair_keys(users, items)
    keys.sort()
    if (repeats := keys[1:] == keys[:-1]).any():
        keys = np.delete(keys, np.flatnonzero(repeats))
    sizes = np.zeros(shape[0] + 1, np.int32)
    # Fresh memory costs as much as the sort, so the keys' is used again: half for the items and half for the ones.
    columns, ones = keys.view(np.int32)[: len(keys)], keys.view(np.float32)[len(keys) :]
    for rows in spans(len(keys), 1 << 16):
        owners = keys[rows] >> 32
        sizes[owners[0] + 1 : owners[-1] + 2] += np.bincount(owners - owners[0])
        columns[rows] = keys[rows].astype(np.int32)
    ones[:] = 1
    return csr_array((ones, columns, np.cumsum(sizes, dtype=np.int32)), shape=shape)


def pair_sums(users: Codes, items: Codes, shape: tuple[int, int], values: Array | None) -> csr_array:
    """A matrix of each pair's summed `values`, or of ones. Pairs with a code of −1 are left out."""
    if values is None:
        return pair_matrix(users, items, shape)
    known = (users >= 0) & (items >= 0)
    return csr_array((values[known].astype(np.float64), (users[known], items[known])), shape=shape)


def pair_keys(users: Array, items: Array) -> Array:
    """One integer for each pair, which sorts by user and then by item."""
    keys = np.left_shift(users, 32, dtype=np.int64)
    keys |= items
    return keys


def code_pairs(pairs: pl.DataFrame, users: Ids, items: Ids, values: str | None = None) -> csr_array:
    """`pair_matrix` of a table with `user` and `item` columns, less the rows whose ids are unknown."""
    column = None if values is None else pairs[values].to_numpy()
    return pair_matrix(users.codes(pairs["user"]), items.codes(pairs["item"]), (len(users), len(items)), column)


def with_values(pairs: csr_array, values: Array) -> csr_array:
    """The same pairs with other values. A shallow copy takes a tenth of the time that a new matrix does."""
    matrix = _shallow_copy(pairs)
    matrix.data = values
    return matrix


def are_among(pairs: pl.DataFrame, others: pl.DataFrame) -> Mask:
    """Which `user, item` rows are also in the other table."""
    users, items = (Ids.of(pairs[side]) for side in ("user", "item"))
    own, theirs = (pair_keys(users.codes(table["user"]), items.codes(table["item"])) for table in (pairs, others))
    return np.isin(own, theirs)


def self_pairs(users: Ids, items: Ids) -> csr_array:
    """Each user with the item that has their id."""
    return pair_matrix(np.arange(len(users)), items.codes(users.labels), (len(users), len(items)))


def some_rows(pairs: csr_array, rows: Array) -> csr_array:
    """`pairs[rows]`, which for one row takes SciPy longer than ranking it does."""
    if len(rows) != 1:
        return pairs[rows]
    row = rows.item()
    own = slice(pairs.indptr.item(row), pairs.indptr.item(row + 1))
    return one_row(pairs.indices[own], pairs.data[own], pairs.shape[1])


def one_row(items: Array, values: Array, n_items: int) -> csr_array:
    """Of sorted, distinct items."""
    row = _shallow_copy(_empty_row(n_items))
    row.indices, row.data, row.indptr = items, values, np.array((0, len(items)), items.dtype)
    return row


def _shallow_copy(matrix: csr_array) -> csr_array:
    """As `copy.copy` does it, in a fifth of the time."""
    twin = object.__new__(csr_array)
    vars(twin).update(vars(matrix))
    return twin


@cache
def _empty_row(n_items: int) -> csr_array:
    return no_pairs((1, n_items))


def no_pairs(shape: tuple[int, int]) -> csr_array:
    return csr_array(shape, dtype=np.float32)


def union(first: csr_array, *others: csr_array) -> csr_array:
    for other in others:
        if first.shape[0] == 1:  # One user's request, for which SciPy is slow.
            items = np.array(sorted({*first.indices.tolist(), *other.indices.tolist()}), first.indices.dtype)
            first = one_row(items, np.ones(len(items), np.float32), first.shape[1])
        elif other.nnz:
            first = first + other
            first.data[:] = 1
    return first


def row_codes(matrix: csr_array) -> Codes:
    """The row of each stored pair, to go with `matrix.indices`."""
    if len(matrix.indptr) == 2:
        return np.zeros(len(matrix.indices), np.int32)
    if matrix.nnz > 10_000:  # SciPy takes longer to start, and a ninth of the time for each pair.
        return np.asarray(matrix.tocoo(copy=False).row, np.int32)
    return np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))


def keep_pairs(matrix: csr_array, keep: Mask) -> csr_array:
    """The matrix with only the stored pairs that `keep` marks."""
    kept_before = np.concatenate([np.zeros(1, np.int32), np.cumsum(keep, dtype=np.int32)])
    return csr_array((matrix.data[keep], matrix.indices[keep], kept_before[matrix.indptr]), shape=matrix.shape)


@kernel
def position(indptr: Array, indices: Array, user: int, item: int) -> int:
    """Where a pair is stored, or −1."""
    low, high = np.int64(indptr[user]), np.int64(indptr[user + 1])
    end = high
    while low < high:
        middle = (low + high) >> 1
        if indices[middle] < item:
            low = middle + 1
        else:
            high = middle
    return low if low < end and indices[low] == item else -1  # type: ignore[return-value]


def positions(matrix: csr_array, users: Codes, items: Codes) -> Array:
    """`position` of each pair."""
    return _positions(matrix.indptr, matrix.indices, users, items)


@kernel
def _positions(indptr: Array, indices: Array, users: Codes, items: Codes) -> Array:
    found = np.empty(len(users), np.int64)
    for row in range(len(users)):
        found[row] = position(indptr, indices, users[row], items[row])
    return found


def values_at(matrix: csr_array, users: Array, items: Array) -> Array:
    """Each pair's value, or 0. It needs no kernel, and the columns need not be sorted."""
    return np.asarray(matrix[users, items]) if len(users) else np.zeros(0, matrix.dtype)


def column_counts(matrix: csr_array) -> Array:
    """How many pairs each item has."""
    counts = np.zeros(matrix.shape[1], np.int64)
    for pairs in spans(matrix.nnz, max(len(counts), 1 << 20)):  # bincount first copies the codes to 64 bits.
        counts += np.bincount(matrix.indices[pairs], minlength=len(counts))
    return counts
