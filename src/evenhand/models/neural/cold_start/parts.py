"""The PyTorch layers and the training steps that the three networks share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn import functional

from evenhand.arrays import Array
from evenhand.models.neural.cold_start.layers import Activation, Layer, Mapping
from evenhand.models.neural.cold_start.trainer import ColdTrainer, Learned, TrainingSet
from evenhand.models.neural.training import as_array, shuffled_batches, train_epochs
from evenhand.models.neural.training.optimiser import descend

_LEAST_STEPS = 16  # In an epoch. A small catalogue is passed over several times.
_DECAY = 0.9  # Of the rate, each epoch.


class ContentLayer(nn.Module):
    """A linear map of sparse rows, of which a share of the terms is hidden in training."""

    def __init__(self, terms: int, width: int, dropout: float, sd: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(sd * torch.randn(terms, width))
        self.bias = nn.Parameter(torch.zeros(width))
        self.dropout = nn.Dropout(dropout)

    def forward(self, rows: csr_array) -> Tensor:
        terms, starts, values = (
            torch.as_tensor(part, device=self.weight.device)
            for part in (rows.indices.astype(np.int64), rows.indptr[:-1].astype(np.int64), rows.data)
        )
        sums = functional.embedding_bag(terms, self.weight, starts, mode="sum", per_sample_weights=self.dropout(values))
        return sums + self.bias


class BatchNorm(nn.BatchNorm1d):
    """A batch of one row has no spread of its own, so it takes the running one."""

    def forward(self, input: Tensor) -> Tensor:
        if len(input) > 1:
            return super().forward(input)
        return functional.batch_norm(input, self.running_mean, self.running_var, self.weight, self.bias)


class Tower(nn.Module):
    """Linear, batch normalisation, tanh, linear."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(inputs, width), BatchNorm(width), nn.Linear(width, width)
        self.last.weight.data *= 0.3  # So that the first dot products are near the targets, which are mostly 0.

    def forward(self, rows: Tensor) -> Tensor:
        output: Tensor = self.last(torch.tanh(self.norm(self.first(rows))))
        return output

    def frozen(self) -> tuple[Layer, ...]:
        return frozen(self.first, "tanh", self.norm), frozen(self.last)


def frozen(
    linear: nn.Linear | ContentLayer, activation: Activation = "none", norm: nn.BatchNorm1d | None = None
) -> Layer:
    weights = linear.weight.T if isinstance(linear, nn.Linear) else linear.weight
    bias: Tensor = linear.bias
    if norm is not None:
        assert norm.running_mean is not None
        assert norm.running_var is not None
        gain = norm.weight / torch.sqrt(norm.running_var + norm.eps)
        weights, bias = weights * gain, (bias - norm.running_mean) * gain + norm.bias
    return Layer(as_array(weights), as_array(bias), activation)


class Network(nn.Module, ABC):
    """Learns from batches of warm items."""

    weight_decay = 0.0

    def __init__(self, settings: ColdTrainer, examples: TrainingSet) -> None:
        super().__init__()
        self.settings, self.examples = settings, examples
        self.rng = np.random.default_rng(settings.seed)

    @abstractmethod
    def losses(self, items: Array) -> dict[str, Tensor]:
        """The terms whose sum is minimised."""

    @abstractmethod
    def frozen(self) -> Mapping: ...

    def tensor(self, array: Array) -> Tensor:
        return torch.as_tensor(array, device=next(self.parameters()).device)

    def learned(self, device: torch.device) -> Learned:
        settings, warm = self.settings, self.examples.warm_items
        self.to(device)
        optimiser = torch.optim.AdamW(
            self.parameters(), settings.learning_rate, weight_decay=self.weight_decay, fused=True
        )

        def run_epoch() -> Iterator[dict[str, Tensor]]:
            batches: list[Array] = []
            while len(batches) < _LEAST_STEPS:
                batches += shuffled_batches(len(warm), settings.batch_size, self.rng)
            for batch in batches:
                losses = self.losses(warm[batch])
                descend(optimiser, torch.stack(list(losses.values())).sum())
                yield {name: loss.detach() for name, loss in losses.items()}
            optimiser.param_groups[0]["lr"] *= _DECAY

        trained = train_epochs(
            settings, run_epoch, self.frozen, None if self.examples.valid is None else self.examples.validate
        )
        return Learned(trained.best, {"epochs": trained.epoch}, trained.history)
