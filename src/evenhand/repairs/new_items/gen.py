"""Teach the autoencoder to give every item's own users one distribution of scores, which a generator learns."""

import numpy as np
from pydantic import Field

from evenhand.arrays import Floats
from evenhand.progress import track
from evenhand.repairs.new_items.autoencoder import Autoencoder
from evenhand.repairs.new_items.descent import Parameter
from evenhand.repairs.new_items.framework import LearnableRepair
from evenhand.repairs.new_items.generator import Generator
from evenhand.repairs.new_items.mmd import Grid
from evenhand.repairs.new_items.space import ScoreSpace

_RATE = 0.5
_GENERATOR_RATE, _GENERATOR_STEPS, _FIRST_GENERATOR_STEPS = 0.001, 5, 100
_MARGIN = 0.5  # Room on the grid for samples that stray beyond the scores.


class Gen(LearnableRepair):
    """The generator minimises its mean MMD² to each warm item's scores over its training users.

    In turn with it, the autoencoder minimises reconstruction + alpha × the mean MMD² of the under-estimated items:
    those that fall short of the generated scores by more than items do on average.
    """

    name = "gen"
    purpose = "Fairness among new items: an autoencoder learns to match one generated distribution."

    alpha: float = Field(200, gt=0, le=1e6, description="Weight of the under-estimated items' MMD².")
    epochs: int = Field(60, ge=1, le=100_000, description="Steps of the autoencoder, each on all the warm items.")

    def trained(self, autoencoder: Autoencoder, space: ScoreSpace, rng: np.random.Generator) -> Floats:
        starts = space.trained.indptr
        change = Parameter(autoencoder.no_change())
        generator = Generator(float(space.trained.data.mean()) / space.unit, rng)
        for epoch in track(range(self.epochs), "Training gen"):
            slowing = min(1, 2 * (1 - epoch / self.epochs))
            scores = autoencoder.trained_scores(change.value) / space.unit
            grid = Grid(float(scores.min()) - _MARGIN, float(scores.max()) + _MARGIN)
            shares = grid.shares(scores, starts)
            pooled = shares.mean(axis=0)  # The mean MMD² to the items has the gradient of the MMD² to their mixture.
            for _ in range(_GENERATOR_STEPS if epoch else _FIRST_GENERATOR_STEPS):
                sample = generator.sample()
                generator.learn(grid.gradient(grid.shares(sample) - pooled, sample), _GENERATOR_RATE * slowing)

            means = space.item_means(scores)
            under = means <= max(means.mean(), means.min())
            weights = (under * self.alpha / (under.sum() * space.unit)).astype(np.float32)
            shares -= grid.shares(generator.sample())
            at_pairs = space.at_pairs(grid.gradient(shares * weights[:, None], scores, starts))
            change.step(autoencoder.gradient(change.value, at_pairs), _RATE * slowing)
        return change.value
