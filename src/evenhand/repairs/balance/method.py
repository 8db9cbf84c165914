"""The settings of balance, and how it meets targets and budgets."""

import logging
from dataclasses import fields, replace
from typing import Annotated, ClassVar, Self

from pydantic import Field
from scipy.sparse import csr_array

from evenhand.arrays import Mask
from evenhand.errors import InputError
from evenhand.models.model import Model
from evenhand.repairs.balance.catalogue import TARGET_STRENGTH, CatalogueSolver, Form
from evenhand.repairs.balance.new_items import UNFITTED_ODDS, NewItemSolver
from evenhand.repairs.balance.targets import Targets
from evenhand.repairs.balance.tuning import tuned_form, worst_served
from evenhand.repairs.budget import Judge
from evenhand.repairs.repair import Repair
from evenhand.repairs.scene import Dial, Outcome, Scene


class Balance(Repair):
    """Targets alone are met at the least cost. With a budget too, what is left of it goes to spreading exposure."""

    name: ClassVar[str] = "balance"
    purpose: ClassVar[str] = "One scale and price for each item: for the long tail, sellers and new items. The default."
    source: ClassVar[str] = "evenhand"

    max_head_share: float | None = Field(None, ge=0, le=1, description="Target: the head's largest share of slots.")
    min_new_share: float | None = Field(None, gt=0, le=1, description="Target: new items' least share of slots.")
    min_group_share: float | None = Field(
        None, gt=0, le=1, description="Target: each item group's least slots, as a share of its even part of them."
    )
    min_group_slots: int | None = Field(None, ge=1, description="Target: each item group's least slots, all told.")
    group_weight: float = Field(
        Form.group_weight, ge=0, le=5, description="How much the item groups' opportunity counts beside exposure."
    )
    user_power: float | None = Field(
        None, ge=0, le=2, description="At 1 all users give up as much; under it, those with the surest lists less."
    )
    item_power: float | None = Field(None, ge=-1, le=1, description="The scale, as a power of an item's score spread.")
    popularity: float | None = Field(
        None, ge=0, le=10, description="How far an item's mean score moves towards proportion with its count."
    )
    user_weights: dict[str, Annotated[float, Field(gt=0)]] | None = Field(
        None, description="By user group: under 1, it carries more of the cost."
    )
    odds: tuple[float, float, float, float, float, float] | None = Field(
        None, description="For new items: the fitted model of who wants what."
    )

    @property
    def _targets(self) -> Targets:
        return Targets(**{field.name: getattr(self, field.name) for field in fields(Targets)})

    def learn(self, scene: Scene, valid: csr_array | None) -> Model:
        if not self._targets:
            return super().learn(scene, valid)
        if scene.cold:
            raise InputError("Targets are shares of whole lists, and this pool holds only new items. Leave out --pool.")
        if self.max_loss is None and self.strength is None:
            return self.with_settings(strength=TARGET_STRENGTH).learn(scene, valid)
        scene = replace(scene)
        model = super().learn(scene, valid)
        assert model.repair is not None
        if self.strength is None and model.repair.strength < TARGET_STRENGTH:
            raise InputError(self._shortfall(scene, model, valid))
        if model.repair.strength >= TARGET_STRENGTH and len(scene.request.items) > 1:
            met, words = self._solver(scene).reached[model.repair.strength]
            if not met:
                cost = f", at a loss of {model.repair.curve[-1].loss:.1%}" if model.repair.curve else ""
                raise InputError(f"These targets cannot be met. At best, {words}{cost}.")
        return model

    def tuned(self, scene: Scene, judge: Judge | None) -> Self:
        if judge is None or not judge.base_ndcg.any() or self.strength == 0:
            return self
        if scene.cold:
            odds = self.odds or judge.scene.shared(NewItemSolver, self.seed).fit_odds(judge.grader.shard.test)
            return self.with_settings(odds=odds)
        open_settings = [field.name for field in fields(Form) if getattr(self, field.name) is None]
        if not open_settings:
            return self
        strength = TARGET_STRENGTH if self._targets else None
        return self.with_settings(
            **vars(tuned_form(self._form, open_settings, self._solver(judge.scene), judge, strength))
        )

    def dial(self, scene: Scene) -> Dial:
        base = scene.model.scorer
        if len(scene.request.items) < 2:
            return lambda _: Outcome(base)
        if scene.cold:
            new_items = scene.shared(NewItemSolver, self.seed)
            return lambda strength: new_items.solve(self.odds or UNFITTED_ODDS, strength)
        solver = self._solver(scene)

        def at(strength: float) -> Outcome:
            outcome = solver.solve(self._form, strength)
            met, words = solver.reached[strength]
            if not met and (scene.refit or scene.growth is not None):
                logging.getLogger("evenhand").warning(f"The targets are no longer met: {words}.")
            return outcome

        return at

    def protected(self, judge: Judge) -> Mask | None:
        return worst_served(judge)

    @property
    def _form(self) -> Form:
        given = {field.name: getattr(self, field.name) for field in fields(Form)}
        return Form(**{name: value for name, value in given.items() if value is not None})

    def _solver(self, scene: Scene) -> CatalogueSolver:
        return scene.shared(CatalogueSolver, self._targets, self.seed)

    def _shortfall(self, scene: Scene, model: Model, valid: csr_array | None) -> str:
        """How far the budget goes towards the targets, and what all the way would cost."""
        record = model.repair
        assert record is not None
        assert valid is not None
        method: Balance = model.recipe.build()
        judge = Judge.of(scene, valid, sample_seed=self.seed)
        full = judge.trial(TARGET_STRENGTH, method.dial(judge.scene)(TARGET_STRENGTH), worst_served(judge))
        within = self._solver(scene).reached[record.strength].words
        met, at_best = self._solver(judge.scene).reached[TARGET_STRENGTH]
        verdict = "Meeting them" if met else f"At best, {at_best}, which"
        return (
            f"These targets cannot be met within a loss of {record.max_loss:.1%}. Within it, {within}. {verdict} "
            f"loses {full.loss:.1%} on validation data, or {full.bound:.1%} with the safety margin."
        )
