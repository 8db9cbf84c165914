"""CFC's game: a filter for each attribute of the users, against a discriminator for each."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from evenhand.arrays import Array, Codes
from evenhand.data.dataset import Dataset
from evenhand.limits import check_memory
from evenhand.models.neural.cfc.settings import CFCSettings
from evenhand.models.neural.training import as_array
from evenhand.models.neural.training.dots import dots, take
from evenhand.models.neural.training.examples import Examples
from evenhand.models.neural.training.layers import perceptron, ranking_loss
from evenhand.models.neural.training.loop import Losses
from evenhand.models.neural.training.optimiser import Optimiser, Table
from evenhand.ranking.scorers import FactorScorer

_SLOPE = 0.2
_JUDGED_USERS = 256
_MOMENTUM = 0.5
"""With Adam's usual 0.9, a filter overshoots and only swaps the classes."""
_NOISE = 0.5
"""Blurs what a discriminator sees. One that is never wrong gives the filter no gradient."""


class Discriminator:
    """It sees each value of the attribute equally often, so that a small group is hidden as well as a large one."""

    def __init__(self, settings: CFCSettings, labels: Codes, device: torch.device) -> None:
        known = np.flatnonzero(labels >= 0)
        self.members = known[np.argsort(labels[known], kind="stable")]
        _, self.starts, self.sizes = np.unique(labels[self.members], return_index=True, return_counts=True)
        check_memory(32 * _JUDGED_USERS * len(self.sizes), f"a discriminator of {len(self.sizes):,} user groups")
        self.layers = perceptron([settings.factors, *settings.adversary_widths, len(self.sizes)], _SLOPE).to(device)
        self.optimiser = Optimiser(settings.adversary_rate, self.layers.parameters(), _MOMENTUM)

    def draw(self, random: np.random.Generator) -> tuple[Array, Array]:
        """Users, and their classes."""
        classes = random.integers(len(self.sizes), size=_JUDGED_USERS)
        return self.members[self.starts[classes] + random.integers(self.sizes[classes])], classes

    def error(self, vectors: Tensor, classes: Array) -> Tensor:
        guesses = self.layers(vectors + _NOISE * torch.randn_like(vectors))
        return functional.cross_entropy(guesses, torch.as_tensor(classes, device=vectors.device))


def _normalised(vectors: Tensor) -> Tensor:
    return functional.batch_norm(vectors, None, None, training=True) if len(vectors) > 1 else vectors


def _with_constant(vectors: Tensor) -> Tensor:
    """Normalised vectors have no common part, so this carries what everyone likes. It is as long as they are."""
    return functional.pad(vectors, (0, 1), value=vectors.shape[1] ** 0.5)


class CfcNetwork:
    def __init__(
        self,
        settings: CFCSettings,
        data: Dataset,
        start: FactorScorer,
        labels: Mapping[str, Codes],
        device: torch.device,
    ) -> None:
        """`labels` holds each attribute's value for each user, or −1."""
        self.settings, self.examples = settings, Examples(data, settings)
        self.hidden = [name for name in labels if name not in settings.reveal]
        self.trained = np.flatnonzero(data.user_counts)
        width = settings.factors
        users, items = start.vectors
        spread, centre = users[self.trained].std(axis=0), users[self.trained].mean(axis=0)
        items = np.column_stack([items * spread, items @ centre / width**0.5])  # The same scores, once normalised.
        self.users, self.items = (Table(torch.tensor(side, device=device)) for side in (users, items))
        self.filters = {name: perceptron([width, 2 * width, width], _SLOPE).to(device) for name in labels}
        self.discriminators = {name: Discriminator(settings, values, device) for name, values in labels.items()}
        self.optimiser = Optimiser(settings.learning_rate, nn.ModuleList(self.filters.values()).parameters(), _MOMENTUM)

    def filtered(self, embeddings: Tensor, attributes: Sequence[str]) -> Tensor:
        """The mean of the attributes' filters."""
        vectors = _normalised(embeddings)
        if attributes:
            vectors = torch.stack([_normalised(self.filters[name](vectors)) for name in attributes]).mean(0)
        return vectors

    def epoch(self) -> Iterator[Losses]:
        for user_codes, item_codes in self.examples.by_user(self.settings.negatives):
            chosen = [name for name in self.filters if self.examples.random.random() < 0.5]
            yield self.step(user_codes, item_codes, chosen or self.hidden)

    def step(self, user_codes: Codes, item_codes: Codes, attributes: Sequence[str]) -> Losses:
        settings, random = self.settings, self.examples.random
        draws = [self.discriminators[name].draw(random) for name in attributes]
        users = self.optimiser.gather(self.users, np.concatenate([user_codes[:, 0], *(codes for codes, _ in draws)]))
        items = self.optimiser.gather(self.items, item_codes)
        ranked, judged = np.split(users.places, [len(user_codes)])
        vectors = self.filtered(users.vectors, attributes)
        scores = dots(_with_constant(vectors), items.vectors, ranked[:, None], items.places)
        loss = ranking_loss(scores) + settings.regularization * items.penalty()
        error = loss.new_zeros(())
        for name, (_, classes), places in zip(attributes, draws, judged.reshape(-1, _JUDGED_USERS), strict=True):
            discriminator, theirs = self.discriminators[name], take(vectors, places)
            for _ in range(settings.adversary_steps):
                discriminator.optimiser.descend(discriminator.error(theirs.detach(), classes))
            error = error + discriminator.error(theirs, classes)
        self.optimiser.descend(loss - settings.fairness_weight * error)
        return {"loss": loss.detach(), "adversary_loss": error.detach()}

    @torch.no_grad()
    def scorer(self) -> FactorScorer:
        """Batch normalisation takes its statistics from all the trained users."""
        users = np.zeros((len(self.users.vectors), self.settings.factors + 1), np.float32)
        vectors = self.filtered(take(self.users.vectors, self.trained), self.hidden)
        users[self.trained] = as_array(_with_constant(vectors))
        return FactorScorer(users, self.items.array())
