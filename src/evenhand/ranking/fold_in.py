"""Vectors for users or items that a model was not trained on, from the vectors of those they interacted with.

The rule is a ridge regression fitted on the trained ones, so it suits factors from any method.
"""

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Array, Doubles, Floats, evenly_spaced

_MOST_EXAMPLES = 50_000


def fold_in_weights(own: Floats, history: csr_array, others: Floats) -> Doubles:
    """Learn to predict each row of `own` from its row of `history`, whose columns have the vectors `others`."""
    rows = np.flatnonzero((np.diff(history.indptr) > 0) & own.any(axis=1))
    rows = rows[evenly_spaced(len(rows), _MOST_EXAMPLES)]
    features = _features(history[rows], others)
    gram = features.T @ features
    ridge = np.diag(1e-4 * gram.diagonal() + 1e-12)
    return np.asarray(np.linalg.solve(gram + ridge, features.T @ own[rows]), np.float64)


def folded_in(weights: Doubles, history: csr_array, others: Floats) -> Floats:
    """A vector for each row of `history`; zero for an empty one."""
    return (_features(history, others) @ weights).astype(np.float32)


def average_for_blank(vectors: Floats, counts: Array) -> Floats:
    """A user with no history and no vector gets the average user's, and so what is generally liked."""
    blank = (counts == 0) & ~vectors.any(axis=1)
    if not blank.any() or blank.all():
        return vectors
    return np.where(blank[:, None], vectors[~blank].mean(axis=0), vectors)


def _features(history: csr_array, others: Floats) -> Doubles:
    sizes = np.diff(history.indptr)
    mean = (history @ others) * (1 / np.maximum(sizes, 1))[:, None]
    return np.column_stack([mean, mean * np.log1p(sizes)[:, None], sizes > 0, np.log1p(sizes)])
