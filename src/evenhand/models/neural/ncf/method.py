"""Neural collaborative filtering: the NeuMF model, a weighted product beside a perceptron."""

from evenhand.data.dataset import Dataset
from evenhand.models.neural.ncf.settings import NCFSettings
from evenhand.models.neural.training.trainer import Device, Network


class NCF(NCFSettings):
    name = "ncf"
    purpose = "A neural network over user and item embeddings, beside their product (NeuMF)."
    source = "He, Liao, Zhang, Nie, Hu and Chua, WWW 2017"
    exportable = False

    def network(self, data: Dataset, device: Device) -> Network:
        from evenhand.models.neural.ncf.network import NcfNetwork

        return NcfNetwork(self, data, device)
