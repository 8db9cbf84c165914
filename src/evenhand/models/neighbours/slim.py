"""SLIM with feature selection: a sparse regression of each item on those most like it."""

from typing import ClassVar

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from evenhand.arrays import Doubles, Floats
from evenhand.coordinate_search import Steps, along, by_factor
from evenhand.kernels.decorators import summing_kernel
from evenhand.kernels.threads import in_parallel, spans
from evenhand.models.neighbours.products import Rows, nearest, rows_of, scaled
from evenhand.models.neighbours.scorer import NeighbourTrainer

_ITEMS_IN_A_TASK = 256
_ABOVE_CHANCE = 4
"""Two neighbours of one item occur together so many times as often as two items at random."""


class SLIM(NeighbourTrainer):
    """The paper's fsSLIM: an item's weights are ≥ 0, and minimise ½ |errors|² + ½ l2 |weights|² + l1 Σ weights.

    Only its nearest `neighbours` by cosine may have one. With `user_power=0` every user counts alike, as in the paper.
    """

    name = "slim"
    purpose = "A sparse linear regression of each item on its neighbours."
    source = "Ning and Karypis, ICDM 2011"
    open_settings: ClassVar[dict[str, tuple[float, Steps]]] = {
        "l2": (50, by_factor(3, 3)),
        "user_power": (0.5, along((0, 0.5, 1))),
    }

    l1: float = Field(0.1, ge=0, description="Weight of the sum of the weights.")
    l2: float | None = Field(None, ge=0, description="Weight of their squares.")
    user_power: float | None = Field(None, ge=0, le=2, description="A user's errors count by their activity ^ −this.")
    neighbours: int = Field(100, ge=1, le=10_000, description="The items that each item is regressed on.")
    exact: bool = Field(
        True, description="If false, only neighbours' co-occurrences are counted, and the rest estimated."
    )
    iterations: int = Field(10, ge=1, le=10_000, description="Passes of coordinate descent.")

    def weights(self, interactions: csr_array) -> csr_array:
        assert self.user_power is not None and self.l2 is not None  # noqa: PT018
        weighted = scaled(interactions, self.user_power / 2, 0)
        weighted.data /= np.sqrt(np.mean(weighted.data**2))  # So that the penalties mean the same for any power.
        squares, by_item = weighted.power(2).sum(axis=0, dtype=np.float64), weighted.T.tocsr()
        unit = csr_array(weighted.multiply(np.maximum(squares, 1e-30) ** -0.5), dtype=np.float32)
        near = nearest(by_item, unit, self.neighbours)
        columns, features, penalties = rows_of(by_item), rows_of(near), (self.l1, self.l2)

        known = None if self.exact else _known_products(weighted, near, squares)

        def regress(items: slice) -> None:
            if known is None:
                _regress(
                    columns, squares, features, items.start, items.stop, weighted.shape[0], *penalties, self.iterations
                )
            else:
                _regress_on_products(known, squares, features, items.start, items.stop, *penalties, self.iterations)

        in_parallel(regress, spans(len(squares), _ITEMS_IN_A_TASK), "Fitting SLIM")
        near.eliminate_zeros()
        return near.T.tocsr()


def _known_products(weighted: csr_array, near: csr_array, squares: Doubles) -> tuple[Floats, Floats, Floats]:
    """Those of neighbours' columns; and each item's factor of an estimated product, and its least known cosine."""
    products, totals = near.data * np.sqrt(squares)[near.indices], weighted.sum(axis=1) @ weighted
    least, sizes = np.zeros(len(squares)), np.diff(near.indptr)
    least[sizes > 0] = np.minimum.reduceat(near.data, near.indptr[:-1][sizes > 0]) / np.sqrt(squares[sizes > 0])
    least[sizes < sizes.max()] = 0  # Such an item has no other products.
    factors = totals * np.sqrt(_ABOVE_CHANCE / totals.sum())
    return products.astype(np.float32), factors.astype(np.float32), least.astype(np.float32)


@summing_kernel
def _regress(
    columns: Rows, squares: Doubles, near: Rows, first: int, end: int, n_users: int, l1: float, l2: float, passes: int
) -> None:
    """Put the weights in place of the values of `near`."""
    (bounds, users, values), residuals = columns, np.zeros(n_users, np.float32)
    for item in range(first, end):
        others, weights = near[1][near[0][item] : near[0][item + 1]], near[2][near[0][item] : near[0][item + 1]]
        order = np.argsort(-weights, kind="mergesort")
        weights[:] = 0
        _add(residuals, columns, item, np.float32(1))
        for _ in range(passes):
            for place in order:
                other, fit = others[place], np.float32(0)
                for entry in range(np.uint64(bounds[other]), np.uint64(bounds[other + 1])):
                    fit += values[entry] * residuals[np.uint32(users[entry])]
                weight = np.float32(max(fit + squares[other] * weights[place] - l1, 0) / (squares[other] + l2))
                if weight != weights[place]:
                    _add(residuals, columns, other, weights[place] - weight)
                    weights[place] = weight
        for place in range(-1, len(others)):
            other = item if place < 0 else others[place]
            for entry in range(bounds[other], bounds[other + 1]):
                residuals[users[entry]] = 0


@summing_kernel
def _regress_on_products(
    known: tuple[Floats, Floats, Floats],
    squares: Doubles,
    near: Rows,
    first: int,
    end: int,
    l1: float,
    l2: float,
    passes: int,
) -> None:
    """`_regress` from `_known_products`. Its time does not grow with the users."""
    (bounds, items, values), (products, totals, least_cosines) = near, known
    most = np.diff(bounds[first : end + 1]).max()
    places, gram = np.full(len(squares), most, np.uint32), np.empty((most + 1, most + 1), np.float32)
    for item in range(first, end):
        others, weights = items[bounds[item] : bounds[item + 1]], values[bounds[item] : bounds[item + 1]]
        order, fits = np.argsort(-weights, kind="mergesort"), products[bounds[item] : bounds[item + 1]].copy()
        own_totals, least, lengths = totals[others], least_cosines[others], np.sqrt(squares[others]).astype(np.float32)
        for place, other in enumerate(others):
            places[other], weights[place], row = place, 0, gram[place]
            for partner in range(len(others)):
                most_possible = min(least[place], least[partner]) * lengths[place] * lengths[partner]
                row[partner] = min(own_totals[place] * own_totals[partner], most_possible)
            row[place] = 0
        for place, other in enumerate(others):
            for entry in range(np.uint64(bounds[other]), np.uint64(bounds[other + 1])):
                partner = places[np.uint32(items[entry])]  # A spare row and column take the rest, and save a branch.
                gram[place, partner] = gram[partner, place] = products[entry]
        for _ in range(passes):
            for place in order:
                weight = np.float32(max(fits[place] - l1, 0) / (squares[others[place]] + l2))
                change, row = weight - weights[place], gram[place]
                if change != 0:
                    weights[place] = weight
                    for partner in range(len(fits)):
                        fits[partner] -= change * row[partner]
        for other in others:
            places[other] = most


@summing_kernel
def _add(residuals: Floats, columns: Rows, item: int, amount: np.float32) -> None:
    for entry in range(np.uint64(columns[0][item]), np.uint64(columns[0][item + 1])):
        residuals[np.uint32(columns[1][entry])] += amount * columns[2][entry]
