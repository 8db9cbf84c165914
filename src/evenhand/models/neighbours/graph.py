"""Two models whose weights are paths from an item through a user to another item."""

from typing import ClassVar

from pydantic import Field
from scipy.sparse import csr_array

from evenhand.coordinate_search import Steps, along
from evenhand.data.pairs import with_values
from evenhand.models.neighbours.products import nearest, scaled
from evenhand.models.neighbours.scorer import NeighbourTrainer


class RP3beta(NeighbourTrainer):
    """An item's weight for another is the chance of a random walk between them, over the other's popularity ^ beta."""

    name = "rp3beta"
    purpose = "Random walks on the graph of interactions, with popular items marked down."
    source = "Paudel, Christoffel, Newell and Bernstein, ACM TiiS 2016"
    open_settings: ClassVar[dict[str, tuple[float, Steps]]] = {
        "beta": (0.3, along((0, 0.15, 0.3, 0.45, 0.6, 0.75))),
        "alpha": (0.8, along((0.4, 0.6, 0.8, 1))),
    }

    alpha: float | None = Field(None, ge=0, le=2, description="The power of each step's chance.")
    beta: float | None = Field(None, ge=0, le=2, description="The power of popularity.")
    neighbours: int = Field(100, ge=1, le=10_000, description="The items that each item leads to.")

    def weights(self, interactions: csr_array) -> csr_array:
        assert self.alpha is not None and self.beta is not None  # noqa: PT018
        return nearest(
            scaled(interactions, 0, self.alpha).T.tocsr(), scaled(interactions, self.alpha, self.beta), self.neighbours
        )


class TurboCF(NeighbourTrainer):
    """The paper's linear filter. It keeps every weight; here an item keeps those from its nearest `neighbours`."""

    name = "turbo-cf"
    purpose = "A graph filter on normalised co-occurrences, with no training."
    source = "Park, Shin and Shin, SIGIR 2024"
    open_settings: ClassVar[dict[str, tuple[float, Steps]]] = {
        "alpha": (0.6, along((0.4, 0.5, 0.6, 0.7))),
        "power": (0.7, along((0.5, 0.7, 1, 1.4))),
    }

    alpha: float | None = Field(None, ge=0, le=1, description="The power of users' activity; items' is 1 − alpha.")
    power: float | None = Field(None, gt=0, le=4, description="Of each weight: the paper's s.")
    neighbours: int = Field(200, ge=1, le=10_000, description="The items that each item is scored from.")

    def weights(self, interactions: csr_array) -> csr_array:
        assert self.alpha is not None
        normalised = scaled(interactions, self.alpha, 1 - self.alpha)
        near = nearest(normalised.T.tocsr(), normalised, self.neighbours)
        return with_values(near, near.data**self.power).T.tocsr()
