"""Adam that touches only the embeddings in a batch, so that a step costs the same in any catalogue.

It follows `torch.optim.SparseAdam`, without the sort that a sparse gradient needs in every step.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from evenhand.arrays import Array, Codes, Floats, kernel
from evenhand.limits import check_memory
from evenhand.models.neural.training import as_array

_SQUARE_DECAY = 0.999
_EPSILON = 1e-10
"""Below the usual 1e-8, as one row's share of a mean over a large batch is tiny."""


class Rows(NamedTuple):
    """The distinct embeddings of a batch."""

    vectors: Tensor
    places: Codes
    """The row of `vectors` for each code that was asked for, in their shape."""

    def penalty(self) -> Tensor:
        """Half the squared lengths of the vectors of one example, on average. The first axis counts examples."""
        uses = np.bincount(self.places.ravel(), minlength=len(self.vectors)) / (2 * len(self.places))
        return self.vectors.square().sum(1) @ torch.as_tensor(uses).to(self.vectors)


def start_vectors(counts: Array, width: int, spread: float, device: torch.device) -> Tensor:
    """Normal vectors, and zeros for those with no interactions."""
    check_memory(24 * len(counts) * width, f"training {len(counts):,} vectors of {width:,} dimensions")
    return (torch.randn(len(counts), width) * spread * torch.as_tensor(counts > 0)[:, None]).to(device)


class Table:
    """Embeddings and Adam's moments for them."""

    def __init__(self, vectors: Tensor) -> None:
        self.state = vectors, torch.zeros_like(vectors), torch.zeros_like(vectors)
        self.places = np.full(len(vectors), -1, np.int32)

    @property
    def vectors(self) -> Tensor:
        return self.state[0]

    def array(self) -> Floats:
        return as_array(self.vectors)


class Adam:
    def __init__(self, rate: float, weights: Iterable[Tensor] = (), momentum: float = 0.9) -> None:
        """`weights` are updated whole. Rows of tables are updated when they were gathered since the last step."""
        self.rate, self.momentum, self.steps = rate, momentum, 0
        self._whole = [(weight, torch.zeros_like(weight), torch.zeros_like(weight)) for weight in weights]
        self._gathered: list[tuple[Table, Tensor, Tensor]] = []

    def gather(self, table: Table, codes: Array) -> Rows:
        """At most once for a table in a step."""
        distinct, places = _distinct(codes.astype(np.int32, order="C").ravel(), table.places)
        index = torch.as_tensor(distinct, device=table.vectors.device)
        vectors = table.vectors.index_select(0, index).requires_grad_()
        self._gathered.append((table, index, vectors))
        return Rows(vectors, places.reshape(codes.shape))

    def descend(self, loss: Tensor) -> Tensor:
        """Take one step, and give the loss back without its graph."""
        leaves = [state[0] for state in self._whole] + [vectors for _, _, vectors in self._gathered]
        gradients = torch.autograd.grad(loss, leaves, allow_unused=True)
        self.steps += 1
        with torch.no_grad():
            for state, slope in zip(self._whole, gradients, strict=False):
                self._update(*state, slope)
            for (table, index, vectors), slope in zip(self._gathered, gradients[len(self._whole) :], strict=True):
                state = vectors, table.state[1].index_select(0, index), table.state[2].index_select(0, index)
                self._update(*state, slope)
                for whole, rows in zip(table.state, state, strict=True):
                    whole.index_copy_(0, index, rows)
        self._gathered.clear()
        return loss.detach()

    def step_sizes(self) -> list[Tensor]:
        """What the last step multiplied the mean gradient of each whole weight by."""
        return [self.rate / self._root_mean_square(squares) for _, _, squares in self._whole]

    def _root_mean_square(self, squares: Tensor) -> Tensor:
        return squares.div(1 - _SQUARE_DECAY**self.steps).sqrt_().add_(_EPSILON)

    def _update(self, weight: Tensor, mean: Tensor, squares: Tensor, slope: Tensor | None) -> None:
        if slope is not None:
            mean.lerp_(slope, 1 - self.momentum)
            squares.mul_(_SQUARE_DECAY).addcmul_(slope, slope, value=1 - _SQUARE_DECAY)
            weight.addcdiv_(mean, self._root_mean_square(squares), value=-self.rate / (1 - self.momentum**self.steps))


@kernel
def _distinct(codes: Codes, scratch: Codes) -> tuple[Array, Codes]:
    """`np.unique` with its inverse, unsorted, in linear time. `scratch` is all −1 before and after."""
    distinct, places, found = np.empty(len(codes), np.int64), np.empty(len(codes), np.int32), 0
    for n, code in enumerate(codes):
        if scratch[code] < 0:
            scratch[code], distinct[found] = found, code
            found += 1
        places[n] = scratch[code]
    scratch[distinct[:found]] = -1
    return distinct[:found], places
