"""The settings of balance, and how it meets targets and budgets."""

import logging
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from evenhand.arrays import Mask
from evenhand.data.share_bounds import EVERY_GROUP
from evenhand.data.trend import own_half_life
from evenhand.errors import InputError
from evenhand.repairs.balance.catalogue import CHANCE_SHAPE, RECENT_SHAPE, TARGET_STRENGTH, CatalogueSolver, ScoreShape
from evenhand.repairs.balance.new_items import UNFITTED_ODDS, NewItemSolver
from evenhand.repairs.balance.targets import Floors, Targets, TargetStatus, has_candidates_to_spare, require_possible
from evenhand.repairs.balance.tuning import tuned_shape, worst_served
from evenhand.repairs.budget.search import Validation
from evenhand.repairs.context import PreparedRepair, RepairContext, RepairResult
from evenhand.repairs.repair import Repair
from evenhand.serving.model import Model
from evenhand.serving.pipeline import FittedRepair, Trial

Shares = dict[str, Annotated[float, Field(ge=0, le=1)]]


class Balance(Repair):
    """Targets alone are met at the least cost. With a budget too, what is left of it goes to spreading exposure."""

    name = "balance"
    purpose = "One scale and price for each item: for the long tail, sellers and new items. The default."
    source = "evenhand"

    max_head_share: float | None = Field(None, ge=0, le=1, description="Target: the head's largest share of slots.")
    min_new_share: float | None = Field(None, gt=0, le=1, description="Target: new items' least share of slots.")
    min_group_share: float | None = Field(
        None, gt=0, le=1, description="Target: each item group's least slots, as a share of its even part of them."
    )
    min_group_slots: int | None = Field(None, ge=1, description="Target: each item group's least slots, all told.")
    floors: Shares | None = Field(
        None, description="Target: item groups' least shares of the exposure, by position and activity. * is each."
    )
    caps: Shares | None = Field(None, description="Target: their largest shares.")
    group_weight: float = Field(
        ScoreShape.group_weight, ge=0, le=5, description="How much the item groups' opportunity counts beside exposure."
    )
    user_power: float | None = Field(
        None, ge=0, le=2, description="At 1 all users give up as much; under it, those with the surest lists less."
    )
    item_power: float | None = Field(None, ge=-1, le=1, description="The scale, as a power of an item's score spread.")
    popularity: float | None = Field(
        None, ge=0, le=10, description="How far an item's mean score moves towards proportion with its count."
    )
    activity_power: float | None = Field(None, ge=0, le=1, description="Above 0, lighter users give up less.")
    tail_weight: float | None = Field(
        None,
        ge=-10,
        le=10,
        description="Above 0 a tail item's hit counts more. Below 0 suits scores that are log odds.",
    )
    half_life: float | None = Field(
        None, gt=0, description="Days after which an event counts half in an item's count. Chosen on later data."
    )
    user_weights: dict[str, Annotated[float, Field(gt=0)]] | None = Field(
        None, description="By user group: under 1, it carries more of the cost."
    )
    odds: tuple[float, float, float, float, float, float] | None = Field(
        None, description="For new items: the fitted model of who wants what."
    )

    @property
    def _targets(self) -> Targets:
        shares = (tuple(given.items()) if given else None for given in (self.floors, self.caps))
        return Targets(self.max_head_share, self.min_new_share, self.min_group_share, self.min_group_slots, *shares)

    @property
    def needs_every_score(self) -> bool:
        return any((self.min_new_share, self.min_group_share, self.min_group_slots, EVERY_GROUP in (self.floors or {})))

    @property
    def can_sample_users(self) -> bool:
        return not self._targets

    def has_enough_candidates(self, context: RepairContext) -> bool:
        return has_candidates_to_spare(self._targets, context)

    def targets_kept(self, context: RepairContext) -> TargetStatus | None:
        if not self._targets:
            return None
        lists = context.model.rank(context.request)
        return Floors(self._targets, context, lists).status(lists, 1)

    def learn_validated(self, context: RepairContext, validation: Validation | None) -> Model:
        if not self._targets:
            return super().learn_validated(context, validation)
        if context.cold:
            raise InputError("Targets are shares of whole lists, and this pool holds only new items. Leave out `pool`.")
        if self.max_loss is None and self.strength is None:
            return self.with_settings(strength=TARGET_STRENGTH).learn_validated(context, validation)
        require_possible(self._targets, context)
        model = super().learn_validated(context, validation)
        record, method = model.repair, model.recipe.build()
        assert record is not None
        if validation is not None and self.strength is None and record.strength < TARGET_STRENGTH:
            raise InputError(method._shortfall(context, record, validation))
        if record.strength >= TARGET_STRENGTH and len(context.request.items) > 1:
            met, words = method._status(context, record.strength)
            if not met:
                cost = f", at a loss of {record.curve[-1].loss:.1%}" if record.curve else ""
                raise InputError(f"These targets cannot be met. At best, {words}{cost}.")
        return model

    def tuned(self, context: RepairContext, validation: Validation | None) -> Self:
        if validation is None or not validation.has_hits or self.strength == 0:
            return self
        evaluator, method = validation.last, self
        if context.cold and context.model.scorer.gives_chances:
            return self
        if context.cold:
            odds = self.odds or evaluator.context.shared(NewItemSolver, self.seed).fit_odds(evaluator.known.shard.test)
            return self.with_settings(odds=odds)
        if validation.later and not context.model.scorer.gives_chances:
            method = self.with_settings(half_life=self.half_life or own_half_life(evaluator.context.data))
            if not validation.is_rolling and self.popularity is None:  # One window cannot show that its gain lasts.
                method = method.with_settings(popularity=0.0)
        open_settings = [field.name for field in fields(ScoreShape) if getattr(method, field.name) is None]
        if not open_settings:
            return method
        shape = method._shape(context, later=validation.later)
        solvers = [method._solver(evaluator.context) for evaluator in validation.evaluators]
        strength = TARGET_STRENGTH if self._targets else None
        return method.with_settings(**vars(tuned_shape(shape, open_settings, solvers, validation, strength)))

    def prepare(self, context: RepairContext) -> PreparedRepair:
        base = context.model.scorer
        if len(context.request.items) < 2:
            return lambda _: RepairResult(base)
        if context.cold:
            new_items = context.shared(NewItemSolver, self.seed)
            return lambda strength: new_items.solve(self.odds or UNFITTED_ODDS, strength)
        solver = self._solver(context)

        def at(strength: float) -> RepairResult:
            result, (met, words) = solver.solve(self._shape(context), strength)
            if not met and (context.refit or context.update is not None):
                logging.getLogger("evenhand").warning(f"The targets are no longer met: {words}.")
            return result

        return at

    def is_worthwhile(self, trial: Trial, weaker: Sequence[Trial], validation: Validation) -> bool:
        """Unless a budget or targets are given, it stops where the tail's hits, or new items' MDG, clearly fall."""
        if self.max_loss is not None or self._targets:
            return True
        if validation.last.context.cold:
            *earlier, mdg = (each.metrics["mdg_min20"] or 0 for each in (*weaker, trial))
            return mdg >= 0.9 * max(earlier)
        known = validation.last.known
        pairs = np.count_nonzero(known.catalogue.bottom80[known.shard.test.indices])
        *before, hits = (pairs * (each.metrics["bottom80_recall"] or 0) for each in (*weaker, trial))
        return bool(hits >= max(before) - np.sqrt(max(before)))

    def protected(self, validation: Validation) -> list[Mask]:
        worst = worst_served(validation)
        return [*super().protected(validation), *([] if worst is None else [worst])]

    def _shape(self, context: RepairContext, *, later: bool = False) -> ScoreShape:
        defaults = CHANCE_SHAPE if context.model.scorer.gives_chances else RECENT_SHAPE if later else ScoreShape()
        given = {field.name: getattr(self, field.name) for field in fields(ScoreShape)}
        return replace(defaults, **{name: value for name, value in given.items() if value is not None})

    def _solver(self, context: RepairContext) -> CatalogueSolver:
        return context.shared(CatalogueSolver, self._targets, self.seed, self.half_life)

    def _status(self, context: RepairContext, strength: float) -> TargetStatus:
        return self._solver(context).solve(self._shape(context), strength)[1]

    def _shortfall(self, context: RepairContext, record: FittedRepair, validation: Validation) -> str:
        """How far the budget goes towards the targets, and what all the way would cost."""
        results = [self.prepare(evaluator.context)(TARGET_STRENGTH) for evaluator in validation.evaluators]
        full = validation.trial(TARGET_STRENGTH, results, self.protected(validation))
        within = self._status(context, record.strength).words
        met, at_best = self._status(validation.last.context, TARGET_STRENGTH)
        verdict = "Meeting them" if met else f"At best, {at_best}, which"
        return (
            f"These targets cannot be met within a loss of {record.max_loss:.1%}. Within it, {within}. {verdict} "
            f"loses {full.loss:.1%} on validation data, or {full.bound:.1%} with the safety margin."
        )
