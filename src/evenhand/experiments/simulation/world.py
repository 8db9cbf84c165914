"""The world of a simulation: what users want, which of it is known at the start, and when each item arrives."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
from pydantic import Field
from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes, Mask
from evenhand.data.dataset import Dataset
from evenhand.data.events import Events
from evenhand.data.groups import whole_share
from evenhand.data.ids import Ids
from evenhand.data.pairs import keep_pairs, pair_matrix, positions
from evenhand.data.synthetic import Marketplace
from evenhand.errors import InputError
from evenhand.method import Method

VALID_SHARE = 0.1
"""Of the pairs of the first items. They choose settings and strengths, and are never shown, clicked or trained on."""
NEVER = np.iinfo(np.int32).max
_CHOICES_PER_INTERACTION = 5


class Conditions(Method):
    """Everything about a simulation but its data and its policies."""

    name = "simulate"

    rounds: int = Field(20, ge=1, le=1000, description="Rounds of arrivals, lists, clicks and training.")
    seeds: int = Field(3, ge=1, le=1000, description="Repeats, each in a world of its own, from `seed` up.")
    k: int = Field(10, ge=1, le=1000, description="Slots in the main list.")
    shelf: int = Field(3, ge=0, le=1000, description="Slots for the round's arrivals; 0 puts them in the main list.")
    new_share: float = Field(0.3, ge=0, lt=1, description="The share of the items that arrive during the rounds.")
    history: float = Field(0.2, gt=0, le=0.8, description="The share of the first items' pairs known at the start.")
    position_bias: float = Field(0.5, ge=0, le=10, description="A slot is looked at with chance rank ** -this.")
    repeats: bool = Field(False, description="Whether an item that a user looked at and passed over may come again.")


@dataclass(frozen=True, eq=False)
class World:
    """The same for every policy of one seed."""

    data: Dataset
    """Its `train` holds every pair that is wanted: the truth, which no policy sees."""
    arrival: Codes
    """The round in which each item goes on sale; 0 for the first items."""
    history: csr_array
    valid: csr_array
    trial_items: Mask
    """A cohort that never goes on sale. All its pairs are in `valid`, to choose the shelf's settings."""
    conditions: Conditions
    seed: int

    @classmethod
    def of(cls, data: Dataset, conditions: Conditions, seed: int) -> Self:
        random, (n_items, rounds) = np.random.default_rng([seed, 0, 2]), (len(data.items), conditions.rounds)
        n_new = whole_share(conditions.new_share, n_items)
        n_trial = n_new // rounds if conditions.shelf else 0
        if (conditions.new_share and n_new < rounds) or n_items - n_new - n_trial < 2:
            raise InputError(
                f"{n_items:,} items are too few for {conditions.new_share:.0%} of them to arrive over {rounds} rounds "
                "with some on sale from the start. Change `rounds` or `new_share`."
            )
        order, arrival = random.permutation(n_items), np.zeros(n_items, np.int32)
        arrival[order[:n_new]] = 1 + np.arange(n_new) % rounds
        arrival[order[n_new : n_new + n_trial]] = NEVER
        truth = data.train
        arrives, draws = arrival[truth.indices], random.random(truth.nnz)
        history = keep_pairs(truth, (arrives == 0) & (draws < conditions.history))
        valid = keep_pairs(truth, ((arrives == 0) & (draws >= 1 - VALID_SHARE)) | (arrives == NEVER))
        if not history.nnz:
            raise InputError(f"Of {truth.nnz:,} interactions none is left to start from. Raise `history`.")
        return cls(data, arrival, history, valid, arrival == NEVER, conditions, seed)

    def view(self, log: csr_array, visible: Mask) -> tuple[Dataset, Codes]:
        """What a policy knows: the log, and no item that is yet to come. Also the world's code of each of its items."""
        items, table = np.flatnonzero(visible).astype(np.int32), self.data.item_table
        known = replace(
            self.data,
            items=Ids(pl.Series("item", items)),
            events=Events.of_pairs(log[:, items]),
            item_table=None if table is None else table[items],
        )
        return known, items

    def browse(self, lists: Codes, round_: int, row: int) -> tuple[csr_array, csr_array]:
        """The pairs that users look at in one row of slots, and those that they click.

        The draws depend on the user and the slot alone, so all policies meet the same luck.
        """
        draws = np.random.default_rng([self.seed, round_, row]).random((lists.shape[1], len(lists)), np.float32).T
        chance = np.arange(1.0, lists.shape[1] + 1) ** -self.conditions.position_bias
        users, places = np.nonzero((draws < chance) & (lists >= 0))
        items, shape = lists[users, places], self.data.shape
        wanted = positions(self.data.train, users.astype(np.int32), items) >= 0
        return pair_matrix(users, items, shape), pair_matrix(users[wanted], items[wanted], shape)

    @property
    def audience(self) -> Array:
        """How many users want each item."""
        return self.data.item_counts


def with_wishes(data: Dataset, market: Marketplace, seed: int) -> Dataset:
    """The marketplace's data with, as its pairs, a new and larger draw from its users' hidden preferences."""
    users = np.repeat(np.arange(len(data.users)), _CHOICES_PER_INTERACTION * data.user_counts)
    items = market.choices(users, np.random.default_rng([seed, 0, 1]))
    return data.with_pairs(pair_matrix(users, items, data.shape))
