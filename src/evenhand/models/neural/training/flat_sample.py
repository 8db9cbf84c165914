"""A stand-in for data gathered under uniform exposure: a sample in which popular items are no more likely."""

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Mask
from evenhand.data.dataset import Dataset
from evenhand.data.pairs import column_counts, keep_pairs
from evenhand.evaluation.evaluator import Evaluator

_VALIDATION_SHARE = 0.5


def flat_sample(pairs: csr_array, share: float, random: np.random.Generator) -> Mask:
    """Marks that share of the stored pairs, drawn without replacement with a chance of 1 / the item's count."""
    arrivals = random.standard_exponential(pairs.nnz) * column_counts(pairs)[pairs.indices]
    drawn = np.zeros(pairs.nnz, np.bool_)
    drawn[np.argsort(arrivals)[: round(share * pairs.nnz)]] = True
    return drawn


def flat_evaluator(data: Dataset, valid: csr_array) -> Evaluator:
    """Grades on a flat sample of the validation data. The whole would reward the bias that is to be removed."""
    return Evaluator.of(data, keep_pairs(valid, flat_sample(valid, _VALIDATION_SHARE, np.random.default_rng(0))))
