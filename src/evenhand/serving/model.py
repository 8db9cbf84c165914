"""A fitted model, as its users call it."""

import logging
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from evenhand.errors import InputError
from evenhand.io import storage
from evenhand.io.sources import Source
from evenhand.serving.export import export
from evenhand.serving.pipeline import FittedRepair, Pipeline
from evenhand.serving.query import Query
from evenhand.serving.recommender import Recommender
from evenhand.serving.stages import Replacement

type Items = Collection[int] | Collection[str]


@storage.stored("model")
@dataclass(frozen=True, eq=False, repr=False)
class Model(Pipeline):
    """A trained or imported recommender, with its repairs. A method's `fit`, `import_model` and `load` give one.

    `repair` tells of its last repair, and `history` of its training.

    Example:
        >>> fair = eh.Balance(strength=0.2).fit(model)
        >>> fair.methods, fair.repair.strength
        (['als', 'balance'], 0.2)
    """

    def __repr__(self) -> str:
        users, items = self.data.shape
        return f"<evenhand model: {' + '.join(self.methods)}, {users:,} users, {items:,} items>"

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
        """Give each user's top k. Safe from many threads.

        A list holds nothing that its user rated low or returned and, without repeats, nothing that they have had.
        A user of whom nothing is known gets what is selling now, repaired.

        Args:
            users: An id, several, or a table with a user column. None is everyone, or everyone in `history`.
            k: The length of a list.
            exclude: More pairs to leave out.
            pool: The only items to rank.
            candidates: The only pairs to rank.
            history: The interactions of users whom the model was not trained on. For one user, this, `exclude` and
                `candidates` can be plain lists of items.
            repeats: Whether items that a user has had may be listed. By default as when the model was trained.

        Returns:
            A table of `user, item, rank, score`, with a column `fallback` where nothing is known of some user.

        Example:
            >>> model.recommend("someone new", k=3, history=split.train["item"][:2].to_list())["rank"].to_list()
            [1, 2, 3]
        """
        model = self if repeats is None or repeats == self.data.rule.repeats else self._with_opposite_repeats
        return model._recommender.answer(Query.read(model.data, users, k, exclude, pool, candidates, history))

    def rerank(
        self, scores: Source, k: int = 10, *, exclude: Source | Sequence[Source] | Items | None = None
    ) -> pl.DataFrame:
        """Apply the repair to the scores of your own ranker.

        Args:
            scores: A table of `user, item, score`. Scores on another scale than the fit's keep their order, and are
                brought to it.
            k: The length of a list.
            exclude: More pairs to leave out.

        Returns:
            Each user's top k, as `recommend` gives it.

        Example:
            >>> candidates = model.recommend(split.train["user"][0], k=50)
            >>> len(eh.Balance(strength=0.2).fit(model).rerank(candidates, k=5))
            5
        """
        return self._recommender.answer(Query.of_scores(self.data, scores, k, exclude))

    def export(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write the factors with the repair folded in, and the scales and prices for another ranker.

        Args:
            folder: Where to write them.

        Returns:
            The paths of the files.

        Example:
            >>> [path.name for path in model.export("vectors")][:2]
            ['user_factors.parquet', 'item_factors.parquet']
        """
        return export(self, folder)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, atomically, as one file that `load` reads.

        Args:
            path: The file.

        Example:
            >>> model.save("model")
        """
        storage.save(self, path, self.methods)

    @cached_property
    def _recommender(self) -> Recommender:
        return Recommender(self)

    @cached_property
    def _with_opposite_repeats(self) -> Model:
        if self.repairs:
            logging.getLogger("evenhand").warning(
                f"The repair was fitted {'with' if self.data.rule.repeats else 'without'} repeats, so its budget does "
                "not cover these lists. Train and repair the model the way that it is served."
            )
        return replace(self, data=replace(self.data, rule=replace(self.data.rule, repeats=not self.data.rule.repeats)))


def load(path: str | os.PathLike[str]) -> Model:
    """Open a stored model. No code in the file is ever run.

    Args:
        path: A file that `Model.save` or the command line wrote.

    Returns:
        The model.

    Example:
        >>> model.save("model")
        >>> eh.load("model").methods
        ['als']
    """
    model = storage.load(path)
    if not isinstance(model, Model):
        raise InputError(f"{path} is not an evenhand model.")
    return model


storage.migration("repair", from_format=1)(dict)


@storage.migration("model", from_format=1)
def _flattened(*, data: Any, scorer: Any, recipe: Any, state: Any, history: Any, policy: Any, repair: Any) -> Any:
    """In format 1, a repaired model held the model that it was made from."""
    if repair is None:
        return {"data": data, "scorers": (scorer,), "trainer": recipe, "trainer_state": state, "history": history}
    base: Model = repair.pop("base")
    stage = None if scorer is base.scorer else state or Replacement(base.scorer, scorer, data.train)
    return vars(replace(base, data=data).followed_by(FittedRepair(recipe, stage, policy, **repair), scorer))
