"""Bring another ranker's scores to the scale that a repair was fitted on, since its prices are in that unit."""

import logging
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evenhand.arrays import Array, Codes, Doubles, Floats
from evenhand.kernels.decorators import kernel
from evenhand.ranking.engine import Request, top_k
from evenhand.serving.pipeline import Pipeline

_FEWEST = 5
"""Fewer scores say nothing of their scale."""
_TOLERANCE = 1.25
_SAMPLE_USERS, _DEPTH = 200, 200


@dataclass(frozen=True, eq=False)
class ScoreScale:
    """A user's scores that are off the scale keep their order, and take the values that the base model has there."""

    base: Pipeline

    def fitted(self, indptr: Array, scores: Floats, users: Codes | None, items: Codes) -> Floats:
        """Each user's pairs end where `indptr` says. Unknown users have no codes, and are compared with a sample."""
        own = np.full(len(items), -np.inf, np.float32) if users is None else self.base.scorer.pairs(users, items)
        values = scores.astype(np.float32)
        if changed := _to_scale(indptr, values, own, self._best_scores):
            logging.getLogger("evenhand").log(
                logging.WARNING if len(indptr) > 2 else logging.INFO,
                f"The scores of {changed:,} users are on another scale than the repair was fitted on. Their order is "
                "kept, with the fitted model's values.",
            )
        return values

    @cached_property
    def _best_scores(self) -> Floats:
        """[user, place], from the user whose scores vary least to the one whose vary most."""
        users = self.base.data.sample_of_users(_SAMPLE_USERS)
        best = top_k(self.base.scorer.detached(users), Request.everyone(self.base.data.blocked[users], _DEPTH)).scores
        best = best[np.isfinite(best[:, 0])]
        best = np.maximum(best, np.where(np.isfinite(best), best, np.inf).min(axis=1, keepdims=True))
        return np.ascontiguousarray(best[np.argsort(best.std(axis=1), kind="stable")])


@kernel
def _to_scale(indptr: Array, values: Floats, own: Floats, best: Floats) -> int:
    changed = 0
    for row in range(len(indptr) - 1):
        given, theirs = values[indptr[row] : indptr[row + 1]], own[indptr[row] : indptr[row + 1]]
        scored = np.isfinite(theirs)
        if scored.sum() >= _FEWEST:
            reference, lowest, highest = theirs[scored], theirs[scored], theirs[scored]
            compared = given[scored]
        elif len(given) >= _FEWEST and len(best):
            reference, lowest, highest = (
                best[len(best) // 2, : len(given)],
                best[0, : len(given)],
                best[-1, : len(given)],
            )
            compared = given
        else:
            continue
        spread, reach = compared.std(), max(highest.std(), abs(highest.mean() - lowest.mean()))
        on_scale = lowest.std() / _TOLERANCE <= spread <= highest.std() * _TOLERANCE
        if reference.std() > 0 and not (on_scale and abs(compared.mean() - reference.mean()) <= reach):
            _take_values(given, np.sort(reference).astype(np.float64))
            changed += 1
    return changed


@kernel
def _take_values(given: Floats, rising: Doubles) -> None:
    """Each gets the value at its own quantile. Ties stay ties."""
    quantiles = np.searchsorted(np.sort(given), given) * ((len(rising) - 1) / (len(given) - 1))
    for place in range(len(given)):
        below = min(int(quantiles[place]), len(rising) - 2)
        given[place] = rising[below] + (quantiles[place] - below) * (rising[below + 1] - rising[below])
