"""MACR: take off each score what the item would have scored whoever the user was."""

from typing import TYPE_CHECKING

from scipy.sparse import csr_array

from evenhand.data.dataset import Dataset
from evenhand.data.pairs import row_codes
from evenhand.models.neural.macr.settings import USUAL_REFERENCE, MACRSettings
from evenhand.models.neural.training import torch_session, train_epochs
from evenhand.models.neural.training.flat_sample import flat_evaluator
from evenhand.models.neural.training.trainer import Device
from evenhand.serving.model import Model

if TYPE_CHECKING:
    from evenhand.models.neural.macr.network import MacrNetwork

_REFERENCES = tuple(step / 4 for step in range(13))


class MACR(MACRSettings):
    """The epoch is chosen on the factual model, and then `reference`, which needs no more training."""

    name = "macr"
    purpose = "Counterfactual matrix factorisation that takes off the direct effect of popularity."
    source = "Wei, Feng, Chen, Wu, Yi and He, KDD 2021"

    def network(self, data: Dataset, device: Device) -> MacrNetwork:
        from evenhand.models.neural.macr.network import MacrNetwork

        return MacrNetwork(self, data, device)

    def learn(self, data: Dataset, valid: csr_array | None) -> Model:
        measure = None if valid is None else self.validator(data, valid)[0]
        validate = None if measure is None else lambda branches: measure(branches.scorer(0))
        with torch_session(self) as device:
            network = self.network(data, device)
            kept = train_epochs(self, network.epoch, network.branches, validate)
        branches, history, reference = kept.best, kept.history, self.reference
        unit = abs(float(branches.match.pairs(row_codes(data.train), data.train.indices).mean()))
        if reference is None and valid is not None:
            evaluator = flat_evaluator(data, valid)
            tried = {value: evaluator.ndcg(branches.scorer(value * unit)) for value in _REFERENCES}
            history = history + [{"reference": value, "flat_ndcg": ndcg} for value, ndcg in tried.items()]
            reference = max(tried, key=tried.__getitem__)
        reference = USUAL_REFERENCE if reference is None else reference
        chosen = self.with_settings(epochs=kept.epoch, reference=reference)
        return chosen.model(data, branches.scorer(reference * unit), history=history)
