"""Everything that ranks is a scorer: factors, a table of scores, or a function of a block of users."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes, Doubles, Floats, evenly_spaced
from evenhand.data.pairs import positions, row_codes, some_rows, with_values
from evenhand.errors import InputError
from evenhand.io.storage import stored
from evenhand.kernels.dots import ItemIndex, pair_dots
from evenhand.kernels.threads import spans
from evenhand.limits import check_limit

_SAMPLE_ITEMS, _SAMPLE_USERS = 64, 512
"""From which a scorer with no quicker way estimates its users' and its items' mean scores."""
_SAMPLE_VECTORS = 50_000
_ITEMS_AT_ONCE = 4096


class Scorer(ABC):
    """Scores of (user, item) codes. Minus infinity means "no score", and is never ranked.

    A scorer needs only `shape` and `pairs`. The rest says what more it can do, or how to do something faster.
    """

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The numbers of users and of items."""

    @abstractmethod
    def pairs(self, users: Codes, items: Codes) -> Floats:
        """The score of `users[n]` for `items[n]`, the same to the bit whatever else is in the call."""

    def block(self, users: Codes, items: Codes) -> Floats:
        """A new matrix of each user's score for each item. Its last digits may depend on the block's shape."""
        return self.pairs(np.repeat(users, len(items)), np.tile(items, len(users))).reshape(len(users), len(items))

    def for_histories(self, histories: csr_array) -> Scorer | None:
        """The scorer of other users, who are known by their rows of `histories`. None where it cannot make one."""
        return None

    @property
    def factors(self) -> FactorScorer | None:
        """Itself, where it is a dot product."""
        return None

    @property
    def embeddings(self) -> Embeddings | None:
        """Itself, where it is any function of a user's vector and an item's."""
        return None

    @property
    def has_candidates(self) -> bool:
        """Whether each user's best items are among a few `candidates`, so that no others need to be scored."""
        return False

    def candidates(self, users: Codes) -> csr_array:
        """A row of scores for each of the users."""
        return some_rows(self.table, users)

    @property
    def table(self) -> csr_array | None:
        """Everyone's candidates, where it has them."""
        return self._table if self.has_candidates else None

    @cached_property
    def _table(self) -> csr_array:
        return self.candidates(np.arange(self.shape[0], dtype=np.int32))

    def keep_candidates(self) -> None:
        """Work out everyone's once, for a job that will rank them several times."""
        _ = self.table

    def drop_candidates(self) -> None:
        vars(self).pop("_table", None)

    def _kept_scores(self, users: Codes, items: Codes) -> Floats | None:
        """`pairs`, where the candidates are kept and hold them all."""
        if "_table" in vars(self) and (places := positions(self._table, users, items)).min(initial=0) >= 0:
            return np.asarray(self._table.data[places])
        return None

    def detached(self, users: Codes) -> Scorer:
        """`of_users`, holding on to as little else as it can. One that gives chances keeps only its candidates'."""
        if self.gives_chances and self.has_candidates:
            return _ChanceTable(self.candidates(users))
        if (own := self.embeddings) is not None and self.factors is not None:
            return own.with_vectors(own.vectors[0][users], own.vectors[1])
        return self.of_users(users)

    @property
    def unchanged(self) -> Scorer:
        """The scorer before any stage, where that is still at hand."""
        return self

    @property
    def scores_every_pair(self) -> bool:
        return True

    @property
    def gives_chances(self) -> bool:
        """Whether a candidate's score is its chance of a hit."""
        return False

    def of_users(self, users: Codes) -> Scorer:
        """The scorer whose user n is `users[n]`."""
        return _SomeUsers(self, users)

    def among(self, pool: Codes) -> Scorer:
        """The scorer to rank this pool with. One that has candidates may have a better way for some pools."""
        return self

    def transposed(self) -> Scorer:
        """With users and items swapped."""
        return _Transposed(self) if self.table is None else TableScorer(csr_array(self.table.T))

    def on_gpu(self) -> Scorer:
        """With `block` on a GPU, where there is one and it helps."""
        return self

    def user_means(self, items: Codes) -> Doubles:
        """Each user's score for an ordinary one of these items."""
        if self.gives_chances:
            return np.zeros(self.shape[0])
        users, sample = np.arange(self.shape[0], dtype=np.int32), items[evenly_spaced(len(items), _SAMPLE_ITEMS)]
        scores = self.pairs(np.repeat(users, len(sample)), np.tile(sample, len(users))).reshape(len(users), -1)
        scored = np.isfinite(scores)
        return np.asarray(np.where(scored, scores, 0).sum(axis=1, dtype=np.float64) / np.maximum(scored.sum(axis=1), 1))

    def item_moments(self, items: Codes) -> tuple[Doubles, Doubles]:
        """The mean of each item's scores over the users, and of their squares. A missing score counts as 0."""
        if (table := self.table) is not None:
            mean, square = (table.power(power).sum(axis=0)[items] / np.float64(self.shape[0]) for power in (1, 2))
            return mean, square
        sample = np.arange(self.shape[0], dtype=np.int32)[evenly_spaced(self.shape[0], _SAMPLE_USERS)].copy()
        mean, square = np.empty((2, len(items)))
        for part in spans(len(items), _ITEMS_AT_ONCE):
            block = np.nan_to_num(self.block(sample, items[part]), neginf=0).astype(np.float64)
            mean[part], square[part] = block.mean(axis=0), (block**2).mean(axis=0)
        return mean, square

    def with_scores_of(self, changed: Scorer) -> Scorer:
        """`changed`, which changes this scorer's scores. A table works them out at once, and stays a table."""
        return changed

    def over_base(self, base: Scorer, user_scale: Floats, added: Floats) -> Scorer | None:
        """Of one that adjusts a base: the same for other users' `base`, with their scales and added factors."""
        return None


