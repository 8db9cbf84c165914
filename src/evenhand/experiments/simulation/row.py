"""One row of slots, kept up to date through the calls that a shop would make."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from evenhand.arrays import Codes, Mask
from evenhand.data.pairs import keep_pairs
from evenhand.experiments.simulation.world import World, as_table
from evenhand.models.trainer import Trainer
from evenhand.repairs.repair import Repair
from evenhand.repairs.update import update
from evenhand.serving.model import Model


@dataclass(eq=False)
class Row:
    """The model's settings are chosen in the first round, and the repair's in each."""

    world: World
    trainer: Trainer
    repair: Repair | None
    k: int
    model: Model | None = None
    chosen: dict[str, Any] = field(default_factory=dict)
    _unreported: list[pl.DataFrame] = field(default_factory=list)

    def observe(self, looks: pl.DataFrame) -> None:
        """`user, item, click` of what users looked at, in any row."""
        self._unreported.append(looks)

    def lists(self, known: Mask, seen: csr_array, valid: csr_array, pool: Mask | None = None) -> Codes:
        """Each user's list of the items `known`, or of those in the `pool`."""
        world, valid = self.world, keep_pairs(valid, known[valid.indices])
        held_out = as_table(valid) if valid.nnz else None
        exclude = as_table(seen if pool is None else keep_pairs(seen, pool[seen.indices]))
        lists: dict[str, Any] = {
            "exclude": exclude if len(exclude) else None,
            "pool": None if pool is None else pl.DataFrame({"item": np.flatnonzero(pool)}),
        }
        if self.model is None:
            self.model = self._first(known & (world.arrival == 0) if pool is None else known, held_out, lists)
        if self._unreported or len(self.model.data.items) < known.sum():
            self.model = update(
                self.model,
                interactions=pl.concat(self._unreported) if self._unreported else None,
                items=world.items_table(known),
                valid=held_out if self.repair else None,
                retrain=True,
                **lists,
            )
            self._unreported = []
        if self.model.repair is not None:
            self.chosen["strengths"].append(self.model.repair.strength)
        found = self.model.recommend(k=self.k, **lists)
        items = np.full((world.data.shape[0], self.k), -1, np.int32)
        items[found["user"].to_numpy(), found["rank"].to_numpy() - 1] = found["item"].to_numpy()
        return items

    def _first(self, known: Mask, valid: pl.DataFrame | None, lists: dict[str, Any]) -> Model:
        data = self.world.data
        if valid is not None:
            valid = valid.filter(known[valid["item"].to_numpy()])
        model = self.trainer.fit(
            as_table(self.world.history),
            valid,
            users=self.world.users_table,
            items=self.world.items_table(known),
            user_group=data.user_group,
            item_group=data.item_group,
            content=data.content,
        )
        self.trainer, self.chosen = model.recipe.build(), {"model": vars(model.recipe)}
        if self.repair is not None:
            model = self.repair.fit(model, valid, k=self.k, **lists)
            self.chosen |= {"repair": vars(model.recipe), "strengths": []}
        return model
