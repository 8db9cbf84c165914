"""Adam for whole networks. This module imports PyTorch.

It calls PyTorch's own fused step. The classes of `torch.optim` would give the same numbers, but import the compiler,
which takes over a second.
"""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.adamw import adamw


class _Group:
    def __init__(self, weights: list[Tensor], decay: float) -> None:
        self.weights, self.decay = weights, decay
        self.means, self.squares = ([torch.zeros_like(weight) for weight in weights] for _ in range(2))
        self.steps = [weight.new_zeros(()) for weight in weights]


class FusedAdam:
    def __init__(
        self,
        groups: Iterable[tuple[Iterable[Tensor], float]],
        rate: float,
        betas: tuple[float, float] = (0.9, 0.999),
        *,
        decoupled: bool = False,
    ) -> None:
        """Each group is some weights and their decay. With `decoupled`, this is AdamW."""
        self.rate, self._betas, self._update = rate, betas, adamw if decoupled else adam
        self._groups = [_Group(own, decay) for weights, decay in groups if (own := list(weights))]

    def descend(self, losses: Tensor | Sequence[Tensor]) -> None:
        """One step down their sum. Each of the weights must have a part in it; no other gets a gradient."""
        gradients = iter(torch.autograd.grad(losses, [weight for group in self._groups for weight in group.weights]))
        with torch.no_grad():
            for group in self._groups:
                self._update(
                    params=group.weights,
                    grads=[next(gradients).contiguous() for _ in group.weights],
                    exp_avgs=group.means,
                    exp_avg_sqs=group.squares,
                    max_exp_avg_sqs=[],
                    state_steps=group.steps,
                    fused=True,
                    amsgrad=False,
                    beta1=self._betas[0],
                    beta2=self._betas[1],
                    lr=self.rate,
                    weight_decay=group.decay,
                    eps=1e-8,
                    maximize=False,
                )