def dot_product(scorer: Scorer) -> FactorScorer:
    """A scorer that is known to be one."""
    assert scorer.factors is not None
    return scorer.factors


class Embeddings(Scorer):
    """A scorer that is a function of one vector for the user and one for the item."""

    @property
    @abstractmethod
    def vectors(self) -> tuple[Floats, Floats]:
        """The users' and the items'."""

    @abstractmethod
    def with_vectors(self, users: Floats, items: Floats) -> Embeddings:
        """The same function, of other users and items."""

    @property
    def embeddings(self) -> Embeddings:
        return self

    def with_users(self, vectors: Floats) -> Embeddings:
        return self.with_vectors(vectors, self.vectors[1])

    @cached_property
    def average_user(self) -> Floats:
        return np.asarray(self.vectors[0].mean(axis=0, dtype=np.float64), np.float32)


@stored("factors")
@dataclass(frozen=True, eq=False)
class FactorScorer(Embeddings):
    """The dot product of a user's vector and an item's."""

    user_factors: Floats
    item_factors: Floats

    def __post_init__(self) -> None:
        reach = 1.0
        for side in ("user", "item"):
            factors = np.require(getattr(self, f"{side}_factors"), np.float32, ["C", "W"])
            object.__setattr__(self, f"{side}_factors", factors)
            reach *= float(np.maximum(factors.max(initial=0), -factors.min(initial=0)))
            if not np.isfinite(reach):
                row = np.flatnonzero(~np.isfinite(factors).all(axis=1))[0]
                raise InputError(f"Row {row + 1} of the {side} factors is not finite. In training, lower the rate.")
        widths = self.user_factors.shape[1], self.item_factors.shape[1]
        if widths[0] != widths[1]:
            raise InputError(f"The user factors have {widths[0]} dimensions and the item factors {widths[1]}.")
        check_limit("factors", widths[0])
        if reach * widths[0] > float(np.finfo(np.float32).max):
            raise InputError("The factors are too large: a score could overflow. In training, lower the rate.")

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.user_factors), len(self.item_factors)

    @property
    def vectors(self) -> tuple[Floats, Floats]:
        return self.user_factors, self.item_factors

    def with_vectors(self, users: Floats, items: Floats) -> FactorScorer:
        return FactorScorer(users, items)

    @property
    def factors(self) -> FactorScorer:
        return self

    def with_users(self, vectors: Array) -> FactorScorer:
        return _SameItems(np.ascontiguousarray(vectors, np.float32), self.item_factors, self)

    def of_users(self, users: Codes) -> FactorScorer:
        return self.with_users(self.user_factors.take(users, axis=0))

    def transposed(self) -> Scorer:
        return FactorScorer(self.item_factors, self.user_factors)

    def user_means(self, items: Codes) -> Doubles:
        vectors, users = self.item_factors, np.arange(self.shape[0], dtype=np.int32)
        mean = self.item_mean if len(items) == len(vectors) else vectors[items].mean(axis=0, dtype=np.float64)
        return pair_dots(self.user_factors, mean[None].astype(np.float32), users, 0 * users).astype(np.float64)

    def item_moments(self, items: Codes) -> tuple[Doubles, Doubles]:
        users = self.user_factors[evenly_spaced(self.shape[0], _SAMPLE_VECTORS)].astype(np.float64)
        vectors = self.item_factors[items]
        return vectors @ users.mean(axis=0), ((vectors @ (users.T @ users / len(users))) * vectors).sum(axis=1)

    @cached_property
    def item_mean(self) -> Doubles:
        return np.asarray(self.item_factors.mean(axis=0, dtype=np.float64))

    @cached_property
    def item_gram(self) -> Doubles:
        """The sum over items of each pair of dimensions' product."""
        return (self.item_factors.T @ self.item_factors).astype(np.float64)

    @cached_property
    def index(self) -> ItemIndex:
        return ItemIndex.of(self.item_factors, np.arange(self.shape[1], dtype=np.int32))

    def index_of(self, items: Codes) -> ItemIndex:
        """The last is kept, since one request after another asks for the same pool."""
        last: tuple[Codes, ItemIndex] | None = vars(self).get("_last_index")
        if last is None or not np.array_equal(last[0], items):
            last = vars(self)["_last_index"] = items.copy(), ItemIndex.of(self.item_factors, items)
        return last[1]

    def block(self, users: Codes, items: Codes) -> Floats:
        return self.user_factors[users] @ self.item_factors[items].T

    def pairs(self, users: Codes, items: Codes) -> Floats:
        return pair_dots(self.user_factors, self.item_factors, users, items)


