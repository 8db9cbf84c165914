"""Debiased personalised ranking: BPR, trained on until a score no longer tells of the item's group."""

from typing import TYPE_CHECKING, ClassVar, Literal

from evenhand.data.dataset import Dataset
from evenhand.models.neural.dpr.settings import DPRSettings
from evenhand.models.neural.training.trainer import Network

if TYPE_CHECKING:
    import torch


class DPR(DPRSettings):
    source: ClassVar[str] = "Zhu, Wang and Caverlee, SIGIR 2020"

    def network(self, data: Dataset, device: "torch.device") -> Network:
        from evenhand.models.neural.dpr.network import DprNetwork

        return DprNetwork(self, data, self.start(data), device)


class DPRRSP(DPR):
    name: ClassVar[str] = "dpr-rsp"
    purpose: ClassVar[str] = "Adversarial BPR that gives every item group the same chance of being listed."
    aim: ClassVar[Literal["rsp"]] = "rsp"


class DPRREO(DPR):
    name: ClassVar[str] = "dpr-reo"
    purpose: ClassVar[str] = "Adversarial BPR that gives every item group the same chance with users who like it."
    aim: ClassVar[Literal["reo"]] = "reo"
