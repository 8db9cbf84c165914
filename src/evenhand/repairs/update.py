"""Give a model later users, items or interactions, and refresh its repairs."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from evenhand.arrays import Codes
from evenhand.data.dataset import each
from evenhand.data.splitting.held_out import HeldOut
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
    valid: Source | None = None,
    retrain: bool = False,
    **rule: Unpack[RuleOptions],
) -> Model:
    """Give a model later interactions, users or items, and refresh its repairs.

    Args:
        model: The model.
        interactions: Later interactions, or the whole log. An event that the model has counts once. Rows with
            a false label, or of kind impression, count as non-clicks of the items on trial.
        users: A table of later users, or of new values for known ones.
        items: The same of items.
        user_factors: For an imported model, those of later users. A `factors` column in `users` also serves.
        item_factors: The same of items.
        exclude: As in a repair's `fit`.
        pool: The items to repair for. By default, a pool of new items moves on to those of them that are still new, and
            the later new ones.
        valid: Fresh held-out interactions. They choose each repair's open settings and strength again. Without
            them, those stay.
        retrain: Train the model again on all its events, with its settings, in place of a quick update.
        **rule: Changes to the model's own `EventRule`.

    Returns:
        A new `Model`.

    Example:
        >>> eh.update(model, interactions=split.valid).data.train.nnz > model.data.train.nnz
        True
    """
    if (
        all(given is None for given in (interactions, users, items, user_factors, item_factors, exclude, pool, valid))
        and not retrain
    ):
        raise InputError("There is nothing to update with: give `items`, `users` or `interactions`.")
    sources: dict[Side, Any] = {"user": users, "item": items}
    factors: dict[Side, Any] = {"user": user_factors, "item": item_factors}
    tables = {side: read_side_table(source, side) for side, source in sources.items() if source is not None}
    if model.trainer.method == "import":
        if retrain:
            raise InputError("An imported model cannot be trained here. Import its new factors or scores.")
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
    trainer, held_out = model.trainer.build(), None if valid is None else HeldOut.read(changes.after, valid)
    updated: Model = trainer.learn(changes.after, None) if retrain else trainer.extend(model.unrepaired, changes)
    for earlier in model.repairs:
        own_pool = _later_pool(earlier.pool, changes) if codes is None else codes
        context = RepairContext(updated, earlier.k, earlier.mdg_depth, own_pool, earlier.stage, changes, seen=seen)
        repair = earlier.recipe.build()
        if held_out is None:
            updated = repair.apply(context, earlier.strength, earlier.search)
        else:
            updated = repair.with_settings(**dict.fromkeys(earlier.tuned)).learn(context, held_out)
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
