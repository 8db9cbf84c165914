"""What every repair shares: it takes a model and gives a model, at a strength that a budget may choose."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar, Literal, Self, Unpack

from pydantic import Field, model_validator

from evenhand.arrays import Mask
from evenhand.data.dataset import each
from evenhand.data.splitting.held_out import HeldOut
from evenhand.errors import InputError
from evenhand.io.sources import SideTables, Source
from evenhand.method import Method
from evenhand.ranking.engine import check_k
from evenhand.repairs.budget.evaluator import BudgetEvaluator
from evenhand.repairs.budget.search import Validation, strongest_within, surveyed
from evenhand.repairs.context import PreparedRepair, RepairContext, RepairResult
from evenhand.serving.model import Model
from evenhand.serving.pipeline import FittedRepair, Search, Trial

DEFAULT_MAX_LOSS = 0.03
type BudgetMetric = Literal["ndcg", "value"]


class Repair(Method):
    _example: ClassVar[str] = """

Example:
    >>> {call}.with_settings(strength=0.5).fit(model, split.valid).methods
    ['als', '{name}']
"""
    default_strength: ClassVar[float | None] = None
    """The strength of the published settings, for a method that uses those unless told otherwise."""

    max_loss: float | None = Field(None, ge=0, le=1, description="The share of NDCG that may be lost.")
    budget_on: BudgetMetric = Field("ndcg", description="Or value: the budget is a share of the hits' value.")
    strength: float | None = Field(None, ge=0, le=1, description="0 is the base model, 1 the strongest useful setting.")

    @model_validator(mode="after")
    def _one_control(self) -> Self:
        if self.max_loss is not None and self.strength is not None:
            raise ValueError("give a budget (`max_loss`) or a `strength`, not both.")
        return self

    def fit(
        self,
        model: Model,
        valid: Source | None = None,
        *,
        exclude: Source | Sequence[Source] | None = None,
        pool: Source | None = None,
        k: int = 10,
        mdg_depth: int | None = None,
        **tables: Unpack[SideTables],
    ) -> Model:
        """Repair a model, at the strength given or the strongest within the budget.

        Args:
            model: The model to repair.
            valid: Held-out interactions, on which the cost is measured.
            exclude: What the lists will leave out beside the training pairs. The repair is fitted to such lists.
            pool: The only items that will be ranked. Where they are new, `valid` holds other new items, and the
                strength found on those carries over.
            k: The length of the lists.
            mdg_depth: How deep in a list an item counts as reaching a user; by default `k`.
            **tables: `users`, `items`, `user_group` and `item_group`, where the model lacks them; see `SideTables`.

        Returns:
            A new `Model`, whose `repair` has the `strength` and the `curve` that was tried.

        Example:
            >>> eh.Balance(max_loss=0.2).fit(model, split.valid).repair.max_loss
            0.2
        """
        if not isinstance(model, Model):
            raise InputError(f"{self.name} takes a model, not {type(model).__name__}. See evenhand.load.")
        mdg_depth = k if mdg_depth is None else mdg_depth
        check_k(k)
        check_k(mdg_depth)
        data = model.data.described(**tables)
        codes, seen = None if pool is None else data.pool(pool), data.seen(exclude) if each(exclude) else None
        context = RepairContext(replace(model, data=data.anonymous()), k, mdg_depth, codes, seen=seen)
        held_out = None if valid is None else HeldOut.read(data, valid)
        if held_out is not None and not len(held_out):
            raise InputError("The model knows no item of the validation data. Check that both spell ids the same way.")
        return self.learn(context, held_out)

    @property
    def needs_every_score(self) -> bool:
        """Whether it may have to list items that are among nobody's candidates."""
        return False

    @property
    def can_sample_users(self) -> bool:
        """Whether its cost can be measured on some of the users alone."""
        return False

    def has_enough_candidates(self, context: RepairContext) -> bool:
        """Whether this model's candidates can carry the repair's targets."""
        return True

    def targets_kept(self, context: RepairContext) -> tuple[bool, str] | None:
        """Whether the lists of the context's repaired model meet this repair's targets, and how they stand."""
        return None

    def learn(self, context: RepairContext, valid: HeldOut | None) -> Model:
        """`fit` in codes."""
        return self.learn_windows(context, [] if valid is None else [(context, valid)])

    def learn_windows(self, context: RepairContext, windows: Sequence[tuple[RepairContext, HeldOut]]) -> Model:
        """Repair the model of `context` with what is chosen on windows of validation data, the latest last."""
        if context.model.picks_items_together:
            raise InputError(
                f"This model's lists come from {context.model.recipe.method}, not from scores alone, so it cannot be "
                "repaired again. Repair its base model."
            )
        if context.pool is not None:
            context.model.require_scores(context.pool)
        own = replace(context)  # Work that is shared within this fit must not reach another.
        windows = [(own if theirs is context else replace(theirs), valid) for theirs, valid in windows]
        return self.learn_validated(own, self.validation(windows) if windows else None)

    def validation(self, windows: Sequence[tuple[RepairContext, HeldOut]]) -> Validation:
        self.require_values(all(valid.valued for _, valid in windows))
        metric, seed = "ndcg" if self.budget_on == "ndcg" else "hit_value", self.seed if self.serves_one_user else None
        evaluators = [BudgetEvaluator.of(context, valid, metric=metric, sample_seed=seed) for context, valid in windows]
        return Validation(evaluators, all(valid.later and not context.cold for context, valid in windows))

    def require_values(self, valued: bool) -> None:
        if self.budget_on == "value" and not valued:
            raise InputError("A budget on value needs what each row is worth. Name that column with `weight_column`.")

    def learn_validated(self, context: RepairContext, validation: Validation | None) -> Model:
        strength = self.default_strength if self.strength is None and self.max_loss is None else self.strength
        if validation is None:
            if strength is None:
                raise InputError(f"{self.name} needs validation data (`valid`) to keep a budget; or give a `strength`.")
            return self.tuned(context, None).apply(context, strength)
        method = self.tuned(context if context.cold else validation.last.context, validation)
        prepared, results = (
            [method.prepare(evaluator.context) for evaluator in validation.evaluators],
            dict[float, RepairResult](),
        )
        protected = method.protected(validation)

        def trial(strength: float) -> Trial:
            tried = [prepare(strength) for prepare in prepared]
            point = validation.trial(strength, tried, protected, None if context.surveys_budgets else max_loss)
            if validation.last.context is context and (max_loss is None or point.bound <= max_loss):
                results.clear()  # Only the strongest so far can be chosen.
                results[strength] = tried[-1]
            return point

        max_loss = None
        if strength is None:
            max_loss = DEFAULT_MAX_LOSS if self.max_loss is None else self.max_loss
            strength, curve = strongest_within(
                max_loss, validation, trial, partial(self.is_worthwhile, validation=validation)
            )
            if context.surveys_budgets:
                curve = surveyed(
                    curve, lambda at: validation.trial(at, [prepare(at) for prepare in prepared], protected)
                )
        else:
            curve = [validation.trial(0.0), *([trial(strength)] if strength else [])]
        metric = validation.last.metric
        tuned = tuple(name for name, value in self if value is None and getattr(method, name) is not None)
        search = Search(max_loss, tuple(curve), metric, validation.later and metric == "ndcg", tuned=tuned)
        return method.apply(context, strength, search, results.get(strength))

    def tuned(self, context: RepairContext, validation: Validation | None) -> Self:
        """A copy with the settings that were left open chosen on validation data. They carry over to a refit."""
        return self

    @abstractmethod
    def prepare(self, context: RepairContext) -> PreparedRepair:
        """The repair itself. Fairness and loss must rise steadily with the strength, from the base lists at 0."""

    def is_worthwhile(self, trial: Trial, weaker: Sequence[Trial], validation: Validation) -> bool:
        """Whether a strength that is within the budget gains anything over the weaker ones that were tried."""
        return True

    def protected(self, validation: Validation) -> list[Mask]:
        """Groups of its rows that must keep the budget by themselves, as well as everyone together."""
        return [validation.rows(lambda evaluator: evaluator.light_users)] if validation.later else []

    def apply(
        self, context: RepairContext, strength: float, search: Search | None = None, result: RepairResult | None = None
    ) -> Model:
        """The repaired model at a known strength."""
        base = context.model
        if result is None:
            result = self.prepare(context)(strength) if strength else RepairResult(base.scorer)
        lists, found = (context.k, context.mdg_depth, context.pool), (search or Search())._asdict()
        repair = FittedRepair(self.recipe, result.stage, result.policy, strength, *lists, **found)
        return base.followed_by(repair, result.scorer)
