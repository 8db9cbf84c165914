"""What every neural method shares. Importing this package does not import PyTorch."""

from evenhand.neural.loop import Trained, train_epochs
from evenhand.neural.runtime import as_array, torch_session
from evenhand.neural.sampling import NegativeSampler, shuffled_batches
from evenhand.neural.settings import NeuralSettings

__all__ = [
    "NegativeSampler",
    "NeuralSettings",
    "Trained",
    "as_array",
    "shuffled_batches",
    "torch_session",
    "train_epochs",
]
