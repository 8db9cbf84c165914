"""Small parts that several networks use."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional


def perceptron(widths: Sequence[int], slope: float = 0.0) -> nn.Sequential:
    """Linear layers with a leaky ReLU between each two."""
    layers = [part for sizes in pairwise(widths) for part in (nn.Linear(*sizes), nn.LeakyReLU(slope, inplace=True))]
    return nn.Sequential(*layers[:-1])


def ranking_loss(scores: Tensor) -> Tensor:
    """BPR's loss, where the first column holds the chosen items."""
    return functional.softplus(scores[:, 1:] - scores[:, :1]).mean()


def label_loss(logits: Tensor) -> Tensor:
    """Binary cross-entropy, where the first column holds the chosen items."""
    labels = logits.new_zeros(logits.shape)
    labels[:, 0] = 1
    return functional.binary_cross_entropy_with_logits(logits, labels)
