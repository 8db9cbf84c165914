"""What a model is made of: a scorer, then a stage for each repair that changes scores, then selection."""

import logging
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from evenhand import registry
from evenhand.arrays import Codes, Doubles
from evenhand.data.dataset import Dataset
from evenhand.errors import InputError
from evenhand.io.storage import stored
from evenhand.method import Recipe
from evenhand.ranking.engine import Policy, Ranked, Request, rank
from evenhand.ranking.fold_in import fold_in_weights
from evenhand.ranking.scorers import Scorer
from evenhand.serving.stages import Stage


@stored("trial")
@dataclass(frozen=True)
class Trial:
    """One strength of a repair, measured on validation data."""

    strength: float
    loss: float
    """The share of the unrepaired model's accuracy that is lost."""
    error: float
    """The standard error of `loss`."""
    bound: float
    """The loss plus the safety margin: what is held against the budget."""
    metrics: dict[str, float | None]
    """Of the known users, in the latest window."""
    windows: tuple[float, ...] = ()
    """The loss in each, where there are several."""


class Search(NamedTuple):
    """How a strength was found: those fields of a `FittedRepair` that carry over to a refit."""

    max_loss: float | None = None
    curve: tuple[Trial, ...] = ()
    metric: str = "ndcg"
    covers_light_users: bool = False
    adapts: bool = True
    tuned: tuple[str, ...] = ()


@stored("fitted-repair")
@dataclass(frozen=True, eq=False, repr=False)
class FittedRepair:
    """What a repair adds to a pipeline, and the lists that it was fitted for."""

    recipe: Recipe
    stage: Stage | None
    policy: Policy | None
    """Its own way of selecting lists, in place of the top k."""
    strength: float
    k: int
    mdg_depth: int
    pool: Codes | None
    max_loss: float | None
    curve: tuple[Trial, ...]
    """Every strength that was tried, weakest first."""
    metric: str = "ndcg"
    """What the budget is a share of: `ndcg` or `hit_value`."""
    covers_light_users: bool = False
    """Whether the lighter half of the users was held to the budget by itself."""
    adapts: bool = False
    """Whether longer lists and other pools get prices of their own. Models of format 1 keep the lists that they had."""
    tuned: tuple[str, ...] = ()
    """The settings that validation data chose."""

    @property
    def search(self) -> Search:
        return Search(self.max_loss, self.curve, self.metric, self.covers_light_users, self.adapts, self.tuned)

    def __repr__(self) -> str:
        budget = "" if self.max_loss is None else f" for a budget of {self.max_loss:.1%}"
        return f"<evenhand repair at strength {self.strength:.3g}{budget}, k={self.k}>"


@dataclass(frozen=True, eq=False, repr=False)
class Pipeline:
    data: Dataset
    scorers: tuple[Scorer, ...]
    """The trained scorer, and then the result of each repair. Keeping those spares a request the work on the items."""
    trainer: Recipe
    trainer_state: object = None
    """What the trainer keeps in order to take later users and items; see `state`."""
    history: list[dict[str, Any]] = field(default_factory=list)
    """One row for each epoch or setting that training measured."""
    repairs: tuple[FittedRepair, ...] = ()

    def __post_init__(self) -> None:
        if not self.scorer.shape == self.data.shape == self.data.train.shape:
            raise ValueError(f"A scorer of shape {self.scorer.shape} does not fit data of shape {self.data.shape}.")

    @property
    def scorer(self) -> Scorer:
        """After all stages."""
        return self.scorers[-1]

    @property
    def repair(self) -> FittedRepair | None:
        """The last repair, with its `strength` and its `curve` on validation data."""
        return self.repairs[-1] if self.repairs else None

    @property
    def recipe(self) -> Recipe:
        """Of the last method that was applied."""
        return self.repairs[-1].recipe if self.repairs else self.trainer

    @property
    def methods(self) -> list[str]:
        """The names of the trainer and of each repair, in order."""
        return [self.trainer.method, *(repair.recipe.method for repair in self.repairs)]

    @cached_property
    def stages(self) -> list[Stage]:
        return [repair.stage for repair in self.repairs if repair.stage is not None]

    @cached_property
    def policy(self) -> Policy | None:
        return self.repair.policy if self.repair else None

    @property
    def picks_items_together(self) -> bool:
        """Whether the scores alone do not say which items are in a list."""
        return self.policy is not None and not self.policy.only_reorders

    @cached_property
    def unrepaired(self) -> Self:
        return replace(self, scorers=self.scorers[:1], repairs=()) if self.repairs else self

    @cached_property
    def serves_one_user(self) -> bool:
        """Whether a user's list is the same whoever else is in the call."""
        return self.policy is None or bool(registry.method_class(self.recipe.method).serves_one_user)

    @cached_property
    def fold_in(self) -> Doubles:
        """The weights that give a user's vector from their history, fitted once."""
        assert self.scorers[0].embeddings is not None
        users, items = self.scorers[0].embeddings.vectors
        return fold_in_weights(users, self.data.train, items)

    def state[State](self, kind: type[State]) -> State:
        """`trainer_state`, which must be of this kind."""
        assert isinstance(self.trainer_state, kind)
        return self.trainer_state

    def followed_by(self, repair: FittedRepair, result: Scorer) -> Self:
        return replace(self, scorers=(*self.scorers, result), repairs=(*self.repairs, repair))

    def rank(self, request: Request) -> Ranked:
        """Lists in codes."""
        return rank(self.scorer, self.policy, self.data, request)

    def scorers_for(self, users: Dataset, scorer: Scorer) -> tuple[Scorer, ...]:
        """`scorers` for users that the stages were not fitted on, starting from their unrepaired `scorer`."""
        scorers = [scorer]
        for repair, earlier in zip(self.repairs, self.scorers[1:], strict=True):
            if repair.stage is not None:
                scorer = stage_for(repair, scorer, users).apply_to_users(scorer, earlier)
            scorers.append(scorer)
        return tuple(scorers)

    def require_scores(self, pool: Codes) -> None:
        """Say so where the model has learned nothing of a pool's items, as their order would be arbitrary."""
        embeddings, method = self.scorers[0].embeddings, self.trainer.method
        if embeddings is None or method in ("popular", "trending"):
            return
        blank = np.count_nonzero(~embeddings.vectors[1][pool].any(axis=1) & (self.data.item_counts[pool] == 0))
        if blank and blank == len(pool):
            raise InputError(
                f"This {method} model cannot score the pool: its items have no interactions, and the model "
                "has no content or factors for them. Train a content model, such as content-knn, with `items`."
            )
        if blank:
            logging.getLogger("evenhand").warning(
                f"The model knows nothing of {blank:,} of the pool's {len(pool):,} items; their base score is 0."
            )


def stage_for(repair: FittedRepair, scorer: Scorer, users: Dataset) -> Stage:
    """The repair's stage for unknown users, whose scores before it `scorer` gives."""
    stage = repair.stage and repair.stage.for_users(scorer, users)
    if stage is None:
        raise InputError(
            f"{repair.recipe.method} has a part for each user that it cannot work out in this request. "
            "Add the new users with `update`, or use a repair such as balance."
        )
    return stage
