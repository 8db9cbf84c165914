"""Whether imported factors belong to the interactions that came with them. Rows in another order do not."""

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Array, Mask, evenly_spaced
from evenhand.data.dataset import Dataset
from evenhand.data.pairs import keep_pairs, positions, row_codes
from evenhand.errors import InputError
from evenhand.ranking.scorers import FactorScorer

_SAMPLE, _PARTNERS, _ROUNDING = 20_000, 16, 1e-5
_MOST_PAIRS, _RANK, _FOLDS = 500_000, 6, 8
_FITS, _CLEARLY_LEARNABLE = 3.5, 6.5
"""In standard errors above chance."""


def require_fit(scorer: FactorScorer, data: Dataset, users: Mask, items: Mask) -> None:
    """Refuse factors of these users and items that are no better than chance, on a log that has tastes to learn."""
    owners, train = row_codes(data.train), data.train
    covered = users[owners] & items[train.indices]
    pairs = keep_pairs(train, covered)
    leads = _leads(scorer, pairs, pairs)
    if not leads.any() or _in_standard_errors(leads) > _FITS:  # Without any lead, only popularity is scored.
        return
    if data.ratings is not None and _explains(scorer, pairs, data.ratings[covered]):
        return
    if _has_tastes(pairs[evenly_spaced(pairs.nnz, _MOST_PAIRS)]):
        raise InputError(
            "These factors do not fit the training pairs: they match users with their own items no better than "
            "chance does. Their rows are probably in another order than the ids, as with a library's own numbering, "
            "or of another run. Give tables with the true id of each row; or, if they are right, `check_fit=False`."
        )


def _leads(scorer: FactorScorer, pairs: csr_array, known: csr_array) -> Array:
    """For some pairs: how much more often it and another outscore the two unknown pairs that swap their items.

    Popularity and activity cancel in a swap, so mixed-up rows give 0 on average.
    """
    sample, random = evenly_spaced(pairs.nnz, _SAMPLE), np.random.default_rng(0)
    users, items = row_codes(pairs)[sample].copy(), pairs.indices[sample].astype(np.int32)
    leads, own = np.zeros(len(users)), scorer.pairs(users, items).astype(np.float64)
    for _ in range(_PARTNERS):
        other = random.permutation(len(users))
        swaps = (users, items[other]), (users[other], items)
        unknown = (positions(known, *swaps[0]) < 0) & (positions(known, *swaps[1]) < 0)
        gains = own + own[other] - scorer.pairs(*swaps[0]) - scorer.pairs(*swaps[1])
        leads += np.sign(gains) * (unknown & (np.abs(gains) > _ROUNDING * np.abs(own)))
    return leads


def _has_tastes(pairs: csr_array) -> bool:
    """Whether a small factorisation foretells held-out pairs beyond popularity."""
    from sklearn.utils.extmath import randomized_svd

    folds, leads = np.random.default_rng(0).integers(_FOLDS, size=pairs.nnz), []
    for fold in range(_FOLDS):
        known = keep_pairs(pairs, folds != fold)
        left, strengths, right = randomized_svd(known, min(_RANK, *known.shape), random_state=0)
        leads.append(_leads(FactorScorer(left * strengths, right.T), keep_pairs(pairs, folds == fold), pairs))
    return _in_standard_errors(np.concatenate(leads)) > _CLEARLY_LEARNABLE


def _in_standard_errors(values: Array) -> float:
    """How far their mean is above 0. Each value shares its noise with others, which doubles the error."""
    return float(values.sum() / np.linalg.norm(values) / 2) if values.any() else 0.0


def _explains(scorer: FactorScorer, pairs: csr_array, ratings: Array) -> bool:
    """Whether the scores follow the ratings, beyond each user's and item's mean, as those of a rating model do."""
    sides, residuals = (row_codes(pairs), pairs.indices), []
    for values in (scorer.pairs(*sides).astype(np.float64), ratings.astype(np.float64)):
        for codes in sides:
            values = values - (np.bincount(codes, values) / np.maximum(np.bincount(codes), 1))[codes]
        residuals.append(values)
    return _in_standard_errors(residuals[0] * residuals[1]) > _FITS
