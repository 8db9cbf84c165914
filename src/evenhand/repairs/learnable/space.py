"""A model's scores for its warm items, in the compact form and the units in which the autoencoder learns.

The published rates, starting weights and kernel width suit scores with a spread of about 0.15 for about 6,000 users.
Each user's scores are standardised, which changes no list, and then scaled so that an item's vector of scores has
the length that it has there. Training then depends neither on the model's score scale nor on the number of users.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg
from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes, Floats
from evenhand.data.pairs import no_pairs, row_codes
from evenhand.errors import InputError
from evenhand.progress import track
from evenhand.ranking.engine import Request, top_k
from evenhand.ranking.scorers import FactorScorer, Scorer
from evenhand.threads import spans

_SPREAD, _USERS = 0.15, 6000
_BLOCK_SCORES = 1 << 22
_NEGLIGIBLE = 1e-3  # A direction this much weaker than the strongest is left as it is.


@dataclass(frozen=True, eq=False)
class ScoreSpace:
    """Warm item i's scores are about `basis @ coordinates[i]`. What lies outside the basis is never changed."""

    basis: Floats
    """Users × directions, orthonormal."""
    coordinates: Floats
    trained: csr_array
    """Warm items × users: the score of every training pair."""
    lowest: float
    """The lowest score of any user for any warm item."""
    unit: float
    """What one unit of the published settings is here."""
    user_scale: Floats
    """A user's scores here are the model's, less their mean, times this; 0 for a user whose scores are all equal."""
    user_floor: Floats
    """A user's lowest score in the model, which stands in where the model gives none."""

    @classmethod
    def of(cls, scorer: Scorer, train: csr_array, directions: int, rng: np.random.Generator) -> Self:
        by_item = train.T.tocsr()
        warm = np.flatnonzero(np.diff(by_item.indptr)).astype(np.int32)
        unit = float(np.sqrt(_USERS / train.shape[0]))
        mean, sd, floor = _user_statistics(scorer, warm)
        varies = sd > 1e-6 * np.abs(mean)
        if not varies.any():
            raise InputError(
                "This repair learns from the model's scores for its training items, and the model gives those no "
                "scores, or the same score to all. Import scores that cover them, or use balance or noise."
            )
        scale = np.divide(_SPREAD * unit, sd, out=np.zeros_like(sd), where=varies)
        basis, coordinates = _leading_directions(scorer, warm, floor, mean, scale, directions, rng)

        trained = by_item[warm]
        rows, users = row_codes(trained), trained.indices.astype(np.int32, copy=False)
        scores = scorer.pairs(users, warm[rows])
        given = scores > -np.inf
        trained.data = (np.where(given, scores, 0) - mean[users]) * scale[users]
        # A table of scores usually leaves out what users have seen; the low-rank estimate is the best guess for it.
        trained.data[~given] = FactorScorer(basis, coordinates).pairs(users[~given], rows[~given])
        return cls(basis, coordinates, trained, float(((floor - mean) * scale).min()), unit, scale, floor)


def weighted_sums(scorer: Scorer, items: Codes, floor: Floats, weights: Floats) -> Floats:
    """For each item and each column of `weights`, the sum over users of weight × score."""
    if isinstance(scorer, FactorScorer):
        return scorer.item_factors[items] @ (scorer.user_factors.T @ weights)
    sums = np.zeros((len(items), weights.shape[1]), np.float32)
    for rows, block in _blocks(scorer, items, len(weights)):
        sums += _filled(block, floor[rows]).T @ weights[rows]
    return sums


def _blocks(scorer: Scorer, items: Codes, users: int) -> Iterator[tuple[slice, Floats]]:
    for rows in track(spans(users, max(1, _BLOCK_SCORES // max(len(items), 1))), "Reading the scores"):
        yield rows, scorer.block(np.arange(rows.start, rows.stop, dtype=np.int32), items)


def _filled(block: Floats, floor: Floats) -> Floats:
    np.copyto(block, floor[:, None], where=block == -np.inf)
    return block


def _user_statistics(scorer: Scorer, items: Codes) -> tuple[Floats, Floats, Floats]:
    """The mean, standard deviation and minimum of each user's scores for the items."""
    mean, sd, floor = np.zeros((3, scorer.shape[0]), np.float32)
    if isinstance(scorer, FactorScorer):
        users, vectors = scorer.user_factors, scorer.item_factors[items].astype(np.float64)
        mean[:] = users @ vectors.mean(axis=0).astype(np.float32)
        root = np.linalg.qr(vectors - vectors.mean(axis=0), mode="r") / np.sqrt(len(items))
        sd[:] = np.linalg.norm(users @ root.T.astype(np.float32), axis=1)
        negated = FactorScorer(users, -scorer.item_factors)
        floor[:] = -top_k(negated, Request.everyone(no_pairs(scorer.shape), 1, items)).scores[:, 0]
        return mean, sd, floor
    for rows, block in _blocks(scorer, items, scorer.shape[0]):
        least = np.where(block > -np.inf, block, np.inf).min(axis=1)
        floor[rows] = np.where(least < np.inf, least, 0)
        above = _filled(block, floor[rows]) - floor[rows, None]
        mean[rows], sd[rows] = floor[rows] + above.mean(axis=1), above.std(axis=1)
    return mean, sd, floor


def _leading_directions(
    scorer: Scorer, items: Codes, floor: Floats, mean: Floats, scale: Floats, count: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Two rounds of subspace iteration on the standardised scores; exact where their rank is at most `count`."""

    def both_ways(probe: Floats) -> tuple[Floats, Floats]:
        """The scores times `probe`, and their transpose times that."""
        if isinstance(scorer, FactorScorer):
            vectors = scorer.item_factors[items] - scorer.item_factors[items].mean(axis=0, dtype=np.float64)
            image = scorer.user_factors @ (vectors.T @ probe).astype(np.float32) * scale[:, None]
            return image, (vectors @ (scorer.user_factors.T @ (image * scale[:, None]))).astype(np.float32)
        image, back = np.empty((len(mean), probe.shape[1]), np.float32), np.zeros_like(probe)
        for rows, block in _blocks(scorer, items, len(mean)):
            standard = (_filled(block, floor[rows]) - mean[rows, None]) * scale[rows, None]
            image[rows] = standard @ probe
            back += standard.T @ image[rows]
        return image, back

    start = rng.standard_normal((len(items), min(count, len(items))), dtype=np.float32)
    image, back = both_ways(linalg.qr(both_ways(start)[1], mode="economic")[0])
    gram: Array = sum(part.T @ part for part in (image[rows].astype(np.float64) for rows in spans(len(image), 8192)))
    squares, rotation = np.linalg.eigh(gram)
    kept = squares > _NEGLIGIBLE**2 * squares[-1]
    whitening = (rotation[:, kept] / np.sqrt(squares[kept])).astype(np.float32)
    return image @ whitening, back @ whitening
