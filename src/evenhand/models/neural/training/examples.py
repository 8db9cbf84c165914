"""Batches of a user, items that they chose and items that they did not."""

from collections.abc import Iterator

import numpy as np

from evenhand.arrays import Codes
from evenhand.data.dataset import Dataset
from evenhand.data.pairs import row_codes
from evenhand.models.neural.training import NegativeSampler, shuffled_batches
from evenhand.models.neural.training.trainer import NetworkTrainer


class Examples:
    """Items with no interactions are never negatives. A user who has seen all the others has nothing to teach."""

    def __init__(self, data: Dataset, settings: NetworkTrainer) -> None:
        self.random = np.random.default_rng(settings.seed)
        self.warm = np.flatnonzero(data.item_counts).astype(np.int32)
        self._train, self._counts, self._settings = data.train, data.user_counts, settings
        self._negatives = NegativeSampler(data.train, self.warm)
        usable = (data.user_counts > 0) & (data.user_counts < len(self.warm))
        self._users = np.flatnonzero(usable).astype(np.int32)
        owners = row_codes(data.train)
        self._pairs = owners[usable[owners]], data.train.indices[usable[owners]]

    def by_interaction(self, negatives: int) -> Iterator[tuple[Codes, Codes]]:
        """An epoch with every interaction once: users as a column, and rows of their item, then the negatives."""
        users, items = self._pairs
        for batch in shuffled_batches(len(users), self._batch_size(len(users)), self.random):
            yield self._with_negatives(users[batch], items[batch], negatives)

    def by_user(self, negatives: int, positives: int = 1) -> Iterator[tuple[Codes, Codes]]:
        """The same, but drawing users uniformly and then their items, until as many items have been drawn."""
        length = -(-len(self._pairs[0]) // positives)
        steps = -(-length // self._batch_size(length))
        for _ in range(steps):
            # In order, a user's vector and history stay in cache for all of their examples.
            users = np.sort(self.random.choice(self._users, length // steps))
            offsets = self.random.random((len(users), positives)) * self._counts[users, None]
            chosen = self._train.indices[self._train.indptr[users, None] + offsets.astype(np.int64)]
            yield self._with_negatives(users, chosen, negatives)

    def _batch_size(self, length: int) -> int:
        return max(1, min(self._settings.batch_size, -(-length // self._settings.min_steps)))

    def _with_negatives(self, users: Codes, chosen: Codes, count: int) -> tuple[Codes, Codes]:
        return users[:, None], np.column_stack([chosen, self._negatives.draw(users, count, self.random)])
