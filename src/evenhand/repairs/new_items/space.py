"""A model's scores for its warm items, in the compact form and the units in which the autoencoder learns.

The published loss weights and kernel width suit one scale of scores and about 6,000 users. So each user's scores are
standardised, which changes no list, and then scaled so that an item's vector of scores has the length that it has
there. Training then depends neither on the model's score scale nor on the number of users.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg
from scipy.sparse import csr_array

from evenhand.arrays import Array, Floats
from evenhand.data.pairs import row_codes
from evenhand.errors import InputError
from evenhand.kernels.dots import pair_dots
from evenhand.kernels.threads import spans
from evenhand.limits import check_memory
from evenhand.ranking.scorers import Scorer
from evenhand.repairs.new_items.scores import ScoreMatrix, score_matrix

_SPREAD, _USERS = 0.18, 6000
_NEGLIGIBLE = 1e-3  # A direction this much weaker than the strongest is left as it is.


@dataclass(frozen=True, eq=False)
class ScoreSpace:
    """Warm item i's scores are about `basis @ coordinates[i]`. What lies outside the basis passes unchanged."""

    scores: ScoreMatrix
    user_scale: Floats
    """A user's scores here are their centred `scores` times this; 0 for a user whose scores are all equal."""
    unit: float
    """What one unit of the published settings is here."""
    basis: Floats
    """Users × directions, orthonormal."""
    coordinates: Floats
    trained: csr_array
    """Warm items × users: the score of every training pair."""

    @classmethod
    def of(cls, scorer: Scorer, train: csr_array, directions: int, rng: np.random.Generator) -> Self:
        check_memory(32 * sum(train.shape) * directions + 48 * train.nnz, "learning this repair")
        by_item = train.T.tocsr()
        warm = np.flatnonzero(np.diff(by_item.indptr)).astype(np.int32)
        scores = score_matrix(scorer, warm)
        varies = scores.sd > 1e-6 * np.abs(scores.mean)
        if not varies.any():
            raise InputError(
                "This repair learns from the model's scores for its training items, and the model gives those no "
                "scores, or the same score to all. Import scores that cover them, or use balance or noise."
            )
        unit = (_USERS / np.count_nonzero(varies).item()) ** 0.5
        scale = np.divide(_SPREAD * unit, scores.sd, out=np.zeros_like(scores.sd), where=varies)
        basis, coordinates = _leading_directions(scores, scale[:, None], directions, rng)

        trained = by_item[warm]
        rows, users = row_codes(trained), trained.indices.astype(np.int32, copy=False)
        values = scorer.pairs(users, warm[rows])
        given = values > -np.inf
        trained.data = (np.where(given, values, 0) - scores.mean[users]) * scale[users]
        # A table of scores usually leaves out what users have seen; the low-rank estimate is the best guess for it.
        trained.data[~given] = pair_dots(basis, coordinates, users[~given], rows[~given])
        return cls(scores, scale, unit, basis, coordinates, trained)

    def lowest(self) -> float:
        """The lowest score of any user for any warm item."""
        return float(((self.scores.floor - self.scores.mean) * self.user_scale).min())

    def at_pairs(self, values: Floats) -> csr_array:
        """`trained` with other values."""
        return csr_array((values, self.trained.indices, self.trained.indptr), shape=self.trained.shape)

    def item_means(self, values: Floats) -> Array:
        """Each warm item's mean of values in the order of `trained`."""
        starts = self.trained.indptr
        means: Array = np.add.reduceat(values, starts[:-1], dtype=np.float64) / np.diff(starts)
        return means


def _leading_directions(
    scores: ScoreMatrix, scale: Floats, count: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Two rounds of subspace iteration on the standardised scores; exact where their rank is at most `count`."""
    probe = rng.standard_normal((len(scores.items), min(count, len(scores.items))), dtype=np.float32)
    probe = linalg.qr(scores.transposed_times(scores.times(probe) * scale * scale), mode="economic")[0]
    image = scores.times(probe) * scale
    parts = (image[rows].astype(np.float64) for rows in spans(len(image), 8192))
    squares, rotation = np.linalg.eigh(sum(part.T @ part for part in parts))
    kept = squares > _NEGLIGIBLE**2 * squares[-1]
    basis = image @ (rotation[:, kept] / np.sqrt(squares[kept])).astype(np.float32)
    return basis, scores.transposed_times(basis * scale)
