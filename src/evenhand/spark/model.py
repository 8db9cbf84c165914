"""A factor model whose users stay on the cluster."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import add
from typing import Any, Unpack, cast

import numpy as np
import polars as pl
from pyspark import Broadcast
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.types import ArrayType, DataType, FloatType, IntegerType, LongType, StringType, StructType

from evenhand.arrays import Floats
from evenhand.data.ids import Ids
from evenhand.data.pairs import union
from evenhand.errors import InputError
from evenhand.io.readers.event_rule import EventRule, RuleOptions
from evenhand.io.readers.tables import read_factors
from evenhand.models.imported import Imported
from evenhand.ranking.engine import Request, check_k, top_k
from evenhand.ranking.scorers import FactorScorer
from evenhand.repairs.repair import Repair
from evenhand.serving.basis import IndexBasis, user_moments
from evenhand.serving.export import vector_column
from evenhand.serving.model import Model
from evenhand.serving.other_requests import SAMPLE_USERS, OtherRequests, continued, weakened
from evenhand.spark import tables
from evenhand.spark.fitting import Fitting, of_shard, sample_of, scored
from evenhand.spark.global_counts import GlobalCounts
from evenhand.spark.items import Items
from evenhand.spark.shards import Rows, map_rows, one_table, plain_errors, shards
from evenhand.spark.tables import SparkSource

_log = logging.getLogger("evenhand")


@dataclass(frozen=True, eq=False, repr=False)
class SparkModel:
    """A factor model whose users stay on the cluster. `import_model` gives one.

    Example:
        >>> ehs.import_model(als, train=train).repair(eh.Balance(), valid).recommend()  # doctest: +SKIP
    """

    item_side: Model
    """The model without its users: the item factors, and what a repair keeps for each item."""
    by_user: dict[str, DataFrame]
    """The tables `factors` (before any repair), `train` and perhaps `users`."""
    n_users: int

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
        """Give each user's top k.

        Args:
            users: A DataFrame with a user column. None is everyone.
            k, exclude, pool, candidates: As in `Model.recommend`.

        Returns:
            A DataFrame of `user, item, rank, score`, which is computed when it is used.

        Example:
            >>> on_spark.recommend(k=10).write.parquet("lists")  # doctest: +SKIP
        """
        check_k(k)
        sent, items = self._sent, self._pool(pool)
        given = self._tables(exclude)
        if candidates is not None:
            given["candidates"] = self._of_known_users(tables.pairs(candidates, "the candidates"), "the candidates")
        if users is not None:
            asked = tables.user_ids(users)
            given = {name: _among(frame, asked) for name, frame in given.items()}

        others, shares = OtherRequests.of(self.item_side), (1.0, 1.0)
        if others is not None and not others.is_fitted(k, items):
            with plain_errors():
                sample = sample_of(self.by_user, self.n_users, SAMPLE_USERS, 0)
                (shares,) = sample.map(lambda rows: _shares(of_shard(sent.value, rows), k, items)).collect()
        depth = k if others is None else min(k, others.depth)

        def lists(rows: Rows) -> pl.DataFrame:
            model = of_shard(sent.value, rows)
            subset, (first, later) = model.data, (weakened(model, share).scorer for share in shares)
            pairs = rows.pairs(subset.users, subset.items, "exclude", "candidates")
            seen = union(subset.blocked, pairs["exclude"]) if "exclude" in pairs else subset.blocked
            request = Request.everyone(seen, depth, items, pairs.get("candidates"))
            ranked = top_k(first, request)
            if k > depth:
                ranked = continued(
                    ranked, k, seen, len(subset.items), lambda n, seen: top_k(later, replace(request, k=n, seen=seen))
                )
            return ranked.table(subset)

        columns = {"user": self._user_type, "item": self._item_type, "rank": IntegerType(), "score": FloatType()}
        return map_rows(given, lists, _schema(columns))

    def repair(
        self,
        method: Repair,
        valid: SparkSource | None = None,
        *,
        pool: Any = None,
        k: int = 10,
        mdg_depth: int | None = None,
    ) -> SparkModel:
        """Fit a repair, on one executor and a sample of the users. Only what it learns of the items comes back.

        Args:
            method: A repair that keeps a scale and a price for each item.
            valid, pool, k, mdg_depth: As in its `fit`.

        Returns:
            A new `SparkModel`.

        Example:
            >>> on_spark.repair(eh.Balance(max_loss=0.03), valid)  # doctest: +SKIP
        """
        check_k(k)
        if not isinstance(method, Repair) or not method.exportable:
            raise InputError("On Spark a repair must keep a scale and a price for each item, as eh.Balance() does.")
        given = dict(self.by_user)
        if valid is not None:
            given["valid"] = self._of_known_users(
                tables.events(valid, "the validation data", self.item_side.data.rule)[0], "the validation data"
            )
        pool = None if pool is None else self.item_side.data.items.take(self._pool(pool))
        job = Fitting(method, {"pool": pool, "k": k, "mdg_depth": mdg_depth})
        return replace(self, item_side=job.run(self.item_side, self._sent, given, self.n_users))

    def factors(self) -> tuple[DataFrame, DataFrame]:
        """Give the factors with the repair folded in, as `Model.export` writes them.

        Returns:
            DataFrames of `user, factors` and of `item, factors`.

        Example:
            >>> users, items = on_spark.factors()  # doctest: +SKIP
        """
        sent, basis = self._sent, None
        items = cast(FactorScorer, self.item_side.scorer).item_factors

        def vectors(rows: Rows) -> tuple[Ids, Floats]:
            subset, scorer = scored(sent.value, rows)
            return subset.users, cast(FactorScorer, scorer).user_factors

        if self.item_side.stages:
            with plain_errors():
                moments = shards(self.by_user, ordered=False).map(lambda rows: user_moments(vectors(rows)[1]))
                basis = IndexBasis.of(moments.treeReduce(add), items)
            items = basis.items(items)

        def users(rows: Rows) -> pl.DataFrame:
            ids, theirs = vectors(rows)
            return pl.DataFrame(
                [ids.labels, vector_column("factors", theirs if basis is None else basis.users(theirs))]
            )

        item_table = pl.DataFrame([self.item_side.data.items.labels.alias("item"), vector_column("factors", items)])
        user_schema, item_schema = (
            _schema({side: kind, "factors": ArrayType(FloatType())})
            for side, kind in (("user", self._user_type), ("item", self._item_type))
        )
        session = self.by_user["train"].sparkSession
        return map_rows(self.by_user, users, user_schema), session.createDataFrame(item_table.to_arrow(), item_schema)

    def _tables(self, exclude: SparkSource | Sequence[SparkSource] | None) -> dict[str, DataFrame]:
        excluded = [self._of_known_users(frame, "the excluded pairs") for frame in tables.excluded(exclude)]
        return self.by_user | ({"exclude": one_table(excluded)} if excluded else {})

    def _pool(self, pool: Any) -> Any:
        if pool is None:
            return None
        codes = self.item_side.data.pool(tables.on_driver(pool, "the pool"))
        self.item_side.require_scores(codes)
        return codes

    def _of_known_users(self, frame: DataFrame, what: str) -> DataFrame:
        """The frame, refused where it has rows and none is of a known user."""
        if _among(frame, self.by_user["factors"]).isEmpty() and not frame.isEmpty():
            raise InputError(f"No user id of {what} is in the model. Check that both spell ids the same way.")
        return frame

    @cached_property
    def _sent(self) -> Broadcast[Model]:
        return self.by_user["train"].sparkSession.sparkContext.broadcast(self.item_side)

    @property
    def _user_type(self) -> DataType:
        return self.by_user["factors"].schema["user"].dataType

    @property
    def _item_type(self) -> DataType:
        dtype = self.item_side.data.items.labels.dtype
        return StringType() if dtype == pl.String else IntegerType() if dtype == pl.Int32 else LongType()


def import_model(
    als: Any = None,
    *,
    train: SparkSource,
    user_factors: SparkSource | None = None,
    item_factors: Any = None,
    users: SparkSource | None = None,
    items: Any = None,
    user_group: str | None = None,
    item_group: str | None = None,
    **rule: Unpack[RuleOptions],
) -> SparkModel:
    """Make a model of Spark's own ALS, or of both sides' factors.

    Args:
        als: A fitted `pyspark.ml` `ALSModel`.
        train: The interactions that it was trained on.
        user_factors, item_factors: In place of `als`, DataFrames of ids and `factors`.
        users, items, user_group, item_group: See `SideTables`.
        **rule: What counts as a positive; see `EventRule`.

    Returns:
        The `SparkModel`.

    Example:
        >>> on_spark = ehs.import_model(als, train=train)  # doctest: +SKIP
    """
    if als is not None and user_factors is None and item_factors is None and hasattr(als, "userFactors"):
        user_factors, item_factors = als.userFactors, als.itemFactors
    elif als is not None or user_factors is None or item_factors is None:
        raise InputError("Give either a fitted pyspark.ml ALSModel, or both user_factors and item_factors.")
    event_rule = EventRule.of(train, **rule)
    history, rejected = tables.events(train, "the training data", event_rule)
    by_user = {"factors": tables.user_factors(user_factors), "train": history.select("user", "item")}
    if rejected is not None:
        by_user["rejected"] = rejected
    if user_group is not None:
        by_user["users"] = tables.user_labels(users, user_group)
    item_ids, vectors, bias = read_factors(tables.on_driver(item_factors, "the item factors"), "item")
    if bias is not None:
        vectors = np.column_stack([vectors, bias])
        by_user["factors"] = by_user["factors"].withColumn(
            "factors", sql.array_append("factors", sql.lit(1).cast("float"))
        )
    with plain_errors():
        global_counts = GlobalCounts.taken(shards(by_user, ordered=False))
    data = Items.counted(
        global_counts, item_ids, items=items, item_group=item_group, user_group=user_group, rule=event_rule
    )
    placed = np.zeros((len(data.items), vectors.shape[1]), np.float32)
    placed[data.items.codes(item_ids)] = vectors
    n_users = sum(shard.with_factors for shard in global_counts.shards.values())
    _check_overlap(global_counts, n_users, data, item_ids)
    return SparkModel(Model(data, (FactorScorer(placed[:0], placed),), Imported().recipe), by_user, n_users)


def _check_overlap(global_counts: GlobalCounts, with_factors: int, data: Items, item_ids: pl.Series) -> None:
    users = sum(shard.by_count.total() for shard in global_counts.shards.values())
    trained = sum(shard.with_data for shard in global_counts.shards.values())
    without = users - with_factors
    if without == trained:
        raise InputError("No user of the factors is in the training data. Check that both spell ids the same way.")
    if without:
        _log.warning(f"{without:,} of {users:,} users have no factors, and get no list.")
    if not data.item_counts[data.items.codes(item_ids)].any():
        _log.warning("No item of the factors is in the training data, so all of them count as new.")
    if len(item_ids) < len(data.items):
        _log.warning(f"{len(data.items) - len(item_ids):,} of {len(data.items):,} items have no factors; they score 0.")


def _shares(sample: Model, k: int, pool: Any) -> tuple[float, float]:
    others = OtherRequests.of(sample)
    assert others is not None
    return others.shares(k, pool)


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
