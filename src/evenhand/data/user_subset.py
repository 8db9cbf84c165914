"""Some users taken by themselves, so that the work for a request does not grow with the number of all users."""

from dataclasses import dataclass
from functools import cached_property

from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes
from evenhand.data.dataset import Dataset
from evenhand.data.events import Events
from evenhand.data.groups import Groups
from evenhand.data.ids import Ids
from evenhand.data.pairs import no_pairs, self_pairs, some_rows, union


@dataclass(frozen=True, eq=False, kw_only=True)
class UserSubset(Dataset):
    """A row for each of some users. What it says of the items is counted over all the users of `whole`."""

    whole: Dataset
    unlisted: csr_array
    """Their blocked pairs."""

    @classmethod
    def of(cls, whole: Dataset, users: Ids, train: csr_array | None = None) -> UserSubset:
        """Users whom `whole` does not know, with their history or none."""
        nothing = no_pairs((len(users), len(whole.items))) if train is None or whole.rule.repeats else None
        train = nothing if train is None else train
        blocked = nothing if whole.rule.repeats else train
        if whole.rule.user_to_user:
            blocked = union(blocked, self_pairs(users, whole.items))
        return cls._of(whole, users, train, blocked)

    @classmethod
    def of_known(cls, whole: Dataset, codes: Codes) -> UserSubset:
        train = some_rows(whole.train, codes)
        blocked = train if whole.blocked is whole.train else some_rows(whole.blocked, codes)
        return cls._of(whole, Ids(whole.users.take(codes)), train, blocked)

    @classmethod
    def _of(cls, whole: Dataset, users: Ids, train: csr_array, blocked: csr_array) -> UserSubset:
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
