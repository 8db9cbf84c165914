"""Add Gaussian noise to the scores: the yardstick that a repair for new items has to beat."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import ndtri

from evenhand.arrays import Codes, Floats
from evenhand.data.pairs import row_codes, with_values
from evenhand.io.storage import stored
from evenhand.kernels.decorators import kernel
from evenhand.kernels.hashing import scramble
from evenhand.ranking.scorers import Scorer, TableScorer
from evenhand.repairs.context import PreparedRepair, RepairContext, RepairResult
from evenhand.repairs.new_items.scores import score_matrix
from evenhand.repairs.repair import Repair

_MOST_NOISE = 2.0
_QUANTILE_BITS = 16


class Noise(Repair):
    """At strength 1 the noise has twice the standard deviation of the user's own scores."""

    name = "noise"
    purpose = "Adds random noise to the scores; a baseline for fairness among new items."
    source = "Zhu, Kim, Nguyen, Fenton and Caverlee, SIGIR 2021"
    exportable = False

    def prepare(self, context: RepairContext) -> PreparedRepair:
        base = context.model.scorer
        spread = score_matrix(base, np.arange(base.shape[1], dtype=np.int32)).sd
        spread[spread == 0] = spread.max() or 1  # Equal scores are shuffled too.

        def noisy(strength: float) -> RepairResult:
            scorer = NoisyScorer(base, _MOST_NOISE * strength * spread, self.seed)
            if (table := base.table) is None:
                return RepairResult.of_scorer(scorer, context)
            table = with_values(table, scorer.pairs(row_codes(table), table.indices))
            return RepairResult.of_scorer(TableScorer(table), context)

        return noisy


@stored("noisy-scorer")
@dataclass(frozen=True, eq=False)
class NoisyScorer(Scorer):
    """The noise is a function of the seed, the user and the item, so a list does not depend on the batch."""

    base: Scorer
    user_sd: Floats
    seed: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.base.shape

    def block(self, users: Codes, items: Codes) -> Floats:
        noise = _block_noise(self.seed, users, items, _quantiles())
        return self.base.block(users, items) + self.user_sd[users, None] * noise

    def pairs(self, users: Codes, items: Codes) -> Floats:
        return self.base.pairs(users, items) + self.user_sd[users] * _pair_noise(self.seed, users, items, _quantiles())


@cache
def _quantiles() -> Floats:
    """Of the normal distribution. Looking one up is ten times as fast as computing a draw."""
    quantiles: Floats = ndtri((np.arange(1 << _QUANTILE_BITS) + 0.5) / (1 << _QUANTILE_BITS)).astype(np.float32)
    return quantiles


@kernel
def _draw(seed: int, user: int, item: int, quantiles: Floats) -> np.float32:
    drawn: np.float32 = quantiles[scramble(seed, user, item) >> np.uint64(64 - _QUANTILE_BITS)]
    return drawn


@kernel
def _block_noise(seed: int, users: Codes, items: Codes, quantiles: Floats) -> Floats:
    noise = np.empty((len(users), len(items)), np.float32)
    for row, user in enumerate(users):
        for column, item in enumerate(items):
            noise[row, column] = _draw(seed, user, item, quantiles)
    return noise


@kernel
def _pair_noise(seed: int, users: Codes, items: Codes, quantiles: Floats) -> Floats:
    noise = np.empty(len(users), np.float32)
    for pair in range(len(users)):
        noise[pair] = _draw(seed, users[pair], items[pair], quantiles)
    return noise
