"""What a model knows: its users and items, their training interactions and their side tables."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, Unpack, cast, overload

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes, Doubles, Floats, Mask, evenly_spaced
from evenhand.data.alignment import id_column, overlaid
from evenhand.data.events import Events
from evenhand.data.groups import Groups, as_one_name, group_columns
from evenhand.data.ids import Ids
from evenhand.data.pairs import code_pairs, column_counts, no_pairs, pair_matrix, self_pairs, union
from evenhand.data.trials import Trials, uncertainty, usual_click_rate
from evenhand.errors import InputError
from evenhand.io.readers.event_rule import EventRule, RuleOptions
from evenhand.io.readers.logs import Log, LogSource, distinct_pairs, read_log
from evenhand.io.readers.tables import find_column, read_ids, read_pairs, read_side_table
from evenhand.io.sources import SideTables, Source
from evenhand.io.storage import migration, stored

_log = logging.getLogger("evenhand")


class DataOptions(SideTables, RuleOptions, total=False):
    """The keyword arguments of a call that takes both kinds."""


def separated(options: DataOptions) -> tuple[SideTables, RuleOptions]:
    tables = {name: value for name, value in options.items() if name in SideTables.__annotations__}
    return cast(SideTables, tables), cast(RuleOptions, {name: dict(options)[name] for name in options.keys() - tables})


@stored("dataset")
@dataclass(frozen=True, eq=False)
class Dataset:
    users: Ids
    items: Ids
    events: Events
    user_table: pl.DataFrame | None = None
    """Row n describes code n, and is all null where the user's table had no row. There is no id column."""
    item_table: pl.DataFrame | None = None
    user_group: str | None = None
    item_group: str | None = None
    content: tuple[str, ...] | None = None
    """The columns of `item_table` that content models read; None leaves the choice to them."""
    rejected: pl.DataFrame | None = None
    """`user, item` of what was rated low or returned. These are ids, since an item may be known only later."""
    rule: EventRule = field(default_factory=EventRule)
    trials: Trials | None = None

    @classmethod
    def read(
        cls,
        train: LogSource,
        *,
        rule: EventRule | None = None,
        content: Sequence[str] | None = None,
        more_users: Sequence[pl.Series] = (),
        more_items: Sequence[pl.Series] = (),
        **tables: Unpack[SideTables],
    ) -> Self:
        """Map the ids of the training data, the side tables and `more_*`, whether or not those overlap."""
        log = read_log(train, rule, "the training data")
        rows, rejected = log.positives, distinct_pairs(log.rejected)
        tables = with_tables_read(tables)
        user_table, item_table = (cast(pl.DataFrame | None, tables.get(side)) for side in ("users", "items"))
        user_ids = Ids.of_tables(rows["user"], *more_users, *id_column(user_table), *id_column(rejected))
        item_ids = Ids.of_tables(rows["item"], *more_items, *id_column(item_table))
        codes = user_ids.codes(rows["user"]), item_ids.codes(rows["item"])
        events = Events.of_rows(*codes, rows, (len(user_ids), len(item_ids)), repeats=log.rule.repeats)
        data = cls(user_ids, item_ids, events, rejected=rejected, rule=log.rule)
        data = data._with_tables(tables)
        if log.non_clicks is not None:
            data = data.with_trials(data.item_counts == 0, np.zeros(len(item_ids), np.bool_), log.non_clicks)
        data._require_labels(more_users, more_items)
        if not content:
            return data
        if data.item_table is None:
            raise InputError("`content` names columns of the items table: give `items`.")
        names = [content] if isinstance(content, str) else content
        return replace(data, content=tuple(find_column(data.item_table, name, "the items table") for name in names))

    def described(self, **tables: Unpack[SideTables]) -> Self:
        """The same data with more side rows or columns, or other groups. What is not given stays."""
        if unknown := tables.keys() - SideTables.__annotations__.keys():
            raise TypeError(f"Unexpected keyword argument {unknown.pop()!r}.")
        if all(given is None for given in tables.values()):
            return self
        data = self._with_tables(tables)
        data._require_labels()
        return data

    def _with_tables(self, tables: SideTables) -> Self:
        return replace(
            self,
            user_table=_with_table(self.user_table, tables.get("users"), self.users, "user"),
            item_table=_with_table(self.item_table, tables.get("items"), self.items, "item"),
            user_group=as_one_name(tables.get("user_group")) or self.user_group,
            item_group=as_one_name(tables.get("item_group")) or self.item_group,
        )

    def _require_labels(self, more_users: Sequence[pl.Series] = (), more_items: Sequence[pl.Series] = ()) -> None:
        """Refuse a group column that labels nobody in use. A table of new items alone labels some of `more_items`."""
        for side, ids, more in (("user", self.users, more_users), ("item", self.items, more_items)):
            if (column := getattr(self, f"{side}_group")) is None:
                continue
            labelled, trained = getattr(self, f"{side}_groups").labels >= 0, getattr(self, f"{side}_counts") > 0
            if trained.any() and not labelled[trained].any() and not any(labelled[ids.codes(m)].any() for m in more):
                raise InputError(
                    f"No {side} of the training data has a {column!r}. "
                    f"Check that the {side}s table uses the same ids, spelled the same way."
                )

    def with_pairs(self, pairs: csr_array) -> Self:
        """The same users and items with these pairs as their events, and so without times or weights."""
        return replace(self, events=Events.of_pairs(pairs))

    def of_users(self, kept: Mask) -> Self:
        """Only these users, with their events."""
        events = self.events.only(np.repeat(kept, np.diff(self.events.indptr)))
        events = replace(events, indptr=events.indptr[np.append(kept, True)])
        table = None if self.user_table is None else self.user_table.filter(kept)
        return replace(self, users=Ids(self.users.labels.filter(kept)), events=events, user_table=table)

    def with_trials(self, new: Mask, arrivals: Mask, non_clicks: pl.DataFrame | None) -> Self:
        """With more `arrivals` on trial, and the non-clicks of those and of other `new` items."""
        trials = (self.trials or Trials(self.items.labels.clear())).after(
            self.items, self.item_counts, new, arrivals, non_clicks
        )
        return replace(self, trials=trials if len(trials.arrivals) or trials.non_clicks is not None else None)

    def following(self, log: Log) -> Self:
        """With the rule of the log that it was trained on, and that log's rejections too."""
        return replace(self, rule=log.rule, rejected=distinct_pairs(self.rejected, log.rejected))

    def anonymous(self) -> Self:
        """Without the users' columns that no group needs, so that a shipped model does not carry them."""
        if self.user_table is None:
            return self
        if self.user_group is None:
            return replace(self, user_table=None)
        return replace(self, user_table=self.user_table.select(group_columns(self.user_table, self.user_group, "user")))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.users), len(self.items)

    @property
    def train(self) -> csr_array:
        """A one for each distinct training pair."""
        return self.events.pairs

    @cached_property
    def ratings(self) -> Floats | None:
        """The mean rating of each pair, in the order of `train.indices`."""
        if (ratings := self.events.ratings) is None:
            return None
        return np.asarray(self.events.by_pair(ratings, np.add) / self.events.by_pair(np.ones_like(ratings), np.add))

    def strengths(self, half_life: float | None = None, *, weighted: bool = True) -> Doubles:
        """How much each pair counts: its strongest event, or with repeats all of them. A usual event now is 1."""
        amounts, weights = self.events.decay(half_life), self.events.weights
        if weighted and weights is not None and len(weights):
            amounts *= weights / np.median(weights)
        return self.events.by_pair(amounts, np.add if self.rule.repeats else np.maximum)

    @cached_property
    def blocked(self) -> csr_array:
        """The pairs that are never listed: what was rejected, an item on trial that was passed over and, unless repeats
        are allowed, the training pairs."""
        pairs = no_pairs(self.shape) if self.rule.repeats else self.train
        if self.rule.user_to_user:
            pairs = union(pairs, self_pairs(self.users, self.items))
        if self.trials is not None and self.trials.non_clicks is not None:
            passed_over = code_pairs(self.trials.non_clicks, self.users, self.items)
            pairs = union(pairs, passed_over - passed_over.multiply(self.train))
        return pairs if self.rejected is None else union(pairs, code_pairs(self.rejected, self.users, self.items))

    @cached_property
    def user_counts(self) -> Array:
        return np.asarray(np.diff(self.train.indptr), np.int64)

    @cached_property
    def item_counts(self) -> Array:
        return column_counts(self.train)

    @cached_property
    def non_click_counts(self) -> Array:
        return 0 * self.item_counts if self.trials is None else self.trials.non_click_counts(self.items)

    @cached_property
    def arrivals(self) -> Mask:
        """The items on trial that came after the model was trained."""
        return np.zeros(len(self.items), np.bool_) if self.trials is None else self.trials.has_arrived(self.items)

    @cached_property
    def on_trial(self) -> Mask:
        """The items without interactions, and those that had none and have few yet."""
        return np.asarray((self.item_counts == 0) | (self.trials is not None and self.trials.has_record(self.items)))

    @cached_property
    def item_uncertainty(self) -> Doubles:
        """From 1 on arrival towards 0, for the items on trial. For the others it is 0."""
        clicks, non_clicks = self.item_counts * self.on_trial, self.non_click_counts
        return uncertainty(clicks, non_clicks, usual_click_rate(clicks, non_clicks)) * self.on_trial

    @cached_property
    def user_groups(self) -> Groups:
        return Groups.chosen("user", self.user_counts, self.user_table, self.user_group)

    @cached_property
    def item_groups(self) -> Groups:
        return Groups.chosen("item", self.item_counts, self.item_table, self.item_group)

    def sample_of_users(self, size: int) -> Codes:
        """At most so many of those with a history, evenly spaced."""
        users = np.flatnonzero(self.user_counts).astype(np.int32)
        return users[evenly_spaced(len(users), size)].copy()

    def seen(self, exclude: Source | Sequence[Source] | None) -> csr_array:
        """The blocked pairs and the excluded ones."""
        return union(self.blocked, *(self.known_pairs(source, "the excluded pairs") for source in each(exclude)))

    def known_pairs(self, source: Source, what: str, *, warn: bool = False) -> csr_array:
        """The pairs whose user and item are both known. With `warn`, passing over the others is said."""
        return pair_matrix(*self.pair_codes(source, what, warn=warn), self.shape)

    def pair_codes(self, source: Source, what: str, *, warn: bool = False) -> tuple[Codes, Codes]:
        """The user and item of each row, −1 where unknown."""
        pairs = read_pairs(source, what=what)
        users, items = self.users.codes(pairs["user"]), self.items.codes(pairs["item"])
        unknown = np.count_nonzero((users < 0) | (items < 0))
        if unknown:
            self.require_spelling(pairs, what)
        if unknown == len(pairs):
            self.users.require_overlap(pairs["user"], what, "the model")
        if unknown and (warn or unknown == len(pairs)):
            _log.warning(f"Passed over {unknown:,} of {what}: the model does not know their user or item.")
        return users, items

    def require_spelling(self, pairs: pl.DataFrame, what: str) -> None:
        self.users.require_spelling(pairs["user"], what)
        self.items.require_spelling(pairs["item"], what)

    def pool(self, source: Source | pl.Series) -> Codes:
        """The sorted codes of a pool of items."""
        ids = source if isinstance(source, pl.Series) else read_ids(source, "item")
        codes = self.items.codes(ids)
        if (codes < 0).any():
            raise InputError(
                f"The model does not know {(codes < 0).sum():,} of the pool's {len(ids):,} items, such as "
                f"{ids[int(codes.argmin())]!r}. Give them to it first, with `update` and its `items`."
            )
        return np.unique(codes)


