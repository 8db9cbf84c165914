"""What the warm neural models share: their common settings, and the way from a network to a model."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, ClassVar, Protocol

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Floats, Mask
from evenhand.data.dataset import Dataset
from evenhand.evaluation.evaluator import Evaluator
from evenhand.models.neural.training import NeuralSettings, torch_session, train_epochs
from evenhand.models.neural.training.loop import Losses
from evenhand.models.neural.training.settings import MinSteps
from evenhand.models.trainer import Trainer
from evenhand.ranking.scorers import Scorer
from evenhand.serving.model import Model

if TYPE_CHECKING:
    import torch


type Device = torch.device
type Validator = Callable[[Scorer], Mapping[str, float | None]]


class Network(Protocol):
    def epoch(self) -> Iterable[Losses]:
        """Take the steps of one epoch."""

    def scorer(self) -> Scorer:
        """A NumPy copy of the network as it is now."""


class NetworkTrainer(NeuralSettings, Trainer):
    most_graded: ClassVar[int] = 20_000
    """Validation ranks for a fixed sample of at most this many users."""

    min_steps: MinSteps = 10

    @abstractmethod
    def network(self, data: Dataset, device: Device) -> Network:
        """Import the network's module here, so that nothing else needs PyTorch."""

    def warm_up(self) -> int:
        """Validation does not choose among this many first epochs."""
        return 0

    def validator(self, data: Dataset, valid: csr_array) -> tuple[Validator, str]:
        """What to measure on validation data, and the name of the measure that chooses the epoch."""
        evaluator = Evaluator.of(data, valid)
        return lambda scorer: {"ndcg": evaluator.ndcg(scorer, self.most_graded)}, "ndcg"

    def learn(self, data: Dataset, valid: csr_array | None) -> Model:
        validate, maximise = (None, "") if valid is None else self.validator(data, valid)
        with torch_session(self) as device:
            network = self.network(data, device)
            kept = train_epochs(
                self, network.epoch, network.scorer, validate, maximise=maximise, warm_up=self.warm_up()
            )
        return self.with_settings(epochs=kept.epoch).model(data, kept.best, history=kept.history)


def centred(items: Floats, warm: Mask) -> Floats:
    """Item vectors less their mean. No list changes, and a new item's score of 0 is then average, never the best."""
    return np.where(warm[:, None], items - items[warm].mean(axis=0), np.float32(0))
