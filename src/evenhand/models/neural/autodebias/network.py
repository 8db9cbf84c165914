"""AutoDebias's two levels: factors learn from weighted and imputed pairs, and the weights learn from uniform data."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional

from evenhand.arrays import Array
from evenhand.data.pairs import column_counts, row_codes
from evenhand.models.neural.autodebias.settings import AutoDebiasSettings
from evenhand.models.neural.training import as_array
from evenhand.models.neural.training.dots import dots, take
from evenhand.models.neural.training.loop import Losses
from evenhand.models.neural.training.optimiser import Optimiser, start_vectors
from evenhand.models.neural.training.trainer import centred
from evenhand.ranking.scorers import FactorScorer

_TEMPERATURE = 5


def with_biases(users: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
    """Vectors whose dot product is p·q + b_u + b_i, from those whose last entry is the bias."""
    ones = items.new_ones(len(items), 1)
    return functional.pad(users, (0, 1), value=1.0), torch.hstack([items[:, :-1], ones, items[:, -1:]])


class AutoDebiasNetwork:
    def __init__(
        self, settings: AutoDebiasSettings, train: csr_array, uniform: csr_array, device: torch.device
    ) -> None:
        """`uniform` holds +1 or −1 for each pair that was shown at random."""
        self.settings, counts = settings, (np.diff(train.indptr), column_counts(train))
        self.observed, self.shown = ((row_codes(pairs), pairs.indices) for pairs in (train, uniform))
        self.labels = torch.as_tensor(uniform.data, device=device)
        self.random = np.random.default_rng([settings.seed, 1])
        self.warm = [torch.as_tensor(side > 0, device=device) for side in counts]
        self.factors = [start_vectors(side, settings.factors + 1, 0.01, device).requires_grad_() for side in counts]
        per_user, per_item = (float(side[side > 0].mean()) for side in counts)
        self.imputation_weight = settings.imputation_weight * per_user * per_item / train.nnz
        # The largest singular value of a random matrix of this shape and density: what the penalty has to outweigh.
        self.regularization = settings.regularization * (per_user**0.5 + per_item**0.5)
        # For each user and item, the logits of their part in w1 and in w2; for observed pairs, one more in w2.
        shapes = (len(counts[0]), 2), (len(counts[1]), 2), ()
        self.logits = [torch.zeros(shape, device=device, requires_grad=True) for shape in shapes]
        self.imputed = torch.tensor([-1.0, 1.0], device=device, requires_grad=True)
        """Before tanh, the label of an unobserved pair and of an observed one."""
        self.optimiser = Optimiser(settings.learning_rate, self.factors)
        self.meta_optimiser = Optimiser(settings.meta_rate, [*self.logits, self.imputed])

    def training_loss(self) -> Tensor:
        """The sum over all pairs comes from two weighted Gram matrices, and is then put right for observed pairs."""
        users, items = with_biases(*self.factors)
        of_user, of_item, if_observed = ((logits / _TEMPERATURE).exp() for logits in self.logits)
        user_weights, item_weights = of_user[:, 1] * self.warm[0], of_item[:, 1] * self.warm[1]
        unobserved_label, observed_label = self.imputed.tanh()
        left = functional.pad(users, (0, 1), value=1.0)
        right = torch.hstack([items, -unobserved_label.expand(len(items), 1)])
        everywhere = ((left.T * user_weights) @ left * ((right.T * item_weights) @ right)).sum()

        scores = dots(users, items, *self.observed)
        w1, w2 = (take(of_user[:, n], self.observed[0]) * take(of_item[:, n], self.observed[1]) for n in (0, 1))
        correction = w2 @ (if_observed * (scores - observed_label).square() - (scores - unobserved_label).square())
        lengths = sum(side[:, :-1].square().sum() for side in self.factors)
        imputation = self.imputation_weight * (everywhere + correction)
        loss: Tensor = w1 @ (scores - 1).square() + imputation + self.regularization / 2 * lengths
        return loss

    def uniform_loss(self, step_sizes: Sequence[Tensor], batch: Array) -> Tensor:
        """The error on those uniform pairs after a trial step, as a function of the weights and imputed labels."""
        gradients = torch.autograd.grad(self.training_loss(), self.factors, create_graph=True)
        users, items = (
            side.detach() - size * gradient
            for side, size, gradient in zip(self.factors, step_sizes, gradients, strict=True)
        )
        scores = dots(*with_biases(users, items), self.shown[0][batch], self.shown[1][batch])
        return (scores - take(self.labels, batch)).square().mean()

    def epoch(self) -> Iterator[Losses]:
        settings, n_shown = self.settings, len(self.labels)
        learns = settings.meta_rate and n_shown and self.optimiser.steps >= settings.frozen_epochs * settings.min_steps
        for _ in range(settings.min_steps):
            if learns:
                batch = np.sort(self.random.choice(n_shown, min(n_shown, settings.batch_size), replace=False))
                loss = self.uniform_loss(self.optimiser.step_sizes(), batch)
                drift = settings.meta_regularization * sum(logits.square().mean() for logits in self.logits)
                yield {"uniform_loss": self.meta_optimiser.descend(loss + drift)}
            yield {"loss": self.optimiser.descend(self.training_loss()) / len(self.observed[0])}

    def scorer(self) -> FactorScorer:
        users, items = with_biases(*self.factors)
        return FactorScorer(
            as_array(users * self.warm[0][:, None]), centred(as_array(items), self.warm[1].cpu().numpy())
        )
