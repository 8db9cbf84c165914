"""What one iteration of Algorithm 1 samples. Its size does not depend on the numbers of users and items."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Array, Doubles, Floats
from evenhand.data.dataset import Dataset
from evenhand.data.pairs import row_codes
from evenhand.models.neural.fair.inputs import Inputs
from evenhand.models.neural.fair.settings import FAiRSettings

_PAIRS_PER_USER = 8


@dataclass(frozen=True, eq=False)
class Batch:
    """Each population's distinct rows are filtered once. The other fields hold places among those rows."""

    rows: list[Array]
    weights: list[Floats]
    """Of those rows, so that a weighted sum over them estimates a mean over the whole population."""
    users: Array
    items: Array
    ratings: Floats
    grid_users: Array
    """Every one of these is scored on every one of `grid_items`."""
    grid_items: Array
    reference: Floats
    """The mean training rating of each of `grid_items`."""
    shown: list[Array]
    """For each population, those shown to its discriminator."""
    labels: list[Array]


def has_ratings(data: Dataset) -> bool:
    return data.ratings is not None and bool(data.ratings.min() < data.ratings.max())


def unit_ratings(data: Dataset) -> Floats:
    """The ratings over the highest one (counted from the lowest, if that is negative); ones for implicit data."""
    if data.ratings is None or not has_ratings(data):
        return np.ones(data.train.nnz, np.float32)
    ratings = data.ratings.astype(np.float64) - min(float(data.ratings.min()), 0)
    return np.asarray(ratings / ratings.max(), np.float32)


class Batches:
    def __init__(self, settings: FAiRSettings, data: Dataset, inputs: Inputs) -> None:
        self._settings, self._inputs, self._rng = settings, inputs, np.random.default_rng(settings.seed)
        self._pairs, self._starts = (row_codes(data.train), data.train.indices), data.train.indptr
        self._n_users = -(-settings.batch_size // _PAIRS_PER_USER)
        self._ratings = unit_ratings(data)
        totals = np.bincount(data.train.indices, self._ratings, len(data.items))
        self._reference = (totals / np.maximum(data.item_counts, 1)).astype(np.float32)
        self._known = np.flatnonzero(inputs.users.known), np.flatnonzero(inputs.items.known)
        self._chances = self._chances_of_being_drawn(data)

    def draw(self) -> Batch:
        settings, inputs, rng = self._settings, self._inputs, self._rng
        pairs = self._draw_pairs()
        grid = rng.choice(self._known[0], settings.scale_users), rng.choice(self._known[1], settings.scale_items)
        shown, labels = zip(*(self._members(population.members) for population in inputs.populations), strict=True)
        sides: list[tuple[Array, Array]] = [(self._pairs[0][pairs], self._pairs[1][pairs]), grid]
        wanted = [
            (role.population, role.rows[codes])
            for ends in sides
            for role, codes in zip((inputs.users, inputs.items), ends, strict=True)
        ] + list(enumerate(shown))
        rows = [np.unique(np.concatenate([part for of, part in wanted if of == n])) for n in range(len(shown))]
        users, items, grid_users, grid_items, *places = (np.searchsorted(rows[of], part) for of, part in wanted)
        ratings, reference = self._ratings[pairs], self._reference[grid[1]]
        inverses = [1 / chances[drawn] for chances, drawn in zip(self._chances, rows, strict=True)]
        weights = [(part / part.sum()).astype(np.float32) for part in inverses]
        return Batch(rows, weights, users, items, ratings, grid_users, grid_items, reference, places, list(labels))

    def _draw_pairs(self) -> Array:
        """Every training pair is equally likely, but they come several to a user, so fewer users need filtering."""
        users = self._pairs[0][self._rng.integers(len(self._ratings), size=self._n_users)]
        users = np.repeat(users, _PAIRS_PER_USER)[: self._settings.batch_size]
        return np.asarray(self._rng.integers(self._starts[users], self._starts[users + 1]))

    def _chances_of_being_drawn(self, data: Dataset) -> list[Doubles]:
        settings, inputs, expected = self._settings, self._inputs, []
        for population in inputs.populations:
            sizes = np.diff(population.members.indptr)
            each = 1 / (sizes * len(sizes)) if settings.balance_groups else np.ones(len(sizes)) / sizes.sum()
            expected.append(settings.group_samples * (each @ population.members))
        for role, counts, in_pairs, in_grid in (
            (inputs.users, data.user_counts, self._n_users, settings.scale_users),
            (inputs.items, data.item_counts, settings.batch_size, settings.scale_items),
        ):
            draws = in_pairs * counts / counts.sum() + in_grid * role.known / role.known.sum()
            expected[role.population][role.rows] += draws
        return [-np.expm1(-draws) for draws in expected]

    def _members(self, members: csr_array) -> tuple[Array, Array]:
        """Rows and their groups. One who is in several groups is drawn as a member of each."""
        size, starts = self._settings.group_samples, members.indptr
        if not members.nnz:
            return np.empty(0, np.int64), np.empty(0, np.int64)
        if self._settings.balance_groups:
            groups = self._rng.integers(members.shape[0], size=size)
            places = self._rng.integers(starts[groups], starts[groups + 1])
        else:
            places = self._rng.integers(members.nnz, size=size)
            groups = np.searchsorted(starts, places, side="right") - 1
        return members.indices[places], groups
