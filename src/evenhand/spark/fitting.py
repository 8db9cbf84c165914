"""What an executor does with a model: score a shard of users, or fit a repair on a sample of them."""

import logging
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from logging.handlers import BufferingHandler
from typing import Any, cast

import numpy as np
from pyspark import RDD, Broadcast
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from evenhand.arrays import Array
from evenhand.data.user_subset import UserSubset
from evenhand.errors import InputError
from evenhand.kernels.threads import spans
from evenhand.ranking.scorers import FactorScorer, Scorer, dot_product
from evenhand.repairs.balance.stage import sample_size
from evenhand.repairs.repair import Repair
from evenhand.serving.model import Model
from evenhand.serving.stages import Adjustment
from evenhand.spark.items import Items
from evenhand.spark.shards import Rows, plain_errors, shards

_ITEMS_IN_A_RECORD = 250_000
_log = logging.getLogger("evenhand")


def scored(item_side: Model, rows: Rows) -> tuple[UserSubset, Scorer]:
    """The users of a shard who have factors, and the model's scores for them."""
    model = of_shard(item_side, rows)
    return cast(UserSubset, model.data), model.scorer


def of_shard(item_side: Model, rows: Rows) -> Model:
    """The model, repairs and all, of the users of a shard who have factors."""
    root, data = dot_product(item_side.scorers[0]), cast(Items, item_side.data)
    ids, given = rows.factors()
    users, vectors = rows.ordered(ids), np.empty((len(ids), root.item_factors.shape[1]), np.float32)
    if len(ids):
        if given.shape[1] != vectors.shape[1]:
            raise InputError(
                f"The user factors have {given.shape[1]} dimensions and the item factors {vectors.shape[1]}."
            )
        vectors[users.codes(ids)] = given
    subset = data.subset(rows, users)
    return replace(item_side, data=subset, scorers=item_side.scorers_for(subset, root.with_users(vectors)))


def sample_of(tables: dict[str, DataFrame], n_users: int, size: int, seed: int) -> RDD[Rows]:
    """About so many users, as one shard."""
    draw = sql.pmod(sql.xxhash64(sql.col("user").cast("string"), sql.lit(seed)), sql.lit(n_users))
    return shards({name: frame.filter(draw < size) for name, frame in tables.items()}, ordered=True, whole=True)


@dataclass(frozen=True, eq=False)
class Fitting:
    method: Repair
    options: dict[str, Any]
    """Of `Repair.fit`."""

    def run(self, base: Model, sent: Broadcast[Model], tables: dict[str, DataFrame], n_users: int) -> Model:
        """The repair of `base`, without its users. `sent` is the executors' copy of it."""
        size = sample_size(len(base.data.items), self.options["k"])
        if n_users > size:
            if getattr(self.method, "min_group_slots", None):
                raise InputError(
                    f"min_group_slots counts the lists of all {n_users:,} users, and on Spark the repair is fitted on "
                    f"{size:,} of them. Give min_group_share."
                )
            _log.info(f"The repair is fitted on about {size:,} of the {n_users:,} users.")
        with plain_errors():
            sample = sample_of(tables, n_users, size, self.method.seed)
            (repair, notes), *arrays = sample.flatMap(lambda rows: self._records(sent.value, rows)).collect()
        for level, note in notes:
            _log.log(level, note)
        stage = _joined(repair.stage, arrays)
        return base.followed_by(replace(repair, stage=stage), stage.apply(base.scorer) if stage else base.scorer)

    def _records(self, base: Model, rows: Rows) -> Iterator[Any]:
        """What was learned and said, and then the items' arrays in pieces: Spark cannot send a record of over 2 GB."""
        notes = BufferingHandler(sys.maxsize)  # Nobody reads an executor's log, so the notes go to the driver.
        _log.addHandler(notes)
        try:
            repair = self.method.fit(of_shard(base, rows), rows.tables.get("valid"), **self.options).repairs[-1]
        finally:
            _log.removeHandler(notes)
        stage = None if repair.stage is None else repair.stage.without_users().adjustment
        if repair.stage is not None and (stage is None or not stage.serves_any_user):
            raise InputError(f"{self.method.name} learns a part for each user, so it cannot run on Spark. Use balance.")
        arrays = {} if stage is None else _item_arrays(stage)
        empty = stage and _with_item_arrays(stage, {name: array[:0] for name, array in arrays.items()})
        yield replace(repair, stage=empty), [(note.levelno, note.getMessage()) for note in notes.buffer]
        for items in spans(len(base.data.items), _ITEMS_IN_A_RECORD):
            yield {name: array[items] for name, array in arrays.items()}


def _item_arrays(stage: Adjustment) -> dict[str, Array]:
    arrays = {name: getattr(stage, name, None) for name in ("item_scale", "price", "item_keys")}
    arrays["offset"] = stage.offset and stage.offset.item_factors
    return {name: array for name, array in arrays.items() if array is not None}


def _with_item_arrays(stage: Adjustment, arrays: dict[str, Any]) -> Adjustment:
    if "offset" in arrays:
        arrays["offset"] = FactorScorer(arrays["offset"][:0], arrays["offset"])
    return replace(stage, **arrays)


def _joined(stage: Adjustment | None, pieces: list[dict[str, Array]]) -> Adjustment | None:
    return stage and _with_item_arrays(
        stage, {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
    )
