"""A candidate's score is its chance of a hit. Any other pair's is its chance less 1, so it only fills short lists."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array
from scipy.special import expit

from evenhand.arrays import Codes, Floats
from evenhand.data.pairs import no_pairs, pair_matrix, positions, row_codes, some_rows, values_at, with_values
from evenhand.io.storage import stored
from evenhand.kernels.threads import in_parallel, spans
from evenhand.models.blend.features import Features
from evenhand.models.blend.network import Network
from evenhand.models.blend.new_items import NewItemScorer
from evenhand.models.blend.other_model import OtherModel
from evenhand.ranking.scorers import Scorer

_USERS_AT_ONCE, _PAIRS_AT_ONCE = 256, 1 << 16
_REMEMBERED_USERS, _REMEMBERED_CALLS = 1_000, 32


@stored("blend")
@dataclass(frozen=True, eq=False)
class BlendScorer(Scorer):
    features: Features
    network: Network
    base: OtherModel | None = None
    base_weight: float = 0.0
    new: NewItemScorer | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.features.factors.shape

    @property
    def has_candidates(self) -> bool:
        return True

    @property
    def gives_chances(self) -> bool:
        return True

    def among(self, pool: Codes) -> Scorer:
        return self.new if self.new is not None and self.new.unsold[pool].all() else self

    def candidates(self, users: Codes) -> csr_array:
        """A few users do not wait for everyone's."""
        if "_table" in vars(self):
            return some_rows(self._table, users)
        if len(users) > _REMEMBERED_USERS:
            return self._candidates(users)
        if (found := self._recent.get(key := users.astype(np.int32).tobytes())) is None:
            if len(self._recent) >= _REMEMBERED_CALLS:
                self._recent.clear()
            found = self._recent[key] = self._of_batch(users) if len(users) == 1 else self._candidates(users)
        return found

    @cached_property
    def _recent(self) -> dict[bytes, csr_array]:
        """One request may ask for its user more than once, and the first of a new depth for a sample many times."""
        return {}

    def pairs(self, users: Codes, items: Codes) -> Floats:
        if (kept := self._kept_scores(users, items)) is not None:
            return kept
        is_one = len(users) > 0 and users.min() == users.max()
        distinct, inverse = (users[:1], 0 * users) if is_one else np.unique(users, return_inverse=True)
        table, rows = self.candidates(distinct), inverse.astype(np.int32)
        places = positions(table, rows, items)
        scores = np.append(table.data, np.float32(0))[places]
        if len(others := np.flatnonzero(places < 0)):
            pairs = pair_matrix(rows[others], items[others], table.shape)
            parts = spans(len(distinct), max(1, _PAIRS_AT_ONCE * len(distinct) // pairs.nnz))
            log_odds = [self.network.log_odds(self.features.of_pairs(distinct[part], pairs[part])) for part in parts]
            chances = self._chances(np.concatenate(log_odds), distinct, pairs)
            scores[others] = chances[positions(pairs, rows[others], items[others])] - 1
        return scores

    def _candidates(self, users: Codes) -> csr_array:
        parts = in_parallel(lambda part: self._of_batch(users[part]), spans(len(users), _USERS_AT_ONCE), "Blending")
        return parts[0] if len(parts) == 1 else sparse.vstack(parts or [no_pairs((0, self.shape[1]))], "csr")

    def _of_batch(self, users: Codes) -> csr_array:
        more = None if self.base is None else some_rows(self.base.ranks, users)
        new = None if self.new is None else self.new.proposed(users, self.features.blocked)
        pairs, features = self.features.of_candidates(users, [each for each in (more, new) if each is not None])
        log_odds = self.network.log_odds(features)
        if more is not None:  # It moves chance between a user's candidates, and leaves their total odds as it is.
            rows = row_codes(pairs)
            pushed = log_odds + self.base_weight * values_at(more, rows, pairs.indices)
            before, after = (np.bincount(rows, np.exp(each, dtype=np.float64)) for each in (log_odds, pushed))
            log_odds = (pushed + np.log(before[rows] / after[rows])).astype(np.float32)
        return with_values(pairs, self._chances(log_odds, users, pairs))

    def _chances(self, log_odds: Floats, users: Codes, pairs: csr_array) -> Floats:
        chances: Floats = expit(log_odds)
        return chances if self.new is None else self.new.blended(chances, users[row_codes(pairs)], pairs.indices)
