"""Blocks of a network's scores on a GPU. They only pick the shortlists, which the CPU then scores exactly."""

import os
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np

from evenhand.arrays import Array, Floats
from evenhand.kernels.threads import spans

if TYPE_CHECKING:
    import torch

_UNITS_AT_ONCE = 1 << 24


@cache
def gpu() -> torch.device | None:
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "" or find_spec("torch") is None:
        return None
    import torch

    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else None


def mlp_block(
    device: torch.device,
    parts: tuple[Floats, Floats],
    film_parts: tuple[Floats, Floats] | None,
    all_weights: tuple[Floats, ...],
    biases: tuple[Floats, ...],
    slope: float,
) -> Floats:
    """`MlpScorer.block` from the block's own rows, so that the device's memory does not limit the model's size."""
    import torch

    send: Callable[[Array], torch.Tensor] = partial(torch.tensor, dtype=torch.float32, device=device)
    layers = [(send(weights), send(bias)) for weights, bias in zip(all_weights, biases, strict=True)]
    user_part, item_part = map(send, parts)
    film = None if film_parts is None else list(map(send, film_parts))
    units = sum(map(len, all_weights))
    scores = np.empty((len(user_part), len(item_part)), np.float32)
    for rows in spans(len(user_part), max(1, _UNITS_AT_ONCE // max(units * len(item_part), 1))):
        hidden, first = user_part[rows, None] + item_part, 0
        for weights, bias in layers:
            if film is not None:
                scale, shift = (
                    film[0][rows, None, start : start + len(weights)] + film[1][:, start : start + len(weights)]
                    for start in (first, first + units)
                )
                hidden = hidden * scale + shift
            hidden = torch.nn.functional.leaky_relu(hidden, slope) @ weights + bias
            first += len(weights)
        scores[rows] = hidden[..., 0].cpu().numpy()
    return scores
