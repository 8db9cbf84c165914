"""What a trained Heater model keeps, as NumPy arrays."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Floats, Mask
from evenhand.io.storage import stored
from evenhand.kernels.threads import spans
from evenhand.models.neural.cold_start.layers import Layer, Mapping, Towers, through

_ITEMS_PER_BLOCK = 4096


@stored("heater")
@dataclass(frozen=True, eq=False)
class HeaterMapping(Mapping):
    towers: Towers
    gate: Layer
    experts: Layer
    """Side by side."""

    def users(self, factors: Floats) -> Floats:
        return self.towers.users(factors)

    def items(self, factors: Floats, content: csr_array, warm: Mask) -> Floats:
        inputs, new = self.towers.item_scaling(factors), np.flatnonzero(~warm)
        for rows in spans(len(new), _ITEMS_PER_BLOCK):
            read = self.towers.content(content[new[rows]])
            gates = self.gate(read)
            inputs[new[rows]] = np.tanh(np.einsum("ie,ief->if", gates, self.experts(read).reshape(*gates.shape, -1)))
        return through(self.towers.item, inputs)
