"""Some users taken by themselves, so that the work for a request does not grow with the number of all users."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes, Doubles, Floats
from evenhand.data.dataset import Dataset
from evenhand.data.events import Events
from evenhand.data.groups import Groups
from evenhand.data.ids import Ids
from evenhand.data.pairs import no_pairs, self_pairs, some_rows, union
from evenhand.kernels.dots import ItemIndex
from evenhand.ranking.scorers import FactorScorer, Scorer, TableScorer


@dataclass(frozen=True, eq=False, kw_only=True)
class UserSubset(Dataset):
    """A row for each of some users. What it says of the items is counted over all the users of `whole`."""

    whole: Dataset
    unlisted: csr_array
    """Their blocked pairs."""

    @classmethod
    def of(cls, whole: Dataset, users: Ids, train: csr_array | None = None) -> "UserSubset":
        """Users whom `whole` does not know, with their history or none."""
        nothing = no_pairs((len(users), len(whole.items))) if train is None or whole.rule.repeats else None
        train = nothing if train is None else train
        blocked = nothing if whole.rule.repeats else train
        if whole.rule.user_to_user:
            blocked = union(blocked, self_pairs(users, whole.items))
        return cls._of(whole, users, train, blocked)

    @classmethod
    def of_known(cls, whole: Dataset, codes: Codes) -> "UserSubset":
        train = some_rows(whole.train, codes)
        blocked = train if whole.blocked is whole.train else some_rows(whole.blocked, codes)
        return cls._of(whole, Ids(whole.users.take(codes)), train, blocked)

    @classmethod
    def _of(cls, whole: Dataset, users: Ids, train: csr_array, blocked: csr_array) -> "UserSubset":
        return cls(
            users,
            whole.items,
            Events.of_pairs(train),
            item_table=whole.item_table,
            item_group=whole.item_group,
            rule=whole.rule,
            whole=whole,
            unlisted=blocked,
        )

    @cached_property
    def blocked(self) -> csr_array:
        return self.unlisted

    @cached_property
    def item_counts(self) -> Array:
        return self.whole.item_counts

    @cached_property
    def item_groups(self) -> Groups:
        return self.whole.item_groups


def scorer_of(scorer: Scorer, users: Codes) -> Scorer:
    """The scorer whose user n is `users[n]`."""
    if isinstance(scorer, FactorScorer):
        return with_users(scorer, scorer.user_factors[users])
    if isinstance(scorer, TableScorer):
        return TableScorer(scorer.scores[users])
    return SomeUsers(scorer, users)


def with_users(scorer: FactorScorer, vectors: Array) -> FactorScorer:
    """Other users for the same items, which are neither checked nor indexed again."""
    return _SameItems(np.require(vectors, np.float32, ["C", "W"]), scorer.item_factors, scorer)


@dataclass(frozen=True, eq=False)
class _SameItems(FactorScorer):
    whole: FactorScorer

    def __post_init__(self) -> None:
        """The items were checked in `whole`."""

    @cached_property
    def index(self) -> ItemIndex:
        return self.whole.index

    @cached_property
    def item_mean(self) -> Doubles:
        return self.whole.item_mean

    @cached_property
    def item_gram(self) -> Doubles:
        return self.whole.item_gram


@dataclass(frozen=True, eq=False)
class SomeUsers(Scorer):
    whole: Scorer
    users: Codes

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.users), self.whole.shape[1]

    def block(self, users: Codes, items: Codes) -> Floats:
        return self.whole.block(self.users[users], items)

    def pairs(self, users: Codes, items: Codes) -> Floats:
        return self.whole.pairs(self.users[users], items)
