"""Users' Spark tables under our column names. Nothing here reads a row that belongs to a user."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NoReturn

import polars as pl
import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import ArrayType, IntegralType, NumericType, StringType, StructType

from evenhand.data.dataset import each
from evenhand.errors import InputError
from evenhand.io.columns import Wanted
from evenhand.io.item_cells import PADDING
from evenhand.io.readers.event_rule import EventRule
from evenhand.io.readers.logs import judged_columns, wanted_by
from evenhand.io.readers.tables import find_column
from evenhand.io.sources import File, as_file
from evenhand.io.table import Choice, Table

type SparkSource = DataFrame | str | os.PathLike[str] | File
"""A DataFrame, or the path of Parquet that Spark can read."""


def pairs(source: SparkSource, what: str) -> DataFrame:
    """`user, item` of every row."""
    frame, table = opened(source, what, "user", "item")
    return selected(frame, table, table.choose("user", "item"))


def events(source: SparkSource, what: str, rule: EventRule) -> tuple[DataFrame, DataFrame | None]:
    """`user, item` of the positives, with their `value` if they have one, and of the rejections if there can be any."""
    rule = rule.with_options(source)
    frame, table = opened(source, what, "user", "item")
    chosen, name, columns, wanted = (
        judged_columns(table := wanted_by(table, rule), rule),
        table.name,
        table.columns,
        table.wanted,
    )
    frame = selected(frame, table, chosen).filter(sql.col("user").isNotNull())
    if rule.min_rating is not None and "rating" not in chosen and "counted_as" not in columns:
        table.warn("there is no rating column, so min_rating does not apply.")
    if len(chosen) == 2:
        return frame, None
    valued = "value" in chosen or ("weight" in chosen and rule.weight_column is not None)
    schema = frame.select(
        "user", "item", sql.lit(True).alias("rejected"), *[sql.lit(0.0).alias("value")] * valued
    ).schema
    arrow_schema = to_arrow_schema(schema)

    def judge(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            part = Table(name, columns, lambda _, batch=batch: (pl.DataFrame(batch), ()), wanted)  # type: ignore[misc]
            rows = part.load(chosen, may_be_empty=True)
            verdicts = rule.verdicts(rows, part)
            judged = rows.select("user", "item", rejected=pl.Series(verdicts.rejected))
            if valued:
                judged = judged.with_columns(value=rows["value"] if "value" in chosen else verdicts.columns["value"])
            yield from judged.filter(verdicts.positive | verdicts.rejected).to_arrow().cast(arrow_schema).to_batches()

    judged = frame.mapInArrow(judge, schema)
    return judged.filter(~judged["rejected"]).drop("rejected"), judged.filter("rejected").select("user", "item")


def lists(source: SparkSource) -> DataFrame:
    """`user, item` with `rank` or `score`; also from the nested rows of `recommendForAllUsers`."""
    frame, table = opened(source, "the lists", "user", "item")
    if not table.wanted.candidates(table.columns, "item") and table.find("recommendations"):
        nested = selected(frame, table, table.choose("user", "recommendations"))
        rows = nested.select("user", sql.posexplode("recommendations").alias("place", "item"))
        item = rows["item"]
        if isinstance(entry := rows.schema["item"].dataType, StructType):
            item = item[[*table.wanted.candidates(entry.names, "item"), *entry.names][0]]
        return lists(rows.select("user", item.alias("item"), (rows["place"] + 1).alias("rank")))
    chosen = table.choose("user", "item", optional=("rank", "score"))
    if len(chosen) == 2:
        raise InputError("The lists need a rank or a score column to put them in order.")
    if "rank" in chosen:
        chosen.pop("score", None)
    return selected(frame, table, chosen)


def without_padding(listed: DataFrame, real: DataFrame) -> DataFrame:
    """Less the rows of item −1, unless the `real` pairs have such an item."""
    padding = sql.col("item").cast("string") == str(PADDING)
    return listed.filter(~padding | padding.isNull()) if real.filter(padding).isEmpty() else listed


def user_factors(source: SparkSource) -> DataFrame:
    """`user, factors`; also from the `id, features` of Spark's ALS."""
    frame, table = opened(source, "the user factors", "user")
    if (bias := table.find("bias")) is not None:
        raise InputError(f"Append {bias!r} to each user's factors, and a 1 to each item's: Spark takes no bias column.")
    frame = selected(frame, table, table.choose("user", "factors"))
    kind = frame.schema["factors"].dataType
    if not isinstance(kind, ArrayType) or not isinstance(kind.elementType, NumericType):
        raise InputError(
            f"The user factors are {kind.simpleString()}, not arrays of numbers. "
            "Convert vectors with pyspark.ml.functions.vector_to_array."
        )
    return frame.withColumn("factors", frame["factors"].cast("array<float>"))


