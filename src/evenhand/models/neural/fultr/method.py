"""FULTR: a ranking policy that gives each item group exposure in proportion to its merit."""

from evenhand.data.dataset import Dataset
from evenhand.models.neural.fultr.settings import FULTRSettings
from evenhand.models.neural.training.trainer import Device, Network


class FULTR(FULTRSettings):
    """A query is a user with some of their items and some unseen ones. Interactions have no positions, so every
    propensity is 1."""

    name = "fultr"
    purpose = "Policy-gradient ranking that ties each item group's exposure to its merit."
    source = "Yadav, Du and Joachims, SIGIR 2021"

    def network(self, data: Dataset, device: Device) -> Network:
        from evenhand.models.neural.fultr.network import FultrNetwork

        return FultrNetwork(self, data, self.start(data), device)
