"""REINFORCE for rankings that are drawn by repeated softmax without replacement."""

import numpy as np

from evenhand.arrays import Doubles, Floats
from evenhand.kernels.decorators import summing_kernel

_WIDEST_GAP = 60.0
"""A candidate this far below the best is as good as never first, and its weight still fits a float32."""


@summing_kernel
def policy_gradient(
    scores: Floats, merit: Doubles, prices: Doubles, attention: Doubles, delays: Floats
) -> tuple[Doubles, Doubles, float]:
    """The slope in each score of its query's expected reward; each candidate's mean exposure; and the mean DCG.

    A ranking's reward is the sum of merit / log2(1 + rank) − price × the rank's attention. `delays` are standard
    exponentials, [query, sample, candidate]: ordering by delay / exp(score) draws a whole ranking at once. A sample's
    baseline is the mean reward of the query's other samples, which leaves the estimate unbiased.
    """
    n_queries, n_samples, n = delays.shape
    gradients, exposure, utility = np.zeros(scores.shape), np.zeros(scores.shape), 0.0
    discounts = 1 / np.log2(np.arange(n) + 2.0)
    weights, arrivals, order = np.empty(n), np.empty(n, np.float32), np.empty(n, np.uint32)
    bits, inverse_left, log_slopes = arrivals.view(np.int32), np.empty(n), np.empty(n)
    low_bits = np.int32((1 << int(np.ceil(np.log2(n)))) - 1)
    for query in range(n_queries):
        best, rewards = scores[query].max(), 0.0
        for i in range(n):
            weights[i] = np.exp(max(scores[query, i] - best, -_WIDEST_GAP))
        log_slopes[:] = 0
        for sample in range(n_samples):
            for i in range(n):
                arrivals[i] = delays[query, sample, i] / weights[i]
            for i in range(n):  # Positive floats order as their bits do, and with the index in them none are equal.
                bits[i] = (bits[i] & ~low_bits) | i
            for i in range(n):  # For a short list, counting beats sorting: it has no branches.
                earlier = np.int32(0)
                for other in range(n):
                    earlier = np.int32(earlier + (bits[other] < bits[i]))
                order[earlier] = i
            left = dcg = cost = 0.0
            for rank in range(n - 1, -1, -1):
                item = order[rank]
                left += weights[item]
                inverse_left[rank] = 1 / left
                dcg += merit[query, item] * discounts[rank]
                cost += prices[query, item] * attention[rank]
                exposure[query, item] += attention[rank]
            passed = 0.0
            for rank in range(n):
                item = order[rank]
                passed += inverse_left[rank]
                log_slope = 1 - weights[item] * passed
                log_slopes[item] += log_slope
                gradients[query, item] += (dcg - cost) * log_slope
            rewards += dcg - cost
            utility += dcg
        for i in range(n):
            gradients[query, i] -= rewards / n_samples * log_slopes[i]
    return gradients / (n_samples - 1), exposure / n_samples, utility / (n_queries * n_samples)
