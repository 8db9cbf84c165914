"""LightGCN's network. The only weights are the layer-0 embeddings."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from scipy.sparse import block_array, csr_array
from torch import Tensor
from torch.nn import functional

from evenhand.data.dataset import Dataset
from evenhand.data.pairs import row_codes
from evenhand.models.neural.lightgcn.settings import LightGCNSettings
from evenhand.models.neural.training import as_array
from evenhand.models.neural.training.dots import dots
from evenhand.models.neural.training.examples import Examples
from evenhand.models.neural.training.layers import ranking_loss
from evenhand.models.neural.training.loop import Losses
from evenhand.models.neural.training.optimiser import Optimiser, Rows, start_vectors
from evenhand.ranking.scorers import FactorScorer


class Graph:
    """Users, then items, with an edge of weight 1 / sqrt(degree × degree) for each training pair."""

    def __init__(self, train: csr_array, layers: int, device: torch.device) -> None:
        edges = block_array([[None, train], [train.T, None]], format="csr")
        degrees = np.diff(edges.indptr).astype(np.float32)
        weights = (degrees[row_codes(edges)] * degrees[edges.indices]) ** np.float32(-0.5)
        self._edges = [torch.as_tensor(part, device=device) for part in (edges.indices, edges.indptr[:-1], weights)]
        self._layers = layers

    def smoothed(self, vectors: Tensor) -> Tensor:
        """The mean of every layer's vectors."""
        neighbours, starts, weights = self._edges
        layer, total = vectors.detach(), vectors.detach().clone()
        for _ in range(self._layers):
            layer = functional.embedding_bag(neighbours, layer, starts, mode="sum", per_sample_weights=weights)
            total += layer
        return total.div_(self._layers + 1)


class Smoothing(torch.autograd.Function):
    """The map is linear and symmetric, so it is its own gradient: no layer is kept and nothing is transposed."""

    @staticmethod
    def forward(ctx: Any, vectors: Tensor, graph: Graph) -> Tensor:
        ctx.graph = graph
        return graph.smoothed(vectors)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.graph.smoothed(gradient), None


class LightGcnNetwork:
    def __init__(self, settings: LightGCNSettings, data: Dataset, device: torch.device) -> None:
        self.settings, self.n_users = settings, len(data.users)
        self.examples, self.graph = Examples(data, settings), Graph(data.train, settings.layers, device)
        counts = np.concatenate([data.user_counts, data.item_counts])
        self.vectors = start_vectors(counts, settings.factors, 0.01, device).requires_grad_()
        self.optimiser = Optimiser(settings.learning_rate, [self.vectors])

    def epoch(self) -> Iterator[Losses]:
        for users, items in self.examples.by_user(self.settings.negatives):
            nodes = np.hstack([users, items + self.n_users])
            final = Smoothing.apply(self.vectors, self.graph)
            loss = ranking_loss(dots(final, final, users, nodes[:, 1:]))
            penalty = Rows(self.vectors, nodes[:, :3]).penalty()
            yield {"loss": self.optimiser.descend(loss + self.settings.regularization * penalty)}

    def scorer(self) -> FactorScorer:
        return FactorScorer(*np.split(as_array(self.graph.smoothed(self.vectors)), [self.n_users]))
