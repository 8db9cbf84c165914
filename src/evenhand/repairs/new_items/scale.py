"""Teach the autoencoder to lift the items whose own users the model under-rates."""

import numpy as np
from pydantic import Field

from evenhand.arrays import Floats
from evenhand.repairs.new_items.autoencoder import Autoencoder
from evenhand.repairs.new_items.framework import LearnableRepair
from evenhand.repairs.new_items.space import ScoreSpace

_LARGEST_FACTOR = 1e4  # A distance pulls no harder from further away, so this only keeps the numbers finite.


class Scale(LearnableRepair):
    """Shift the scores to start at 0, and let m be a warm item's mean score over its training users.

    The target multiplies those users' scores by (largest m / m) ** exponent, and leaves the others as they are.
    """

    name = "scale"
    purpose = "Fairness among new items: an autoencoder learns to scale up under-rated items."

    exponent: float = Field(4, gt=0, le=32, description="How steeply an under-rated item's target is scaled up.")

    def boosts(self, space: ScoreSpace) -> Floats:
        """Target minus input at the training pairs."""
        shifted = np.maximum(space.trained.data - space.lowest(), 1e-9)
        means = space.item_means(shifted)
        factors = np.exp(np.minimum(self.exponent * np.log(means.max() / means), np.log(_LARGEST_FACTOR)))
        boosts: Floats = shifted * np.repeat(factors - 1, np.diff(space.trained.indptr)).astype(np.float32)
        return boosts

    def trained(self, autoencoder: Autoencoder, space: ScoreSpace, rng: np.random.Generator) -> Floats:
        return autoencoder.fitted(space.at_pairs(self.boosts(space)))