@migration("dataset", from_format=1)
def _pairs_as_events(train: csr_array, ratings: Floats | None, **others: object) -> dict[str, object]:
    return {"events": Events.of_pairs(train, ratings), **others}


@overload
def each(sources: Source | Sequence[Source] | None) -> list[Source]: ...
@overload
def each(sources: LogSource | Sequence[LogSource]) -> list[LogSource]: ...
def each(sources: Any) -> Any:
    """An option that takes no source, one or several, as a list."""
    if sources is None:
        return []
    return list(sources) if isinstance(sources, list | tuple) else [sources]


def with_tables_read(tables: SideTables) -> SideTables:
    """With clean frames in place of their sources, and each side's group columns as one name."""
    users, items = tables.get("users"), tables.get("items")
    return SideTables(
        users=None if users is None else read_side_table(users, "user"),
        items=None if items is None else read_side_table(items, "item"),
        user_group=as_one_name(tables.get("user_group")),
        item_group=as_one_name(tables.get("item_group")),
    )


def _with_table(known: pl.DataFrame | None, source: Source | None, ids: Ids, side: str) -> pl.DataFrame | None:
    if source is None:
        return known
    given = read_side_table(source, side)
    ids.require_overlap(given[side], f"the {side}s table", "the model")
    return overlaid(known, given, ids)
