"""One repair of a model, applied to users or scores that it was not fitted on."""

from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Codes, Doubles, Floats
from evenhand.data.dataset import Dataset
from evenhand.data.pairs import row_codes, with_values
from evenhand.data.user_subset import with_users
from evenhand.errors import InputError
from evenhand.ranking.scorers import AdjustedScorer, FactorScorer, Scorer, TableScorer
from evenhand.repairs.context import ALL, Adjustment
from evenhand.serving.model import Model

_MOST_EXAMPLES = 50_000


def steps_of(model: Model) -> list["Step"]:
    """The repairs that change the scores, first to last."""
    if model.repair is None:
        return []
    base = model.repair.base
    return steps_of(base) + ([] if model.scorer is base.scorer else [Step(base, model)])


@dataclass(frozen=True, eq=False)
class Step:
    base: Model
    repaired: Model

    @property
    def adjustment(self) -> Adjustment | None:
        state = self.repaired.state
        return state if isinstance(state, Adjustment) else None

    @property
    def serves_visitors(self) -> bool:
        has_rule = self.adjustment is not None and self.adjustment.serves_any_user
        return has_rule or all(isinstance(model.scorer, FactorScorer) for model in (self.base, self.repaired))

    def for_visitors(self, scorer: Scorer, visitors: Dataset) -> Scorer:
        """Repair `scorer`, which gives the base scores of users whom the model does not know."""
        adjustment, repaired = self._adjustment_for(scorer, visitors), self.repaired.scorer
        if not isinstance(scorer, FactorScorer) or not isinstance(repaired, FactorScorer):
            if adjustment is None:
                raise self._only_for_known_users()
            return adjustment.of(scorer)
        if adjustment is None:
            return with_users(repaired, _features(scorer.user_factors, visitors.train, repaired) @ self._user_map)
        return adjustment.of_users(scorer, repaired)

    def rescored(self, scores: csr_array, users: Codes | None, subset: Dataset) -> csr_array:
        """Repair a row of scores for each of a cohort: the model's `users`, or with None visitors."""
        rows = row_codes(scores)
        if users is not None:
            values = self.of_known(scores.data, users[rows], scores.indices)
        elif (adjustment := self._adjustment_for(TableScorer(scores), subset)) is not None:
            items, columns = np.unique(scores.indices, return_inverse=True)
            narrow = csr_array((scores.data, columns, scores.indptr), shape=(scores.shape[0], len(items)))
            values = adjustment.part(ALL, items).of(TableScorer(narrow)).pairs(rows, columns.astype(np.int32))
        else:
            raise self._only_for_known_users()
        return with_values(scores, values)

    def of_known(self, scores: Floats, users: Codes, items: Codes) -> Floats:
        """Repair the scores of these pairs of the model's own users and items."""
        if self._adjuster is not None:
            return self._adjuster.of_scores(scores, users, items)
        before, after = (model.scorer.pairs(users, items) for model in (self.base, self.repaired))
        if not np.isfinite(before).all():
            raise InputError(
                f"{self.repaired.recipe.method} can re-rank only the pairs that it was fitted on. "
                "Use a repair that keeps a scale and a price for each item, such as balance."
            )
        return (scores - before) + after

    @cached_property
    def _adjuster(self) -> AdjustedScorer | None:
        if (parts := self.adjustment) is None:
            return None
        return AdjustedScorer.of(self.base.scorer, parts.user_scale, parts.item_scale, parts.price, parts.offset)

    def _adjustment_for(self, scorer: Scorer, visitors: Dataset) -> Adjustment | None:
        adjustment = self.adjustment
        return adjustment.for_users(scorer, visitors) if adjustment and adjustment.serves_any_user else None

    @cached_property
    def _user_map(self) -> Doubles:
        """For a repair with no rule for other users: a regression of the repaired vector, fitted on the known ones."""
        before, after = cast(FactorScorer, self.base.scorer), cast(FactorScorer, self.repaired.scorer)
        rows = slice(None, None, 1 + before.shape[0] // _MOST_EXAMPLES)
        features = _features(before.user_factors[rows], self.base.data.train[rows], after)
        return np.asarray(np.linalg.lstsq(features, after.user_factors[rows], rcond=1e-6)[0], np.float64)

    def _only_for_known_users(self) -> InputError:
        return InputError(
            f"{self.repaired.recipe.method} has a part for each user that it cannot work out in this request. "
            "Add the new users with `evenhand update`, or use a repair such as balance."
        )


def _features(vectors: Floats, history: csr_array, repaired: FactorScorer) -> Doubles:
    """The base vector alone is not enough: `scale` and `gen` move a user by the items that they chose."""
    sums, sizes = history @ repaired.item_factors, np.maximum(np.diff(history.indptr), 1)[:, None]
    return np.hstack([vectors, np.ones(sizes.shape), sums / sizes, sums / np.sqrt(sizes)])
