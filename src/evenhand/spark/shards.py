"""Bring all the rows of a user to one task, as Polars tables. The rows cross from the JVM through Arrow."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark import RDD, Broadcast, SparkContext, StorageLevel
from pyspark.errors import PythonException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StringType, StructType
from scipy.sparse import csr_array

from evenhand.arrays import Floats
from evenhand.data.ids import Ids
from evenhand.data.pairs import code_pairs
from evenhand.errors import InputError
from evenhand.io.readers.tables import read_factors
from evenhand.spark.tables import common_type

_ROWS_IN_A_BATCH = 1 << 16


@dataclass(frozen=True, eq=False)
class Rows:
    """Every row of some users, by the name of its table."""

    tables: dict[str, pl.DataFrame]
    by_text: bool
    """Whether the users are ordered as text, even if this shard's ids all look like numbers."""

    number: int
    """Of its partition."""

    def users(self) -> Ids:
        """Of every table but the candidates, which make nobody known."""
        return self.ordered(*(table["user"] for name, table in self.tables.items() if name != "candidates"))

    def ordered(self, *columns: pl.Series) -> Ids:
        """These users, in the order that they have among all."""
        return Ids(pl.concat(columns).unique().sort()) if self.by_text else Ids.of(*columns)

    def pairs(self, users: Ids, items: Ids, *names: str) -> dict[str, csr_array]:
        """Those of these tables that were given, in codes."""
        return {name: code_pairs(self.tables[name], users, items) for name in names if name in self.tables}

    def factors(self) -> tuple[pl.Series, Floats]:
        table = self.tables["factors"]
        if table.is_empty():
            return table["user"], np.empty((0, 0), np.float32)
        return read_factors(table, "user", "a shard of the user factors")[:2]


def one_table(frames: Iterable[DataFrame]) -> DataFrame:
    """The frames one under another."""
    frames = list(frames)
    for side in ("user", "item"):
        common = common_type(side, frames)
        frames = [
            frame.withColumn(side, frame[side].cast(common)) if side in frame.columns else frame for frame in frames
        ]
    return reduce(lambda above, below: above.unionByName(below, allowMissingColumns=True), frames)


def map_rows(tables: Mapping[str, DataFrame], work: Callable[[Rows], pl.DataFrame], schema: StructType) -> DataFrame:
    """The table of what `work` makes of each shard. Nothing runs until it is used."""
    layout, arrow_schema = _layout(tables), to_arrow_schema(schema)

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for rows in _rows(layout, False, 0, batches):
            yield from work(rows).to_arrow().cast(arrow_schema).to_batches(_ROWS_IN_A_BATCH)

    return _tagged(tables).repartition("user").mapInArrow(run, schema)


def shards(tables: Mapping[str, DataFrame], *, ordered: bool, whole: bool = False) -> RDD[Rows]:
    """At most one for each partition, or the `whole` as one.

    If `ordered`, the users of a partition come after those of the ones before.
    """
    layout, rows, by_text = _layout(tables), _tagged(tables), False
    if ordered:
        order: list[Column] = [rows["user"]]
        if isinstance(rows.schema["user"].dataType, StringType):
            by_text = not rows.filter(~rows["user"].rlike(r"\A[+-]?[0-9]{1,38}\z")).isEmpty()
            order = order if by_text else [rows["user"].cast("decimal(38,0)"), *order]
        rows = rows.repartition(1) if whole else rows.repartitionByRange(*order)
    else:
        rows = rows.repartition("user")

    def pack(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:  # Whole batches as values, since an RDD would otherwise get one Python object a row.
            parts = {"batch": batch, "schema": batch.schema}
            yield pa.record_batch({name: [part.serialize().to_pybytes()] for name, part in parts.items()})

    def unpack(number: int, packed: Iterable[Any]) -> Iterator[Rows]:
        batches = (
            pa.ipc.read_record_batch(pa.py_buffer(batch), pa.ipc.read_schema(pa.py_buffer(schema)))
            for batch, schema in packed
        )
        return _rows(layout, by_text, number, batches)

    return rows.mapInArrow(pack, "batch binary, schema binary").rdd.mapPartitionsWithIndex(unpack)


@contextmanager
def kept(rdd: RDD[Any]) -> Iterator[None]:
    """Keep the shards on the executors between passes."""
    rdd.persist(StorageLevel.MEMORY_AND_DISK)
    try:
        yield
    finally:
        rdd.unpersist()


@contextmanager
def shared[Value](context: SparkContext, value: Value) -> Iterator[Broadcast[Value]]:
    """Send a value once to each executor, not with each task."""
    sent = context.broadcast(value)
    try:
        yield sent
    finally:
        sent.destroy()


@contextmanager
def plain_errors() -> Iterator[None]:
    """Raise an executor's `InputError` as itself, and not inside Spark's report of a failed job."""
    try:
        yield
    except (Py4JJavaError, PythonException) as error:
        if found := re.search(r"^evenhand\.errors\.InputError: (.+)$", str(error), re.MULTILINE):
            raise InputError(found[1]) from None
        raise


def _layout(tables: Mapping[str, DataFrame]) -> dict[str, list[str]]:
    return {name: frame.columns for name, frame in tables.items()}


def _tagged(tables: Mapping[str, DataFrame]) -> DataFrame:
    rows = one_table(frame.withColumn("table", sql.lit(n).cast("byte")) for n, frame in enumerate(tables.values()))
    if "factors" not in rows.columns:
        return rows
    # The other tables' rows get an empty array: Spark writes a null one to Arrow several times as slowly.
    return rows.withColumn("factors", sql.coalesce("factors", sql.array().cast("array<float>")))


def _rows(
    layout: dict[str, list[str]], by_text: bool, number: int, batches: Iterable[pa.RecordBatch]
) -> Iterator[Rows]:
    if not (received := [batch for batch in batches if batch.num_rows]):
        return
    rows = pl.DataFrame(pa.Table.from_batches(received))
    tables = {name: rows.filter(table=n).select(columns) for n, (name, columns) in enumerate(layout.items())}
    for name, table in tables.items():
        for side in {"user", "item"} & set(table.columns):
            if table[side].has_nulls() or (table[side].dtype == pl.String and (table[side] == "").any()):
                raise InputError(f"A row of `{name}` has no {side} id. Fill it in or remove the row.")
    yield Rows(tables, by_text, number)
