"""The autoencoder that maps an item's scores for all users to fairer ones, and what it amounts to once trained."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Array, Floats
from evenhand.ranking.scorers import FactorScorer, Scorer
from evenhand.repairs.learnable.decoder import Decoder
from evenhand.repairs.learnable.layers import NormalisedLayer, starting_weights
from evenhand.repairs.learnable.space import ScoreSpace, weighted_sums
from evenhand.storage import stored

# The published schedule was made for 36 batches of 50 items. Keeping the number of steps, and not the batch size,
# trains a small catalogue as far, and keeps a large one's cost in proportion to its interactions.
_STEPS_PER_EPOCH, _BATCH_ITEMS = 36, 50


@stored("score-correction")
@dataclass(frozen=True, eq=False)
class Correction:
    """A trained autoencoder, which is linear: it adds `writing @ reading.T @ scores` to any item's scores.

    It also adds a constant for each user, which changes no list and is left out.
    """

    reading: Floats
    writing: Floats
    user_floor: Floats

    def applied(self, scorer: Scorer, amount: float) -> Scorer:
        """The scorer with `amount` times the correction. Factors stay factors, and the items' stay as they are."""
        writing = np.float32(amount) * self.writing
        if isinstance(scorer, FactorScorer):
            users = scorer.user_factors
            return FactorScorer(users + writing @ (self.reading.T @ users), scorer.item_factors)
        return scorer.adjusted(offset=FactorScorer(writing, self.codes(scorer)))

    def codes(self, scorer: Scorer) -> Floats:
        return weighted_sums(scorer, np.arange(scorer.shape[1], dtype=np.int32), self.user_floor, self.reading)


class Autoencoder:
    """One hidden layer with batch normalisation and no activation. A step is `start`, then a `learn` method.

    The encoder reads an item's coordinates in an orthonormal basis of its scores. SGD takes the same steps there as
    it would on the scores themselves.
    """

    def __init__(self, space: ScoreSpace, hidden: int, l2: float, rng: np.random.Generator) -> None:
        self.space = space
        self._rng = rng
        users, directions = space.basis.shape
        self.encoder = NormalisedLayer(rng, directions, hidden, l2)
        weights = np.float32(space.unit) * starting_weights(rng, users, hidden + 1)
        weights[:, -1] = 0  # The bias.
        self.decoder = Decoder(weights, space.basis, l2)

    def batches(self) -> Iterator[Array]:
        """One epoch's batches of warm items."""
        items = len(self.space.coordinates)
        per_pass = min(max(round(items / _BATCH_ITEMS), 1), _STEPS_PER_EPOCH)
        for step in range(_STEPS_PER_EPOCH):
            if step % per_pass == 0:
                parts = np.array_split(self._rng.permutation(items), per_pass)
            yield parts[step % per_pass]

    def start(self, items: Array) -> None:
        self._items = items
        coordinates = self.space.coordinates[items]
        hidden = self.encoder.forward(coordinates)
        self.decoder.start(np.hstack([hidden, np.ones((len(hidden), 1), np.float32)]), coordinates)

    def trained_scores(self) -> csr_array:
        """The batch's outputs for the users who trained on its items."""
        pairs = self.space.trained[self._items]
        pairs.data += self.decoder.errors(pairs)
        return pairs

    def learn(self, rate: float, pair_gradient: csr_array | None = None) -> None:
        """Step towards the input, and against any further term whose gradient at the outputs is `pair_gradient`."""
        self.encoder.learn(self.decoder.learn(rate, pair_gradient)[:, :-1], rate)

    def learn_boosted(self, rate: float, boosts: csr_array) -> None:
        """Step towards the input plus `boosts`."""
        self.encoder.learn(self.decoder.learn_boosted(rate, boosts)[:, :-1], rate)

    def correction(self) -> Correction:
        space, scale = self.space, self.space.user_scale[:, None]
        change = self.decoder.weights()[:, :-1] @ self.encoder.slope(space.coordinates).T - space.basis
        writing = np.divide(change, scale, out=np.zeros_like(change), where=scale > 0)
        return Correction(space.basis * scale, writing, space.user_floor)
