"""MACR's network: matrix factorisation, gated by what the item alone and the user alone predict."""

from collections.abc import Iterator

import torch

from evenhand.data.dataset import Dataset
from evenhand.models.neural.macr.scorer import Branches
from evenhand.models.neural.macr.settings import MACRSettings
from evenhand.models.neural.training import as_array
from evenhand.models.neural.training.dots import dots, take
from evenhand.models.neural.training.examples import Examples
from evenhand.models.neural.training.layers import label_loss
from evenhand.models.neural.training.loop import Losses
from evenhand.models.neural.training.optimiser import Optimiser, Table, start_vectors
from evenhand.ranking.scorers import FactorScorer


class MacrNetwork:
    def __init__(self, settings: MACRSettings, data: Dataset, device: torch.device) -> None:
        self.settings, self.examples, self.data = settings, Examples(data, settings), data
        self.users, self.items = (
            Table(start_vectors(counts, settings.factors, 0.1, device))
            for counts in (data.user_counts, data.item_counts)
        )
        self.user_branch, self.item_branch = (
            torch.zeros(settings.factors, device=device, requires_grad=True) for _ in range(2)
        )
        self.optimiser = Optimiser(settings.learning_rate, [self.user_branch, self.item_branch])

    def epoch(self) -> Iterator[Losses]:
        settings = self.settings
        for user_codes, item_codes in self.examples.by_user(1):
            users, items = self.optimiser.gather(self.users, user_codes), self.optimiser.gather(self.items, item_codes)
            match = dots(users.vectors, items.vectors, users.places, items.places)
            of_user = take(users.vectors @ self.user_branch, users.places).expand_as(match)
            of_item = take(items.vectors @ self.item_branch, items.places)
            loss = label_loss(match * of_item.sigmoid() * of_user.sigmoid())
            alone = settings.item_weight * label_loss(of_item) + settings.user_weight * label_loss(of_user)
            penalty = settings.regularization * (users.penalty() + items.penalty())
            yield {"loss": self.optimiser.descend(loss + alone + penalty)}

    def scorer(self) -> FactorScorer:
        """The factual model, in which nothing is taken off."""
        return self.branches().scorer(0.0)

    def branches(self) -> Branches:
        user_gates = as_array((self.users.vectors @ self.user_branch).sigmoid())
        item_gates = as_array((self.items.vectors @ self.item_branch).sigmoid())
        match = FactorScorer(self.users.array(), self.items.array())
        return Branches(match, user_gates, item_gates, self.data.item_counts > 0)
