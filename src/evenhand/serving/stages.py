"""Stages: the steps of a pipeline that change scores, between the scorer and the selection of the top k."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes, Doubles, Floats, evenly_spaced
from evenhand.data.dataset import Dataset
from evenhand.errors import InputError
from evenhand.io.storage import stored
from evenhand.ranking.adjusted import ChangedScorer, adjusted, adjusted_alike
from evenhand.ranking.scorers import FactorScorer, Scorer, dot_product

_ALL, _NONE = slice(None), slice(0)
_REGRESSION_USERS = 50_000


class Stage(ABC):
    """A stage that treats all users alike needs only `rescore`. Mark it `@stored`."""

    @abstractmethod
    def rescore(self, scores: Floats, users: Codes, items: Codes) -> Floats:
        """The new scores of the pairs (`users[n]`, `items[n]`)."""

    def apply(self, scorer: Scorer) -> Scorer:
        """`scorer`, followed by this stage."""
        return RescoredScorer(scorer, self)

    @property
    def serves_any_user(self) -> bool:
        """Whether `for_users` works whatever scorer it is given."""
        return True

    def for_users(self, scorer: Scorer, users: Dataset) -> Stage | None:
        """The stage for users that it was not fitted on, whose scores `scorer` gives. None where there is none."""
        return self

    def without_users(self) -> Self:
        """Without what it keeps for each of the users that it was fitted on."""
        return self

    def apply_to_users(self, scorer: Scorer, earlier: Scorer) -> Scorer:
        """`apply`, where the result for other users is at hand, so that its items' side can be used again."""
        return self.apply(scorer)

    @property
    def adjustment(self) -> Adjustment | None:
        """The stage as scales and prices, where it has that form."""
        return None


@stored("rescored-scorer")
@dataclass(frozen=True, eq=False)
class RescoredScorer(ChangedScorer):
    stage: Stage

    def changed(self, scores: Floats, users: Codes, items: Codes) -> Floats:
        return self.stage.rescore(scores, users, items)


@stored("adjustment")
@dataclass(frozen=True, eq=False)
class Adjustment(Stage):
    """user_scale[u] × item_scale[i] × score + price[i] + offset(u, i). A dot product stays one."""

    item_scale: Array | None = None
    price: Array | None = None
    user_scale: Array | None = None
    offset: FactorScorer | None = None

    def rescore(self, scores: Floats, users: Codes, items: Codes) -> Floats:
        for scale, codes in ((self.user_scale, users), (self.item_scale, items)):
            scores = scores if scale is None else scores * scale[codes]
        scores = scores if self.price is None else scores + self.price[items]
        return np.asarray(scores if self.offset is None else scores + self.offset.pairs(users, items), np.float32)

    def apply(self, scorer: Scorer) -> Scorer:
        return adjusted(
            scorer, user_scale=self.user_scale, item_scale=self.item_scale, price=self.price, offset=self.offset
        )

    @property
    def serves_any_user(self) -> bool:
        return self.user_scale is None and self.offset is None

    def for_users(self, scorer: Scorer, users: Dataset) -> Stage | None:
        return self if self.serves_any_user else None

    def without_users(self) -> Self:
        return replace(self, **vars(self._part(_NONE, _ALL)))

    def apply_to_users(self, scorer: Scorer, earlier: Scorer) -> Scorer:
        return adjusted_alike(earlier, scorer, self.user_scale, self.price, self.offset) or self.apply(scorer)

    def apply_to_items(self, scorer: Scorer, earlier: Scorer) -> Scorer:
        """`apply`, where the users' side of an `earlier` result is the same, and so is not copied."""
        if scorer.factors is None or earlier.factors is None:
            return self.apply(scorer)
        of_items = self.without_users().apply(scorer.of_users(np.zeros(0, np.int32)))
        return dot_product(of_items).with_users(earlier.factors.user_factors)

    @property
    def adjustment(self) -> Adjustment:
        return self

    def weakened(self, share: float) -> Self:
        """That share of the way from the base scores, each user's scaled as here, to the adjusted ones."""
        offset = self.offset
        if offset is not None:
            users, items = offset.vectors
            offset = FactorScorer(users[_NONE], share * items).with_users(users)
        return replace(
            self,
            item_scale=None if self.item_scale is None else 1 + share * (self.item_scale - 1),
            price=None if self.price is None else share * self.price,
            offset=offset,
        )

    def _part(self, users: slice, items: slice) -> Adjustment:
        def rows(values: Array | None, chosen: slice) -> Array | None:
            return None if values is None else values[chosen]

        offset = self.offset and FactorScorer(self.offset.user_factors[users], self.offset.item_factors[items])
        return Adjustment(rows(self.item_scale, items), rows(self.price, items), rows(self.user_scale, users), offset)


@stored("replacement")
@dataclass(frozen=True, eq=False)
class Replacement(Stage):
    """New scores that were worked out for each known user, by a repair that has no rule for others."""

    before: Scorer
    after: Scorer
    train: csr_array

    def rescore(self, scores: Floats, users: Codes, items: Codes) -> Floats:
        before = self.before.pairs(users, items)
        if not np.isfinite(before).all():
            raise InputError(
                "This repair can re-rank only the pairs that it was fitted on. "
                "Use one that keeps a scale and a price for each item, such as balance."
            )
        return (scores - before) + self.after.pairs(users, items)

    def apply(self, scorer: Scorer) -> Scorer:
        return self.after

    @property
    def serves_any_user(self) -> bool:
        return False

    def for_users(self, scorer: Scorer, users: Dataset) -> Stage | None:
        """With factors, their new vectors come from a regression that is fitted on the known users."""
        if scorer.factors is None or self.after.factors is None:
            return None
        vectors = self._features(scorer.factors.user_factors, users.train) @ self._regression
        return Replacement(scorer, self.after.factors.with_users(vectors), users.train)

    @cached_property
    def _regression(self) -> Doubles:
        rows = evenly_spaced(self.train.shape[0], _REGRESSION_USERS)
        features = self._features(dot_product(self.before).user_factors[rows], self.train[rows])
        return np.asarray(np.linalg.lstsq(features, dot_product(self.after).user_factors[rows], rcond=1e-6)[0], float)

    def _features(self, vectors: Floats, history: csr_array) -> Doubles:
        """The base vector alone is not enough: `scale` and `gen` move a user by the items that they chose."""
        sums, sizes = history @ dot_product(self.after).item_factors, np.maximum(np.diff(history.indptr), 1)[:, None]
        return np.hstack([vectors, np.ones(sizes.shape), sums / sizes, sums / np.sqrt(sizes)])
