"""What a trained DeepMusic model keeps, as NumPy arrays."""

from dataclasses import dataclass

from scipy.sparse import csr_array

from evenhand.arrays import Floats, Mask
from evenhand.io.storage import stored
from evenhand.models.neural.cold_start.layers import Layer, Mapping, through


@stored("deepmusic")
@dataclass(frozen=True, eq=False)
class DeepMusicMapping(Mapping):
    layers: tuple[Layer, ...]

    def users(self, factors: Floats) -> Floats:
        return factors

    def items(self, factors: Floats, content: csr_array, warm: Mask) -> Floats:
        vectors = factors.copy()
        vectors[~warm] = through(self.layers, content[~warm])
        return vectors
