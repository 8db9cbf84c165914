"""A fitted model: what it knows, how it scores, and how it came to be."""

import logging
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import polars as pl

from evenhand import registry
from evenhand.arrays import Codes, Doubles
from evenhand.data.dataset import Dataset
from evenhand.errors import InputError
from evenhand.io import storage
from evenhand.io.sources import Source
from evenhand.method import Recipe
from evenhand.models.fold_in import fold_in_weights
from evenhand.ranking.engine import Policy, Ranked, Request, check_k, rank
from evenhand.ranking.scorers import Embeddings, Scorer

Items: TypeAlias = Collection[int] | Collection[str]


@storage.stored("trial")
@dataclass(frozen=True)
class Trial:
    """One strength of a repair, measured on validation data."""

    strength: float
    loss: float
    """The share of the unrepaired model's accuracy that is lost."""
    error: float
    """The standard error of `loss`."""
    bound: float
    """The loss plus the safety margin: what is held against the budget."""
    metrics: dict[str, float | None]
    """Of the known users, in the latest window."""
    windows: tuple[float, ...] = ()
    """The loss in each, where there are several."""


class Search(NamedTuple):
    """How a strength was found: those fields of a `RepairRecord` that carry over to a refit."""

    max_loss: float | None = None
    curve: tuple[Trial, ...] = ()
    metric: str = "ndcg"
    covers_light_users: bool = False
    adapts: bool = True


@storage.stored("repair")
@dataclass(frozen=True, eq=False, repr=False)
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
    metric: str = "ndcg"
    """What the budget is a share of: `ndcg` or `hit_value`."""
    covers_light_users: bool = False
    """Whether the lighter half of the users was held to the budget by itself."""
    adapts: bool = False
    """Whether longer lists and other pools get prices of their own. Models of format 1 keep the lists that they had."""

    @property
    def search(self) -> Search:
        return Search(self.max_loss, self.curve, self.metric, self.covers_light_users, self.adapts)

    def __repr__(self) -> str:
        budget = "" if self.max_loss is None else f" for a budget of {self.max_loss:.1%}"
        return f"<evenhand repair at strength {self.strength:.3g}{budget}, k={self.k}>"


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
        exclude: Source | Sequence[Source] | Items | None = None,
        pool: Source | Items | None = None,
        candidates: Source | Items | None = None,
        history: Any = None,
        repeats: bool | None = None,
    ) -> pl.DataFrame:
        """Each user's top k as `user, item, rank, score`. Safe from many threads.

        A list holds nothing that its user rated low or returned and, without repeats, nothing that they have had.
        A user of whom nothing is known gets what is selling now, repaired; the table then has a column `fallback`.

        Args:
            users: An id, several, or a table with a user column. None is everyone, or everyone in `history`.
            k: The length of a list.
            exclude: More pairs to leave out.
            pool: The only items to rank.
            candidates: The only pairs to rank.
            history: The interactions of users whom the model was not trained on. For one user, this, `exclude` and
                `candidates` can be plain lists of items.
            repeats: Whether items that a user has had may be listed. By default as when the model was trained.
        """
        check_k(k)
        if repeats is not None and repeats != self.data.rule.repeats:
            return self._other_way_with_repeats.recommend(
                users, k, exclude=exclude, pool=pool, candidates=candidates, history=history
            )
        lists: pl.DataFrame = self._recommender.recommend(
            users, k, exclude=exclude, pool=pool, candidates=candidates, history=history
        )
        return lists

    def rerank(
        self, scores: Source, k: int = 10, *, exclude: Source | Sequence[Source] | Items | None = None
    ) -> pl.DataFrame:
        """Apply the repair to the `user, item, score` of the caller's own ranker, and give each user's top k.

        Scores on another scale than the fit's keep their order, and are brought to it.
        """
        check_k(k)
        lists: pl.DataFrame = self._recommender.rerank(scores, k, exclude)
        return lists

    def export(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write the factors with the repair folded in, and the table of scale and price for another ranker."""
        written: list[Path] = registry.resolve("evenhand.serving.export:export")(self, folder)
        return written

    def pool_codes(self, pool: Any) -> Codes | None:
        if pool is None:
            return None
        codes = self.data.pool(pool)
        self.require_scores(codes)
        return codes

    def require_scores(self, pool: Codes) -> None:
        """Say so where the model has learned nothing of a pool's items, as their order would be arbitrary."""
        root = self.root
        if not isinstance(root.scorer, Embeddings) or root.recipe.method in ("popular", "trending"):
            return
        blank = np.count_nonzero(~root.scorer.vectors[1][pool].any(axis=1) & (self.data.item_counts[pool] == 0))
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
        return labelled(ranked, self.data)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, atomically, that `evenhand.load` reads."""
        storage.save(self, path, self.methods)

    @cached_property
    def fold_in(self) -> Doubles:
        """The weights that give a user's vector from their history, fitted once."""
        assert isinstance(self.scorer, Embeddings)
        users, items = self.scorer.vectors
        return fold_in_weights(users, self.data.train, items)

    @cached_property
    def _recommender(self) -> Any:
        return registry.resolve("evenhand.serving.recommender:Recommender")(self)

    @cached_property
    def _other_way_with_repeats(self) -> "Model":
        if self.repair is not None:
            logging.getLogger("evenhand").warning(
                f"The repair was fitted {'with' if self.data.rule.repeats else 'without'} repeats, so its budget does "
                "not cover these lists. Train and repair the model the way that it is served."
            )
        return replace(self, data=replace(self.data, rule=replace(self.data.rule, repeats=not self.data.rule.repeats)))

    @property
    def serves_one_user(self) -> bool:
        """Whether a user's list is the same whoever else is in the call."""
        return self.policy is None or bool(registry.method_class(self.recipe.method).serves_one_user)

    def require_independent_lists(self) -> None:
        if not self.serves_one_user:
            raise InputError(
                f"{self.recipe.method} shares the items out among all users at once, so it cannot serve only some. "
                "Recommend for everyone and look the lists up, or use a repair such as balance."
            )


def labelled(ranked: Ranked, data: Dataset) -> pl.DataFrame:
    """`user, item, rank, score`."""
    filled = ranked.items >= 0
    rows, places = np.nonzero(filled)
    return pl.DataFrame(
        [
            data.users.take(ranked.users[rows]).alias("user"),
            data.items.take(ranked.items[filled]).alias("item"),
            pl.Series("rank", (places + 1).astype(np.int32)),
            pl.Series("score", ranked.scores[filled]),
        ]
    )


def load(path: str | os.PathLike[str]) -> Model:
    """Open a stored model. No code in the file is ever run."""
    model = storage.load(path)
    if not isinstance(model, Model):
        raise InputError(f"{path} is not an evenhand model.")
    return model
