"""NeuMF's network. Each table holds the perceptron's embedding, then the product branch's."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from evenhand.data.dataset import Dataset
from evenhand.models.neural.ncf.scorer import NcfScorer
from evenhand.models.neural.ncf.settings import NCFSettings
from evenhand.models.neural.training import as_array
from evenhand.models.neural.training.dots import dots, take
from evenhand.models.neural.training.examples import Examples
from evenhand.models.neural.training.layers import label_loss, perceptron
from evenhand.models.neural.training.loop import Losses
from evenhand.models.neural.training.optimiser import Optimiser, Rows, Table, start_vectors
from evenhand.ranking.fold_in import average_for_blank

_PRODUCT_PENALTY = 0.02


class NcfNetwork(nn.Module):
    def __init__(self, settings: NCFSettings, data: Dataset, device: torch.device) -> None:
        super().__init__()
        self.settings, self.examples, self.user_counts = settings, Examples(data, settings), data.user_counts
        self.side, self.hidden = settings.widths[0] // 2, settings.widths[1]
        self.users, self.items = (
            Table(start_vectors(counts, self.side + settings.factors, 0.01, device))
            for counts in (data.user_counts, data.item_counts)
        )
        self.from_user, self.from_item = nn.Linear(self.side, self.hidden), nn.Linear(self.side, self.hidden, False)
        self.tower = perceptron([*settings.widths[1:], 1])
        self.product_weights = nn.Parameter(torch.ones(settings.factors))
        self.optimiser = Optimiser(settings.learning_rate, self.to(device).parameters())

    def parts(self, users: Tensor, items: Tensor) -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
        """Each side's share of the first layer and of the product. Both are linear, so a row passes through once."""
        (own_user, of_user), (own_item, of_item) = (side.tensor_split([self.side], 1) for side in (users, items))
        return (self.from_user(own_user), of_user * self.product_weights), (self.from_item(own_item), of_item)

    def forward(self, users: Rows, items: Rows) -> Tensor:
        (user_part, user_factors), (item_part, item_factors) = self.parts(users.vectors, items.vectors)
        hidden = (take(item_part, items.places) + take(user_part, users.places)).relu_()
        deep: Tensor = self.tower(hidden.flatten(0, -2)).view(items.places.shape)
        return deep + dots(user_factors, item_factors, users.places, items.places)

    def epoch(self) -> Iterator[Losses]:
        for user_codes, item_codes in self.examples.by_interaction(self.settings.negatives):
            users, items = self.optimiser.gather(self.users, user_codes), self.optimiser.gather(self.items, item_codes)
            # Left free, the product's weights would grow until the embeddings' penalty meant nothing.
            penalty = users.penalty() + items.penalty() + _PRODUCT_PENALTY * self.product_weights.square().sum()
            loss = label_loss(self(users, items)) + self.settings.regularization * penalty
            yield {"loss": self.optimiser.descend(loss)}

    def scorer(self) -> NcfScorer:
        users, items = (as_array(torch.hstack(side)) for side in self.parts(self.users.vectors, self.items.vectors))
        users[self.user_counts == 0] = 0
        layers = [layer for layer in self.tower if isinstance(layer, nn.Linear)]
        weights, biases = zip(*((as_array(layer.weight.T), as_array(layer.bias)) for layer in layers), strict=True)
        return NcfScorer(average_for_blank(users, self.user_counts), items, weights, biases)
