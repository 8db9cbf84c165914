"""Blocks of a network's scores on a GPU. They only pick the shortlists, which the CPU then scores exactly."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np

from evenhand.arrays import Array, Codes, Floats
from evenhand.kernels.threads import spans
from evenhand.ranking.mlp import MlpScorer
from evenhand.ranking.scorers import AdjustedScorer, Scorer

if TYPE_CHECKING:
    import torch

WORTH_A_GPU = 1 << 24
"""Pairs in a request. Fewer are done on the CPU in about the time that PyTorch and CUDA take to start."""
_UNITS_AT_ONCE = 1 << 24


def accelerated(scorer: Scorer, pairs: int) -> Scorer:
    """The scorer with its network on CUDA, where it has one, there is a GPU, and the job is large."""
    if isinstance(scorer, AdjustedScorer):
        base = accelerated(scorer.base, pairs)
        return scorer if base is scorer.base else replace(scorer, base=base)
    if isinstance(scorer, MlpScorer) and pairs >= WORTH_A_GPU and (device := gpu()) is not None:
        return _OnDevice(scorer, device)
    return scorer


@cache
def gpu() -> "torch.device | None":
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "" or find_spec("torch") is None:
        return None
    import torch

    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else None


@dataclass(frozen=True, eq=False)
class _OnDevice(Scorer):
    """Only a block's own rows go to the device, so its memory does not limit the size of the model."""

    network: MlpScorer
    device: "torch.device"

    @property
    def shape(self) -> tuple[int, int]:
        return self.network.shape

    def pairs(self, users: Codes, items: Codes) -> Floats:
        return self.network.pairs(users, items)

    def block(self, users: Codes, items: Codes) -> Floats:
        import torch

        network = self.network
        send: Callable[[Array], torch.Tensor] = partial(torch.tensor, dtype=torch.float32, device=self.device)
        layers = [(send(weights), send(bias)) for weights, bias in zip(network.weights, network.biases, strict=True)]
        user_part, item_part = send(network.user_part[users]), send(network.item_part[items])
        film = None if network.film is None else (send(network.film[0][users]), send(network.film[1][items]))
        units = sum(len(weights) for weights in network.weights)
        scores = np.empty((len(users), len(items)), np.float32)
        for rows in spans(len(users), max(1, _UNITS_AT_ONCE // max(units * len(items), 1))):
            hidden, first = user_part[rows, None] + item_part, 0
            for weights, bias in layers:
                if film is not None:
                    scale, shift = (
                        film[0][rows, None, start : start + len(weights)] + film[1][:, start : start + len(weights)]
                        for start in (first, first + units)
                    )
                    hidden = hidden * scale + shift
                hidden = torch.nn.functional.leaky_relu(hidden, network.slope) @ weights + bias
                first += len(weights)
            scores[rows] = hidden[..., 0].cpu().numpy()
        return scores if network.dot is None else scores + network.dot.block(users, items)
