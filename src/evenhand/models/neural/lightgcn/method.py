"""LightGCN: embeddings smoothed over the graph of interactions, trained by BPR's loss."""

from evenhand.data.dataset import Dataset
from evenhand.models.neural.lightgcn.settings import LightGCNSettings
from evenhand.models.neural.training.trainer import Device, Network


class LightGCN(LightGCNSettings):
    """Every step passes over the whole graph, so batches are large: an epoch's cost then grows only with the data."""

    name = "lightgcn"
    purpose = "Graph convolution without weights or activations: the strongest neural baseline."
    source = "He, Deng, Wang, Li, Zhang and Wang, SIGIR 2020"

    def network(self, data: Dataset, device: Device) -> Network:
        from evenhand.models.neural.lightgcn.network import LightGcnNetwork

        return LightGcnNetwork(self, data, device)
