"""Ridge regression from sparse content to many outputs at once, by conjugate gradients."""

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Floats

_MOST_STEPS, _TOLERANCE = 200, 1e-2


def ridge(content: csr_array, targets: Floats, weights: Floats, penalty: float) -> tuple[Floats, Floats]:
    """The map and the bias that minimise Σ weight × |output − target|² + penalty × |map|²."""
    # Ready-made vectors are dense, and BLAS is far faster on those.
    rows = content.toarray() if 4 * content.nnz > np.prod(content.shape) else content
    centre, mean = weights @ rows / weights.sum(), weights @ targets / weights.sum()
    weighted = (rows.T * weights).tocsr() if rows is content else rows.T * weights

    residual = weighted @ (targets - mean)
    solution, direction = np.zeros_like(residual), residual.copy()
    squares = _column_dots(residual, residual)
    enough = _TOLERANCE**2 * squares.sum()
    for _ in range(_MOST_STEPS):
        if squares.sum() <= enough:
            break
        image = weighted @ (rows @ direction - centre @ direction) + penalty * direction
        step = _ratio(squares, _column_dots(direction, image))
        solution += step * direction
        residual -= step * image
        before, squares = squares, _column_dots(residual, residual)
        direction = residual + _ratio(squares, before) * direction
    return solution, mean - centre @ solution


def _column_dots(first: Floats, second: Floats) -> Floats:
    dots: Floats = np.einsum("ij,ij->j", first, second)
    return dots


def _ratio(above: Floats, below: Floats) -> Floats:
    ratio: Floats = np.divide(above, below, out=np.zeros_like(above), where=below > 0)
    return ratio
