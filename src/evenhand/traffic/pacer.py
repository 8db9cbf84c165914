"""Hold floors and caps on live requests, by prices that follow the exposure really served."""

import logging
import os
from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, hstack

from evenhand.arrays import Array
from evenhand.data.alignment import aligned
from evenhand.data.groups import Groups, as_one_name
from evenhand.data.ids import Ids
from evenhand.data.pairs import no_pairs, pair_matrix
from evenhand.data.share_bounds import ShareBounds
from evenhand.errors import InputError
from evenhand.evaluation.metrics import ratio
from evenhand.io.readers.tables import read_side_table
from evenhand.io.sources import GroupColumns, Source
from evenhand.ranking.engine import check_k
from evenhand.serving.model import Model
from evenhand.traffic.candidates import Candidates, recommended, repaired
from evenhand.traffic.counters import Counters
from evenhand.traffic.ledger import Ledger, Served
from evenhand.traffic.selection import RunningSpread, priced_list
from evenhand.traffic.stores import open_store
from evenhand.traffic.trials import LiveTrials

LARGEST_SCORE = 1e30
_MOST_ADDED = 1_000
"""Items that a model scores for the groups that have a price, the dearest group's first."""
_TOLERANCE, _FEWEST_SLOTS = 0.05, 5
"""A bound is missed when the recent exposure is this share off it, and so many first places."""


class Listed(NamedTuple):
    """Best first. The scores include the prices."""

    items: list[Any]
    scores: list[float]


