"""One split, ready for any model and repair: train on one part, choose on the second, grade on the third."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from evenhand.arrays import Codes
from evenhand.auditing.audit import audit
from evenhand.auditing.result import Audit
from evenhand.data.dataset import Dataset
from evenhand.data.sources import Source
from evenhand.data.splits import By, Split, split, split_folder
from evenhand.data.tables import columns_meant, read_side_table
from evenhand.errors import InputError
from evenhand.models.model import Model
from evenhand.ranking.engine import check_k
from evenhand.repairs.scene import Scene


@dataclass(frozen=True, eq=False)
class Protocol:
    split: Split
    users: pl.DataFrame | None = None
    items: pl.DataFrame | None = None
    user_group: str | None = None
    item_group: str | None = None
    content: Sequence[str] | None = None
    k: int = 10
    mdg_depth: int = 10

    @classmethod
    def read(
        cls,
        interactions: Source | Split,
        *,
        by: By = "random",
        min_rating: float | None = None,
        seed: int = 0,
        users: Source | None = None,
        items: Source | None = None,
        user_group: str | None = None,
        item_group: str | None = None,
        content: Sequence[str] | None = None,
        k: int = 10,
        mdg_depth: int | None = None,
    ) -> Self:
        """From a log, which is split, or from a `Split` or its folder."""
        mdg_depth = k if mdg_depth is None else mdg_depth
        check_k(k)
        check_k(mdg_depth)
        folder = split_folder(interactions)
        if min_rating is not None and is_split(interactions):
            raise InputError("--min-rating applies when a log is split. Give it to `evenhand split`.")
        if isinstance(interactions, Split):
            parts = interactions
        else:
            parts = Split.read(folder) if folder else split(interactions, by, min_rating=min_rating, seed=seed)
        if parts.test.is_empty():
            raise InputError("The split has no test rows, so there is nothing to audit.")
        user_table = None if users is None else read_side_table(users, "user")
        item_table = None if items is None else read_side_table(items, "item")
        return cls(parts, user_table, item_table, user_group, item_group, content, k, mdg_depth)

    @cached_property
    def pool(self) -> pl.DataFrame | None:
        """The test items, where all of them are new: the lists then rank those alone."""
        tested = self.split.test.select("item").unique().sort("item")
        as_text = pl.col("item").cast(pl.String)
        trained = self.split.train.select(pl.col("item").unique()).select(as_text)
        return tested if tested.select(as_text).join(trained, on="item", how="semi").is_empty() else None

    def dataset(self, train: pl.DataFrame | None = None) -> Dataset:
        """What a model learns from: the training part unless another is given. It knows the ids of a pool."""
        pool = self.pool
        return Dataset.read(
            self.split.train if train is None else train,
            users=self.users,
            items=self.items,
            user_group=self.user_group,
            item_group=self.item_group,
            content=self.content,
            more_items=[] if pool is None else [self.split.valid["item"], pool["item"]],
        )

    def adopt(self, model: Model) -> Model:
        """A model from elsewhere, with this protocol's groups. Refused where it was trained on the test data."""
        if leaked := model.data.known_pairs(self.split.test, "the test data").multiply(model.data.train).nnz:
            raise InputError(
                f"The model was trained on {leaked:,} of the test pairs. Give the split it was trained on."
            )
        tables = {"users": self.users, "items": self.items}
        data = model.data.described(**tables, user_group=self.user_group, item_group=self.item_group)
        return replace(model, data=data.anonymous())

    def grouped_like(self, model: Model) -> Self:
        """With the groups of an adopted model, which may have brought its own, so that audit and repair agree."""
        data = model.data
        users = _with_group(self.users, data.user_table, data.users.labels.alias("user"), data.user_group)
        items = _with_group(self.items, data.item_table, data.items.labels.alias("item"), data.item_group)
        return replace(self, users=users, items=items, user_group=data.user_group, item_group=data.item_group)

    def validation(self, data: Dataset) -> csr_array | None:
        return None if self.split.valid.is_empty() else data.validation(self.split.valid)

    def scene(self, model: Model) -> Scene:
        pool = self.pool
        return Scene(model, self.k, self.mdg_depth, None if pool is None else model.data.pool(pool))

    def shipping_scene(self, model: Model) -> Scene:
        """For a model of all the interactions. Its pool, if the study had one, is the items that are new today."""
        new: Codes = np.flatnonzero(model.data.item_counts == 0).astype(np.int32)
        return Scene(model, self.k, self.mdg_depth, None if self.pool is None else new, refit=True)

    def lists(self, model: Model) -> pl.DataFrame:
        """Everyone's, without their training and validation items."""
        depth, parts = max(self.k, self.mdg_depth), self.split
        return model.recommend(k=depth, exclude=[parts.train, parts.valid], pool=self.pool)

    def audit(self, lists: pl.DataFrame, *, references: bool = True) -> Audit:
        """On the test data."""
        return audit(
            lists,
            train=self.split.train,
            exclude=self.split.valid,
            test=self.split.test,
            pool=self.pool,
            k=self.k,
            mdg_depth=self.mdg_depth,
            users=self.users,
            items=self.items,
            user_group=self.user_group,
            item_group=self.item_group,
            references=references,
        )


def _with_group(
    given: pl.DataFrame | None, stored: pl.DataFrame | None, ids: pl.Series, group: str | None
) -> pl.DataFrame | None:
    """The given table where it has the group's column, else the model's own, which holds the given columns too."""
    if group is None or stored is None or (given is not None and columns_meant(given, group)):
        return given
    return stored.select(ids, pl.all())


def is_split(interactions: Source | Split) -> bool:
    return isinstance(interactions, Split) or split_folder(interactions) is not None


def require_split(interactions: Source | Split, *models: object) -> None:
    """Refuse a log where any of the models is already fitted."""
    if any(isinstance(model, Model) for model in models) and not is_split(interactions):
        raise InputError("A fitted model needs the split that it was trained on: give that folder in place of the log.")
