"""Algorithm 1: the filters and the predictor against the discriminators."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from evenhand.arrays import Array, Floats
from evenhand.data.dataset import Dataset
from evenhand.models.neural.fair.batches import Batch, Batches
from evenhand.models.neural.fair.discriminators import Discriminator, Evidence, scale_evidence
from evenhand.models.neural.fair.filters import Filter
from evenhand.models.neural.fair.inputs import SQUARED_LENGTH, Inputs
from evenhand.models.neural.fair.predictor import Predictor
from evenhand.models.neural.fair.settings import FAiRSettings
from evenhand.models.neural.training import as_array
from evenhand.models.neural.training.optimiser import descend
from evenhand.ranking.scorers import Embeddings

_ROWS_AT_ONCE = 8192
_SIDES = ("user", "item")


class Generators(nn.Module):
    def __init__(self, settings: FAiRSettings, inputs: Inputs, dot_weight: float) -> None:
        super().__init__()
        self.filters = nn.ModuleList(Filter(settings, part.vectors.shape[1]) for part in inputs.populations)
        self.predictor = Predictor(settings, inputs.users.columns.stop, dot_weight)


class Game:
    def __init__(self, settings: FAiRSettings, data: Dataset, inputs: Inputs, device: torch.device) -> None:
        self.settings, self.inputs, self.device = settings, inputs, device
        self.batches = Batches(settings, data, inputs)
        self.steps_per_epoch = settings.steps_per_epoch or -(-data.train.nnz // (settings.batch_size * settings.n_g))
        self.steps = 0
        self.vectors = [self._tensor(population.vectors) for population in inputs.populations]
        self.generators = Generators(settings, inputs, self._dot_weight(self.batches.draw())).to(device)
        self.average = copy.deepcopy(self.generators).requires_grad_(False) if settings.averaging else self.generators
        states = zip(self.average.state_dict().values(), self.generators.state_dict().values(), strict=True)
        self._averaged = [(mean, latest) for mean, latest in states if mean.is_floating_point()]
        self.discriminators = self._discriminators()
        adversaries = nn.ModuleList(self.discriminators.values()).to(device)
        self.generator_optimiser = self._adam(self.generators, settings.learning_rate)
        self.discriminator_optimiser = self._adam(adversaries, settings.discriminator_rate) if adversaries else None

    def epoch(self) -> Iterator[dict[str, Tensor]]:
        return (self.step() for _ in range(self.steps_per_epoch))

    def step(self) -> dict[str, Tensor]:
        """One iteration. As in the authors' program, the n_d updates of the discriminators share one sample."""
        settings, losses = self.settings, {}
        self.steps += 1
        ramp = min(1.0, self.steps / (settings.ramp_epochs * self.steps_per_epoch or 1))
        for update in range(settings.n_g):
            error, anchors, evidence = self._forward(self.batches.draw())
            if update == 0 and self.discriminator_optimiser is not None:
                for _ in range(settings.n_d):
                    each = [
                        discriminator.own_loss(evidence[name]) for name, discriminator in self.discriminators.items()
                    ]
                    descend(self.discriminator_optimiser, total := torch.stack(each).sum())
                    losses["discriminator_loss"] = total.detach()
            loss = error + anchors
            for name, discriminator in self.discriminators.items():
                loss = loss + ramp * discriminator.strength * discriminator.generators_loss(evidence[name])
            descend(self.generator_optimiser, loss)
            losses |= {"rating_loss": error.detach(), "generator_loss": loss.detach()}
        if settings.averaging:
            self._update_average()
        return losses

    @torch.no_grad()
    def snapshot(self) -> Embeddings:
        """The averaged networks as a scorer."""
        self.average.eval()
        filtered: list[Floats] = [
            np.concatenate([as_array(network(rows)) for rows in torch.split(vectors, _ROWS_AT_ONCE)])
            for network, vectors in zip(self.average.filters, self.vectors, strict=True)
        ]
        self.average.train()
        users, items = (self.inputs.vectors(role, filtered) for role in (self.inputs.users, self.inputs.items))
        return self.average.predictor.scorer(users, items)

    def _forward(self, batch: Batch) -> tuple[Tensor, Tensor, dict[str, Evidence]]:
        """The recommendation loss, the anchors' loss, and what each discriminator is shown."""
        settings, tensor = self.settings, self._tensor
        anchors, filtered, evidence = torch.zeros((), device=self.device), [], {}
        for side, network in enumerate(self.generators.filters):  # User-to-user data has only the first.
            before = self.vectors[side].index_select(0, tensor(batch.rows[side]))
            filtered.append(after := network(before))
            shown, labels = after.index_select(0, tensor(batch.shown[side])), tensor(batch.labels[side])
            evidence[_SIDES[side]] = Evidence(shown, labels, len(labels))
            if anchor := (settings.user_anchor, settings.item_anchor)[side]:
                # A user's length does not change their list, so theirs may move in proportion to it.
                scale = before.square().sum(1).clamp(min=SQUARED_LENGTH) if side == 0 else SQUARED_LENGTH
                weights = tensor(batch.weights[side]) / scale
                anchors = anchors + anchor * (after - before).square().sum(1) @ weights
        users, items = (filtered[role.population][:, role.columns] for role in (self.inputs.users, self.inputs.items))
        pairs, grid = (tensor(batch.users), tensor(batch.items)), (tensor(batch.grid_users), tensor(batch.grid_items))
        predicted, scores = self.generators.predictor(users, items, pairs, grid)
        error = (predicted - tensor(batch.ratings)).square().mean()
        error = error + settings.unobserved_weight * scores.square().mean()
        if "scale" in self.discriminators:
            mean_ratings = tensor(batch.reference) if settings.reference == "ratings" else None
            evidence["scale"] = scale_evidence(scores, mean_ratings)
        return error, anchors, evidence

    def _discriminators(self) -> dict[str, Discriminator]:
        settings, found = self.settings, {}
        strengths = settings.lambda_user, settings.lambda_item
        for name, strength, population in zip(_SIDES, strengths, self.inputs.populations, strict=False):
            groups, width = population.members.shape[0], population.vectors.shape[1]
            if strength and groups > 1:
                found[name] = Discriminator(settings, width, groups, strength, settings.noise)
        if settings.lambda_scale:
            found["scale"] = Discriminator(settings, settings.scale_items, 2, settings.lambda_scale, 0.0)
        return found

    def _dot_weight(self, batch: Batch) -> float:
        """The multiple of the inputs' dot product that has the least recommendation loss on a batch."""
        users, items = (
            self.inputs.populations[role.population].vectors[batch.rows[role.population], role.columns]
            for role in (self.inputs.users, self.inputs.items)
        )
        dots = (users[batch.users] * items[batch.items]).sum(axis=1)
        grid = users[batch.grid_users] @ items[batch.grid_items].T
        spread = np.mean(dots**2) + self.settings.unobserved_weight * np.mean(grid**2)
        return max(float(np.mean(dots * batch.ratings) / (spread + 1e-9)), 1e-4)

    def _adam(self, networks: nn.Module, rate: float) -> torch.optim.Adam:
        """L2 covers the weights of all but the filters' shared layers, as in the authors' program."""
        named = dict(networks.named_parameters())
        penalised = [name for name in named if named[name].ndim > 1 and ("film" in name or "filters" not in name)]
        decayed = [named.pop(name) for name in penalised]
        groups: list[dict[str, Any]] = [
            {"params": decayed, "weight_decay": 2 * self.settings.l2},
            {"params": list(named.values())},
        ]
        return torch.optim.Adam(groups, rate, (self.settings.momentum, 0.99), fused=True)

    def _update_average(self) -> None:
        share = max(1 - self.settings.averaging, 1 / self.steps)
        for mean, latest in self._averaged:
            mean.lerp_(latest, share)

    def _tensor(self, array: Array) -> Tensor:
        return torch.as_tensor(array, device=self.device)
