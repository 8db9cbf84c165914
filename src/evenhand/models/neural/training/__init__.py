"""What every neural method shares. Importing this package does not import PyTorch."""

from evenhand.models.neural.training.loop import Trained, train_epochs
from evenhand.models.neural.training.runtime import as_array, torch_session
from evenhand.models.neural.training.sampling import NegativeSampler, shuffled_batches
from evenhand.models.neural.training.settings import NeuralSettings

__all__ = [
    "NegativeSampler",
    "NeuralSettings",
    "Trained",
    "as_array",
    "shuffled_batches",
    "torch_session",
    "train_epochs",
]
