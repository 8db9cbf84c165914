"""DPR's game: factors against an adversary that tells an item's groups from its score alone."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from evenhand.arrays import Codes
from evenhand.data.dataset import Dataset
from evenhand.data.pairs import column_counts, row_codes
from evenhand.limits import check_memory
from evenhand.models.neural.dpr.settings import DPRSettings
from evenhand.models.neural.training.dots import dots, take
from evenhand.models.neural.training.examples import Examples
from evenhand.models.neural.training.layers import perceptron, ranking_loss
from evenhand.models.neural.training.loop import Losses
from evenhand.models.neural.training.optimiser import Optimiser, Table
from evenhand.ranking.scorers import FactorScorer

_KNOTS = 64
_MOMENT_ITEMS = 2048


class Evidence(NamedTuple):
    """A batch as the adversary sees it. Its input is one number, so each score is shared between two of a few knots."""

    knots: Tensor
    mass: Tensor
    """The weight at each knot. They sum to 1."""
    members: Tensor
    """[knot, group]: the part of that weight that is in the group."""

    @classmethod
    def of(cls, scores: Tensor, groups: csr_array, weights: Tensor) -> Evidence:
        """`groups` and `weights` have a row for each score."""
        low, high = (end.detach() for end in scores.aminmax())
        spacing = (high - low + 1e-3) / (_KNOTS - 1)
        position = (scores - low) / spacing
        below = position.detach().nan_to_num().long().clamp(0, _KNOTS - 2)
        weights = weights / weights.sum().clamp(min=1e-30)
        upper = weights * (position - below)
        rows, n_groups = row_codes(groups), groups.shape[1]
        cells = take(below, rows) * n_groups + torch.as_tensor(groups.indices, device=scores.device)
        mass, members = scores.new_zeros(_KNOTS), scores.new_zeros(_KNOTS * n_groups)
        for step, share in enumerate((weights - upper, upper)):
            mass = mass.index_add(0, below + step, share)
            members = members.index_add(0, cells + step * n_groups, take(share, rows))
        knots = low + spacing * torch.arange(_KNOTS, device=scores.device)
        return cls(knots[:, None], mass, members.view(_KNOTS, n_groups))

    def error(self, guesses: Tensor) -> Tensor:
        """The weighted squared error of guessing those chances of each group at each knot."""
        return self.mass @ guesses.square().sum(1) + (self.members * (1 - 2 * guesses)).sum()


def distance_from_normal(users: Tensor, items: Tensor) -> Tensor:
    """The mean KL divergence from N(0, 1) of a normal fitted to a user's scores, without forming the scores."""
    centre = items.mean(0)
    covariance = (items - centre).T @ (items - centre) / len(items)
    variance = (users @ covariance * users).sum(1).clamp(min=1e-8)
    return ((users @ centre).square() + variance - variance.log() - 1).mean() / 2


class DprNetwork:
    def __init__(self, settings: DPRSettings, data: Dataset, start: FactorScorer, device: torch.device) -> None:
        self.settings, self.examples, self.groups = settings, Examples(data, settings), data.item_groups.members
        self.users, self.items = (Table(torch.tensor(side, device=device)) for side in start.vectors)
        sizes = column_counts(self.groups[self.examples.warm])
        self.weights = torch.as_tensor(self.groups @ (1 / np.maximum(sizes, 1))).to(self.items.vectors)
        check_memory(64 * _KNOTS * len(sizes), f"an adversary for {len(sizes):,} item groups")
        self.adversary = perceptron([1, *settings.adversary_widths, len(sizes)]).to(device)
        self.optimiser, self.epochs = Optimiser(settings.learning_rate), 0
        self.adversary_optimiser = Optimiser(settings.adversary_rate, self.adversary.parameters())

    def evidence(self, scores: Tensor, items: Codes) -> Evidence:
        if self.settings.aim == "reo":
            scores, items = scores[:, 0], items[:, 0]
        return Evidence.of(scores.flatten(), self.groups[items.ravel()], take(self.weights, items.ravel()))

    def epoch(self) -> Iterator[Losses]:
        settings, warm = self.settings, self.examples.warm
        self.epochs += 1
        # At a fixed rate, the model and the adversary oscillate.
        self.optimiser.settings["lr"] = settings.learning_rate / self.epochs**0.5
        for user_codes, item_codes in self.examples.by_interaction(settings.negatives):
            sample = self.examples.random.choice(warm, min(len(warm), _MOMENT_ITEMS), replace=False)
            users = self.optimiser.gather(self.users, user_codes)
            gathered = self.optimiser.gather(self.items, np.concatenate([sample, item_codes.ravel()]))
            items = gathered._replace(places=gathered.places[len(sample) :].reshape(item_codes.shape))
            scores = dots(users.vectors, items.vectors, users.places, items.places)
            loss = ranking_loss(scores) + settings.regularization * (users.penalty() + items.penalty())
            normal = distance_from_normal(users.vectors, take(items.vectors, gathered.places[: len(sample)]))
            error = self._adversarys_error(self.evidence(scores, item_codes))
            self.optimiser.descend(loss + settings.normality_weight * normal - settings.fairness_weight * error)
            yield {"loss": loss.detach(), "divergence": normal.detach(), "adversary_loss": error.detach()}

    def _adversarys_error(self, evidence: Evidence) -> Tensor:
        """After it has learned from this batch."""
        fixed = Evidence(*(part.detach() for part in evidence))
        for _ in range(self.settings.adversary_steps):
            self.adversary_optimiser.descend(fixed.error(self.adversary(fixed.knots).sigmoid()))
        with torch.no_grad():
            guesses = self.adversary(fixed.knots).sigmoid()
        return evidence.error(guesses)

    def scorer(self) -> FactorScorer:
        return FactorScorer(self.users.array(), self.items.array())
