"""The audit of an impression log on a cluster. Executors sum the rows by item and bucket for the driver."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import polars as pl
import pyarrow as pa
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import from_arrow_schema

from evenhand.errors import InputError
from evenhand.evaluation.exposure.audit import audit_batches
from evenhand.evaluation.exposure.result import ExposureAudit
from evenhand.evaluation.exposure.sums import buckets_of
from evenhand.io.readers.impressions import impression_columns, read_impressions
from evenhand.io.sources import SideTables, table_name
from evenhand.spark import tables
from evenhand.spark.shards import plain_errors
from evenhand.spark.tables import SparkSource

_LABEL = "user_label"


def exposure(
    impressions: SparkSource,
    *,
    per: str | None = None,
    require: str | Sequence[str] = (),
    items: Any = None,
    item_group: str | None = None,
    users: SparkSource | None = None,
    user_group: str | None = None,
) -> ExposureAudit:
    """Audit an impression log on a cluster, with the same result as on one machine.

    Args:
        impressions, users: Spark DataFrames, or paths of Parquet.
        per, require, items, item_group, user_group: As in `evenhand.exposure`.

    Returns:
        The `ExposureAudit`.

    Example:
        >>> ehs.exposure("impressions", items=items, item_group="seller")["ctr"]  # doctest: +SKIP
    """
    frame, table = tables.opened(impressions, "the impressions", "item")
    frame = tables.selected(frame, table, impression_columns(table, per))
    if frame.isEmpty():
        raise InputError("The impressions have no rows of data.")
    if "rank" in frame.columns and frame.agg(sql.min(frame["rank"].cast("double"))).first()[0] == 0:
        frame = frame.withColumn("rank", frame["rank"].cast("double") + 1)  # A batch by itself could not tell.
    if user_group is not None:
        if "user" not in frame.columns:
            raise InputError("`user_group` needs the impressions' users. Name their column with `user_column`.")
        labels = tables.user_labels(users, user_group).select(
            sql.col("user").cast("string").alias("known"), sql.col("label").alias(_LABEL)
        )
        frame = frame.join(
            labels.dropDuplicates(["known"]), frame["user"].cast("string") == labels["known"], "left"
        ).drop("known")
    read = partial(_cleaned, "part" if "part" in frame.columns else per)
    with plain_errors():
        schema = read(frame.limit(1_000).toArrow(), 0).to_arrow().schema

        def cleaned(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for number, batch in enumerate(batches):
                if batch.num_rows:
                    yield from read(batch, number << 32).to_arrow().cast(schema).to_batches()

        rows = frame.mapInArrow(cleaned, from_arrow_schema(schema, prefer_timestamp_ntz=True))
        counts = [name for name in ("shown", "click") if name in rows.columns]
        keys = [name for name in rows.columns if name not in counts]
        sums = pl.DataFrame(rows.groupBy(*keys).agg(*(sql.sum(name).alias(name) for name in counts)).toArrow())
    side = SideTables(
        items=None if items is None else tables.on_driver(items, "the items table"), item_group=item_group
    )
    if user_group is not None:  # Each distinct label stands in for its users.
        sums, labelled = sums.rename({_LABEL: "user"}), sums[_LABEL].drop_nulls().unique()
        labelled = labelled.filter(labelled != "")
        side |= {"users": pl.DataFrame({"user": labelled, user_group: labelled}), "user_group": user_group}
    else:
        sums = sums.with_columns(**{name: None for name in ("user", "request") if name in frame.columns})
    return audit_batches([sums], per, require, side, {"impressions": table_name(impressions)})


def _cleaned(per: str | None, batch: Any, rows_before: int) -> pl.DataFrame:
    given = pl.DataFrame(batch)
    rows = pl.concat(read_impressions(given.drop(_LABEL, strict=False), per))
    more = [pl.Series("bucket", buckets_of(rows, rows_before), pl.Int32), *([given[_LABEL]] if _LABEL in given else [])]
    return rows.with_columns(*more, shown=pl.col("shown") if "shown" in rows else 1).drop(
        "user", "request", strict=False
    )
