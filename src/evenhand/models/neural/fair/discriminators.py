"""The explicit and implicit discriminators (Eq. 17-21). All are classifiers that differ only in what they are shown."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from evenhand.models.neural.fair.scorer import SLOPE
from evenhand.models.neural.fair.settings import FAiRSettings
from evenhand.models.neural.training.layers import perceptron


class Evidence(NamedTuple):
    samples: Tensor
    labels: Tensor
    generated: int
    """How many of the first samples the generators answer for."""


class Discriminator(nn.Module):
    def __init__(self, settings: FAiRSettings, width: int, classes: int, strength: float, noise: float) -> None:
        super().__init__()
        self.strength, self.noise, self.flipped = strength, noise, settings.generator_loss == "flipped"
        self.layers = perceptron([width, *settings.discriminator_widths, classes], SLOPE)

    def forward(self, samples: Tensor) -> Tensor:
        logits: Tensor = self.layers(samples + self.noise * torch.randn_like(samples) if self.noise else samples)
        return logits

    def own_loss(self, evidence: Evidence) -> Tensor:
        """Minus its term of Eq. 24."""
        return functional.cross_entropy(self(evidence.samples.detach()), evidence.labels)

    def generators_loss(self, evidence: Evidence) -> Tensor:
        """Its term of Eq. 25, before λ. With flipped labels: minus the log-probability of any wrong class."""
        logits, labels = self(evidence.samples[: evidence.generated]), evidence.labels[: evidence.generated]
        if not self.flipped:
            return -functional.cross_entropy(logits, labels)
        wrong = logits.scatter(1, labels[:, None], -torch.inf)
        return (torch.logsumexp(logits, 1) - torch.logsumexp(wrong, 1)).mean()


def scale_evidence(scores: Tensor, mean_ratings: Tensor | None) -> Evidence:
    """Each user's row of scores, and as many rows from the reference scale: the items' mean ratings if given.

    Else a row takes each item's score from a user drawn anew, which is the one distribution that all users share.
    """
    if mean_ratings is None:
        reference = scores.detach().gather(0, torch.randint(len(scores), scores.shape, device=scores.device))
    else:
        reference = mean_ratings.expand_as(scores)
    samples = (torch.cat([scores, reference]) - reference.mean()) / reference.std().clamp(min=1e-3)
    return Evidence(samples, torch.arange(len(samples), device=scores.device) // len(scores), len(scores))
