"""The main job: split, train, audit, repair within a budget, audit again, and refit for shipping."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any, Unpack

import polars as pl

from evenhand import registry
from evenhand.data.dataset import DataOptions, separated
from evenhand.data.splitting.parts import EXTRAS, PARTS, Split
from evenhand.data.splitting.splits import By
from evenhand.evaluation.intervals import Estimate
from evenhand.evaluation.requirements import checked
from evenhand.evaluation.result import Audit, write_json
from evenhand.experiments.gates import LOSSES, gated, losses
from evenhand.experiments.setup import EvaluationSetup, is_split, require_split
from evenhand.io.command_line import command_line
from evenhand.io.output.atomic import atomic_folder, check_folder, require_other_than, write_table
from evenhand.io.readers.logs import LogSource
from evenhand.io.sources import table_name, table_names
from evenhand.models.blend.method import Blend, BlendState
from evenhand.models.factorization.als import ALS
from evenhand.models.neural.deepmusic.method import DeepMusic
from evenhand.models.trainer import Trainer
from evenhand.progress import notes_held_back
from evenhand.repairs.repair import BudgetMetric, Repair
from evenhand.reportable import Reportable
from evenhand.serving.model import Model, load
from evenhand.serving.pipeline import FittedRepair

DEFAULT_REPAIR = "balance"
_CONTROLS = ("max_loss", "strength")
OUTPUTS = (
    "report.html",
    "audit.json",
    "lists.parquet",
    "model",
    *(f"split/{part}.parquet" for part in (*PARTS, *EXTRAS)),
)


@dataclass(frozen=True, eq=False, repr=False)
class Run(Reportable):
    """What `run` gives: the audits before and after the repair, and the model to ship.

    Attributes:
        base, repaired: The audits on test data.
        changes, losses: What the repair changed, with paired intervals.
        passed: Whether the model may ship.
        lists, model: The lists that were graded, and the model that is fitted on the whole log.

    Example:
        >>> eh.run(split, model="popular", strength=0.3).model.methods
        ['popular', 'balance']
    """

    _page = "evenhand.report:run_page"

    base: Audit
    repaired: Audit
    base_lists: pl.DataFrame
    lists: pl.DataFrame
    """The repaired lists that were audited."""
    audited_model: Model
    """The repaired model behind `lists`, which saw nothing of the test part."""
    model: Model
    """The one to ship: where the run trained it, fitted again on all the interactions."""
    setup: EvaluationSetup
    settings: dict[str, Any]
    """What it takes to repeat the run."""
    als_alone: Audit | None = None
    """Where the model is `blend`: the audit of its own ALS, without a repair."""
    targets: tuple[bool, str] | None = None
    """Whether the graded model's lists meet the repair's targets, and how they stand."""
    command_without_budget: str = ""

    def __repr__(self) -> str:
        return f"<evenhand run: before {self.base}, after {self.repaired}>"

    @property
    def record(self) -> FittedRepair:
        """The strength, the budget and the curve on validation data."""
        assert self.audited_model.repair is not None
        return self.audited_model.repair

    @property
    def is_set_by_targets(self) -> bool:
        return (
            self.targets is not None and self.record.max_loss is None and "--strength" not in self.settings["command"]
        )

    @property
    def changes(self) -> dict[str, Estimate]:
        """Repaired less base, with paired intervals."""
        return self.repaired.difference(self.base)

    @cached_property
    def losses(self) -> dict[str, Estimate]:
        """The shares that are lost on test data: `loss` of the budget's metric, and `light_loss` of `light_ndcg`."""
        return losses(self.base, self.repaired, self.record.metric)

    @property
    def broken(self) -> dict[str, Estimate]:
        """Those of `losses` that the budget covers, and whose whole 95% interval lies past it."""
        budget, covered = self.record.max_loss, LOSSES if self.record.covers_light_users else LOSSES[:1]
        return {
            name: loss
            for name, loss in self.losses.items()
            if name in covered and budget is not None and loss.low is not None and loss.low > budget
        }

    @property
    def passed(self) -> bool:
        """Whether the model may ship: no requirement failed, and test data does not show the budget broken."""
        return self.repaired.passed and not self.broken

    def to_dict(self) -> dict[str, Any]:
        """What `audit.json` holds."""
        return {
            "base": self.base.to_dict(),
            "repaired": self.repaired.to_dict(),
            "als_alone": self.als_alone and self.als_alone.to_dict()["metrics"],
            "changes": {name: change.to_dict() for name, change in self.changes.items()},
            "losses": {name: loss.to_dict() for name, loss in self.losses.items()},
            "budget_broken": bool(self.broken),
            "passed": self.passed,
            "targets": self.targets and dict(zip(("met", "state"), self.targets, strict=True)),
            "curve": [vars(trial) for trial in self.record.curve],
            "settings": self.settings,
        }

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the report, the audits, the lists, the model and the split: all of them or none.

        Args:
            folder: Where to write them.

        Example:
            >>> eh.run(split, model="popular", strength=0.3).save("out")
        """
        check_folder(folder, OUTPUTS)
        with atomic_folder(folder) as staged:
            self.to_html(staged / "report.html")
            write_json(self.to_dict(), staged / "audit.json")
            write_table(self.lists, staged / "lists.parquet")
            self.model.save(staged / "model")
            self.setup.split.save(staged / "split", replacing=Path(folder, "split"))


def run(
    interactions: LogSource | Split,
    *,
    by: By | None = None,
    test_from: str | date | None = None,
    model: str | os.PathLike[str] | Trainer | Model | None = None,
    repair: str | Repair = DEFAULT_REPAIR,
    max_loss: float | None = None,
    strength: float | None = None,
    budget_on: BudgetMetric | None = None,
    floors: Mapping[str, float] | None = None,
    caps: Mapping[str, float] | None = None,
    k: int = 10,
    mdg_depth: int | None = None,
    content: Sequence[str] | None = None,
    require: str | Sequence[str] = (),
    seed: int = 0,
    title: str | None = None,
    out: str | os.PathLike[str] | None = None,
    **options: Unpack[DataOptions],
) -> Run:
    """Do the whole job: split, train, repair within a budget, audit before and after, and refit on the whole log.

    Args:
        interactions: A log, or a `Split` or its folder.
        by: How to split the log; see `split`. By default by time, where it has times.
        test_from: The date from which on rows are test data.
        model: A method's name, a method with its settings or, with a split, a fitted model or its file. The default is
            `blend`; `als` for floors under groups or new items; and a linear `deepmusic` where the test items are new.
        repair: A repair's name, or one with its settings.
        max_loss: The budget, 0.03 by default.
        strength: In place of a budget.
        budget_on: `ndcg`, or `value` to hold the budget on the value of the hits, by `weight_column`.
        floors, caps: Item groups' least and largest shares of the exposure, for `balance`. `*` is each group.
        k: The length of a list.
        mdg_depth: How deep MDG looks; by default `k`.
        content: The columns of `items` that content models read.
        require: Bounds such as `gini<=0.8`, `loss<=2%` or `light_loss.high<=5%`; see `Run.passed`. Those on exposure
            must also hold for the model that ships.
        seed: Of every random choice.
        title: The data's name in the report.
        out: A folder to save the result in.
        **options: The tables `users` and `items` with their columns `user_group` and `item_group` (see `SideTables`),
            and what counts as a positive (see `EventRule`).

    Returns:
        The `Run`, with both audits and the model to ship.

    Example:
        >>> done = eh.run(split, model="als", strength=0.3)
        >>> done.changes["gini"].value < 0
        True
    """
    tables, rule = separated(options)
    if out is not None:
        check_folder(out, OUTPUTS)
        require_other_than(
            (Path(out, name) for name in OUTPUTS), (interactions, tables.get("users"), tables.get("items"), model)
        )
    require = checked(require, more=LOSSES)
    method, start = _repair(repair, max_loss, strength, seed), None if model is None else named_model(model, seed)
    given = {"budget_on": budget_on, "floors": floors, "caps": caps}
    method = method.with_settings(**{name: value for name, value in given.items() if value is not None})
    require_split(interactions, start)
    setup = EvaluationSetup.read(
        interactions,
        by=by,
        test_from=test_from,
        rule=rule,
        seed=seed,
        content=content,
        k=k,
        mdg_depth=mdg_depth,
        tables=tables,
    )
    method.require_values("value" in setup.split.test.columns)
    setup = replace(setup, samples_users=method.can_sample_users)
    if isinstance(start, Model):
        setup = replace(setup, refits=False)
        models = [setup.adopt(start)]
        setup = setup.grouped_like(models[0])
    else:
        models = setup.trained(start or default_model(setup, seed, blend=not method.needs_every_score))
        if (
            start is None
            and not method.has_enough_candidates(setup.context(models[-1]))
            and models[-1].scorer.has_candidates
        ):
            logging.getLogger("evenhand").warning(
                "Too few of blend's candidates count for the floors, so the model is als."
            )
            models = setup.trained(default_model(setup, seed))
    base = setup.graded_base(models)
    base.scorer.among(setup.context(base).request.items).keep_candidates()
    repaired = setup.repaired(method, models, base, survey=True)
    del models
    assert repaired.repair is not None
    base_lists, lists = setup.lists(base), setup.lists(repaired)
    shared = {"by": by, "test_from": test_from, "k": None if k == 10 else k, "mdg_depth": mdg_depth, "content": content}
    command = command_line(
        "run",
        interactions,
        **options,
        **shared,
        **_as_options(start, method),
        require=require,
        seed=seed or None,
        out="out",
    )
    settings = {
        "command": command
        + "".join(f" --{n.replace('_', '-')} {x:g}" for n in _CONTROLS if (x := getattr(method, n)) is not None),
        "data": title or table_name(interactions),
        **table_names(users=tables.get("users"), items=tables.get("items")),
        "content": None if content is None else list(base.data.content or ()),
        **setup.described(given=is_split(interactions)),
        "seed": seed,
        "model": vars(base.recipe),
        "repair": vars(repaired.recipe),
        "max_loss": repaired.repair.max_loss,
        "strength": repaired.repair.strength,
    }
    targets = method.targets_kept(setup.context(repaired))
    base.scorer.drop_candidates()
    shipped = _refitted(repaired, setup) if setup.refits else repaired
    before, after = gated(setup.audit(base_lists), setup.audit(lists), require, repaired, shipped)
    als_alone = None
    if isinstance(state := base.trainer_state, BlendState):
        with notes_held_back():
            als_alone = setup.audit(setup.lists(replace(state.als, data=base.data)), references=False)
    result = Run(
        before,
        after,
        base_lists,
        lists,
        repaired,
        shipped,
        setup,
        settings,
        als_alone,
        targets,
        command,
    )
    if out is not None:
        result.save(out)
    return result


def default_model(setup: EvaluationSetup, seed: int, *, blend: bool = False) -> Trainer:
    """For new items, a regression from content to ALS factors: accurate, a dot product, and in no need of PyTorch."""
    if setup.pool is not None:
        return DeepMusic(hidden=0, seed=seed)
    return Blend(seed=seed) if blend else ALS(seed=seed)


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


def _as_options(model: Trainer | Model | None, repair: Repair) -> dict[str, Any]:
    """What was given of both, as the command line takes it."""
    settings = {name: value for name, value in repair.given().items() if name not in _CONTROLS}
    own = {name: settings.pop(name, None) for name in ("floors", "caps", "budget_on")}
    settings |= model.given("model.") if isinstance(model, Trainer) else {}
    name = "MODEL" if isinstance(model, Model) else model and model.name
    return {"model": name, "repair": None if repair.name == DEFAULT_REPAIR else repair.name, **own, "set": settings}


def _refitted(repaired: Model, setup: EvaluationSetup) -> Model:
    record = repaired.repair
    assert record is not None
    base = repaired.trainer.build().learn(setup.dataset(setup.split.log), None)
    method: Repair = repaired.recipe.build()
    return method.apply(setup.shipping_context(base), record.strength, record.search)
