"""The training that DropoutNet and Heater share."""

import numpy as np
from scipy.sparse import csr_array
from torch import Tensor

from evenhand.arrays import Array
from evenhand.data.pairs import row_codes
from evenhand.models.neural.cold_start.layers import Standardiser, Towers
from evenhand.models.neural.cold_start.parts import BatchNorm, ContentLayer, Network, Tower, frozen
from evenhand.models.neural.cold_start.trainer import TrainingSet, TwoTowerTrainer

_MOST_PAIRS, _RANDOM_USERS = 4096, 512  # In a step.


class TwoTowers(Network):
    """Fits the dot product of a user's tower and an item's to targets, on chosen pairs and on random ones.

    A step takes a batch of items with their chosen pairs, and crosses the same items with a sample of users. That
    gives the published distribution of pairs, but each item passes through its tower once instead of once a pair.
    """

    def __init__(
        self, settings: TwoTowerTrainer, examples: TrainingSet, chosen: csr_array, item_inputs: int, limit: float
    ):
        super().__init__(settings, examples)
        users, items = examples.factors.vectors
        self.negatives, self.chosen = settings.negatives, chosen.T.tocsr()
        self.user_scaling = Standardiser.of(users[examples.data.user_counts > 0])
        self.item_scaling = Standardiser.of(items[examples.warm], limit)
        self.content = ContentLayer(examples.content.shape[1], settings.hidden, settings.content_dropout, sd=0.01)
        self.content_norm = BatchNorm(settings.hidden)
        self.user, self.item = Tower(users.shape[1], settings.hidden), Tower(item_inputs, settings.hidden)

    def random_targets(self, users: Array, items: Array) -> Tensor | float:
        return 0.0

    def inputs(self, items: Array) -> tuple[Tensor, Tensor]:
        """The items' standardised factors, and their content."""
        factors = self.item_scaling(self.examples.factors.item_factors[items])
        return self.tensor(factors), self.content_norm(self.content(self.examples.content[items]))

    def as_if_new(self, items: Array, share: float) -> Tensor:
        return self.tensor(self.rng.random((len(items), 1)) < share)

    def score_loss(self, items: Array, item_inputs: Tensor) -> Tensor:
        pairs = self.chosen[items]
        kept = self.rng.permutation(pairs.nnz)[:_MOST_PAIRS]
        random_users = self.chosen.indices[self.rng.integers(self.chosen.nnz, size=_RANDOM_USERS)]
        users, places = np.unique(np.concatenate([pairs.indices[kept], random_users]), return_inverse=True)
        user_vectors = self.user(self.tensor(self.user_scaling(self.examples.factors.user_factors[users])))
        paired, crossed = user_vectors.index_select(0, self.tensor(places)).split([len(kept), _RANDOM_USERS])
        item_vectors = self.item(item_inputs)

        scores = (paired * item_vectors.index_select(0, self.tensor(row_codes(pairs)[kept]))).sum(dim=1)
        expected_pairs = self.chosen.nnz * len(items) / len(self.examples.warm_items)
        on_chosen = (
            (scores - self.tensor(pairs.data[kept])).square().sum() * pairs.nnz / max(len(kept), 1) / expected_pairs
        )
        on_random = (crossed @ item_vectors.T - self.random_targets(random_users, items)).square().mean()
        loss: Tensor = (on_chosen + self.negatives * on_random) / (1 + self.negatives)
        return loss

    def towers(self) -> Towers:
        content = frozen(self.content, norm=self.content_norm)
        return Towers(self.user_scaling, self.item_scaling, content, self.user.frozen(), self.item.frozen())
