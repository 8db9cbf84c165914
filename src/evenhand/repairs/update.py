"""Give a model later users, items or interactions, and refresh its repair without a new search."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from evenhand.arrays import Codes
from evenhand.data.dataset import each
from evenhand.data.update import DatasetUpdate
from evenhand.errors import InputError
from evenhand.io.columns import is_usual
from evenhand.io.readers.event_rule import RuleOptions
from evenhand.io.readers.logs import read_more
from evenhand.io.readers.tables import read_factors, read_side_table
from evenhand.io.sources import Side, Source
from evenhand.repairs.context import RepairContext
from evenhand.serving.model import Model


def update(
    model: Model,
    *,
    interactions: Source | None = None,
    users: Source | None = None,
    items: Source | None = None,
    user_factors: Any = None,
    item_factors: Any = None,
    exclude: Source | Sequence[Source] | None = None,
    pool: Source | None = None,
    **rule: Unpack[RuleOptions],
) -> Model:
    """A new model that also knows these. An imported model takes factors too, or a `factors` column in a table.

    A repair keeps its settings and strength. One that was fitted on a pool of new items moves on to those of them
    that are still new, and the later new ones, unless `pool` names others. `exclude` is as in a repair's `fit`.
    The interactions are read by the model's own `EventRule`, which `rule` changes. An event that it has counts once.
    """
    if all(given is None for given in (interactions, users, items, user_factors, item_factors, exclude, pool)):
        raise InputError("There is nothing to update with: give --items, --users or --interactions.")
    sources: dict[Side, Any] = {"user": users, "item": items}
    factors: dict[Side, Any] = {"user": user_factors, "item": item_factors}
    tables = {side: read_side_table(source, side) for side, source in sources.items() if source is not None}
    if model.trainer.method == "import":
        for side, table in tables.items():
            if "factors" in table.columns and factors[side] is None:
                learned = [name for name in table.columns if name == "factors" or is_usual(name, "bias")]
                factors[side], tables[side] = table.select(side, *learned), table.drop(learned)
    elif user_factors is not None or item_factors is not None:
        raise InputError(f"Only an imported model takes factors; this one was trained by {model.trainer.method}.")
    changes = DatasetUpdate.of(
        model.data,
        None
        if interactions is None
        else read_more(interactions, model.data.rule.with_options(**rule), "the interactions"),
        tables.get("user"),
        tables.get("item"),
        {side: read_factors(source, side) for side, source in factors.items() if source is not None},
    )
    seen = changes.after.seen(exclude) if each(exclude) else None
    codes = None if pool is None else changes.after.pool(pool)
    updated: Model = model.trainer.build().extend(model.unrepaired, changes)
    for earlier in model.repairs:
        own_pool = _later_pool(earlier.pool, changes) if codes is None else codes
        context = RepairContext(updated, earlier.k, earlier.mdg_depth, own_pool, earlier.stage, changes, seen=seen)
        updated = earlier.recipe.build().apply(context, earlier.strength, earlier.search)
    return updated


def _later_pool(earlier: Codes | None, update: DatasetUpdate) -> Codes | None:
    if earlier is None:
        return None
    pool = np.sort(update.codes["item"][earlier])
    if update.before.item_counts[earlier].any():
        return pool
    grown = np.union1d(pool, np.flatnonzero(update.later("item"))).astype(np.int32)
    still_new = grown[update.after.item_counts[grown] == 0]
    return still_new if len(still_new) else grown
