"""Train collaborative factors on the warm items, and then a mapping that lets content stand in for them."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from evenhand.arrays import Codes, Floats, Mask
from evenhand.data.content.features import Content, Encoder, Kinds, blank_rows
from evenhand.data.dataset import Dataset
from evenhand.data.update import DatasetUpdate
from evenhand.evaluation.evaluator import Evaluator
from evenhand.io.storage import stored
from evenhand.models.content.ties import untied
from evenhand.models.factorization.als import ALS
from evenhand.models.neural.cold_start.layers import Mapping
from evenhand.models.neural.training.settings import Epochs, LearningRate, NeuralSettings, Patience
from evenhand.models.trainer import Trainer
from evenhand.ranking.scorers import FactorScorer, dot_product
from evenhand.serving.model import Model

Width = Annotated[int, Field(ge=1, le=4096, description="Width of the hidden layers and of the final vectors.")]
RandomWeight = Annotated[float, Field(gt=0, le=1e4, description="Weight of the random pairs against the chosen ones.")]

_ALS_ITERATIONS = 10
_VALIDATION_K = 20


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """What a mapping learns from, and is applied to."""

    data: Dataset
    content: csr_array
    factors: FactorScorer
    valid: csr_array | None = None

    @cached_property
    def warm(self) -> Mask:
        return self.data.item_counts > 0

    @cached_property
    def warm_items(self) -> Codes:
        return np.flatnonzero(self.warm).astype(np.int32)

    def scorer(self, mapping: Mapping) -> FactorScorer:
        items = mapping.items(self.factors.item_factors, self.content, self.warm)
        items[blank_rows(self.content) & ~self.warm] = items[self.warm].mean(axis=0)
        users = mapping.users(self.factors.user_factors)
        items[~self.warm] = untied(items, self.data.items, users.mean(axis=0))[~self.warm]
        return FactorScorer(users, items)

    def validate(self, mapping: Mapping) -> dict[str, float]:
        return {"ndcg": self._grader.ndcg(self.scorer(mapping))}

    @cached_property
    def _grader(self) -> Evaluator:
        """Where most validation pairs are of new items, those items are ranked among themselves."""
        assert self.valid is not None
        new = self.valid.indices[~self.warm[self.valid.indices]]
        pool = np.unique(new).astype(np.int32) if 2 * len(new) > self.valid.nnz else None
        return Evaluator.of(self.data, self.valid, k=_VALIDATION_K, pool=pool)


class Learned(NamedTuple):
    mapping: Mapping
    chosen: dict[str, Any]
    """The settings that validation data decided."""
    history: list[dict[str, Any]]


@stored("cold-state")
@dataclass(frozen=True, eq=False)
class ColdState:
    content: Content
    collaborative: Model
    mapping: Mapping


class ColdTrainer(NeuralSettings, Trainer):
    most_factors: ClassVar[int] = 200

    epochs: Epochs = 20
    patience: Patience = 5
    batch_size: int = Field(256, ge=2, le=2**20, description="Items in a step.")
    learning_rate: LearningRate = 3e-3
    kinds: Kinds = None
    encoder: Encoder = None
    factors: int | None = Field(None, ge=1, le=2048, description="Of the ALS factors; by default from the data's size.")
    als_regularization: float | None = Field(None, gt=0, description="As `regularization` of als.")
    als_alpha: float | None = Field(None, gt=0, description="As `alpha` of als.")
    content_dropout: float = Field(0.3, ge=0, lt=1, description="Share of an item's terms hidden in a training step.")

    @abstractmethod
    def mapped(self, examples: TrainingSet) -> Learned: ...

    def learn(self, data: Dataset, valid: csr_array | None) -> Model:
        content = Content.fit(data, self.kinds, least_items=2, encoder=self.encoder)
        size = min(np.count_nonzero(data.user_counts), np.count_nonzero(data.item_counts))
        factors = self.factors or int(np.clip(size // 12, 16, self.most_factors))
        als = ALS(factors=factors, alpha=self.als_alpha, iterations=_ALS_ITERATIONS, seed=self.seed)
        # Half the usual penalty, since the mapping from content shrinks the vectors once more.
        regularization = self.als_regularization or als.first_guess(data)["regularization"] / 2
        collaborative = als.with_settings(regularization=regularization).learn(data, None)
        examples = _training_set(content, collaborative, valid)
        mapping, chosen, history = self.mapped(examples)
        state = ColdState(content, collaborative, mapping)
        return self.with_settings(**chosen).model(data, examples.scorer(mapping), state=state, history=history)

    def user_vectors(self, model: Model, history: csr_array) -> Floats:
        state = model.state(ColdState)
        return state.mapping.users(state.collaborative.recipe.build().user_vectors(state.collaborative, history))

    def extend(self, model: Model, update: DatasetUpdate) -> Model:
        """An item is read from its content until it has interactions, and is then folded into the factors."""
        before = model.state(ColdState)
        collaborative = before.collaborative.recipe.build().extend(before.collaborative, update)
        content = before.content.knowing(update.after)
        scorer = _training_set(content, collaborative).scorer(before.mapping)
        state = ColdState(content, collaborative, before.mapping)
        return self.model(update.after, scorer, state=state, history=model.history)


class TwoTowerTrainer(ColdTrainer):
    hidden: Width = 200
    negatives: RandomWeight


def _training_set(content: Content, collaborative: Model, valid: csr_array | None = None) -> TrainingSet:
    return TrainingSet(collaborative.data, content.encode(collaborative.data), dot_product(collaborative.scorer), valid)
