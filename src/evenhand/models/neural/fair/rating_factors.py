"""The paper's pre-training: a factorisation that predicts the observed ratings."""

import numpy as np
import torch
from torch.nn import functional

from evenhand.arrays import Floats
from evenhand.data.dataset import Dataset
from evenhand.data.pairs import row_codes
from evenhand.models.neural.fair.batches import unit_ratings
from evenhand.models.neural.fair.settings import FAiRSettings
from evenhand.models.neural.training import as_array, shuffled_batches
from evenhand.progress import track

_EPOCHS, _RATE, _FIRST_SPREAD = 10, 3e-3, 0.03


def rating_factors(settings: FAiRSettings, data: Dataset, device: torch.device) -> tuple[Floats, Floats]:
    """A step touches only the vectors of its batch, so its cost does not depend on how many there are."""
    width, rng = settings.factors or 128, np.random.default_rng(settings.seed)
    tables = [(_FIRST_SPREAD * torch.randn(size, width, device=device)).requires_grad_() for size in data.shape]
    optimiser: torch.optim.Optimizer = torch.optim.SparseAdam(tables, _RATE)
    columns = row_codes(data.train), data.train.indices, unit_ratings(data)
    for _ in track(range(_EPOCHS), "Pre-training"):
        for batch in shuffled_batches(data.train.nnz, settings.batch_size, rng):
            *codes, ratings = (torch.as_tensor(column[batch], device=device) for column in columns)
            users, items = (functional.embedding(*side, sparse=True) for side in zip(codes, tables, strict=True))
            optimiser.zero_grad()
            torch.autograd.backward(functional.mse_loss((users * items).sum(1), ratings))
            optimiser.step()
    return as_array(tables[0]) * (data.user_counts > 0)[:, None], as_array(tables[1]) * (data.item_counts > 0)[:, None]
