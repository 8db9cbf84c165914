"""The lists of a model from one machine, such as `blend`, with the users shared out over a cluster."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from evenhand.errors import InputError
from evenhand.ranking.engine import check_k
from evenhand.serving.model import Model, load
from evenhand.spark import tables
from evenhand.spark.shards import Rows, map_rows, one_table
from evenhand.spark.tables import SparkSource


def recommend(
    model: Model,
    users: SparkSource,
    k: int = 10,
    *,
    history: SparkSource | None = None,
    exclude: SparkSource | Sequence[SparkSource] | None = None,
) -> DataFrame:
    """Give each user's top k from any model, repairs included. Each executor gets a copy of the model.

    Args:
        model: From `eh.load`, or from a method's `fit`.
        users: A DataFrame with a user column, or the path of Parquet.
        k, history, exclude: As in `Model.recommend`. With `history`, the users can be far more than the model knows.

    Returns:
        A DataFrame of `user, item, rank, score`, which is computed when it is used.

    Example:
        >>> ehs.recommend(eh.load("model"), users).write.parquet("lists")  # doctest: +SKIP
    """
    check_k(k)
    if not model.serves_one_user:
        raise InputError(
            f"{model.recipe.method} shares the items out among all users at once, so it needs one machine."
        )
    given = {"asked": tables.user_ids(users).distinct()}
    if history is not None:
        positives, rejected = tables.events(history, "the history", model.data.rule)
        given["history"] = positives.select("user", "item")
    excluded = [*tables.excluded(exclude), *([] if history is None or rejected is None else [rejected])]
    given |= {"exclude": one_table(excluded)} if excluded else {}
    with TemporaryDirectory() as folder:  # A fresh copy has none of what requests have cached.
        model.save(path := Path(folder, "model"))
        sent = given["asked"].sparkSession.sparkContext.broadcast(load(path))
    columns: dict[str, Any] = {"item": model.data.items.labels.dtype, "rank": pl.Int32, "score": pl.Float32}
    schema = StructType([*given["asked"].schema, *from_arrow_schema(pl.DataFrame(schema=columns).to_arrow().schema)])

    def lists(rows: Rows) -> pl.DataFrame:
        asked = rows.tables.pop("asked")
        if asked.is_empty():
            return pl.DataFrame(schema={**asked.schema, **columns})
        theirs = {name: table.join(asked, on="user", how="semi") for name, table in rows.tables.items()}
        found = sent.value.recommend(asked, k, **{name: table for name, table in theirs.items() if len(table)})
        return pl.DataFrame(found.select("user", *columns))

    return map_rows(given, lists, schema)
