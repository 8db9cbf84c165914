"""Reproduce collaborative scores from factors and content, with the factors often withheld."""

from evenhand.models.neural.cold_start.trainer import Learned, TrainingSet
from evenhand.models.neural.dropoutnet.settings import DropoutNetSettings
from evenhand.models.neural.training import torch_session


class DropoutNet(DropoutNetSettings):
    """Two towers learn the factors' own dot product, never the labels, on each user's top items and on random ones.

    An item's tower reads its factors beside its content. In training the factors are often zeroed, as a new item's are.
    """

    name = "dropoutnet"
    purpose = "New items by a network that learns to do without their collaborative factors."
    source = "Volkovs, Yu and Poutanen, NeurIPS 2017"

    def mapped(self, examples: TrainingSet) -> Learned:
        with torch_session(self) as device:
            from evenhand.models.neural.dropoutnet.network import DropoutNetNetwork

            return DropoutNetNetwork(self, examples).learned(device)