def user_ids(source: SparkSource) -> DataFrame:
    frame, table = opened(source, "the users", "user")
    return selected(frame, table, table.choose("user"))


def common_type(side: str, frames: Sequence[DataFrame]) -> str:
    """Ids are text where any frame has them as text, so that 7 matches "7" and not "007"."""
    kinds = (frame.schema[side].dataType for frame in frames if side in frame.columns)
    return "string" if any(isinstance(kind, StringType) for kind in kinds) else "long"


def user_labels(source: SparkSource | None, group: str | None) -> DataFrame:
    """`user, label`, with several labels as `a|b`, and no label as empty text."""
    if source is None:
        raise InputError(f"user_group={group!r} needs the table that has that column: give `users`.")
    frame, table = opened(source, "the users table", "user")
    chosen = table.choose("user")
    if group is None:
        return selected(frame, table, chosen).withColumn("label", sql.lit(""))
    name = find_column(pl.DataFrame(schema=table.columns), group, "the users table")
    frame = selected(frame, table, chosen | {"label": name})
    several = isinstance(frame.schema["label"].dataType, ArrayType)
    text = sql.array_join(frame["label"].cast("array<string>"), "|") if several else frame["label"].cast("string")
    return frame.withColumn("label", sql.coalesce(text, sql.lit("")))


def on_driver(source: Any, what: str) -> Any:
    """A table with a row for each item, ready for the usual readers. One that is already local stays as it is."""
    if not isinstance(source, DataFrame) and as_file(source) is None:
        return source
    return _frame(source, what).toArrow()


def excluded(sources: SparkSource | Sequence[SparkSource] | None) -> list[DataFrame]:
    return [pairs(source, "the excluded pairs") for source in each(sources)]


def _frame(source: Any, what: str) -> DataFrame:
    if isinstance(source, DataFrame):
        return source
    if (file := as_file(source)) is None:
        raise InputError(f"Give {what} as a Spark DataFrame or the path of Parquet, not as a {type(source).__name__}.")
    if (session := SparkSession.getActiveSession()) is None:
        raise InputError(f"Start a Spark session first, so that it can read {what}.")
    try:
        return session.read.parquet(os.fspath(file.path))
    except AnalysisException as error:
        raise InputError(f"Spark cannot read {what} at {file.path}: {str(error).splitlines()[0]}") from error


def opened(source: SparkSource, what: str, *roles: str) -> tuple[DataFrame, Table]:
    def never(_: Choice) -> NoReturn:
        raise AssertionError("Only the columns are looked at.")

    frame = _frame(source, what)
    return frame, Table(what.capitalize(), frame.columns, never, Wanted(roles, as_file(source) or File("")))


def selected(frame: DataFrame, table: Table, chosen: Choice) -> DataFrame:
    for role, own in chosen.items():
        for rival in table.wanted.rivals(table.columns, role, own):
            if not frame.filter(column(own).cast("string") != column(rival).cast("string")).isEmpty():
                raise table.either(role, [own, rival])
    frame = frame.select(*(column(old).alias(new) for new, old in chosen.items()))
    for field in frame.schema:
        if field.name in ("user", "item") and not isinstance(field.dataType, IntegralType | StringType):
            raise InputError(
                f"{table.name}, column {chosen[field.name]!r}: ids are integers or text, "
                f"not {field.dataType.simpleString()}."
            )
    return frame


def column(name: str) -> Column:
    return sql.col("`" + name.replace("`", "``") + "`")
