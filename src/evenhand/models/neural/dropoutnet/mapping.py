"""What a trained DropoutNet model keeps, as NumPy arrays."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Floats, Mask
from evenhand.io.storage import stored
from evenhand.models.neural.cold_start.layers import Mapping, Towers, through


@stored("dropoutnet")
@dataclass(frozen=True, eq=False)
class DropoutNetMapping(Mapping):
    towers: Towers

    def users(self, factors: Floats) -> Floats:
        return self.towers.users(factors)

    def items(self, factors: Floats, content: csr_array, warm: Mask) -> Floats:
        known = np.where(warm[:, None], self.towers.item_scaling(factors), 0)
        return through(self.towers.item, np.hstack([known, self.towers.content(content)]))
