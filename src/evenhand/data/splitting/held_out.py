"""Validation data in a model's codes."""

import logging
from dataclasses import dataclass
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np
from scipy.sparse import csr_array

from evenhand.data.dataset import Dataset
from evenhand.data.ids import Ids
from evenhand.data.pairs import pair_sums, positions
from evenhand.errors import InputError
from evenhand.io.readers.logs import LogSource, read_more

_SAID: WeakKeyDictionary[Ids, set[str]] = WeakKeyDictionary()
_BEYOND_CHANCE = 100
"""So many pairs are not all repeats by accident."""


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Positives that the model was not trained on. Those of items that it does not know are left out."""

    pairs: csr_array
    """Of the users that it knows: what each pair is worth where the log says so, and else 1."""
    cold_users: Ids | None = None
    """The users that it does not know, who get its fallback."""
    cold_pairs: csr_array | None = None
    later: bool = False
    """Whether all of it happened after the training data."""
    valued: bool = False

    @classmethod
    def read(cls, data: Dataset, source: LogSource) -> Self:
        """Refuses pairs that the model was trained on, unless they happened again later or repeats are allowed."""
        times = data.events.times
        rows = read_more(source, data.rule, "the validation data", times=times is not None).positives
        users, items = data.users.codes(rows["user"]), data.items.codes(rows["item"])
        later = False
        if times is not None and len(times) and len(rows) and "timestamp" in rows.columns:
            theirs = rows["timestamp"].to_physical().to_numpy()
            later = bool(theirs.min() >= times.max() < theirs.max())
        data.require_spelling(rows, "the validation data")
        if not later:
            data.users.require_overlap(rows["user"], "the validation data", "the model")
        known = (users >= 0) & (items >= 0)
        again = np.zeros(len(rows), np.bool_)
        again[known] = positions(data.train, users[known], items[known]) >= 0
        # With repeats a pair may recur, but a long table in which every one does is the training data.
        may_recur = later or (data.rule.repeats and (len(rows) < _BEYOND_CHANCE or not again.all()))
        if again.any() and not may_recur:
            user, item = rows.select("user", "item").row(int(again.argmax()))
            raise InputError(
                f"The model was trained on {again.sum():,} of the validation pairs (user {user!r} with item "
                f"{item!r}, for one), so they cannot measure its accuracy. Give pairs that were held out."
            )
        usable = (items >= 0) & (data.rule.repeats | ~again)
        if not later and (items < 0).any():
            _say_once(
                data,
                f"Passed over {(items < 0).sum():,} of {len(rows):,} validation rows of unknown items.",
            )
        values = rows["value"].to_numpy() if "value" in rows.columns else None
        items = np.where(usable, items, np.int32(-1))
        pairs, cold = pair_sums(users, items, data.shape, values), rows["user"].filter(usable & (users < 0))
        if cold.is_empty():
            return cls(pairs, later=later, valued=values is not None)
        cold_users = Ids.of(cold)
        cold_pairs = pair_sums(cold_users.codes(rows["user"]), items, (len(cold_users), len(data.items)), values)
        return cls(pairs, cold_users, cold_pairs, later, values is not None)

    @property
    def of_known_users(self) -> csr_array | None:
        """What a trainer chooses its settings on: a one for each pair, or None where there are none."""
        return self.pairs.sign().astype(np.float32) if self.pairs.nnz else None

    def __len__(self) -> int:
        return int(self.pairs.nnz + (0 if self.cold_pairs is None else self.cold_pairs.nnz))


def _say_once(data: Dataset, note: str) -> None:
    """A model and each of its repairs read the same validation data."""
    if note not in (said := _SAID.setdefault(data.users, set())):
        said.add(note)
        logging.getLogger("evenhand").warning(note)
