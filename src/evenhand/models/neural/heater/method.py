"""Turn content into stand-in factors by a mixture of experts, and train on both at random."""

from evenhand.models.neural.cold_start.trainer import Learned, TrainingSet
from evenhand.models.neural.heater.settings import HeaterSettings
from evenhand.models.neural.training import torch_session


class Heater(HeaterSettings):
    """Two towers learn the labels. An item's tower reads either its factors or the experts' version of its content.

    The choice is random in training, and a second loss keeps the two alike. A new item always takes the experts'.
    """

    name = "heater"
    purpose = "New items by randomised training and a mixture of experts on their content."
    source = "Zhu, Sefati, Saadatpanah and Caverlee, SIGIR 2020"

    def mapped(self, examples: TrainingSet) -> Learned:
        with torch_session(self) as device:
            from evenhand.models.neural.heater.network import HeaterNetwork

            return HeaterNetwork(self, examples).learned(device)
