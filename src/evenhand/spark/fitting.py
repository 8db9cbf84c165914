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
from evenhand.data.user_subset import UserSubset, with_users
from evenhand.errors import InputError
from evenhand.kernels.threads import spans
from evenhand.ranking.scorers import FactorScorer, Scorer
from evenhand.repairs.balance.prices import Prices, sample_size
from evenhand.repairs.context import Adjustment
from evenhand.repairs.repair import Repair
from evenhand.serving.model import Model
from evenhand.serving.steps import Step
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
    root, data = cast(FactorScorer, item_side.root.scorer), cast(Items, item_side.data)
    ids, given = rows.factors()
    users, vectors = rows.ordered(ids), np.empty((len(ids), root.item_factors.shape[1]), np.float32)
    if len(ids):
        if given.shape[1] != vectors.shape[1]:
            raise InputError(
                f"The user factors have {given.shape[1]} dimensions and the item factors {vectors.shape[1]}."
            )
        vectors[users.codes(ids)] = given
    subset = data.subset(rows, users)

    def joined(model: Model) -> Model:
        if model.repair is None:
            return Model(subset, with_users(root, vectors), model.recipe)
        base = joined(model.repair.base)
        unchanged = model.scorer is model.repair.base.scorer
        scorer = base.scorer if unchanged else Step(model.repair.base, model).for_visitors(base.scorer, subset)
        return replace(model, data=subset, scorer=scorer, repair=replace(model.repair, base=base))

    return joined(item_side)


def sample_of(tables: dict[str, DataFrame], n_users: int, size: int, seed: int) -> "RDD[Rows]":
    """About so many users, as one shard."""
    draw = sql.pmod(sql.xxhash64(sql.col("user").cast("string"), sql.lit(seed)), sql.lit(n_users))
    return shards({name: frame.filter(draw < size) for name, frame in tables.items()}, ordered=True, whole=True)


@dataclass(frozen=True, eq=False)
class Fitting:
    method: Repair
    options: dict[str, Any]
    """Of `Repair.fit`."""

    def run(self, base: Model, sent: "Broadcast[Model]", tables: dict[str, DataFrame], n_users: int) -> Model:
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
            (recipe, record, state, notes), *arrays = sample.flatMap(
                lambda rows: self._records(sent.value, rows)
            ).collect()
        for level, note in notes:
            _log.log(level, note)
        state = _joined(state, arrays)
        scorer = base.scorer if state is None else state.of_items(cast(FactorScorer, base.scorer))
        return Model(base.data, scorer, recipe, state, repair=replace(record, base=base))

    def _records(self, base: Model, rows: Rows) -> Iterator[Any]:
        """What was learned and said, and then the items' arrays in pieces: Spark cannot send a record of over 2 GB."""
        notes = BufferingHandler(sys.maxsize)  # Nobody reads an executor's log, so the notes go to the driver.
        _log.addHandler(notes)
        try:
            recipe, record, state = self._learned(base, rows)
        finally:
            _log.removeHandler(notes)
        arrays = {} if state is None else _item_arrays(state)
        empty = state and _with_item_arrays(state, {name: array[:0] for name, array in arrays.items()})
        yield recipe, record, empty, [(note.levelno, note.getMessage()) for note in notes.buffer]
        for items in spans(len(base.data.items), _ITEMS_IN_A_RECORD):
            yield {name: array[items] for name, array in arrays.items()}

    def _learned(self, base: Model, rows: Rows) -> Any:
        model = of_shard(base, rows)
        fitted = self.method.fit(model, rows.tables.get("valid"), **self.options)
        assert fitted.repair is not None
        record, state = replace(fitted.repair, base=None), fitted.state  # type: ignore[arg-type]
        if fitted.scorer is model.scorer:
            return fitted.recipe, record, None
        if not isinstance(state, Adjustment) or not state.serves_any_user:
            raise InputError(f"{self.method.name} learns a part for each user, so it cannot run on Spark. Use balance.")
        return fitted.recipe, record, state.without_users() if isinstance(state, Prices) else state


def _item_arrays(state: Adjustment) -> dict[str, Array]:
    arrays = {name: getattr(state, name, None) for name in ("item_scale", "price", "item_keys", "duals")}
    arrays["offset"] = state.offset and state.offset.item_factors
    return {name: array for name, array in arrays.items() if array is not None}


def _with_item_arrays(state: Adjustment, arrays: dict[str, Any]) -> Adjustment:
    if "offset" in arrays:
        arrays["offset"] = FactorScorer(arrays["offset"][:0], arrays["offset"])
    return replace(state, **arrays)


def _joined(state: Adjustment | None, pieces: list[dict[str, Array]]) -> Adjustment | None:
    return state and _with_item_arrays(
        state, {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
    )
