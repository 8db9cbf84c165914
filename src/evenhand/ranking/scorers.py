"""Everything that ranks is a scorer: factors, a table of scores, or a function of a block of users."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes, Doubles, Floats
from evenhand.data.pairs import positions, row_codes
from evenhand.errors import InputError
from evenhand.io.storage import stored
from evenhand.kernels.dots import ItemIndex, pair_dots
from evenhand.limits import check_limit


class Scorer(ABC):
    """Scores of (user, item) codes. Minus infinity means "no score", and is never ranked."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The numbers of users and of items."""

    @abstractmethod
    def block(self, users: Codes, items: Codes) -> Floats:
        """A new matrix of each user's score for each item. Its last digits may depend on the block's shape."""

    @abstractmethod
    def pairs(self, users: Codes, items: Codes) -> Floats:
        """The score of `users[n]` for `items[n]`, the same to the bit whatever else is in the call."""

    def adjusted(
        self,
        *,
        user_scale: Array | None = None,
        item_scale: Array | None = None,
        price: Array | None = None,
        offset: "FactorScorer | None" = None,
    ) -> "Scorer":
        """user_scale[u] × item_scale[i] × score + price[i] + offset(u, i). Factors stay factors; a table, a table."""
        return self._folded(AdjustedScorer.of(self, user_scale, item_scale, price, offset))

    def _folded(self, adjusted: "AdjustedScorer") -> "Scorer":
        return adjusted


def _or_ones(scale: Array | None, length: int) -> Floats:
    return np.ones(length, np.float32) if scale is None else scale.astype(np.float32)


class Embeddings(Scorer):
    """A scorer that is a function of one vector for the user and one for the item."""

    @property
    @abstractmethod
    def vectors(self) -> tuple[Floats, Floats]:
        """The users' and the items'."""

    @abstractmethod
    def with_vectors(self, users: Floats, items: Floats) -> "Embeddings":
        """The same function, of other users and items."""


@stored("factors")
@dataclass(frozen=True, eq=False)
class FactorScorer(Embeddings):
    """The dot product of a user's vector and an item's."""

    user_factors: Floats
    item_factors: Floats

    def __post_init__(self) -> None:
        reach = 1.0
        for side in ("user", "item"):
            factors = np.require(getattr(self, f"{side}_factors"), np.float32, ["C", "W"])
            object.__setattr__(self, f"{side}_factors", factors)
            reach *= float(np.maximum(factors.max(initial=0), -factors.min(initial=0)))
            if not np.isfinite(reach):
                row = np.flatnonzero(~np.isfinite(factors).all(axis=1))[0]
                raise InputError(f"Row {row + 1} of the {side} factors is not finite. In training, lower the rate.")
        widths = self.user_factors.shape[1], self.item_factors.shape[1]
        if widths[0] != widths[1]:
            raise InputError(f"The user factors have {widths[0]} dimensions and the item factors {widths[1]}.")
        check_limit("factors", widths[0])
        if reach * widths[0] > float(np.finfo(np.float32).max):
            raise InputError("The factors are too large: a score could overflow. In training, lower the rate.")

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.user_factors), len(self.item_factors)

    @property
    def vectors(self) -> tuple[Floats, Floats]:
        return self.user_factors, self.item_factors

    def with_vectors(self, users: Floats, items: Floats) -> "FactorScorer":
        return FactorScorer(users, items)

    @cached_property
    def item_mean(self) -> Doubles:
        return np.asarray(self.item_factors.mean(axis=0, dtype=np.float64))

    @cached_property
    def item_gram(self) -> Doubles:
        """The sum over items of each pair of dimensions' product."""
        return (self.item_factors.T @ self.item_factors).astype(np.float64)

    @cached_property
    def index(self) -> ItemIndex:
        return ItemIndex.of(self.item_factors, np.arange(self.shape[1], dtype=np.int32))

    def block(self, users: Codes, items: Codes) -> Floats:
        return self.user_factors[users] @ self.item_factors[items].T

    def pairs(self, users: Codes, items: Codes) -> Floats:
        return pair_dots(self.user_factors, self.item_factors, users, items)

    def _folded(self, adjusted: "AdjustedScorer") -> Scorer:
        return FactorScorer(
            _scaled_beside(self.user_factors, adjusted.user_scale, adjusted.added.user_factors),
            _scaled_beside(self.item_factors, adjusted.item_scale, adjusted.added.item_factors),
        )


def _scaled_beside(factors: Floats, scale: Floats, added: Floats) -> Floats:
    joined = np.hstack([factors, added])
    joined[:, : factors.shape[1]] *= scale[:, None]
    return joined


@stored("score-table")
@dataclass(frozen=True, eq=False)
class TableScorer(Scorer):
    """Scores for some pairs. The others have none."""

    scores: csr_array

    @property
    def shape(self) -> tuple[int, int]:
        return self.scores.shape[0], self.scores.shape[1]

    def block(self, users: Codes, items: Codes) -> Floats:
        scored = self.scores[users][:, items]
        block = np.full(scored.shape, -np.inf, np.float32)
        block[row_codes(scored), scored.indices] = scored.data
        return block

    def pairs(self, users: Codes, items: Codes) -> Floats:
        places = positions(self.scores, users, items)
        scores = np.full(len(places), -np.inf, np.float32)
        scores[places >= 0] = self.scores.data[places[places >= 0]]
        return scores

    def _folded(self, adjusted: "AdjustedScorer") -> Scorer:
        table = self.scores
        scores = adjusted.pairs(row_codes(table), table.indices)
        return TableScorer(csr_array((scores, table.indices, table.indptr), shape=table.shape))


@stored("adjusted-scorer")
@dataclass(frozen=True, eq=False)
class AdjustedScorer(Scorer):
    """See `Scorer.adjusted`. The scales are positive."""

    base: Scorer
    user_scale: Floats
    item_scale: Floats
    added: FactorScorer

    @classmethod
    def of(
        cls,
        base: Scorer,
        user_scale: Array | None,
        item_scale: Array | None,
        price: Array | None,
        offset: FactorScorer | None,
    ) -> Self:
        """Kept apart from the base, whatever its kind."""
        n_users, n_items = base.shape
        left, right = [np.empty((n_users, 0), np.float32)], [np.empty((n_items, 0), np.float32)]
        if price is not None:
            left.append(np.ones((n_users, 1), np.float32))
            right.append(price.astype(np.float32)[:, None])
        if offset is not None:
            left.append(offset.user_factors)
            right.append(offset.item_factors)
        added = FactorScorer(np.hstack(left), np.hstack(right))
        return cls(base, _or_ones(user_scale, n_users), _or_ones(item_scale, n_items), added)

    @property
    def shape(self) -> tuple[int, int]:
        return self.base.shape

    def block(self, users: Codes, items: Codes) -> Floats:
        scaled = self.base.block(users, items) * self.user_scale[users, None] * self.item_scale[items]
        return scaled + self.added.block(users, items)

    def pairs(self, users: Codes, items: Codes) -> Floats:
        return self.of_scores(self.base.pairs(users, items), users, items)

    def of_scores(self, scores: Floats, users: Codes, items: Codes) -> Floats:
        """Adjust these base scores of the pairs."""
        return scores * self.user_scale[users] * self.item_scale[items] + self.added.pairs(users, items)
