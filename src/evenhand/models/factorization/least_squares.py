"""The equations of ALS. A row's vector x solves (G + λI + Σ (c − 1) y yᵀ) x = Σ c y.

The sums are over the other side's vectors y that the row has a pair with, c is the pair's confidence (its value in the
matrix), and G is the Gram matrix of all the y.
"""

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Array, Doubles, Floats
from evenhand.errors import InputError
from evenhand.kernels.decorators import inner_kernel, summing_kernel
from evenhand.kernels.simd_float import LANES, load, padded, spread, store, total
from evenhand.kernels.threads import in_parallel, one_blas_thread, spans
from evenhand.progress import track

_Until = tuple[int, float]
"""The most steps, and the share of the squared residual that may be left."""
_DESCENT_STEPS = 3
_RESIDUAL, _DIRECTION, _PRODUCT = range(3)
_CELLS_AT_ONCE = 1 << 18
_WORK_IN_A_TASK = 1 << 15
"""Pairs and rows."""
_ROWS_AT_ONCE = 1 << 13


def alternated(train: csr_array, users: Floats, items: Floats, penalty: float, passes: int) -> tuple[Floats, Floats]:
    """Both sides, improved in turn by a few conjugate-gradient steps for each row.

    Turning all vectors alike changes no score. So before each turn they go to the axes in which G is diagonal, where
    a step costs `width` multiplications for each row and not `width` squared.
    """
    width, users, items = users.shape[1], padded(users), padded(items)
    turns, turned = ((train, users, items), (train.T.tocsr(), items, users)), np.eye(width)
    with one_blas_thread():
        for _ in track(range(passes), "Training ALS"):
            for pairs, own, others in turns:
                strengths, axes = _diagonalised(others[:, :width], penalty)
                _turn(axes, users, items)
                diagonal = padded(strengths.astype(np.float32)[None])
                _descend(pairs, own, others, diagonal, (_DESCENT_STEPS, 0.0))
                turned = turned @ axes
        _gram(items)  # It checks the last turn.
        _turn(turned.T, users, items)
    return users[:, :width], items[:, :width]


def converged(pairs: csr_array, others: Floats, penalty: float) -> Floats:
    """`solved` for many rows, to float32's precision. In the axes where G + λI is 1, few steps get there."""
    width = others.shape[1]
    with one_blas_thread():
        strengths, axes = _diagonalised(others, penalty)
        whitening = (axes / np.sqrt(strengths)).astype(np.float32)
        own, ones = padded(np.zeros((pairs.shape[0], width), np.float32)), padded(np.ones((1, width), np.float32))
        _descend(pairs, own, padded(others @ whitening), ones, (10 + 3 * width, 1e-14))
        return np.asarray(own[:, :width] @ whitening.T)


