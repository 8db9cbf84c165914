"""What a repair is given, and what it gives back."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, cast

from scipy.sparse import csr_array

from evenhand.arrays import Codes
from evenhand.data.dataset import Dataset
from evenhand.data.update import DatasetUpdate
from evenhand.ranking.engine import Policy, Ranked, Request
from evenhand.ranking.scorers import Scorer
from evenhand.serving.model import Model
from evenhand.serving.stages import Replacement, Stage


@dataclass(frozen=True, eq=False)
class RepairContext:
    """The base model and the lists that it is to make. It holds no held-out data."""

    model: Model
    k: int = 10
    mdg_depth: int = 10
    pool: Codes | None = None
    previous: Stage | None = None
    """In an update: the stage of the earlier fit, in the codes from before `update`."""
    update: DatasetUpdate | None = None
    refit: bool = False
    """Whether the settings and strength were found on an earlier base model."""
    seen: csr_array | None = None
    """What the lists will leave out, where that is more than the blocked pairs. It must hold those."""
    surveys_budgets: bool = False
    """Whether a search goes on to try what other budgets would give, for a report."""
    _made: dict[Any, Any] = field(default_factory=dict, init=False)

    def shared[WorkT](self, make: Callable[..., WorkT], *arguments: Hashable) -> WorkT:
        """`make(self, *arguments)`, made once: work that a repair's `tuned` leaves for its `prepare`."""
        if (make, arguments) not in self._made:
            self._made[make, arguments] = make(self, *arguments)
        return cast(WorkT, self._made[make, arguments])

    @property
    def data(self) -> Dataset:
        return self.model.data

    @cached_property
    def request(self) -> Request:
        """For everyone's top k."""
        return Request.everyone(self.data.blocked if self.seen is None else self.seen, self.k, self.pool)

    @property
    def cold(self) -> bool:
        """Whether the pool holds new items alone."""
        return self.pool is not None and not self.data.item_counts[self.pool].any()


class RepairResult(NamedTuple):
    scorer: Scorer
    policy: Policy | None = None
    stage: Stage | None = None
    """What gives `scorer`, unless that is the base model's."""
    least_loss: float | None = None
    """What the method itself expects to lose at least. A smaller loss on validation data is taken for luck."""
    lists: Ranked | None = None
    """Everyone's top k or more, where the method has ranked them anyway. It saves the search from doing so again."""

    @classmethod
    def of(cls, stage: Stage, context: RepairContext) -> RepairResult:
        return cls(stage.apply(context.model.scorer), stage=stage)

    @classmethod
    def of_scorer(cls, scorer: Scorer, context: RepairContext) -> RepairResult:
        """Of a repair that has worked out new scores for the known users, and has no rule for others."""
        return cls.of(Replacement(context.model.scorer, scorer, context.data.train), context)


type PreparedRepair = Callable[[float], RepairResult]
"""A repair at any strength above 0 and up to 1. Work that all strengths share is done once, before it."""
