"""A user's score for an item is the sum of its weights from the items in their history."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Codes, Floats
from evenhand.coordinate_search import Steps, coordinate_search
from evenhand.data.dataset import Dataset
from evenhand.data.pairs import position
from evenhand.evaluation.evaluator import Evaluator
from evenhand.io.storage import stored
from evenhand.kernels.decorators import kernel
from evenhand.models.neighbours.products import Rows, rows_of
from evenhand.models.trainer import Trainer
from evenhand.ranking.scorers import Scorer
from evenhand.serving.model import Model

_LEAST_GAIN = 1.005


@stored("neighbour-scorer")
@dataclass(frozen=True, eq=False)
class NeighbourScorer(Scorer):
    histories: csr_array
    weights: csr_array
    """[item in a history, item that is scored]."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.histories.shape[0], self.weights.shape[1]

    def for_histories(self, histories: csr_array) -> Scorer:
        return replace(self, histories=histories)

    def block(self, users: Codes, items: Codes) -> Floats:
        return _block(*self._rows, users, items)

    def pairs(self, users: Codes, items: Codes) -> Floats:
        return _pairs(*self._rows, users, items)

    @cached_property
    def _rows(self) -> tuple[Rows, Rows]:
        return rows_of(self.histories), rows_of(self.weights)


class NeighbourTrainer(Trainer):
    exportable = False
    open_settings: ClassVar[dict[str, tuple[float, Steps]]]
    """Of each setting that may be left open: its usual value, and the steps from there on validation data."""

    @abstractmethod
    def weights(self, interactions: csr_array) -> csr_array:
        """[item in a history, item that is scored], from a matrix of users and items. No setting is open."""

    def learn(self, data: Dataset, valid: csr_array | None) -> Model:
        searched = {name: way for name, way in self.open_settings.items() if getattr(self, name) is None}
        evaluator, history, best = valid is not None and Evaluator.of(data, valid), [], list[Model]()

        def improves(settings: dict[str, float]) -> bool:
            method = self.with_settings(**settings)
            model = method.model(data, NeighbourScorer(data.train, method.weights(data.train)))
            if evaluator:
                history.append(settings | {"ndcg": evaluator.ndcg(model.scorer)})
            if better := not best or history[-1]["ndcg"] > _LEAST_GAIN * best[0].history[-1]["ndcg"]:
                best[:] = [replace(model, history=history.copy())]
            return better

        improves(usual := {name: value for name, (value, _) in searched.items()})
        if evaluator:
            coordinate_search(usual, {name: steps for name, (_, steps) in searched.items()}, improves)
        return replace(best[0], history=history)


@kernel
def _block(histories: Rows, weights: Rows, users: Codes, items: Codes) -> Floats:
    block, sums = np.empty((len(users), len(items)), np.float32), np.empty(items.max() + 1 - items.min(), np.float32)
    first = items.min()
    for row, user in enumerate(users):
        sums[:] = 0
        for entry in range(histories[0][user], histories[0][user + 1]):
            start, end = weights[0][histories[1][entry]], weights[0][histories[1][entry] + 1]
            for other in range(start + np.searchsorted(weights[1][start:end], first), end):
                if weights[1][other] - first >= len(sums):
                    break
                sums[weights[1][other] - first] += weights[2][other]
        for column, item in enumerate(items):
            block[row, column] = sums[item - first]
    return block


@kernel
def _pairs(histories: Rows, weights: Rows, users: Codes, items: Codes) -> Floats:
    scores = np.zeros(len(users), np.float32)
    for pair, user in enumerate(users):
        for entry in range(histories[0][user], histories[0][user + 1]):
            place = position(weights[0], weights[1], histories[1][entry], items[pair])
            if place >= 0:
                scores[pair] += weights[2][place]
    return scores