def solved(pairs: csr_array, others: Floats, gram: Doubles, penalty: float) -> Floats:
    """Each row's exact solution, whatever the other rows."""
    width = others.shape[1]
    vectors, penalised = np.empty((pairs.shape[0], width), np.float32), gram + penalty * np.eye(width)
    for rows in spans(len(vectors), 1 + _CELLS_AT_ONCE // width**2):
        outer, sums = _moments(pairs.indptr[rows.start : rows.stop + 1], pairs.indices, pairs.data, others)
        vectors[rows] = np.linalg.solve(penalised + outer, sums[..., None])[..., 0]
    return vectors


def _diagonalised(others: Floats, penalty: float) -> tuple[Doubles, Doubles]:
    """The eigenvalues and axes of G + λI."""
    strengths, axes = np.linalg.eigh(_gram(others))
    return np.maximum(strengths, 0) + penalty, axes


def _gram(vectors: Floats) -> Doubles:
    def of_rows(rows: slice) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            return vectors[rows].T @ vectors[rows]

    gram: Doubles = np.sum(in_parallel(of_rows, spans(len(vectors), _ROWS_AT_ONCE), "Training ALS"), 0, np.float64)
    if not np.isfinite(gram).all():
        raise InputError("ALS gave factors that are not finite. Lower alpha, or raise regularization.")
    return gram


def _turn(axes: Doubles, *sides: Floats) -> None:
    rounded = axes.astype(np.float32)
    blocks = [side[rows, : len(axes)] for side in sides for rows in spans(len(side), _ROWS_AT_ONCE)]
    in_parallel(lambda block: np.matmul(block, rounded, out=block), blocks, "Training ALS")


def _descend(pairs: csr_array, own: Floats, others: Floats, diagonal: Floats, until: _Until) -> None:
    done = pairs.indptr + 4 * np.arange(len(own) + 1)
    edges = np.unique(np.r_[np.searchsorted(done, np.arange(0, done[-1], _WORK_IN_A_TASK)), len(own)])

    def descend(n: int) -> None:
        first, end = edges[n : n + 2]
        bounds, work = pairs.indptr[first : end + 1], padded(np.zeros((3, own.shape[1]), np.float32))
        _conjugate_gradient(bounds, pairs.indices, pairs.data, own[first:end], others, diagonal, until, work)

    in_parallel(descend, range(len(edges) - 1), "Training ALS")


@inner_kernel
def _conjugate_gradient(
    indptr: Array,
    indices: Array,
    confidences: Floats,
    own: Floats,
    others: Floats,
    diagonal: Floats,
    until: _Until,
    work: Floats,
) -> None:
    """`work` has a row for the residual, the direction and its product with the equation's matrix."""
    columns = range(0, own.shape[1], LANES)
    for row in range(len(own)):
        theirs, weights = indices[indptr[row] : indptr[row + 1]], confidences[indptr[row] : indptr[row + 1]]
        if not len(theirs):
            own[row] = 0
            continue
        for d in columns:
            store(work, _DIRECTION, d, load(own, row, d))
        _multiply(others, theirs, weights, diagonal, np.float32(1), work)
        squares = spread(0)
        for d in columns:
            residual = spread(0) - load(work, _PRODUCT, d)
            store(work, _RESIDUAL, d, residual)
            store(work, _DIRECTION, d, residual)
            squares = squares + residual * residual
        size = total(squares)
        steps, enough = until[0], max(1e-20, until[1] * size)
        for _ in range(steps):
            if size < enough:
                break
            _multiply(others, theirs, weights, diagonal, np.float32(0), work)
            curvature = squares = spread(0)
            for d in columns:
                curvature = curvature + load(work, _DIRECTION, d) * load(work, _PRODUCT, d)
            step = spread(size / total(curvature))
            for d in columns:
                store(own, row, d, load(own, row, d) + step * load(work, _DIRECTION, d))
                residual = load(work, _RESIDUAL, d) - step * load(work, _PRODUCT, d)
                store(work, _RESIDUAL, d, residual)
                squares = squares + residual * residual
            kept, size = spread(total(squares) / size), total(squares)
            for d in columns:
                store(work, _DIRECTION, d, load(work, _RESIDUAL, d) + kept * load(work, _DIRECTION, d))


@inner_kernel
def _multiply(others: Floats, rows: Array, weights: Floats, diagonal: Floats, target: np.float32, work: Floats) -> None:
    """Product = diagonal × direction + Σ ((c − 1) y · direction − c × target) y over `others[rows]`, four at a time."""
    columns, last = range(0, work.shape[1], LANES), len(rows) - 1
    for d in columns:
        store(work, _PRODUCT, d, load(diagonal, 0, d) * load(work, _DIRECTION, d))
    for n in range(0, len(rows), 4):
        i, j, k, m = rows[n], rows[min(n + 1, last)], rows[min(n + 2, last)], rows[min(n + 3, last)]
        of_i = of_j = of_k = of_m = spread(0)
        for d in columns:
            direction = load(work, _DIRECTION, d)
            of_i, of_j = of_i + load(others, i, d) * direction, of_j + load(others, j, d) * direction
            of_k, of_m = of_k + load(others, k, d) * direction, of_m + load(others, m, d) * direction
        of_i = spread(_pull(weights, n, total(of_i), target))
        of_j = spread(_pull(weights, n + 1, total(of_j), target))
        of_k = spread(_pull(weights, n + 2, total(of_k), target))
        of_m = spread(_pull(weights, n + 3, total(of_m), target))
        for d in columns:
            added = of_i * load(others, i, d) + of_j * load(others, j, d)
            added = added + of_k * load(others, k, d) + of_m * load(others, m, d)
            store(work, _PRODUCT, d, load(work, _PRODUCT, d) + added)


@inner_kernel
def _pull(weights: Floats, place: int, product: np.float32, target: np.float32) -> np.float32:
    """One pair's factor in `_multiply`; 0 past the last pair."""
    if place >= len(weights):
        return np.float32(0)
    weight = weights[np.uint32(place)]
    return np.float32((weight - np.float32(1)) * product - weight * target)


@summing_kernel
def _moments(indptr: Array, indices: Array, confidences: Floats, others: Floats) -> tuple[Doubles, Doubles]:
    """For each row, Σ (c − 1) y yᵀ and Σ c y."""
    n, width = len(indptr) - 1, others.shape[1]
    outer, sums = np.zeros((n, width, width)), np.zeros((n, width))
    for row in range(n):
        for pair in range(indptr[row], indptr[row + 1]):
            vector, confidence = others[indices[pair]], np.float64(confidences[pair])
            for first in range(width):
                value, line = (confidence - 1) * vector[first], outer[row, first]
                sums[row, first] += confidence * vector[first]
                for second in range(width):
                    line[second] += value * vector[second]
    return outer, sums
