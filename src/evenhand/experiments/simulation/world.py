"""The world of a simulation: what users want, which of it is known at the start, and when each item arrives."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from pydantic import Field
from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes, Mask
from evenhand.data.dataset import Dataset
from evenhand.data.groups import whole_share
from evenhand.data.pairs import keep_pairs, pair_matrix, positions, row_codes
from evenhand.data.synthetic import Marketplace
from evenhand.errors import InputError
from evenhand.method import Method

VALID_SHARE = 0.1
"""Of the wants that are still open, drawn anew each round. They choose settings and strengths, and nothing else."""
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
    trial_items: Mask
    """A cohort that never goes on sale. Its wants are the shelf's validation data."""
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
        if not history.nnz:
            raise InputError(f"Of {truth.nnz:,} interactions none is left to start from. Raise `history`.")
        return cls(data, arrival, history, arrival == NEVER, conditions, seed)

    def still_wanted(self, seen: csr_array) -> csr_array:
        truth = self.data.train
        return keep_pairs(truth, positions(seen, row_codes(truth), truth.indices) < 0)

    def validation(self, seen: csr_array, round_: int) -> csr_array:
        wants = self.still_wanted(seen)
        return keep_pairs(wants, np.random.default_rng([self.seed, round_, 2]).random(wants.nnz) < VALID_SHARE)

    @property
    def trial_wants(self) -> csr_array:
        return keep_pairs(self.data.train, self.trial_items[self.data.train.indices])

    @property
    def users_table(self) -> pl.DataFrame:
        """A policy knows users and items by their codes here."""
        return _with_codes(self.data.user_table, "user", len(self.data.users))

    def items_table(self, known: Mask) -> pl.DataFrame:
        return _with_codes(self.data.item_table, "item", len(known)).filter(known)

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


def as_table(pairs: csr_array) -> pl.DataFrame:
    return pl.DataFrame({"user": row_codes(pairs), "item": pairs.indices}).cast(pl.Int64)


def _with_codes(table: pl.DataFrame | None, side: str, size: int) -> pl.DataFrame:
    return pl.DataFrame([pl.Series(side, np.arange(size)), *(() if table is None else table)])


def with_wishes(data: Dataset, market: Marketplace, seed: int) -> Dataset:
    """The marketplace's data with, as its pairs, a new and larger draw from its users' hidden preferences."""
    users = np.repeat(np.arange(len(data.users)), _CHOICES_PER_INTERACTION * data.user_counts)
    items = market.choices(users, np.random.default_rng([seed, 0, 1]))
    return data.with_pairs(pair_matrix(users, items, data.shape))
