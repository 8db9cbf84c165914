"""Compositional fairness constraints: filters that hide chosen attributes of the users from their vectors."""

import logging

import numpy as np

from evenhand.arrays import Codes
from evenhand.data.dataset import Dataset
from evenhand.data.groups import Groups
from evenhand.errors import InputError
from evenhand.models.neural.cfc.settings import CFCSettings
from evenhand.models.neural.training.trainer import Device, Network


class CFC(CFCSettings):
    """The model keeps only the filtered vectors."""

    name = "cfc"
    purpose = "Adversarial filters that hide the users' group, or other attributes, from their vectors."
    source = "Bose and Hamilton, ICML 2019"

    def network(self, data: Dataset, device: Device) -> Network:
        from evenhand.models.neural.cfc.network import CfcNetwork

        if unknown := [name for name in self.reveal if name not in self.attributes]:
            raise InputError(f"cfc: reveal names {unknown[0]!r}, which is not among its attributes.")
        labels = self._labels(data)
        return CfcNetwork(self, data, self.start(data), labels, device)

    def _labels(self, data: Dataset) -> dict[str, Codes]:
        """Each attribute's values among the users with interactions. One with a single value needs no filter."""
        if self.attributes and data.user_table is None:
            raise InputError("cfc: attributes names columns of the users table: give `users`.")
        groups = {name: Groups.chosen("user", data.user_counts, data.user_table, name) for name in self.attributes}
        labels = {}
        for name, theirs in (groups or {data.user_group or "activity": data.user_groups}).items():
            values = np.where(data.user_counts > 0, theirs.labels, -1)
            if len(np.unique(values[values >= 0])) > 1:
                labels[name] = values
            else:
                logging.getLogger("evenhand").warning(f"cfc: the users do not differ in {name}; nothing to hide.")
        return labels
