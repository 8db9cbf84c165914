"""Give a model later users, items or interactions, and refresh its repair without a new search."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
from scipy.sparse import csr_array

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
from evenhand.repairs.repair import Repair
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
    if model.root.recipe.method == "import":
        for side, table in tables.items():
            if "factors" in table.columns and factors[side] is None:
                learned = [name for name in table.columns if name == "factors" or is_usual(name, "bias")]
                factors[side], tables[side] = table.select(side, *learned), table.drop(learned)
    elif user_factors is not None or item_factors is not None:
        raise InputError(f"Only an imported model takes factors; this one was trained by {model.root.recipe.method}.")
    update = DatasetUpdate.of(
        model.data,
        None
        if interactions is None
        else read_more(interactions, model.data.rule.with_options(**rule), "the interactions"),
        tables.get("user"),
        tables.get("item"),
        {side: read_factors(source, side) for side, source in factors.items() if source is not None},
    )
    seen = update.after.seen(exclude) if each(exclude) else None
    return _extended(model, update, None if pool is None else update.after.pool(pool), seen)


def _extended(model: Model, update: DatasetUpdate, pool: Codes | None, seen: csr_array | None) -> Model:
    method, record = model.recipe.build(), model.repair
    if record is None:
        extended: Model = method.extend(model, update)
        return extended
    base = _extended(record.base, update, pool, seen)
    if pool is None and record.pool is not None:
        pool = np.sort(update.codes["item"][record.pool])
        if not model.data.item_counts[record.pool].any():
            grown = np.union1d(pool, np.flatnonzero(update.later("item"))).astype(np.int32)
            still_new = grown[update.after.item_counts[grown] == 0]
            pool = still_new if len(still_new) else grown
    context = RepairContext(base, record.k, record.mdg_depth, pool, model.state, update, seen=seen)
    repair: Repair = method
    return repair.apply(context, record.strength, record.search)
