"""A user's own model, as one more input of `blend`."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from evenhand.data.dataset import Dataset
from evenhand.data.pairs import pair_matrix, positions, row_codes
from evenhand.data.update import DatasetUpdate
from evenhand.errors import InputError
from evenhand.io.storage import stored
from evenhand.ranking.engine import Request, top_k
from evenhand.serving.model import Model

_DEPTH = 50


@stored("blend-other-model")
@dataclass(frozen=True, eq=False)
class OtherModel:
    ranks: csr_array
    """For each user's best items: 1 for the first, and less by the log of the rank, down to 0 just past the last."""

    @classmethod
    def of(cls, model: Model, data: Dataset, valid: csr_array | None) -> Self:
        """In the codes of `data`. Ranks suit any kind of score."""
        theirs = model.data
        data.users.require_overlap(theirs.users.labels, "the base model", "the training data")
        data.items.require_overlap(theirs.items.labels, "the base model", "the training data")
        users, items = data.users.codes(theirs.users.labels), data.items.codes(theirs.items.labels)
        trained = pair_matrix(users[row_codes(theirs.train)], items[theirs.train.indices], data.shape)
        if valid is not None and (
            leaked := (positions(trained - trained.multiply(data.train), row_codes(valid), valid.indices) >= 0).sum()
        ):
            raise InputError(
                f"The base model was trained on {leaked:,} of the validation pairs. Give pairs that it has not seen."
            )
        best = top_k(model.unrepaired.scorer, Request.everyone(theirs.blocked, _DEPTH)).items
        rows, places = np.nonzero(best >= 0)
        return cls(
            pair_matrix(users[rows], items[best[rows, places]], data.shape, 1 - np.log1p(places) / np.log1p(_DEPTH))
        )

    def moved(self, update: DatasetUpdate) -> Self:
        return type(self)(update.carry_pairs(self.ranks))
