"""What a repair is given, and what it gives back."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar, cast

from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes
from evenhand.data.dataset import Dataset
from evenhand.data.update import DatasetUpdate
from evenhand.data.user_subset import with_users
from evenhand.io.storage import stored
from evenhand.ranking.engine import Policy, Ranked, Request
from evenhand.ranking.scorers import FactorScorer, Scorer
from evenhand.serving.model import Model

_Work = TypeVar("_Work")
ALL, _NONE = slice(None), slice(0)


@dataclass(frozen=True, eq=False)
class RepairContext:
    """The base model and the lists that it is to make. It holds no held-out data."""

    model: Model
    k: int = 10
    mdg_depth: int = 10
    pool: Codes | None = None
    previous: Any = None
    """In an update: the `RepairResult.state` of the earlier fit, in the codes from before `growth`."""
    update: DatasetUpdate | None = None
    refit: bool = False
    """Whether the settings and strength were found on an earlier base model."""
    seen: csr_array | None = None
    """What the lists will leave out, where that is more than the blocked pairs. It must hold those."""
    _made: dict[Any, Any] = field(default_factory=dict, init=False)

    def shared(self, make: Callable[..., _Work], *arguments: Hashable) -> _Work:
        """`make(self, *arguments)`, made once: work that a repair's `tuned` leaves for its `dial`."""
        if (make, arguments) not in self._made:
            self._made[make, arguments] = make(self, *arguments)
        return cast(_Work, self._made[make, arguments])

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
    state: Any = None
    """Stored with the model."""
    least_loss: float | None = None
    """What the method itself expects to lose at least. A smaller loss on validation data is taken for luck."""
    lists: Ranked | None = None
    """Everyone's top k or more, where the method has ranked them anyway. It saves the search from doing so again."""


PreparedRepair: TypeAlias = Callable[[float], RepairResult]
"""A repair at any strength above 0 and up to 1. Work that all strengths share is done once, before it."""


@stored("adjustment")
@dataclass(frozen=True, eq=False)
class Adjustment:
    """user_scale[u] × item_scale[i] × score + price[i] + offset(u, i): a repair that another ranker can apply."""

    item_scale: Array | None = None
    price: Array | None = None
    user_scale: Array | None = None
    offset: FactorScorer | None = None

    def of(self, base: Scorer) -> Scorer:
        return base.adjusted(
            user_scale=self.user_scale, item_scale=self.item_scale, price=self.price, offset=self.offset
        )

    @property
    def serves_any_user(self) -> bool:
        """Whether `for_users` can work out the part of a user whom the model does not know."""
        return self.user_scale is None and self.offset is None

    def for_users(self, base: Scorer, users: Dataset) -> "Adjustment":
        """The adjustment for these users, whose scores `base` gives."""
        return self

    def part(self, users: Array | slice, items: Array | slice) -> "Adjustment":
        """Of only these users and items."""

        def rows(values: Array | None, chosen: Array | slice) -> Array | None:
            return None if values is None else values[chosen]

        offset = self.offset and FactorScorer(self.offset.user_factors[users], self.offset.item_factors[items])
        return Adjustment(rows(self.item_scale, items), rows(self.price, items), rows(self.user_scale, users), offset)

    def weakened(self, share: float) -> Self:
        """That share of the way from the base scores, each user's scaled as here, to the adjusted ones."""
        return replace(
            self,
            item_scale=None if self.item_scale is None else 1 + share * (self.item_scale - 1),
            price=None if self.price is None else share * self.price,
            offset=self.offset
            and with_users(
                FactorScorer(self.offset.user_factors[_NONE], share * self.offset.item_factors),
                self.offset.user_factors,
            ),
        )

    def of_items(self, base: FactorScorer) -> FactorScorer:
        """The adjusted items' side alone."""
        return cast(FactorScorer, self.part(_NONE, ALL).of(FactorScorer(base.user_factors[_NONE], base.item_factors)))

    def of_users(self, base: FactorScorer, items: FactorScorer) -> FactorScorer:
        """`of`, where the adjusted `items` are at hand, so that only the users' side is worked out."""
        users = self.part(ALL, _NONE).of(FactorScorer(base.user_factors, base.item_factors[_NONE]))
        return with_users(items, cast(FactorScorer, users).user_factors)

    def result(self, base: Scorer) -> RepairResult:
        return RepairResult(self.of(base), state=self)
