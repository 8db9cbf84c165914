"""The main job: split, train, audit, repair within a budget, audit again, and refit for shipping."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from evenhand import registry
from evenhand.auditing.intervals import Estimate
from evenhand.auditing.requirements import checked
from evenhand.auditing.result import Audit, write_json
from evenhand.data.output import atomic_folder, check_folder, write_table
from evenhand.data.sources import Source, table_name, table_names
from evenhand.data.splits import PARTS, By, Split
from evenhand.models.als import ALS
from evenhand.models.deepmusic import DeepMusic
from evenhand.models.model import Model, RepairRecord, load
from evenhand.models.trainer import Trainer
from evenhand.repairs.repair import Repair
from evenhand.reportable import Reportable
from evenhand.studies.protocol import Protocol, is_split, require_split

DEFAULT_REPAIR = "balance"
OUTPUTS = ("report.html", "audit.json", "lists.parquet", "model", *(f"split/{part}.parquet" for part in PARTS))


@dataclass(frozen=True, eq=False, repr=False)
class Run(Reportable):
    _page = "evenhand.report:run_page"

    base: Audit
    repaired: Audit
    base_lists: pl.DataFrame
    lists: pl.DataFrame
    """The repaired lists that were audited."""
    audited_model: Model
    """The repaired model behind `lists`, which saw the training part alone."""
    model: Model
    """The one to ship: where the run trained it, fitted again on all the interactions."""
    protocol: Protocol
    settings: dict[str, Any]
    """What it takes to repeat the run."""

    def __repr__(self) -> str:
        return f"<evenhand run: before {self.base}, after {self.repaired}>"

    @property
    def record(self) -> RepairRecord:
        """The strength, the budget and the curve on validation data."""
        assert self.audited_model.repair is not None
        return self.audited_model.repair

    @property
    def changes(self) -> dict[str, Estimate]:
        """Repaired less base, with paired intervals."""
        return self.repaired.difference(self.base)

    def to_dict(self) -> dict[str, Any]:
        return {
            "base": self.base.to_dict(),
            "repaired": self.repaired.to_dict(),
            "changes": {name: change.to_dict() for name, change in self.changes.items()},
            "curve": [vars(trial) for trial in self.record.curve],
            "settings": self.settings,
        }

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the report, the audits, the lists, the model and the split: all of them or none."""
        check_folder(folder, OUTPUTS)
        with atomic_folder(folder) as staged:
            self.to_html(staged / "report.html")
            write_json(self.to_dict(), staged / "audit.json")
            write_table(self.lists, staged / "lists.parquet")
            self.model.save(staged / "model")
            self.protocol.split.save(staged / "split")


def run(
    interactions: Source | Split,
    *,
    users: Source | None = None,
    items: Source | None = None,
    by: By = "random",
    model: str | os.PathLike[str] | Trainer | Model | None = None,
    repair: str | Repair = DEFAULT_REPAIR,
    max_loss: float | None = None,
    strength: float | None = None,
    k: int = 10,
    mdg_depth: int | None = None,
    user_group: str | None = None,
    item_group: str | None = None,
    content: Sequence[str] | None = None,
    min_rating: float | None = None,
    require: str | Sequence[str] = (),
    seed: int = 0,
    title: str | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Run:
    """Do the whole job on a log, or on a `Split` or its folder, and with `out` save the result there.

    `model` is a method's name, a method with its settings or, with a split, a fitted model or its file. The default is
    `als`, and a linear `deepmusic` where the test items are new. The repair keeps a loss of 3% unless told otherwise.
    """
    if out is not None:
        check_folder(out, OUTPUTS)
    require = checked(require)
    method, start = _repair(repair, max_loss, strength, seed), None if model is None else named_model(model, seed)
    require_split(interactions, start)
    protocol = Protocol.read(
        interactions,
        by=by,
        min_rating=min_rating,
        seed=seed,
        users=users,
        items=items,
        user_group=user_group,
        item_group=item_group,
        content=content,
        k=k,
        mdg_depth=mdg_depth,
    )
    if start is None:
        start = default_model(protocol, seed)
    elif isinstance(start, Model):
        start = protocol.adopt(start)
        protocol = protocol.grouped_like(start)
    data = start.data if isinstance(start, Model) else protocol.dataset()
    valid = protocol.validation(data)
    base = start if isinstance(start, Model) else start.learn(data, valid)
    repaired = method.learn(protocol.scene(base), valid)
    assert repaired.repair is not None
    base_lists, lists = protocol.lists(base), protocol.lists(repaired)
    settings = {
        "data": title or table_name(interactions),
        **table_names(users=users, items=items),
        "content": None if content is None else list(data.content or ()),
        "split": "given" if is_split(interactions) else by,
        "rows": {part: len(getattr(protocol.split, part)) for part in PARTS},
        "min_rating": min_rating,
        "seed": seed,
        "user_group": protocol.user_group,
        "item_group": protocol.item_group,
        "model": vars(base.recipe),
        "repair": vars(repaired.recipe),
        "max_loss": repaired.repair.max_loss,
        "strength": repaired.repair.strength,
    }
    audits = protocol.audit(base_lists).require(*require), protocol.audit(lists).require(*require)
    shipped = repaired if isinstance(start, Model) else _refitted(repaired, protocol)
    result = Run(*audits, base_lists, lists, repaired, shipped, protocol, settings)
    if out is not None:
        result.save(out)
    return result


def default_model(protocol: Protocol, seed: int) -> Trainer:
    """For new items, a regression from content to ALS factors: accurate, a dot product, and in no need of PyTorch."""
    return ALS(seed=seed) if protocol.pool is None else DeepMusic(hidden=0, seed=seed)


def named_model(model: str | os.PathLike[str] | Trainer | Model, seed: int) -> Trainer | Model:
    """A method's name or a stored model's path, as the method or the model."""
    if isinstance(model, Trainer | Model):
        return model
    if isinstance(model, str) and (model.lower() in registry.MODELS or not Path(model).exists()):
        trainer: Trainer = registry.method_class(model, registry.MODELS)(seed=seed)
        return trainer
    return load(model)


def _repair(repair: str | Repair, max_loss: float | None, strength: float | None, seed: int) -> Repair:
    method: Repair = registry.method_class(repair, registry.REPAIRS)(seed=seed) if isinstance(repair, str) else repair
    return (
        method if max_loss is None and strength is None else method.with_settings(max_loss=max_loss, strength=strength)
    )


def _refitted(repaired: Model, protocol: Protocol) -> Model:
    record, parts = repaired.repair, protocol.split
    assert record is not None
    everything = pl.concat([parts.train, parts.valid, parts.test], how="diagonal_relaxed")
    if any(name not in getattr(parts, part).columns for part in PARTS for name in everything.columns):
        everything = everything.select("user", "item")
    base = record.base.recipe.build().learn(protocol.dataset(everything), None)
    method: Repair = repaired.recipe.build()
    return method.apply(protocol.shipping_scene(base), record.strength, record.max_loss, record.curve)
