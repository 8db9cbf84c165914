"""A fitted model: what it knows, how it scores, and how it came to be."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from evenhand import registry, storage
from evenhand.arrays import Codes
from evenhand.data.dataset import Dataset
from evenhand.data.sources import Source
from evenhand.data.tables import read_ids
from evenhand.errors import InputError
from evenhand.method import Recipe
from evenhand.ranking.engine import Policy, Ranked, Request, check_k, rank
from evenhand.ranking.scorers import FactorScorer, Scorer


@storage.stored("trial")
@dataclass(frozen=True)
class Trial:
    """One strength of a repair, measured on validation data."""

    strength: float
    loss: float
    """The share of the base model's NDCG that is lost."""
    error: float
    """The standard error of `loss`."""
    bound: float
    """The loss plus the safety margin: what is held against the budget."""
    metrics: dict[str, float | None]


@storage.stored("repair")
@dataclass(frozen=True, eq=False)
class RepairRecord:
    """How a repaired model came from its base."""

    base: "Model"
    strength: float
    max_loss: float | None
    curve: tuple[Trial, ...]
    """Every strength that was tried, weakest first."""
    k: int
    mdg_depth: int
    pool: Codes | None


@storage.stored("model")
@dataclass(frozen=True, eq=False, repr=False)
class Model:
    data: Dataset
    scorer: Scorer
    recipe: Recipe
    """The last method applied: the repair, where there is one."""
    state: Any = None
    """Whatever that method keeps in order to take later users and items."""
    history: list[dict[str, Any]] = field(default_factory=list)
    """One row for each epoch or setting that training measured."""
    policy: Policy | None = None
    repair: RepairRecord | None = None

    def __post_init__(self) -> None:
        if not self.scorer.shape == self.data.shape == self.data.train.shape:
            raise ValueError(f"A scorer of shape {self.scorer.shape} does not fit data of shape {self.data.shape}.")

    def __repr__(self) -> str:
        users, items = self.data.shape
        return f"<evenhand model: {' + '.join(self.methods)}, {users:,} users, {items:,} items>"

    @property
    def methods(self) -> list[str]:
        """The names of the trainer and of each repair, in order."""
        return [*(self.repair.base.methods if self.repair else []), self.recipe.method]

    @property
    def root(self) -> "Model":
        """The model before any repair."""
        return self.repair.base.root if self.repair else self

    def rank(self, request: Request) -> Ranked:
        """Lists in codes."""
        return rank(self.scorer, self.policy, self.data, request)

    def recommend(
        self,
        users: Any = None,
        k: int = 10,
        *,
        exclude: Source | Sequence[Source] | None = None,
        pool: Source | None = None,
        candidates: Source | None = None,
    ) -> pl.DataFrame:
        """Each user's top k as `user, item, rank, score`, without training items or those in `exclude`.

        `users` is an id, several, or a table with a user column; None is everyone. `pool` holds the only items to
        rank, and `candidates` the only pairs.
        """
        check_k(k)
        data = self.data
        request = Request(
            k,
            self._user_codes(users),
            data.seen(exclude),
            None if pool is None else data.pool(pool),
            None if candidates is None else data.known_pairs(candidates, "the candidates", warn=True),
        )
        if request.pool is not None:
            self.require_scores(request.pool)
        if self.policy is not None and len(request.users) < len(data.users):
            self._require_independent_lists()
        return self.labelled(self.rank(request))

    def require_scores(self, pool: Codes) -> None:
        """Say so where the model has learned nothing of a pool's items, as their order would be arbitrary."""
        root = self.root
        if not isinstance(root.scorer, FactorScorer) or root.recipe.method == "popular":
            return
        blank = np.count_nonzero(~root.scorer.item_factors[pool].any(axis=1) & (self.data.item_counts[pool] == 0))
        if blank and blank == len(pool):
            raise InputError(
                f"This {root.recipe.method} model cannot score the pool: its items have no interactions, and the model "
                "has no content or factors for them. Train a content model, such as content-knn, with --items."
            )
        if blank:
            logging.getLogger("evenhand").warning(
                f"The model knows nothing of {blank:,} of the pool's {len(pool):,} items; their base score is 0."
            )

    def labelled(self, ranked: Ranked) -> pl.DataFrame:
        """Lists in the ids that came in."""
        filled = ranked.items >= 0
        rows, places = np.nonzero(filled)
        return pl.DataFrame(
            {
                "user": self.data.users.take(ranked.users[rows]),
                "item": self.data.items.take(ranked.items[filled]),
                "rank": (places + 1).astype(np.int32),
                "score": ranked.scores[filled],
            }
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, atomically, that `evenhand.load` reads."""
        storage.save(self, path, self.methods)

    def _user_codes(self, users: Any) -> Codes:
        if users is None:
            return np.arange(len(self.data.users), dtype=np.int32)
        ids = read_ids([users] if isinstance(users, str | int | np.integer) else users, "user")
        codes = self.data.users.codes(ids)
        if (codes < 0).any():
            raise InputError(
                f"The model does not know user {ids.filter(codes < 0)[0]!r} ({(codes < 0).sum():,} of the "
                f"{len(ids):,} asked for). Serve them from their history, or add them with `evenhand update`."
            )
        return codes

    def _require_independent_lists(self) -> None:
        if not registry.method_class(self.recipe.method).serves_one_user:
            raise InputError(
                f"{self.recipe.method} shares the items out among all users at once, so it cannot serve only some. "
                "Recommend for everyone and look the lists up, or use a repair such as balance."
            )


def load(path: str | os.PathLike[str]) -> Model:
    """Open a stored model. No code in the file is ever run."""
    model = storage.load(path)
    if not isinstance(model, Model):
        raise InputError(f"{path} is not an evenhand model.")
    return model
