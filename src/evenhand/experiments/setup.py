"""One split, ready for any model and repair: train on one part, choose on the second, grade on the third."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from evenhand.arrays import Codes, Mask
from evenhand.data.dataset import Dataset, with_tables_read
from evenhand.data.ids import Ids
from evenhand.data.splitting.held_out import HeldOut
from evenhand.data.splitting.parts import PARTS, Split, split_folder
from evenhand.data.splitting.splits import By, split
from evenhand.data.splitting.windows import Window, rolling_windows
from evenhand.errors import InputError
from evenhand.evaluation.audit import audit
from evenhand.evaluation.result import Audit
from evenhand.io.readers.event_rule import RuleOptions
from evenhand.io.readers.logs import Log, LogSource
from evenhand.io.readers.tables import columns_meant
from evenhand.io.sources import SideTables
from evenhand.models.trainer import OpenFold, Trainer
from evenhand.progress import notes_held_back
from evenhand.ranking.engine import check_k
from evenhand.repairs.balance.stage import sample_size
from evenhand.repairs.context import RepairContext
from evenhand.repairs.repair import Repair
from evenhand.serving.model import Model


@dataclass(frozen=True, eq=False)
class EvaluationSetup:
    """By time, choices are made on several windows, and the graded model learns from all before the test period."""

    split: Split
    tables: SideTables = field(default_factory=SideTables)
    """Already read."""
    content: Sequence[str] | None = None
    k: int = 10
    mdg_depth: int = 10
    refits: bool = True
    """False where the model was fitted elsewhere, on the training part, and cannot be fitted again."""
    samples_users: bool = False
    """Whether rolling windows of very many users keep only a sample of them, once their models are trained."""

    @classmethod
    def read(
        cls,
        interactions: LogSource | Split,
        *,
        by: By | None = None,
        test_from: str | date | None = None,
        rule: RuleOptions | None = None,
        seed: int = 0,
        tables: SideTables | None = None,
        content: Sequence[str] | None = None,
        k: int = 10,
        mdg_depth: int | None = None,
    ) -> Self:
        """From a log, which is split, or from a `Split` or its folder."""
        mdg_depth = k if mdg_depth is None else mdg_depth
        check_k(k)
        check_k(mdg_depth)
        if not is_split(interactions):
            assert not isinstance(interactions, Split)
            parts = split(interactions, by, test_from=test_from, seed=seed, **rule or {})
        elif test_from is not None:
            raise InputError("`test_from` applies when a log is split. Give it to `split`.")
        else:
            parts = Split.of(interactions, **rule or {})
        if parts.test.is_empty():
            raise InputError("The split has no test rows, so there is nothing to audit.")
        return cls(parts, with_tables_read(tables or {}), content, k, mdg_depth)

    @cached_property
    def pool(self) -> pl.DataFrame | None:
        """The test items, where all of them are new: the lists then rank those alone."""
        tested = self.split.test.select("item").unique().sort("item")
        as_text = pl.col("item").cast(pl.String)
        trained = self.split.train.select(pl.col("item").unique()).select(as_text)
        return tested if tested.select(as_text).join(trained, on="item", how="semi").is_empty() else None

    @property
    def is_rolling(self) -> bool:
        return self.refits and self.split.is_by_time and self.pool is None

    @cached_property
    def windows(self) -> list[Window]:
        """What choices are made on, the latest last. Unless rolling, that is the validation part alone."""
        if self.is_rolling and len(self.split.valid):
            return rolling_windows(self.split.log, self.split.valid)
        return [Window(self.split.before("valid"), self.split.valid, False)]

    @property
    def history(self) -> Log:
        """What the graded model learns from."""
        return self.split.before("test") if self.is_rolling else self.windows[-1].history

    def described(self, *, given: bool) -> dict[str, Any]:
        """For a result's settings. `given` says that the log came already split."""
        parts = self.split
        periods = {f"window {n}": window.held_out for n, window in enumerate(self.windows, 1)} | {"test": parts.test}
        return {
            "split": "given"
            if given
            else "time"
            if parts.is_by_time
            else "random"
            if self.pool is None
            else "new-items",
            "rows": {part: len(getattr(parts, part)) for part in PARTS},
            "periods": {
                name: [str(end) for end in (rows["timestamp"].min(), rows["timestamp"].max())]
                for name, rows in periods.items()
                if parts.is_by_time and len(rows)
            },
            **vars(parts.rule),
            **{name: self.tables.get(name) for name in ("user_group", "item_group")},
        }

    def dataset(self, log: Log | None = None) -> Dataset:
        """Of the training part unless another log is given. It knows the ids of a pool."""
        pool = self.pool
        return Dataset.read(
            log or self.windows[-1].history,
            content=self.content,
            more_items=[] if pool is None else [self.split.valid["item"], pool["item"]],
            **self.tables,
        )

    def trained(self, trainer: Trainer) -> list[Model]:
        """A model for each window, with the same settings, chosen on the windows' held-out pairs."""

        def fold(window: Window) -> OpenFold:
            data = self.dataset(window.history)
            return data, HeldOut.read(data, Log(window.held_out)).of_known_users

        trainer = trainer.for_validation(later=self.split.is_by_time)
        return list(map(self._sampled, trainer.learn_in_turn(map(fold, self.windows))))

    def validations(self, models: Sequence[Model]) -> list[tuple[RepairContext, HeldOut]]:
        """What a repair of the windows' models is judged on. Empty where the split has no validation part."""
        windows = [
            (self.context(model), HeldOut.read(model.data, Log(self._sampled_rows(window.held_out))))
            for model, window in zip(models, self.windows, strict=True)
            if len(window.held_out)
        ]
        return [window for window in windows[:-1] if len(window[1])] + windows[-1:]

    def graded_base(self, models: Sequence[Model]) -> Model:
        """The model of `history`, with the settings of the windows' models."""
        if not self.is_rolling or self.split.valid.is_empty():
            return models[-1]
        trainer: Trainer = models[-1].recipe.build()
        return replace(trainer.learn(self.dataset(self.history), None), history=models[-1].history)

    def repaired(self, repair: Repair, models: Sequence[Model], base: Model, *, survey: bool = False) -> Model:
        """The `graded_base`, repaired with what the windows' models choose. See `RepairContext.surveys_budgets`."""
        windows, context = self.validations(models), replace(self.context(base), surveys_budgets=survey)
        if windows and base is models[-1]:
            windows[-1] = context, windows[-1][1]
        return repair.learn_windows(context, windows)

    def adopt(self, model: Model) -> Model:
        """A model from elsewhere, with this protocol's groups. Refused where it was trained on the test data."""
        tested = model.data.known_pairs(self.split.test, "the test data")
        leaked = tested.multiply(model.data.train)
        if self.split.rule.repeats:
            leaked = leaked - leaked.multiply(model.data.known_pairs(self.split.train, "the training data"))
        if leaked.nnz:
            raise InputError(
                f"The model was trained on {leaked.nnz:,} of the test pairs. Give the split it was trained on."
            )
        data = model.data.described(**self.tables)
        return replace(model, data=data.anonymous().following(self.windows[-1].history))

    def grouped_like(self, model: Model) -> Self:
        """With the groups of an adopted model, which may have brought its own, so that audit and repair agree."""
        data = model.data
        users = _with_group(self.tables.get("users"), data.user_table, data.users.labels.alias("user"), data.user_group)
        items = _with_group(self.tables.get("items"), data.item_table, data.items.labels.alias("item"), data.item_group)
        return replace(
            self, tables=SideTables(users=users, items=items, user_group=data.user_group, item_group=data.item_group)
        )

    def context(self, model: Model) -> RepairContext:
        pool = self.pool
        return RepairContext(model, self.k, self.mdg_depth, None if pool is None else model.data.pool(pool))

    def shipping_context(self, model: Model) -> RepairContext:
        """For a model of all the interactions. Its pool, if the study had one, is the items that are new today."""
        new: Codes = np.flatnonzero(model.data.item_counts == 0).astype(np.int32)
        return RepairContext(model, self.k, self.mdg_depth, None if self.pool is None else new, refit=True)

    def lists(self, model: Model) -> pl.DataFrame:
        """For every user of the model and of the test data. Without repeats, none holds an earlier pair."""
        users = Ids.of(model.data.users.labels, self.split.test["user"]).labels
        with notes_held_back():  # The audit counts the cold users.
            lists = model.recommend(users, max(self.k, self.mdg_depth), exclude=self._excluded, pool=self.pool)
        return lists.drop("fallback", strict=False)

    def audit(self, lists: pl.DataFrame, *, references: bool = True) -> Audit:
        """On the test data."""
        return audit(
            lists,
            train=self.history,
            exclude=self._excluded,
            test=Log(self.split.test),
            pool=self.pool,
            k=self.k,
            mdg_depth=self.mdg_depth,
            references=references,
            **self.tables,
        )

    @cached_property
    def _sample_share(self) -> float:
        if not (self.samples_users and self.is_rolling and len(self.split.valid)):
            return 1.0
        n_users, n_items = (self.split.train[side].n_unique() for side in ("user", "item"))
        return sample_size(n_items, self.k) / n_users

    def _in_sample(self, users: pl.Series) -> Mask:
        """By a hash of the id, so that all windows keep the same users."""
        return np.asarray(users.cast(pl.String).hash().to_numpy() / 2.0**64 <= self._sample_share)

    def _sampled_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows if self._sample_share >= 1 else rows.filter(self._in_sample(rows["user"]))

    def _sampled(self, model: Model) -> Model:
        if self._sample_share >= 1:
            return model
        kept = self._in_sample(model.data.users.labels)
        scorer = model.scorer.detached(np.flatnonzero(kept).astype(np.int32))
        return replace(model, data=model.data.of_users(kept), scorers=(scorer,), trainer_state=None)

    @property
    def _excluded(self) -> list[pl.DataFrame]:
        """What came before the test data and may be unknown to the graded model."""
        if self.split.rule.repeats or self.is_rolling:
            return []
        return [self.split.valid] if self.refits else [self.split.train, self.split.valid]


def _with_group(given: Any, stored: pl.DataFrame | None, ids: pl.Series, group: str | None) -> Any:
    """The given table where it has the group's column, else the model's own, which holds the given columns too."""
    if group is None or stored is None or (given is not None and columns_meant(given, group)):
        return given
    return stored.select(ids, pl.all())


def is_split(interactions: object) -> bool:
    return isinstance(interactions, Split) or split_folder(interactions) is not None


def require_split(interactions: object, *models: object) -> None:
    """Refuse a log where any of the models is already fitted."""
    if any(isinstance(model, Model) for model in models) and not is_split(interactions):
        raise InputError("A fitted model needs the split that it was trained on: give that folder in place of the log.")
