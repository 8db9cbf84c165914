"""The two rankers that learn nothing about a user."""

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Array, Floats
from evenhand.data.dataset import Dataset
from evenhand.data.update import DatasetUpdate
from evenhand.models.trainer import Trainer
from evenhand.ranking.scorers import FactorScorer
from evenhand.serving.model import Model


class Random(Trainer):
    """Random directions for users and items: each user's order is uniformly random, and it is still a dot product."""

    name = "random"
    purpose = "Ranks at random: the floor of accuracy, and even exposure."
    source = "A common baseline"

    def learn(self, data: Dataset, valid: csr_array | None) -> Model:
        users, items = data.shape
        return self.model(data, FactorScorer(self._directions(users, 0), self._directions(items, 1)))

    def user_vectors(self, model: Model, history: csr_array) -> Floats:
        return self._directions(history.shape[0], 2)

    def extend(self, model: Model, update: DatasetUpdate) -> Model:
        return self.learn(update.after, None)

    def _directions(self, count: int, stream: int) -> Floats:
        vectors = np.random.default_rng([self.seed, stream]).standard_normal((count, 32), np.float32)
        return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


class SameForEveryone(Trainer):
    def of_counts(self, data: Dataset, counts: Array) -> Model:
        return self.model(data, FactorScorer(np.ones((len(data.users), 1), np.float32), counts[:, None]))

    def user_vectors(self, model: Model, history: csr_array) -> Floats:
        return np.ones((history.shape[0], 1), np.float32)

    def extend(self, model: Model, update: DatasetUpdate) -> Model:
        return self.learn(update.after, None)


class Popular(SameForEveryone):
    name = "popular"
    purpose = "Ranks by training count, the same for everyone."
    source = "A common baseline"

    def learn(self, data: Dataset, valid: csr_array | None) -> Model:
        return self.of_counts(data, data.item_counts)
