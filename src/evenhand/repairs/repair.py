"""What every repair shares: it takes a model and gives a model, at a strength that a budget may choose."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Self

from pydantic import Field, model_validator
from scipy.sparse import csr_array

from evenhand.arrays import Mask
from evenhand.data.dataset import each
from evenhand.data.sources import Source
from evenhand.errors import InputError
from evenhand.method import Method
from evenhand.models.model import Model, RepairRecord, Trial
from evenhand.ranking.engine import check_k
from evenhand.repairs.budget import Judge, strongest_within
from evenhand.repairs.scene import Dial, Outcome, Scene

DEFAULT_MAX_LOSS = 0.03


class Repair(Method):
    default_strength: ClassVar[float | None] = None
    """The strength of the published settings, for a method that uses those unless told otherwise."""

    max_loss: float | None = Field(None, ge=0, le=1, description="The share of NDCG that may be lost.")
    strength: float | None = Field(None, ge=0, le=1, description="0 is the base model, 1 the strongest useful setting.")

    @model_validator(mode="after")
    def _one_control(self) -> Self:
        if self.max_loss is not None and self.strength is not None:
            raise ValueError("give a budget (--max-loss) or a --strength, not both.")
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
        users: Source | None = None,
        items: Source | None = None,
        user_group: str | None = None,
        item_group: str | None = None,
    ) -> Model:
        """Repair `model` for lists of `k`. `valid` is held-out data, on which the cost is measured.

        Where `pool` holds new items, `valid` holds other new items; the strength found on those carries over.
        `exclude` is what the lists will leave out beside the training pairs; the repair is fitted to such lists.
        """
        if not isinstance(model, Model):
            raise InputError(f"{self.name} takes a model, not {type(model).__name__}. See evenhand.load.")
        mdg_depth = k if mdg_depth is None else mdg_depth
        check_k(k)
        check_k(mdg_depth)
        data = model.data.described(users=users, items=items, user_group=user_group, item_group=item_group)
        codes, seen = None if pool is None else data.pool(pool), data.seen(exclude) if each(exclude) else None
        scene = Scene(replace(model, data=data.anonymous()), k, mdg_depth, codes, seen=seen)
        return self.learn(scene, None if valid is None else data.validation(valid))

    def learn(self, scene: Scene, valid: csr_array | None) -> Model:
        """`fit` in codes."""
        if scene.model.policy is not None:
            raise InputError(
                f"This model's lists come from {scene.model.recipe.method}, not from scores alone, so it cannot be "
                "repaired again. Repair its base model."
            )
        if scene.pool is not None:
            scene.model.require_scores(scene.pool)
        strength = self.default_strength if self.strength is None and self.max_loss is None else self.strength
        if valid is None:
            if strength is None:
                raise InputError(f"{self.name} needs validation data (--valid) to keep a budget; or give a --strength.")
            return self.tuned(scene, None).apply(scene, strength)
        judge = Judge.of(scene, valid, sample_seed=self.seed if self.serves_one_user else None)
        method = self.tuned(scene, judge)
        dial, outcomes = method.dial(judge.scene), dict[float, Outcome]()

        def trial(strength: float) -> Trial:
            outcome = dial(strength)
            point = judge.trial(strength, outcome, method.protected(judge), max_loss)
            if max_loss is None or point.bound <= max_loss:
                outcomes.clear()  # Only the strongest so far can be chosen.
                outcomes[strength] = outcome
            return point

        max_loss = None
        if strength is None:
            max_loss = DEFAULT_MAX_LOSS if self.max_loss is None else self.max_loss
            strength, curve = strongest_within(max_loss, judge, trial)
        else:
            curve = [judge.trial(0.0), *([trial(strength)] if strength else [])]
        if judge.scene is not scene:
            outcomes.clear()
        return method.apply(scene, strength, max_loss, curve, outcomes.get(strength))

    def tuned(self, scene: Scene, judge: Judge | None) -> Self:
        """A copy with the settings that were left open chosen on validation data. They carry over to a refit."""
        return self

    @abstractmethod
    def dial(self, scene: Scene) -> Dial:
        """The repair itself. Fairness and loss must rise steadily with the strength, from the base lists at 0."""

    def protected(self, judge: Judge) -> Mask | None:
        """Users who must keep the budget by themselves, as well as everyone together."""
        return None

    def apply(
        self,
        scene: Scene,
        strength: float,
        max_loss: float | None = None,
        curve: Sequence[Trial] = (),
        outcome: Outcome | None = None,
    ) -> Model:
        """The repaired model at a known strength."""
        base = scene.model
        if outcome is None:
            outcome = self.dial(scene)(strength) if strength else Outcome(base.scorer)
        record = RepairRecord(base, strength, max_loss, tuple(curve), scene.k, scene.mdg_depth, scene.pool)
        return Model(base.data, outcome.scorer, self.recipe, outcome.state, base.history, outcome.policy, record)
