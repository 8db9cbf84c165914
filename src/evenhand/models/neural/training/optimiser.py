"""PyTorch's Adam for whole weights, and a sparse one for the embeddings in a batch.

The sparse step is that of `torch.optim.SparseAdam`, without the sort that a sparse gradient needs, and is several times
as fast: `python -m benchmarks.sparse_adam`.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from evenhand.arrays import Array, Codes, Floats
from evenhand.kernels.decorators import kernel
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
    """Embeddings, and Adam's moments for them."""

    def __init__(self, vectors: Tensor) -> None:
        self.vectors, self.means, self.squares = vectors, torch.zeros_like(vectors), torch.zeros_like(vectors)
        self.places = np.full(len(vectors), -1, np.int32)

    def array(self) -> Floats:
        return as_array(self.vectors)


def descend(optimiser: torch.optim.Optimizer, loss: Tensor, others: Sequence[Tensor] = ()) -> None:
    """One step. Only the optimiser's own weights and `others` get a gradient, so an adversary's do not."""
    optimiser.zero_grad()
    torch.autograd.backward(loss, inputs=[*(w for group in optimiser.param_groups for w in group["params"]), *others])
    optimiser.step()


class Optimiser:
    def __init__(self, rate: float, weights: Iterable[Tensor] = (), momentum: float = 0.9) -> None:
        """`weights` are updated whole. Rows of tables are updated when they were gathered since the last step."""
        self.steps, self._gathered = 0, list[tuple[Table, Tensor, Tensor]]()
        self._adam = torch.optim.Adam(
            [{"params": list(weights)}], rate, (momentum, _SQUARE_DECAY), _EPSILON, fused=True
        )
        self.settings = self._adam.param_groups[0]

    def gather(self, table: Table, codes: Array) -> Rows:
        """At most once for a table in a step."""
        distinct, places = _distinct(codes.astype(np.int32, order="C").ravel(), table.places)
        index = torch.as_tensor(distinct, device=table.vectors.device)
        vectors = table.vectors.index_select(0, index).requires_grad_()
        self._gathered.append((table, index, vectors))
        return Rows(vectors, places.reshape(codes.shape))

    def descend(self, loss: Tensor) -> Tensor:
        """Take one step, and give the loss back without its graph."""
        descend(self._adam, loss, [vectors for _, _, vectors in self._gathered])
        self.steps += 1
        while self._gathered:
            self._update_rows(*self._gathered.pop())
        return loss.detach()

    def step_sizes(self) -> list[Tensor]:
        """What the last step multiplied the mean gradient of each whole weight by."""
        squares = (self._adam.state[weight]["exp_avg_sq"] for weight in self.settings["params"])
        return [self.settings["lr"] / self._root_mean(each) for each in squares]

    def _root_mean(self, squares: Tensor) -> Tensor:
        return squares.div(1 - _SQUARE_DECAY**self.steps).sqrt_().add_(_EPSILON)

    @torch.no_grad()
    def _update_rows(self, table: Table, index: Tensor, rows: Tensor) -> None:
        gradient, momentum = rows.grad, self.settings["betas"][0]
        assert gradient is not None
        means = table.means.index_select(0, index).lerp_(gradient, 1 - momentum)
        squares = table.squares.index_select(0, index).lerp_(gradient.square(), 1 - _SQUARE_DECAY)
        rows.addcdiv_(means, self._root_mean(squares), value=-self.settings["lr"] / (1 - momentum**self.steps))
        for whole, part in ((table.vectors, rows), (table.means, means), (table.squares, squares)):
            whole.index_copy_(0, index, part)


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
