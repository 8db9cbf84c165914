"""The largest entries in each row of a product of sparse matrices, which is never held whole."""

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes, Floats
from evenhand.data.pairs import row_codes, with_values
from evenhand.kernels.decorators import kernel
from evenhand.kernels.heap import EMPTY, drain, key_of, replace_worst, score_of
from evenhand.kernels.threads import in_parallel, spans
from evenhand.limits import check_memory

type Rows = tuple[Array, Array, Floats]
"""A CSR matrix as a kernel takes it."""
_ROWS_IN_A_TASK = 512


def rows_of(matrix: csr_array) -> Rows:
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False), matrix.data


def scaled(matrix: csr_array, row_power: float, column_power: float) -> csr_array:
    """Each entry over these powers of its row's sum and its column's."""
    rows, columns = (np.maximum(matrix.sum(axis=axis, dtype=np.float64), 1e-30) for axis in (1, 0))
    values = matrix.data * (rows**-row_power)[row_codes(matrix)] * (columns**-column_power)[matrix.indices]
    return with_values(matrix, values.astype(np.float32))


def nearest(left: csr_array, right: csr_array, count: int) -> csr_array:
    """The `count` largest positive entries in each row of `left @ right`, off the diagonal."""
    shape = left.shape[0], max(1, min(count, right.shape[1] - 1))
    check_memory(24 * shape[0] * shape[1], f"{shape[1]:,} neighbours for each of {shape[0]:,} items")
    columns, values, factors = np.empty(shape, np.int32), np.empty(shape, np.float32), (rows_of(left), rows_of(right))

    def fill(rows: slice) -> None:
        _best_of_rows(*factors, rows.start, right.shape[1], columns[rows], values[rows])

    in_parallel(fill, spans(shape[0], _ROWS_IN_A_TASK), "Finding neighbours")
    found = columns >= 0
    bounds = np.cumsum(np.r_[0, found.sum(axis=1)], dtype=np.int32)
    return csr_array((values[found], columns[found], bounds), (shape[0], right.shape[1])).sorted_indices()


@kernel
def _best_of_rows(left: Rows, right: Rows, first: int, width: int, columns: Codes, values: Floats) -> None:
    sums, touched = np.zeros(width, np.float32), np.empty(width + 1, np.uint32)
    heaps = np.full(columns.shape, EMPTY, np.int64)
    for row in range(len(columns)):
        n_touched = 0
        for entry in range(left[0][first + row], left[0][first + row + 1]):
            middle, weight = left[1][entry], left[2][entry]
            for other in range(np.uint64(right[0][middle]), np.uint64(right[0][middle + 1])):
                column = np.uint32(right[1][other])
                touched[min(n_touched, width)] = column  # Written every time, since a branch would be slower.
                n_touched += sums[column] == 0
                sums[column] += weight * right[2][other]
        worst = np.float32(0)
        for column in touched[: min(n_touched, width)]:
            if sums[column] >= worst and sums[column] > 0 and column != first + row:
                key = key_of(sums[column], np.int64(column))
                if key > heaps[row, 0]:
                    replace_worst(heaps, row, columns.shape[1], key)
                    worst = np.float32(score_of(heaps[row, 0]))
            sums[column] = 0
    drain(heaps, columns, values)