@dataclass(frozen=True, eq=False)
class _SameItems(FactorScorer):
    """Other users for the items of `whole`, which are neither checked nor indexed again."""

    whole: FactorScorer

    def __post_init__(self) -> None:
        pass

    @property
    def index(self) -> ItemIndex:
        return self.whole.index

    def index_of(self, items: Codes) -> ItemIndex:
        return self.whole.index_of(items)

    @property
    def item_mean(self) -> Doubles:
        return self.whole.item_mean

    @property
    def item_gram(self) -> Doubles:
        return self.whole.item_gram


@stored("score-table")
@dataclass(frozen=True, eq=False)
class TableScorer(Scorer):
    """Scores for some pairs. The others have none."""

    scores: csr_array

    @property
    def shape(self) -> tuple[int, int]:
        return self.scores.shape[0], self.scores.shape[1]

    @property
    def table(self) -> csr_array:
        return self.scores

    def of_users(self, users: Codes) -> Scorer:
        return TableScorer(some_rows(self.scores, users))

    @property
    def has_candidates(self) -> bool:
        return True

    @property
    def scores_every_pair(self) -> bool:
        return False

    def user_means(self, items: Codes) -> Doubles:
        """A table mostly holds a user's best items: the ordinary one is its mean when it is full, else its lowest."""
        table = self.scores
        sizes, rows = np.diff(table.indptr), row_codes(table)
        lowest = np.full(len(sizes), np.inf)
        np.minimum.at(lowest, rows, table.data.astype(np.float64))
        lowest[sizes == 0] = 0
        mean = np.bincount(rows, table.data, len(sizes)) / np.maximum(sizes, 1)
        return np.asarray(lowest + (mean - lowest) * sizes / table.shape[1])

    def block(self, users: Codes, items: Codes) -> Floats:
        scored = self.scores[users][:, items]
        block = np.full(scored.shape, -np.inf, np.float32)
        block[row_codes(scored), scored.indices] = scored.data
        return block

    def pairs(self, users: Codes, items: Codes) -> Floats:
        places = positions(self.scores, users, items)
        scores = np.full(len(places), -np.inf, np.float32)
        scores[places >= 0] = self.scores.data[places[places >= 0]]
        return scores

    def with_scores_of(self, changed: Scorer) -> Scorer:
        return TableScorer(with_values(self.scores, changed.pairs(row_codes(self.scores), self.scores.indices)))


class _ChanceTable(TableScorer):
    @property
    def gives_chances(self) -> bool:
        return True

    def of_users(self, users: Codes) -> Scorer:
        return _ChanceTable(some_rows(self.scores, users))

    user_means, with_scores_of = Scorer.user_means, Scorer.with_scores_of


@dataclass(frozen=True, eq=False)
class _SomeUsers(Scorer):
    whole: Scorer
    users: Codes

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.users), self.whole.shape[1]

    @property
    def has_candidates(self) -> bool:
        return self.whole.has_candidates

    @property
    def gives_chances(self) -> bool:
        return self.whole.gives_chances

    @property
    def unchanged(self) -> Scorer:
        return self.whole.unchanged.of_users(self.users)

    def candidates(self, users: Codes) -> csr_array:
        return some_rows(self._table, users) if "_table" in vars(self) else self.whole.candidates(self.users[users])

    def among(self, pool: Codes) -> Scorer:
        return self if (whole := self.whole.among(pool)) is self.whole else whole.of_users(self.users)

    def block(self, users: Codes, items: Codes) -> Floats:
        return self.whole.block(self.users[users], items)

    def pairs(self, users: Codes, items: Codes) -> Floats:
        if (kept := self._kept_scores(users, items)) is not None:
            return kept
        return self.whole.pairs(self.users[users], items)


@dataclass(frozen=True, eq=False)
class _Transposed(Scorer):
    scorer: Scorer

    @property
    def shape(self) -> tuple[int, int]:
        return self.scorer.shape[::-1]

    def block(self, users: Codes, items: Codes) -> Floats:
        return self.scorer.block(items, users).T

    def pairs(self, users: Codes, items: Codes) -> Floats:
        return self.scorer.pairs(items, users)