class Pacer:
    """Holds item groups' shares of the exposure on live requests. Safe from many threads.

    Args:
        model: With one, the pacer can also `recommend`, and takes its groups, floors and caps unless others are given.
        items, item_group: A table of items, and its column with their groups.
        floors, caps: Each group's least and largest share, with a slot at rank r counting 1 / log2(1 + r). `*` is each.
        max_request_loss: The most that one list gives up, as a share of its scores above the lowest candidate's.
        state: An SQLite file or a `redis://` URL, to share the counters and keep them. By default they are in memory.
        name: Keeps several pacers apart in one `state`, such as an experiment's arms.

    Example:
        >>> pacer = eh.Pacer(items=market.items, item_group="category", floors={"Garden": 0.3})
        >>> pacer.rerank([4, 7, 9], [0.2, 0.9, 0.5], k=2).items
        [7, 9]
    """

    def __init__(
        self,
        model: Model | None = None,
        *,
        items: Source | None = None,
        item_group: GroupColumns = None,
        floors: Mapping[str, float] | None = None,
        caps: Mapping[str, float] | None = None,
        max_request_loss: float = 0.5,
        state: str | os.PathLike[str] | None = None,
        name: str = "default",
    ) -> None:
        if not 0 <= max_request_loss <= 1:
            raise InputError(f"`max_request_loss` is a share from 0 to 1, not {max_request_loss!r}.")
        if model is not None and not model.serves_one_user:
            raise InputError(
                f"{model.recipe.method} shares the items out among all users at once, so it cannot be served live."
            )
        self.model, self._max_loss = model, max_request_loss
        ids, self._groups = _catalogue(model, items, as_one_name(item_group))
        if model is not None and floors is caps is None and self._groups.column == model.data.item_group:
            floors, caps = (model.recipe.settings.get(bound) for bound in ("floors", "caps"))
        self._bounds = ShareBounds.of(self._groups, floors, caps)
        self._trials = LiveTrials(model.data) if model is not None and model.data.arrivals.any() else None
        self._labels, self._unknown = ids.labels.to_list(), len(ids)
        self._codes: dict[Any, int] = {
            spelling: code for spellings in _spellings(ids) for code, spelling in enumerate(spellings)
        }
        self._by_group = _by_group(self._groups, ids, model)
        self._spreads, self._warned = {"rerank": RunningSpread(), "recommend": RunningSpread()}, set[str]()
        self._prices, self._added = np.zeros(len(ids) + 1), list[Any]()
        names = (
            "all",
            *(f"group:{group}" for group in self._groups.names),
            *(self._trials.names if self._trials else ()),
        )
        store = None if state is None else open_store(state, name)
        self._ledger = Ledger(names, self._members(), self._bounds, store, self._follow)
        self._ledger.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def rerank(self, items: Sequence[Any], scores: ArrayLike, k: int = 10, *, user: Any = None) -> Listed:
        """Choose a list from your own candidates. It counts as shown at once.

        Args:
            items, scores: The candidates, on any scale. Ties go to the earlier one.
            k: The length of the list.
            user: Where there is a repaired model, its repair is applied first, for this user.

        Returns:
            The `items` and their `scores`.

        Example:
            >>> eh.Pacer().rerank(["a", "b"], [1, 2])
            Listed(items=['b', 'a'], scores=[2.0, 1.0])
        """
        check_k(k)
        values, items = (
            np.asarray(scores, np.float64),
            items if type(items) is list else np.asarray(items, object).tolist(),
        )
        if values.shape != (len(items),) or not np.abs(values).max(initial=0) < LARGEST_SCORE:
            raise InputError(f"Each candidate needs one score, of a size under {LARGEST_SCORE:g}.")
        if len(set(items)) < len(items):
            raise InputError("An item is among the candidates twice.")
        if self.model is None or user is None:
            return self._listed(Candidates(items, values, len(items)), k, "rerank")
        return self._listed(repaired(self.model, user, items, values), k, "rerank")

    def recommend(self, user: Any, k: int = 10, *, history: Sequence[Any] = (), exclude: Sequence[Any] = ()) -> Listed:
        """Choose a list from the model's best items, and the best of each group that has a price.

        Args:
            user, k, history, exclude: As in `Model.recommend`, for one user.

        Returns:
            The `items` and their `scores`.

        Example:
            >>> len(eh.Pacer(model, floors={"tail": 0.7}).recommend(split.train["user"][0]).items)
            10
        """
        check_k(k)
        if self.model is None:
            raise InputError("There is no model, so only your own candidates can be re-ranked.")
        found = recommended(self.model, user, k, history, exclude, self._added)
        if self._trials is not None and (places := self._trials.passed_over(found.items[: found.n_own])):
            found.scores[places] = found.scores.min()
        return self._listed(found, k, "recommend")

    def feedback(self, items: Sequence[Any], *, seen: int | None = None, clicked: Sequence[Any] = ()) -> int:
        """Say, once, what became of a list. Exposure that was not seen is taken back.

        Args:
            items: The list, as it was returned.
            seen: How many of its places were seen. By default all, and never fewer than reach the last click.
            clicked: Those of its items that were clicked.

        Returns:
            The number of places that count as seen.

        Example:
            >>> pacer = eh.Pacer()
            >>> pacer.feedback(pacer.rerank([1, 2, 3], [3, 2, 1]).items, seen=1, clicked=[2])
            2
        """
        chosen, listed = set(map(str, clicked)), list(map(str, items))
        if not chosen <= set(listed) or (seen is not None and seen < 0):
            raise InputError("Each clicked item must be in the list, and `seen` cannot be negative.")
        was_clicked = np.array([item in chosen for item in listed], np.bool_)
        places = (
            len(listed)
            if seen is None
            else max(min(seen, len(listed)), int(np.flatnonzero(was_clicked).max(initial=-1)) + 1)
        )
        self._ledger.correct(self._codes_of(listed), places, was_clicked)
        return places

    def shares(self) -> pl.DataFrame:
        """Give each group's share of the exposure, over all workers.

        Returns:
            A row for each: its `share` so far and `recent_share`; its `floor`, `cap`,
            `price` and `clicks`; and a `status` of `ok`, `behind`, `over` or `not among the candidates`.

        Example:
            >>> eh.Pacer(model).shares()["group"].to_list()
            ['head', 'tail']
        """
        self._ledger.sync()
        counters, (floors, caps), groups = self._ledger.counters, self._bounds, slice(1, 1 + len(self._groups))
        columns = counters.columns
        recent = columns["recent"] + columns["got"]
        return pl.DataFrame(
            {
                "group": pl.Series(self._groups.names, dtype=pl.String),
                "share": ratio(columns["exposure"][groups], columns["exposure"][:1]).clip(0, 1),
                "recent_share": ratio(recent[groups], recent[:1]).clip(0, 1),
                "floor": np.where(floors > 0, floors, np.nan),
                "cap": np.where(caps < 1, caps, np.nan),
                "price": self._group_prices(counters),
                "clicks": columns["clicks"][groups].astype(np.int64),
                "status": pl.Series(self._statuses(counters).tolist(), dtype=pl.String),
            },
            nan_to_null=True,
        )

    @property
    def exposure(self) -> float:
        """Of all items and workers, when the counters were last read."""
        return float(self._ledger.counters.columns["exposure"][0])

    @property
    def store_is_up(self) -> bool:
        return self._ledger.store_is_up

    @property
    def unmet_floors(self) -> list[str]:
        """The groups whose floor no price could meet, since too few of their items are among the candidates."""
        return [self._groups.names[n] for n in np.flatnonzero(self._is_absent(self._ledger.counters))]

    def close(self) -> None:
        """Write the last counts to the `state`."""
        self._ledger.close()

    def _listed(self, candidates: Candidates, k: int, source: str) -> Listed:
        items, scores, n_own = candidates
        if not items:
            return Listed([], [])
        codes, unit = self._codes_of(items), self._spreads[source].after(scores[:n_own])
        places, priced, limited = priced_list(scores, unit * self._prices.take(codes), k, self._max_loss)
        self._ledger.record(Served(codes, codes.take(places), limited))
        return Listed([items[place] for place in places.tolist()], priced.tolist())

    def _codes_of(self, items: Sequence[Any]) -> Array:
        return np.fromiter(map(self._codes.get, items, repeat(self._unknown)), np.int32, len(items))

    def _members(self) -> csr_array:
        """[item or (last) any unknown one, name]."""
        size, on_trial = self._unknown + 1, self._codes_of(self._trials.items if self._trials else [])
        groups = self._groups.members.copy()
        groups.resize(size, len(self._groups))
        trials = pair_matrix(on_trial, np.arange(len(on_trial)), (size, len(on_trial)))
        return hstack([csr_array(np.ones((size, 1))), groups, trials], "csr", np.float64)

    def _group_prices(self, counters: Counters) -> Array:
        groups = slice(1, 1 + len(self._groups))
        floors, caps = self._bounds
        return np.asarray(
            counters.columns["floor_price"][groups] * (floors > 0) - counters.columns["cap_price"][groups] * (caps < 1)
        )

    def _follow(self, counters: Counters) -> None:
        prices = self._group_prices(counters)
        self._prices = np.append(self._groups.members @ prices, 0)
        if self.model is not None:
            dearest = np.argsort(-prices, kind="stable")[: min(np.count_nonzero(prices > 0), 50)]
            shares = (self._by_group[group][: _MOST_ADDED // len(dearest)] for group in dearest)
            self._added = list(dict.fromkeys(item for items in shares for item in items))
        if self._trials is not None:
            rows = slice(1 + len(prices), 1 + len(prices) + len(self._trials.items))
            self._trials.update(counters.columns["clicks"][rows], counters.columns["reported"][rows])
        absent = {self._groups.names[n] for n in np.flatnonzero(self._is_absent(counters))}
        if later := sorted(absent - self._warned):
            self._warned |= absent
            logging.getLogger("evenhand.traffic").warning(
                f"The floor of {later[0]!r}{f' and of {len(later) - 1:,} more' * (len(later) > 1)} cannot be met: too "
                "few of the group's items are among the candidates."
            )

    def _is_absent(self, counters: Counters) -> Array:
        offered, total = counters.columns["recent_offered"], counters.columns["recent"][0]
        return np.asarray(offered[1 : 1 + len(self._groups)] + _FEWEST_SLOTS < self._bounds.floors * total)

    def _statuses(self, counters: Counters) -> Array:
        (floors, caps), recent = self._bounds, counters.columns["recent"]
        got = recent[1 : 1 + len(floors)]
        behind = got + _FEWEST_SLOTS < (1 - _TOLERANCE) * floors * recent[0]
        over = got - _FEWEST_SLOTS > (1 + _TOLERANCE) * caps * recent[0]
        return np.select(
            [self._is_absent(counters), behind, over], ["not among the candidates", "behind", "over"], "ok"
        )


def _catalogue(model: Model | None, items: Source | None, item_group: str | None) -> tuple[Ids, Groups]:
    """The table may hold items that the model does not know."""
    if items is None and model is not None:
        data = model.data.described(item_group=item_group)
        return data.items, data.item_groups
    item_group = item_group or (model.data.item_group if model else None)
    if (items is None) != (item_group is None):
        raise InputError("Give `items` and `item_group` together: a table of items, and its column with their groups.")
    if items is None:
        return Ids(pl.Series("item", [], pl.Int64)), Groups((), no_pairs((0, 0)))
    table = read_side_table(items, "item")
    if model is not None:
        model.data.items.require_overlap(table["item"], "the items table", "the model")
    ids = Ids.of(*([model.data.items.labels] if model else []), table["item"])
    return ids, Groups.chosen("item", np.zeros(0), aligned(table, ids), item_group)


def _spellings(ids: Ids) -> list[list[Any]]:
    """An integer matches the text that spells it."""
    text = ids.labels.cast(pl.String)
    numbers = text.cast(pl.Int64, strict=False)
    return [text.to_list(), numbers.set(numbers.cast(pl.String).ne_missing(text), None).to_list()]


def _by_group(groups: Groups, ids: Ids, model: Model | None) -> list[list[Any]]:
    """The model's items in each group, the most popular first."""
    if model is None:
        return []
    order = np.argsort(-model.data.item_counts, kind="stable")
    labels = model.data.items.take(order)
    members, items = groups.members[ids.codes(labels)].tocsc(), labels.to_list()
    return [[items[n] for n in places[:_MOST_ADDED]] for places in np.split(members.indices, members.indptr[1:-1])]
