"""DropoutNet's network in training. It is frozen into the mapping that a model keeps."""

import numpy as np
import torch
from torch import Tensor

from evenhand.arrays import Array
from evenhand.data.pairs import no_pairs, pair_matrix
from evenhand.models.neural.cold_start.trainer import TrainingSet
from evenhand.models.neural.cold_start.two_towers import TwoTowers
from evenhand.models.neural.dropoutnet.mapping import DropoutNetMapping
from evenhand.models.neural.dropoutnet.settings import DropoutNetSettings
from evenhand.ranking.engine import Request, top_k


class DropoutNetNetwork(TwoTowers):
    def __init__(self, settings: DropoutNetSettings, examples: TrainingSet) -> None:
        shape, users = examples.data.shape, np.flatnonzero(examples.data.user_counts).astype(np.int32)
        best = top_k(examples.factors, Request(settings.top_items, users, no_pairs(shape), examples.warm_items))
        chosen = pair_matrix(np.repeat(users, best.items.shape[1]), best.items.ravel(), shape, best.scores.ravel())
        super().__init__(settings, examples, chosen, examples.factors.item_factors.shape[1] + settings.hidden, limit=5)
        self.dropout = settings.dropout

    def random_targets(self, users: Array, items: Array) -> Tensor:
        return (
            self.tensor(self.examples.factors.user_factors[users])
            @ self.tensor(self.examples.factors.item_factors[items]).T
        )

    def losses(self, items: Array) -> dict[str, Tensor]:
        factors, content = self.inputs(items)
        factors = factors.masked_fill(self.as_if_new(items, self.dropout), 0)
        return {"loss": self.score_loss(items, torch.cat([factors, content], dim=1))}

    def frozen(self) -> DropoutNetMapping:
        return DropoutNetMapping(self.towers())
