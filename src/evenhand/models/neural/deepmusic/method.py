"""Predict a new item's collaborative factors from its content."""

from typing import Any

from evenhand.coordinate_search import by_factor, coordinate_search
from evenhand.models.content.ridge import ridge
from evenhand.models.neural.cold_start.layers import Layer
from evenhand.models.neural.cold_start.trainer import Learned, TrainingSet
from evenhand.models.neural.deepmusic.mapping import DeepMusicMapping
from evenhand.models.neural.deepmusic.settings import DeepMusicSettings
from evenhand.models.neural.training import torch_session

_FIRST_PENALTY = 0.5


class DeepMusic(DeepMusicSettings):
    """A network regresses the warm items' factors on their content. Users and warm items keep their own factors."""

    name = "deepmusic"
    purpose = "New items by predicting their factors from content; with hidden=0, without PyTorch."
    source = "van den Oord, Dieleman and Schrauwen, NeurIPS 2013"

    def mapped(self, examples: TrainingSet) -> Learned:
        if not self.hidden:
            return self._linear(examples)
        with torch_session(self) as device:
            from evenhand.models.neural.deepmusic.network import DeepMusicNetwork

            return DeepMusicNetwork(self, examples).learned(device)

    def _linear(self, examples: TrainingSet) -> Learned:
        content, factors = examples.content[examples.warm], examples.factors.item_factors[examples.warm]
        weights = self.item_weights(examples)[examples.warm]
        history: list[dict[str, Any]] = []

        tried: dict[float, tuple[float, DeepMusicMapping]] = {}

        def mapping(penalty: float) -> DeepMusicMapping:
            return DeepMusicMapping((Layer(*ridge(content, factors, weights, penalty)),))

        def improves(settings: dict[str, Any]) -> bool:
            trial, best = mapping(settings["penalty"]), max((ndcg for ndcg, _ in tried.values()), default=-1)
            history.append(settings | dict(examples.validate(trial)))
            tried[settings["penalty"]] = history[-1]["ndcg"], trial
            return bool(history[-1]["ndcg"] > best)

        chosen = {"penalty": _FIRST_PENALTY if self.penalty is None else self.penalty}
        if self.penalty is not None or examples.valid is None:
            return Learned(mapping(chosen["penalty"]), chosen, history)
        improves(chosen)
        chosen = coordinate_search(chosen, {"penalty": by_factor(3, 5)}, improves)
        return Learned(tried[chosen["penalty"]][1], chosen, history)
