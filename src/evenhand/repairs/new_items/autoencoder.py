"""The autoencoder that maps an item's scores for all users to fairer ones.

The published network has no activation, so it is a linear map of low rank. Its best encoder for reconstruction is
known: the leading directions of the warm items' scores. What is learned is the decoder, held here as its `change` from
exact reconstruction, a matrix of users × (codes + a bias). Distances between score vectors then come from small Gram
matrices, and no item's scores for all users are ever formed.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Array, Doubles, Floats
from evenhand.data.pairs import row_codes
from evenhand.kernels.dots import pair_dots
from evenhand.ranking.adjusted import adjusted
from evenhand.ranking.scorers import FactorScorer, Scorer
from evenhand.repairs.new_items.space import ScoreSpace

_LEAST_DISTANCE = 2.0
"""An item's vector of scores is about 14 long, and normalising it in batches of 50, as published, blurs it by this."""
_MOST_ROUNDS, _SETTLED = 30, 1e-3


class Autoencoder:
    """Its loss is the mean, over warm items, of the Euclidean distance from output to target.

    Each squared distance also holds `l2` × the items' mean squared length × the squared weights of the change.
    """

    def __init__(self, space: ScoreSpace, l2: float) -> None:
        self._space, self._rows = space, row_codes(space.trained)
        variances = np.mean(space.coordinates**2, axis=0)
        penalty = l2 * variances.sum()
        self._whitening = 1 / np.sqrt(variances + penalty)  # So that gradient steps reach the weak directions too.
        self._penalties = np.append(penalty * self._whitening**2, 0).astype(np.float32)
        self.codes = np.hstack([space.coordinates * self._whitening, np.ones((len(space.coordinates), 1), np.float32)])

    def no_change(self) -> Floats:
        return np.zeros((len(self._space.basis), self.codes.shape[1]), np.float32)

    def trained_scores(self, change: Floats) -> Floats:
        """The outputs at the training pairs, in the order of `space.trained`."""
        trained = self._space.trained
        scores: Floats = trained.data + pair_dots(self.codes, change, self._rows, trained.indices)
        return scores

    def gradient(self, change: Floats, at_pairs: csr_array) -> Floats:
        """Of the loss with the inputs as targets, plus any term whose gradient at the outputs is `at_pairs`."""
        gradient: Floats = at_pairs.T @ self.codes
        gradient += change @ self._curvature(self._weights(change)).astype(np.float32)
        return gradient

    def fitted(self, boosts: csr_array) -> Floats:
        """The change of least loss, with the inputs plus `boosts` as targets: iteratively reweighted least squares."""
        squares = boosts.astype(np.float64).power(2).sum(axis=1)
        change = self.no_change()
        weights = self._weights(change, squares)
        for _ in range(_MOST_ROUNDS):
            change = boosts.T @ (self.codes * weights[:, None] @ np.linalg.inv(self._curvature(weights))).astype(
                np.float32
            )
            before, weights = weights, self._weights(change, squares - 2 * _row_dots(boosts @ change, self.codes))
            if np.abs(weights - before).sum() < _SETTLED * weights.sum():
                break
        return change

    def corrected(self, change: Floats) -> Callable[[float], Scorer]:
        """The model's scorer, for warm and new items alike, plus any multiple of the change.

        The bias is left out: a constant for each user changes no list. Of factors, only the users' change.
        """
        space, scale = self._space, self._space.user_scale[:, None]
        base, reading = space.scores.scorer, space.basis * scale
        writing: Array = (
            change[:, :-1] * self._whitening * np.divide(1, scale, out=np.zeros_like(scale), where=scale > 0)
        )
        if base.factors is not None:
            users, items = base.factors.vectors
            moved: Array = writing @ (reading.T @ users)
            return lambda amount: FactorScorer(np.asarray(users + amount * moved, np.float32), items)
        codes = space.scores.transposed_times(reading, np.arange(base.shape[1], dtype=np.int32))
        return lambda amount: adjusted(base, offset=FactorScorer(np.asarray(amount * writing, np.float32), codes))

    def _weights(self, change: Floats, more_squares: Doubles | float = 0.0) -> Doubles:
        """For each item, 1 / (its distance × the number of items)."""
        gram = change.T @ change
        squares = _row_dots(self.codes @ gram, self.codes) + self._penalties @ gram.diagonal() + more_squares
        weights: Doubles = 1 / (len(self.codes) * np.sqrt(np.maximum(squares, 0) + _LEAST_DISTANCE**2))
        return weights

    def _curvature(self, weights: Doubles) -> Doubles:
        curvature: Doubles = (self.codes.T * weights) @ self.codes + np.diag(self._penalties * weights.sum())
        return curvature


def _row_dots(first: Array, second: Array) -> Doubles:
    dots: Doubles = np.einsum("ij,ij->i", first, second, dtype=np.float64)
    return dots
