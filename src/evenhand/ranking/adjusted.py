"""A scorer's scores changed pair by pair, above all by scales and prices."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes, Floats
from evenhand.data.pairs import row_codes, with_values
from evenhand.io.storage import stored
from evenhand.kernels.decorators import kernel
from evenhand.kernels.dots import dot
from evenhand.ranking.scorers import FactorScorer, Scorer


def adjusted(
    base: Scorer,
    *,
    user_scale: Array | None = None,
    item_scale: Array | None = None,
    price: Array | None = None,
    offset: FactorScorer | None = None,
) -> Scorer:
    """user_scale[u] × item_scale[i] × score + price[i] + offset(u, i). Factors stay factors; a table, a table."""
    n_users, n_items = base.shape
    of_items = np.empty((n_items, 0), np.float32) if price is None else price.astype(np.float32)[:, None]
    of_items = of_items if offset is None else np.hstack([of_items, offset.item_factors])
    added = FactorScorer(_added_to_users(n_users, price, offset), of_items)
    user_scale, item_scale = _or_ones(user_scale, n_users), _or_ones(item_scale, n_items)
    if base.factors is None:
        return base.with_scores_of(AdjustedScorer(base, user_scale, item_scale, added))
    return FactorScorer(
        _scaled_beside(base.factors.user_factors, user_scale, added.user_factors),
        _scaled_beside(base.factors.item_factors, item_scale, added.item_factors),
    )


def adjusted_alike(
    earlier: Scorer, base: Scorer, user_scale: Array | None, price: Array | None, offset: FactorScorer | None
) -> Scorer | None:
    """`adjusted` for other users, with the items' side of an `earlier` result. None where that has none to share."""
    scale, added = _or_ones(user_scale, base.shape[0]), _added_to_users(base.shape[0], price, offset)
    if earlier.factors is None or base.factors is None:
        return earlier.over_base(base, scale, added)
    return earlier.factors.with_users(_scaled_beside(base.factors.user_factors, scale, added))


def _added_to_users(n_users: int, price: Array | None, offset: FactorScorer | None) -> Floats:
    """A 1 to meet the price, and then the offset's factors."""
    ones = np.ones((n_users, int(price is not None)), np.float32)
    return ones if offset is None else np.concatenate([ones, offset.user_factors], axis=1)


def _or_ones(scale: Array | None, length: int) -> Floats:
    return np.ones(length, np.float32) if scale is None else scale.astype(np.float32)


def _scaled_beside(factors: Floats, scale: Floats, added: Floats) -> Floats:
    joined = np.concatenate([factors, added], axis=1)
    joined[:, : factors.shape[1]] *= scale[:, None]
    return joined


@dataclass(frozen=True, eq=False)
class ChangedScorer(Scorer):
    """Another scorer's scores, changed pair by pair."""

    base: Scorer

    @abstractmethod
    def changed(self, scores: Floats, users: Codes, items: Codes) -> Floats: ...

    @property
    def shape(self) -> tuple[int, int]:
        return self.base.shape

    @property
    def has_candidates(self) -> bool:
        return self.base.has_candidates

    @property
    def scores_every_pair(self) -> bool:
        return self.base.scores_every_pair

    @property
    def unchanged(self) -> Scorer:
        return self.base.unchanged

    def candidates(self, users: Codes) -> csr_array:
        rows = self.base.candidates(users)
        return with_values(rows, self.changed(rows.data, users.repeat(np.diff(rows.indptr)), rows.indices))

    @cached_property
    def _table(self) -> csr_array:
        rows = self.base.table
        assert rows is not None
        return with_values(rows, self.changed(rows.data, row_codes(rows), rows.indices))

    def pairs(self, users: Codes, items: Codes) -> Floats:
        return self.changed(self.base.pairs(users, items), users, items)

    def among(self, pool: Codes) -> Scorer:
        return self if (base := self.base.among(pool)) is self.base else replace(self, base=base)

    def on_gpu(self) -> Scorer:
        return replace(self, base=self.base.on_gpu())


@stored("adjusted-scorer")
@dataclass(frozen=True, eq=False)
class AdjustedScorer(ChangedScorer):
    """See `adjusted`. The scales are positive."""

    user_scale: Floats
    item_scale: Floats
    added: FactorScorer

    def block(self, users: Codes, items: Codes) -> Floats:
        scaled = self.base.block(users, items) * self.user_scale[users, None] * self.item_scale[items]
        return scaled + self.added.block(users, items)

    def over_base(self, base: Scorer, user_scale: Floats, added: Floats) -> Scorer:
        return AdjustedScorer(base, user_scale, self.item_scale, self.added.with_users(added))

    def changed(self, scores: Floats, users: Codes, items: Codes) -> Floats:
        return _adjusted(scores, users, items, self.user_scale, self.item_scale, *self.added.vectors)


@kernel
def _adjusted(
    scores: Floats, users: Codes, items: Codes, user_scale: Floats, item_scale: Floats, left: Floats, right: Floats
) -> Floats:
    changed = np.empty(len(scores), np.float32)
    for pair in range(len(scores)):
        user, item = users[pair], items[pair]
        changed[pair] = scores[pair] * user_scale[user] * item_scale[item] + np.float32(dot(left, user, right, item))
    return changed
