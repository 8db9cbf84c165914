"""A factor model whose users stay on the cluster."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from pyspark import Broadcast
from pyspark.sql import DataFrame
from pyspark.sql.types import DataType, FloatType, IntegerType, LongType, StringType, StructType

from evenhand.data.pairs import code_pairs, union
from evenhand.data.tables import read_factors, read_side_table
from evenhand.errors import InputError
from evenhand.models.cohort import Cohort, with_users
from evenhand.models.imported import Imported
from evenhand.models.model import Model, labelled
from evenhand.ranking.engine import Request, check_k, top_k
from evenhand.ranking.scorers import FactorScorer, Scorer
from evenhand.serving.steps import steps_of
from evenhand.spark import tables
from evenhand.spark.census import Census, Items
from evenhand.spark.shards import Rows, map_rows, one_table, plain_errors, shards
from evenhand.spark.tables import SparkSource

_log = logging.getLogger("evenhand")


@dataclass(frozen=True, eq=False, repr=False)
class SparkModel:
    item_side: Model
    """The model without its users: the item factors, and what a repair keeps for each item."""
    base_factors: DataFrame
    """`user, factors`, before any repair."""
    train: DataFrame

    def __repr__(self) -> str:
        return (
            f"<evenhand model on Spark: {' + '.join(self.item_side.methods)}, {len(self.item_side.data.items):,} items>"
        )

    def recommend(
        self,
        users: SparkSource | None = None,
        k: int = 10,
        *,
        exclude: SparkSource | Sequence[SparkSource] | None = None,
        pool: Any = None,
        candidates: SparkSource | None = None,
    ) -> DataFrame:
        """`Model.recommend` as a Spark DataFrame, which is computed when it is used."""
        check_k(k)
        sent = self._sent
        items = self.item_side.pool_codes(None if pool is None else tables.on_driver(pool, "the pool"))
        given = {"factors": self.base_factors, "train": self.train}
        if excluded := tables.excluded(exclude):
            given["exclude"] = one_table(self.of_users(frame, "the excluded pairs") for frame in excluded)
        if candidates is not None:
            given["candidates"] = self.of_users(tables.pairs(candidates, "the candidates"), "the candidates")
        if users is not None:
            asked = tables.user_ids(users)
            given = {name: _among(frame, asked) for name, frame in given.items()}

        def lists(rows: Rows) -> pl.DataFrame:
            cohort, scorer = scored(sent.value, rows)
            pairs = {
                name: code_pairs(rows.tables[name], cohort.users, cohort.items)
                for name in ("exclude", "candidates")
                if name in rows.tables
            }
            seen = union(cohort.train, pairs["exclude"]) if "exclude" in pairs else cohort.train
            return labelled(top_k(scorer, Request.everyone(seen, k, items, pairs.get("candidates"))), cohort)

        columns = {"user": self._user_type, "item": self._item_type, "rank": IntegerType(), "score": FloatType()}
        return map_rows(given, lists, _schema(columns))

    def of_users(self, frame: DataFrame, what: str) -> DataFrame:
        """The frame, refused where it has rows and none is of a known user."""
        if _among(frame, self.base_factors).isEmpty() and not frame.isEmpty():
            raise InputError(f"No user id of {what} is in the model. Check that both spell ids the same way.")
        return frame

    @cached_property
    def _sent(self) -> "Broadcast[Model]":
        return self.train.sparkSession.sparkContext.broadcast(self.item_side)

    @property
    def _user_type(self) -> DataType:
        return self.base_factors.schema["user"].dataType

    @property
    def _item_type(self) -> DataType:
        dtype = self.item_side.data.items.labels.dtype
        return StringType() if dtype == pl.String else IntegerType() if dtype == pl.Int32 else LongType()


def scored(item_side: Model, rows: Rows) -> tuple[Cohort, Scorer]:
    """The users of a shard who have factors, and the model's scores for them."""
    root = item_side.root.scorer
    assert isinstance(root, FactorScorer)
    ids, given = rows.factors()
    users, vectors = rows.ordered(ids), np.empty((len(ids), root.item_factors.shape[1]), np.float32)
    if len(ids):
        if given.shape[1] != vectors.shape[1]:
            raise InputError(
                f"The user factors have {given.shape[1]} dimensions and the item factors {vectors.shape[1]}."
            )
        vectors[users.codes(ids)] = given
    cohort = Cohort.of(item_side.data, users, code_pairs(rows.tables["train"], users, item_side.data.items))
    scorer: Scorer = with_users(root, vectors)
    for step in steps_of(item_side):
        scorer = step.for_visitors(scorer, cohort.train)
    return cohort, scorer


def import_model(
    als: Any = None,
    *,
    train: SparkSource,
    user_factors: SparkSource | None = None,
    item_factors: Any = None,
    items: Any = None,
    item_group: str | None = None,
) -> SparkModel:
    """From Spark's own `ALSModel`, or from both sides' factors; and the interactions that it was trained on."""
    if als is not None and user_factors is None and item_factors is None and hasattr(als, "userFactors"):
        user_factors, item_factors = als.userFactors, als.itemFactors
    elif als is not None or user_factors is None or item_factors is None:
        raise InputError("Give either a fitted pyspark.ml ALSModel, or both user_factors and item_factors.")
    factors, pairs = tables.user_factors(user_factors), tables.pairs(train, "the training data")
    item_ids, vectors = read_factors(tables.on_driver(item_factors, "the item factors"), "item")
    item_table = None if items is None else read_side_table(tables.on_driver(items, "the items table"), "item")
    with plain_errors():
        census = Census.taken(shards({"factors": factors, "train": pairs}, ordered=False))
    data = Items.counted(census.items, item_table, item_group, item_ids)
    placed = np.zeros((len(data.items), vectors.shape[1]), np.float32)
    placed[data.items.codes(item_ids)] = vectors
    _check_overlap(census, data, item_ids)
    return SparkModel(Model(data, FactorScorer(placed[:0], placed), Imported().recipe), factors, pairs)


def _check_overlap(census: Census, data: Items, item_ids: pl.Series) -> None:
    users = sum(shard.by_count.total() for shard in census.shards.values())
    trained = sum(shard.with_data for shard in census.shards.values())
    without = users - sum(shard.with_factors for shard in census.shards.values())
    if without == trained:
        raise InputError("No user of the factors is in the training data. Check that both spell ids the same way.")
    if without:
        _log.warning(f"{without:,} of {users:,} users have no factors, and get no list.")
    if not data.item_counts[data.items.codes(item_ids)].any():
        _log.warning("No item of the factors is in the training data, so all of them count as new.")
    if len(item_ids) < len(data.items):
        _log.warning(f"{len(data.items) - len(item_ids):,} of {len(data.items):,} items have no factors; they score 0.")


def _among(frame: DataFrame, users: DataFrame) -> DataFrame:
    """The rows whose user is in `users`."""
    kind = tables.common_type("user", [frame, users])
    asked = users.select(tables.column("user").cast(kind).alias("asked"))
    return frame.join(asked, tables.column("user").cast(kind) == tables.column("asked"), "semi")


def _schema(columns: dict[str, DataType]) -> StructType:
    schema = StructType()
    for name, kind in columns.items():
        schema.add(name, kind)
    return schema
