"""DeepMusic, DropoutNet and Heater as they are trained. Each freezes into the mapping in its method's module."""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn

from evenhand.arrays import Array
from evenhand.data.pairs import no_pairs, pair_matrix, row_codes
from evenhand.models.neural.cold_start.layers import Layer, Standardiser, Towers
from evenhand.models.neural.cold_start.parts import BatchNorm, ContentLayer, Network, Tower, frozen
from evenhand.models.neural.cold_start.trainer import Lesson
from evenhand.models.neural.deepmusic.method import DeepMusic, DeepMusicMapping
from evenhand.models.neural.dropoutnet.method import DropoutNet, DropoutNetMapping
from evenhand.models.neural.heater.method import Heater, HeaterMapping
from evenhand.ranking.engine import Request, top_k

_MOST_PAIRS, _RANDOM_USERS = 4096, 512  # In a step.


class DeepMusicNetwork(Network):
    def __init__(self, settings: DeepMusic, lesson: Lesson) -> None:
        super().__init__(settings, lesson)
        factors = lesson.factors.item_factors
        self.weight_decay, self.item_weights = settings.weight_decay, settings.item_weights(lesson)
        self.mean = factors[lesson.warm].mean(axis=0)
        self.sd = (factors[lesson.warm] - self.mean).std() + np.float32(1e-8)
        self.first = ContentLayer(lesson.content.shape[1], settings.hidden, settings.content_dropout, sd=0.03)
        self.last = nn.Linear(settings.hidden, factors.shape[1])

    def losses(self, items: Array) -> dict[str, Tensor]:
        targets = self.tensor((self.lesson.factors.item_factors[items] - self.mean) / self.sd)
        errors = self.last(torch.relu(self.first(self.lesson.content[items]))) - targets
        return {"loss": (errors.square().mean(dim=1) * self.tensor(self.item_weights[items])).mean()}

    def frozen(self) -> DeepMusicMapping:
        last = frozen(self.last)
        return DeepMusicMapping(
            (frozen(self.first, "relu"), Layer(last.weights * self.sd, last.bias * self.sd + self.mean))
        )


class TwoTowers(Network):
    """Fits the dot product of a user's tower and an item's to targets, on chosen pairs and on random ones.

    A step takes a batch of items with their chosen pairs, and crosses the same items with a sample of users. That
    gives the published distribution of pairs, but each item passes through its tower once instead of once a pair.
    """

    def __init__(
        self, settings: DropoutNet | Heater, lesson: Lesson, chosen: csr_array, item_inputs: int, limit: float
    ):
        super().__init__(settings, lesson)
        users, items = lesson.factors.vectors
        self.negatives, self.chosen = settings.negatives, chosen.T.tocsr()
        self.user_scaling = Standardiser.of(users[lesson.data.user_counts > 0])
        self.item_scaling = Standardiser.of(items[lesson.warm], limit)
        self.content = ContentLayer(lesson.content.shape[1], settings.hidden, settings.content_dropout, sd=0.01)
        self.content_norm = BatchNorm(settings.hidden)
        self.user, self.item = Tower(users.shape[1], settings.hidden), Tower(item_inputs, settings.hidden)

    def random_targets(self, users: Array, items: Array) -> Tensor | float:
        return 0.0

    def inputs(self, items: Array) -> tuple[Tensor, Tensor]:
        """The items' standardised factors, and their content."""
        factors = self.item_scaling(self.lesson.factors.item_factors[items])
        return self.tensor(factors), self.content_norm(self.content(self.lesson.content[items]))

    def as_if_new(self, items: Array, share: float) -> Tensor:
        return self.tensor(self.rng.random((len(items), 1)) < share)

    def score_loss(self, items: Array, item_inputs: Tensor) -> Tensor:
        pairs = self.chosen[items]
        kept = self.rng.permutation(pairs.nnz)[:_MOST_PAIRS]
        random_users = self.chosen.indices[self.rng.integers(self.chosen.nnz, size=_RANDOM_USERS)]
        users, places = np.unique(np.concatenate([pairs.indices[kept], random_users]), return_inverse=True)
        user_vectors = self.user(self.tensor(self.user_scaling(self.lesson.factors.user_factors[users])))
        paired, crossed = user_vectors.index_select(0, self.tensor(places)).split([len(kept), _RANDOM_USERS])
        item_vectors = self.item(item_inputs)

        scores = (paired * item_vectors.index_select(0, self.tensor(row_codes(pairs)[kept]))).sum(dim=1)
        expected_pairs = self.chosen.nnz * len(items) / len(self.lesson.warm_items)
        on_chosen = (
            (scores - self.tensor(pairs.data[kept])).square().sum() * pairs.nnz / max(len(kept), 1) / expected_pairs
        )
        on_random = (crossed @ item_vectors.T - self.random_targets(random_users, items)).square().mean()
        loss: Tensor = (on_chosen + self.negatives * on_random) / (1 + self.negatives)
        return loss

    def towers(self) -> Towers:
        content = frozen(self.content, norm=self.content_norm)
        return Towers(self.user_scaling, self.item_scaling, content, self.user.frozen(), self.item.frozen())


class DropoutNetNetwork(TwoTowers):
    def __init__(self, settings: DropoutNet, lesson: Lesson) -> None:
        shape, users = lesson.data.shape, np.flatnonzero(lesson.data.user_counts).astype(np.int32)
        best = top_k(lesson.factors, Request(settings.top_items, users, no_pairs(shape), lesson.warm_items))
        chosen = pair_matrix(np.repeat(users, best.items.shape[1]), best.items.ravel(), shape, best.scores.ravel())
        super().__init__(settings, lesson, chosen, lesson.factors.item_factors.shape[1] + settings.hidden, limit=5)
        self.dropout = settings.dropout

    def random_targets(self, users: Array, items: Array) -> Tensor:
        return (
            self.tensor(self.lesson.factors.user_factors[users])
            @ self.tensor(self.lesson.factors.item_factors[items]).T
        )

    def losses(self, items: Array) -> dict[str, Tensor]:
        factors, content = self.inputs(items)
        factors = factors.masked_fill(self.as_if_new(items, self.dropout), 0)
        return {"loss": self.score_loss(items, torch.cat([factors, content], dim=1))}

    def frozen(self) -> DropoutNetMapping:
        return DropoutNetMapping(self.towers())


class HeaterNetwork(TwoTowers):
    def __init__(self, settings: Heater, lesson: Lesson) -> None:
        factors = lesson.factors.item_factors.shape[1]
        super().__init__(settings, lesson, lesson.data.train, factors, limit=1)  # The range of the experts' tanh.
        self.switch, self.similarity = settings.switch, settings.similarity
        self.gate = nn.Linear(settings.hidden, settings.experts)
        self.experts = nn.Linear(settings.hidden, settings.experts * factors)

    def transformed(self, content: Tensor) -> Tensor:
        gates = torch.tanh(self.gate(content))
        opinions = torch.tanh(self.experts(content)).view(*gates.shape, -1)
        return torch.tanh((gates[:, :, None] * opinions).sum(dim=1))

    def losses(self, items: Array) -> dict[str, Tensor]:
        factors, content = self.inputs(items)
        transformed = self.transformed(content)
        return {
            "loss": self.score_loss(items, torch.where(self.as_if_new(items, self.switch), transformed, factors)),
            "similarity_loss": self.similarity * (transformed - factors).square().mean(),
        }

    def frozen(self) -> HeaterMapping:
        return HeaterMapping(self.towers(), frozen(self.gate, "tanh"), frozen(self.experts, "tanh"))
