"""Debiased personalised ranking: BPR, trained on until a score no longer tells of the item's group."""

from typing import ClassVar, Literal

from evenhand.data.dataset import Dataset
from evenhand.models.neural.dpr.settings import DPRSettings
from evenhand.models.neural.training.trainer import Device, Network


class DPR(DPRSettings):
    source = "Zhu, Wang and Caverlee, SIGIR 2020"

    def network(self, data: Dataset, device: Device) -> Network:
        from evenhand.models.neural.dpr.network import DprNetwork

        return DprNetwork(self, data, self.start(data), device)


class DPRRSP(DPR):
    name = "dpr-rsp"
    purpose = "Adversarial BPR that gives every item group the same chance of being listed."
    aim: ClassVar[Literal["rsp"]] = "rsp"


class DPRREO(DPR):
    name = "dpr-reo"
    purpose = "Adversarial BPR that gives every item group the same chance with users who like it."
    aim: ClassVar[Literal["reo"]] = "reo"
