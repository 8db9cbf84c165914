"""What an executor does with a model: score a shard of users, or fit a repair on a sample of them."""

import logging
import sys
from dataclasses import dataclass, replace
from logging.handlers import BufferingHandler
from typing import Any, cast

import numpy as np
from pyspark import Broadcast
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from evenhand.errors import InputError
from evenhand.models.cohort import Cohort, with_users
from evenhand.models.model import Model
from evenhand.ranking.scorers import FactorScorer, Scorer
from evenhand.repairs.balance.prices import Prices, sample_size
from evenhand.repairs.repair import Repair
from evenhand.repairs.scene import Adjustment
from evenhand.serving.steps import steps_of
from evenhand.spark.items import Items
from evenhand.spark.shards import Rows, plain_errors, shards

_log = logging.getLogger("evenhand")


def scored(item_side: Model, rows: Rows) -> tuple[Cohort, Scorer]:
    """The users of a shard who have factors, and the model's scores for them."""
    root, data = cast(FactorScorer, item_side.root.scorer), cast(Items, item_side.data)
    ids, given = rows.factors()
    users, vectors = rows.ordered(ids), np.empty((len(ids), root.item_factors.shape[1]), np.float32)
    if len(ids):
        if given.shape[1] != vectors.shape[1]:
            raise InputError(
                f"The user factors have {given.shape[1]} dimensions and the item factors {vectors.shape[1]}."
            )
        vectors[users.codes(ids)] = given
    cohort = data.cohort(rows, users)
    scorer: Scorer = with_users(root, vectors)
    for step in steps_of(item_side):
        scorer = step.for_visitors(scorer, cohort)
    return cohort, scorer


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
        draw = sql.pmod(sql.xxhash64(sql.col("user").cast("string"), sql.lit(self.method.seed)), sql.lit(n_users))
        sample = shards({name: frame.filter(draw < size) for name, frame in tables.items()}, ordered=True, whole=True)
        with plain_errors():
            ((learned, notes),) = sample.map(lambda rows: self._with_notes(sent.value, rows)).collect()
        for level, note in notes:
            _log.log(level, note)
        scorer, recipe, state, record = learned
        return Model(base.data, scorer or base.scorer, recipe, state, repair=replace(record, base=base))

    def _with_notes(self, base: Model, rows: Rows) -> tuple[Any, list[tuple[int, str]]]:
        """Nobody reads an executor's log, so the notes go to the driver."""
        notes = BufferingHandler(sys.maxsize)
        _log.addHandler(notes)
        try:
            return self._learned(base, rows), [(note.levelno, note.getMessage()) for note in notes.buffer]
        finally:
            _log.removeHandler(notes)

    def _learned(self, base: Model, rows: Rows) -> Any:
        cohort, scorer = scored(base, rows)
        fitted = self.method.fit(Model(cohort, scorer, base.root.recipe), rows.tables.get("valid"), **self.options)
        assert fitted.repair is not None
        record = replace(fitted.repair, base=None)  # type: ignore[arg-type]
        if fitted.scorer is scorer:
            return None, fitted.recipe, None, record
        state = fitted.state
        if isinstance(state, Prices):
            state = state.without_users()
        elif not isinstance(state, Adjustment) or state.user_scale is not None or state.offset is not None:
            raise InputError(f"{self.method.name} learns a part for each user, so it cannot run on Spark. Use balance.")
        items = cast(FactorScorer, fitted.scorer).item_factors
        return FactorScorer(items[:0], items), fitted.recipe, state, record
