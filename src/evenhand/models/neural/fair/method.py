"""FAiR: pre-trained embeddings pass through filters that learn to hide their groups from discriminators."""

import logging
from dataclasses import replace
from typing import Self

from scipy.sparse import csr_array

from evenhand.arrays import Floats
from evenhand.data.dataset import Dataset
from evenhand.data.splitting.held_out import HeldOut
from evenhand.errors import InputError
from evenhand.io.sources import Source
from evenhand.models.factorization.als import ALS
from evenhand.models.neural.fair.batches import has_ratings
from evenhand.models.neural.fair.inputs import Inputs, vectors_from
from evenhand.models.neural.fair.selection import Selection
from evenhand.models.neural.fair.settings import FAiRSettings
from evenhand.models.neural.training import torch_session, train_epochs
from evenhand.models.trainer import Trainer
from evenhand.ranking.scorers import FactorScorer
from evenhand.serving.model import Model, load

_log = logging.getLogger("evenhand")


class FAiR(FAiRSettings, Trainer):
    """The λs rise from epoch to epoch, trading accuracy for fairness, and validation data chooses where to stop."""

    name = "fair"
    purpose = "Adversarial filters that take popularity bias out of both users' and items' embeddings."
    source = "Liu, Fang and Wu, ACM TOIS 2023"
    export_needs = "predictor=dot"

    def learn(self, data: Dataset, valid: csr_array | None) -> Model:
        if self.user_to_user:
            data = replace(data, rule=replace(data.rule, user_to_user=True))
        with torch_session(self):  # So that a missing PyTorch or device is reported before the pre-training.
            method, vectors = self.suited_to(data).pretrain(data, valid)
        return method.learn_filters(data, valid, vectors)

    def filter(self, model: Model, valid: Source | None = None) -> Model:
        """Train on the embeddings, the training data and the groups of a model that you bring."""
        if not isinstance(model, Model):
            raise InputError(f"FAiR filters a model, not {type(model).__name__}. See evenhand.import_model.")
        data = model.data
        held_out = None if valid is None else HeldOut.read(data, valid).of_known_users
        return self.suited_to(data).learn_filters(data, held_out, vectors_from(model, data, held_out))

    def suited_to(self, data: Dataset) -> Self:
        """Where every rating is the same, what rests on ratings gives way to what works without them."""
        if not data.train.nnz:
            raise InputError("FAiR needs training interactions, and there are none.")
        weight = self.unobserved_weight or FAiRSettings.model_fields["unobserved_weight"].default
        implicit = {"pretraining": "als", "reference": "pooled", "unobserved_weight": weight}
        changes = {name: value for name, value in implicit.items() if getattr(self, name) != value}
        if has_ratings(data) or not changes:
            return self
        listed = ", ".join(f"{name}={value}" for name, value in changes.items())
        _log.warning(f"The training data has no ratings that differ, so FAiR uses {listed}.")
        return self.with_settings(**changes)

    def pretrain(self, data: Dataset, valid: csr_array | None) -> tuple[Self, tuple[Floats, Floats]]:
        """The method with the settings that pre-training chose, and the users' and items' input embeddings."""
        if self.pretrained is not None:
            return self, vectors_from(load(self.pretrained), data, valid)
        if self.pretraining == "ratings":
            with torch_session(self) as device:
                from evenhand.models.neural.fair.rating_factors import rating_factors

                return self, rating_factors(self, data, device)
        als = ALS(factors=self.factors, regularization=self.als_regularization, alpha=self.als_alpha, seed=self.seed)
        model = als.learn(data.with_pairs(data.train), valid)
        als = model.recipe.build()
        method = self.with_settings(factors=als.factors, als_regularization=als.regularization, als_alpha=als.alpha)
        return method, vectors_from(model, data, None)

    def learn_filters(self, data: Dataset, valid: csr_array | None, vectors: tuple[Floats, Floats]) -> Model:
        """`learn` from input embeddings in the codes of `data`."""
        with torch_session(self) as device:
            from evenhand.models.neural.fair.game import Game

            game = Game(self, data, Inputs.of(self, data, *vectors), device)
            selection = None if valid is None else Selection(self, data, valid, FactorScorer(*vectors))
            # Before a third of the ramp the groups are still plain to see, whatever the lists look like.
            warm_up = self.ramp_epochs // 3 if self.selection == "balanced" else 0
            trained = train_epochs(self, game.epoch, game.snapshot, selection, maximise="merit", warm_up=warm_up)
        return self.with_settings(epochs=trained.epoch).model(data, trained.best, history=trained.history)
