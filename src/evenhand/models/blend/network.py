"""The learned stage: from a candidate's features to its chance of a hit, with one hidden layer."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from evenhand.arrays import Floats, Mask
from evenhand.io.storage import stored
from evenhand.kernels.decorators import summing_kernel
from evenhand.kernels.threads import one_blas_thread

FEWEST_HITS = 100
_UNITS, _PENALTY, _RATE = 32, 0.15, 0.01
_ROUNDS, _STEPS, _BATCH = 30, 50, 512
_AVERAGED = 12
"""The weights are their mean over so many last rounds, which takes out the noise of single batches."""


@stored("blend-network")
@dataclass(frozen=True, eq=False)
class Network:
    """log odds = relu(features @ hidden + bias) @ output + intercept."""

    hidden: Floats
    bias: Floats
    output: Floats
    intercept: float

    @classmethod
    def fit(cls, features: Floats, hits: Mask, share_of_misses: float, seed: int) -> Self:
        """On all the hits, and that share of the misses."""
        from sklearn.neural_network import MLPClassifier

        mean, spread = features.mean(axis=0), features.std(axis=0) + np.float32(1e-3)
        standard, random = (features - mean) / spread, np.random.default_rng(seed)
        network = MLPClassifier(
            _UNITS, alpha=_PENALTY, batch_size=_BATCH, learning_rate_init=_RATE, shuffle=False, random_state=seed
        )
        kept = []
        with one_blas_thread():
            for _ in range(_ROUNDS):
                rows = random.integers(len(hits), size=min(_BATCH * _STEPS, max(len(hits), _BATCH)))
                network.partial_fit(standard[rows], hits[rows], classes=[False, True])
                kept.append([part.copy() for part in (*network.coefs_, *network.intercepts_)])
        hidden, output, bias, intercept = (np.mean(each, axis=0) for each in zip(*kept[-_AVERAGED:], strict=True))
        hidden = hidden / spread[:, None]
        return cls(hidden, bias - mean @ hidden, output[:, 0].copy(), float(intercept[0] + np.log(share_of_misses)))

    @classmethod
    def summing(cls, weights: Floats) -> Self:
        """For data with too few hits to learn from: the log odds rise with this sum of the features."""
        hidden = np.column_stack([weights, -weights])
        return cls(hidden, np.zeros(2, np.float32), np.array([1, -1], np.float32), -5.0)

    def log_odds(self, features: Floats) -> Floats:
        return _forward(features, self.hidden, self.bias, self.output) + np.float32(self.intercept)


@summing_kernel
def _forward(features: Floats, hidden: Floats, bias: Floats, output: Floats) -> Floats:
    """Unlike BLAS, it rounds a row the same way whatever the other rows."""
    results, units = np.empty(len(features), np.float32), np.empty(len(bias), np.float32)
    for row in range(len(features)):
        for unit in range(len(units)):
            units[unit] = bias[unit]
        for feature in range(features.shape[1]):
            value = features[row, feature]
            for unit in range(len(units)):
                units[unit] += value * hidden[feature, unit]
        total = np.float32(0)
        for unit in range(len(units)):
            total += max(units[unit], np.float32(0)) * output[unit]
        results[row] = total
    return results
