"""The way into PyTorch, and back out to NumPy."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from evenhand.arrays import Floats
from evenhand.errors import InputError
from evenhand.models.neural.training.settings import NeuralSettings

if TYPE_CHECKING:
    import torch


@contextmanager
def torch_session(settings: NeuralSettings) -> Iterator[torch.device]:
    """Seed PyTorch and yield the device. The caller's random state, default type and gradient mode come back after.

    Import modules that need PyTorch inside the block, so that its absence is reported here. The number of threads
    is the caller's, and is never set.
    """
    try:
        import torch
    except ImportError as error:
        raise InputError(
            f"Training {settings.name} needs PyTorch. Install evenhand with the extra `neural`."
        ) from error
    device = _device(settings.device)
    gpus = [device.index] if device.type == "cuda" else []
    callers_type = torch.get_default_dtype()
    with torch.random.fork_rng(gpus, device_type="cuda"), torch.inference_mode(False), torch.enable_grad():
        torch.default_generator.manual_seed(settings.seed)  # torch.manual_seed would reseed every other GPU too.
        for gpu in gpus:
            torch.cuda.default_generators[gpu].manual_seed(settings.seed)
        torch.set_default_dtype(torch.float32)
        try:
            yield device
        finally:
            torch.set_default_dtype(callers_type)


def _device(name: str) -> torch.device:
    import torch

    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    number = name.partition(":")[2]
    if int(number or 0) >= torch.cuda.device_count():
        raise InputError(f"device={name}, but PyTorch sees {torch.cuda.device_count()} CUDA devices. Set device=cpu.")
    return torch.device("cuda", int(number) if number else torch.cuda.current_device())


def as_array(tensor: torch.Tensor) -> Floats:
    """A float32 copy that later training steps do not change."""
    return np.array(tensor.detach().cpu().numpy(), np.float32, order="C")
