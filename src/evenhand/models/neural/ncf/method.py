"""Neural collaborative filtering: the NeuMF model, a weighted product beside a perceptron."""

from typing import TYPE_CHECKING, ClassVar

from evenhand.data.dataset import Dataset
from evenhand.models.neural.ncf.settings import NCFSettings
from evenhand.models.neural.training.trainer import Network

if TYPE_CHECKING:
    import torch


class NCF(NCFSettings):
    name: ClassVar[str] = "ncf"
    purpose: ClassVar[str] = "A neural network over user and item embeddings, beside their product (NeuMF)."
    source: ClassVar[str] = "He, Liao, Zhang, Nie, Hu and Chua, WWW 2017"
    exportable: ClassVar[bool] = False

    def network(self, data: Dataset, device: "torch.device") -> Network:
        from evenhand.models.neural.ncf.network import NcfNetwork

        return NcfNetwork(self, data, device)
