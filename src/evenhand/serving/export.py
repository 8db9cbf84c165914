"""A model as tables that another system serves: vectors for an inner-product index, scales and prices for a ranker."""

import logging
import os
from pathlib import Path

import numpy as np
import polars as pl

from evenhand.arrays import Array
from evenhand.data.ids import Ids
from evenhand.errors import InputError
from evenhand.io.output.atomic import atomic_folder, check_folder, write_table
from evenhand.ranking.adjusted import adjusted
from evenhand.ranking.scorers import FactorScorer, Scorer, dot_product
from evenhand.registry import method_class
from evenhand.serving.basis import IndexBasis, user_moments
from evenhand.serving.pipeline import Pipeline

FILES = tuple(f"{side}_{kind}.parquet" for kind in ("factors", "adjustments") for side in ("user", "item"))


def export(model: Pipeline, folder: str | os.PathLike[str]) -> list[Path]:
    """Write those of `FILES` that the model has, and give their paths."""
    if model.picks_items_together:
        raise InputError(
            f"This model cannot be exported: {model.recipe.method} picks the items of a list together, so no score of "
            "a user and an item gives its lists. Serve it with `recommend`, or use a repair such as balance."
        )
    if model.scorers[0].gives_chances:
        raise InputError(
            f"This model cannot be exported: {model.trainer.method} is not one dot product. Serve it with "
            "`recommend`; or, for a vector index, train with `model='als'`."
        )
    check_folder(folder, FILES)
    tables = _adjustment_tables(model)
    if model.scorer.factors is not None:
        tables = _factor_tables(model, model.scorer.factors) | tables
    elif tables and model.stages:
        logging.getLogger("evenhand").warning(f"Only the scales and prices are exported: {_why_no_factors(model)}.")
    else:
        raise InputError(
            f"This model cannot be exported: {_why_no_factors(model)}, and it has no repair that is a scale and a "
            "price for each item. Serve it with `recommend`."
        )
    if left_over := [name for name in FILES if name not in tables and Path(folder, name).exists()]:
        raise InputError(
            f"{Path(folder, left_over[0])} is from another model, and this export has no such table to replace it. "
            "Choose another folder, or remove the file first."
        )
    with atomic_folder(folder) as staged:
        for name, table in tables.items():
            write_table(table, staged / name, None if model.repair is None else {"evenhand.k": str(model.repair.k)})
    if model.repair is not None:
        among = "" if model.repair.pool is None else f" among its pool of {len(model.repair.pool):,} items"
        logging.getLogger("evenhand").warning(
            f"This export is for lists of k={model.repair.k}{among}. Longer lists, or fewer items, lose more accuracy: "
            "for those, repair with that `k` or `pool`."
        )
    return [Path(folder, name) for name in tables]


def vector_column(name: str, vectors: Array) -> pl.Series:
    return pl.Series(name, vectors.astype(np.float32, copy=False)).arr.to_list()


def _why_no_factors(model: Pipeline) -> str:
    if model.trainer.method == "import" and model.scorers[0].factors is None:
        return "it was imported as scores, so it has no vectors"
    method = next(name for name, scorer in zip(model.methods, model.scorers, strict=True) if scorer.factors is None)
    needs = method_class(method).export_needs
    return f"the score of {method} is not a dot product of two short vectors" + f" (that needs {needs})" * bool(needs)


def _factor_tables(model: Pipeline, scorer: FactorScorer) -> dict[str, pl.DataFrame]:
    users, items = scorer.vectors
    if model.stages:
        basis = IndexBasis.of(user_moments(users), items)
        users, items = basis.users(users), basis.items(items)
    return {
        "user_factors.parquet": _table("user", model.data.users, factors=users),
        "item_factors.parquet": _table("item", model.data.items, factors=items),
    }


def _adjustment_tables(model: Pipeline) -> dict[str, pl.DataFrame]:
    """All the model's repairs as one adjustment; nothing, where one of them is not of that form."""
    n_users, n_items = model.data.shape
    user_scale, item_scale, price = np.ones(n_users), np.ones(n_items), np.zeros(n_items)
    offset: Scorer = FactorScorer(np.empty((n_users, 0), np.float32), np.empty((n_items, 0), np.float32))
    for stage in model.stages:
        if (later := stage.adjustment) is None:
            return {}
        if later.user_scale is not None:
            user_scale *= later.user_scale
            if price.any():  # A price that each user scales in their own way is no longer the item's alone.
                offset, price = adjusted(offset, price=price), np.zeros(n_items)
        if later.item_scale is not None:
            item_scale, price = item_scale * later.item_scale, price * later.item_scale
        if later.price is not None:
            price += later.price
        offset = adjusted(offset, user_scale=later.user_scale, item_scale=later.item_scale, offset=later.offset)
    user_offset, item_offset = dot_product(offset).vectors
    return {
        "user_adjustments.parquet": _table("user", model.data.users, scale=user_scale, offset=user_offset),
        "item_adjustments.parquet": _table("item", model.data.items, scale=item_scale, price=price, offset=item_offset),
    }


def _table(side: str, ids: Ids, **columns: Array) -> pl.DataFrame:
    return pl.DataFrame(
        [
            ids.labels.alias(side),
            *(
                vector_column(name, values) if values.ndim == 2 else pl.Series(name, values, pl.Float32)
                for name, values in columns.items()
                if values.size
            ),
        ]
    )
