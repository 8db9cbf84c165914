"""Pre-trained embeddings as the filters take them."""

import logging
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Codes, Floats, Mask
from evenhand.data.dataset import Dataset
from evenhand.data.groups import Groups
from evenhand.data.ids import Ids
from evenhand.data.pairs import no_pairs, positions, row_codes
from evenhand.errors import InputError
from evenhand.models.neural.fair.settings import FAiRSettings
from evenhand.serving.model import Model

SQUARED_LENGTH = 32.0
"""Inputs are scaled to this mean, so that the noise and the anchors mean the same for any model's vectors."""


@dataclass(frozen=True, eq=False)
class Population:
    """Those who pass through one filter."""

    vectors: Floats
    members: csr_array
    """A row for each group, holding those that a discriminator may be shown."""


@dataclass(frozen=True, eq=False)
class Role:
    """Where the users' or the items' vectors are among the populations'."""

    population: int
    rows: Codes
    columns: slice
    known: Mask
    """False for those of whom pre-training learned nothing."""


@dataclass(frozen=True, eq=False)
class Inputs:
    populations: tuple[Population, ...]
    """The users and the items; or, for user-to-user data, everyone."""
    users: Role
    items: Role

    @classmethod
    def of(cls, settings: FAiRSettings, data: Dataset, users: Floats, items: Floats) -> Self:
        known_users, known_items = _nonzero(users), _nonzero(items)
        if not (known_users.any() and known_items.any()):
            raise InputError(
                "Every pre-trained user vector, or every item vector, is zero: there is nothing to filter."
            )
        users, items, width = _scaled(users), _scaled(items), users.shape[1]
        users[known_users] -= settings.centring * users[known_users].mean(axis=0)
        roles = (
            Role(0, np.arange(len(users), dtype=np.int32), slice(0, width), known_users),
            Role(1, np.arange(len(items), dtype=np.int32), slice(0, width), known_items),
        )
        if not settings.user_to_user:
            sides = (users, data.user_groups, known_users), (items, data.item_groups, known_items)
            return cls(tuple(Population(x, _by_group(groups.members, known)) for x, groups, known in sides), *roles)
        data.users.require_overlap(data.items.labels, "the items of user-to-user data", "its users")
        people = Ids.of(data.users.labels, data.items.labels)
        source = replace(roles[0], rows=people.codes(data.users.labels))
        target = replace(roles[1], population=0, rows=people.codes(data.items.labels), columns=slice(width, None))
        vectors = np.zeros((len(people), 2 * width), np.float32)
        vectors[source.rows, source.columns], vectors[target.rows, target.columns] = users, items
        members = _groups_of_people(data, source.rows, target.rows, len(people))
        return cls((Population(vectors, _by_group(members, _nonzero(vectors))),), source, target)

    def vectors(self, role: Role, filtered: list[Floats] | None = None) -> Floats:
        """A row for each user or item, before or after the filters. One that is not known stays zero."""
        table = self.populations[role.population].vectors if filtered is None else filtered[role.population]
        return table[role.rows, role.columns] * role.known[:, None]


def vectors_from(model: Model, data: Dataset, valid: csr_array | None) -> tuple[Floats, Floats]:
    """Another model's vectors in the codes of `data`; zero for users and items that it does not know."""
    if (embeddings := model.scorer.embeddings) is None or len({side.shape[1] for side in embeddings.vectors}) > 1:
        raise InputError(
            f"FAiR filters embeddings, and this {model.recipe.method} model has none. Give one of factors."
        )
    theirs, codes, vectors = model.data, [], []
    for side, ids, known, table in zip(
        ("user", "item"), (data.users, data.items), (theirs.users, theirs.items), embeddings.vectors, strict=True
    ):
        known.require_overlap(ids.labels, f"the training data's {side}s", "the pre-trained model")
        rows = known.codes(ids.labels)
        if missing := np.count_nonzero(rows < 0):
            logging.getLogger("evenhand").warning(f"The pre-trained model has no vector for {missing:,} {side}s.")
        codes.append(rows)
        vectors.append(table[rows] * (rows >= 0)[:, None])
    held_out = no_pairs(data.shape) if valid is None else valid
    users, items = codes[0][row_codes(held_out)], codes[1][held_out.indices]
    both = (users >= 0) & (items >= 0)
    if leaked := np.count_nonzero(positions(theirs.train, users[both], items[both]) >= 0):
        raise InputError(
            f"The pre-trained model was trained on {leaked:,} of the validation pairs, so they cannot choose an "
            "epoch. Give pairs that were held out from both."
        )
    return vectors[0], vectors[1]


def _nonzero(vectors: Floats) -> Mask:
    return np.asarray(vectors.any(axis=1))


def _scaled(vectors: Floats) -> Floats:
    squares = np.square(vectors, dtype=np.float64).sum(axis=1)
    return np.asarray(vectors * np.sqrt(SQUARED_LENGTH / squares[squares > 0].mean()), np.float32)


def _by_group(members: csr_array, known: Mask) -> csr_array:
    by_group = members.multiply(known[:, None]).T.tocsr()
    by_group.eliminate_zeros()
    return by_group[np.diff(by_group.indptr) > 0]


def _groups_of_people(data: Dataset, sources: Codes, targets: Codes, n_people: int) -> csr_array:
    """By the users' column if one is named, else by interactions at either end."""
    if data.user_group is None:
        counts = np.bincount(sources, data.user_counts, n_people) + np.bincount(targets, data.item_counts, n_people)
        return Groups.by_popularity(counts, "user").members
    members = data.user_groups.members
    return csr_array((members.data, (sources[row_codes(members)], members.indices)), (n_people, members.shape[1]))
