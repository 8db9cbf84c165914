"""The one rule for which rows of a log are positives, which are rejections, and what each weighs."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self, TypedDict, Unpack

import numpy as np
import polars as pl

from evenhand.arrays import Doubles, Mask
from evenhand.errors import InputError
from evenhand.io import cells
from evenhand.io.columns import key, listed
from evenhand.io.output.ownership import note_in
from evenhand.io.sources import as_file
from evenhand.io.storage import stored
from evenhand.io.table import Table

_NOTE = "evenhand.rule"
_POSITIVE_KINDS = (
    "view viewed pageview productview viewitem itemview detailview pv click clicked clicks cart carts addtocart "
    "addedtocart addcart basket addtobasket buy bought purchase purchased order ordered orders transaction checkout "
    "like liked favorite favourite fav wishlist addtowishlist bookmark play played watch watched listen read"
)
_NEUTRAL_KINDS = "impression impressed shown noclick skip skipped removefromcart cancel cancelled canceled unlike"
_REJECTING_KINDS = "dislike disliked return returned refund refunded hide hidden notinterested thumbsdown"
_USUAL_WEIGHTS = {
    kind: weight
    for kinds, weight in ((_POSITIVE_KINDS, 1.0), (_NEUTRAL_KINDS, 0.0), (_REJECTING_KINDS, -1.0))
    for kind in kinds.split()
}
_TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y", "wahr", "vrai", "verdadero"), "1"),
    **dict.fromkeys(("false", "f", "no", "n", "falsch", "faux", "falso"), "0"),
}
_ALSO_DESCRIBE_ITEMS = ("label", "type", "kind")
"""Such a column may hold a record label or a product type, so it counts only if one of its values is understood."""


class RuleOptions(TypedDict, total=False):
    """The keyword arguments of every call that reads interactions. See `EventRule`."""

    label_column: str | None
    event_column: str | None
    events: str | Mapping[str, float] | None
    weight_column: str | None
    min_rating: float | None
    repeats: bool | None
    user_to_user: bool | None


@stored("event-rule")
@dataclass(frozen=True)
class EventRule:
    """Which rows of a log are positives. A model and a split keep theirs, and read later rows by it.

    Its fields are keyword arguments of every call that reads interactions.

    Args:
        label_column: A column that is false or 0 in rows that are no positives. A usual name is found without it.
        event_column: A column with the kind of each event. A usual name is found without it.
        events: The kinds that are positives, with their weights, such as `view=1,cart=3,purchase=5`.
        weight_column: A column with what each row is worth, such as its revenue.
        min_rating: A lower rating is no positive, and its item is not offered to that user again.
        repeats: Whether items that a user has had may be listed again, and count as hits.
        user_to_user: Whether the items are the users, so that nobody is listed to themselves.

    Example:
        >>> eh.Popular().fit(split.train, repeats=True).data.rule.repeats
        True
    """

    label_column: str | None = None
    """A row whose label is false, zero or empty is no positive. None looks for the usual names."""
    event_column: str | None = None
    events: dict[str, float] | None = None
    """The weight of each kind of event: above 0 a positive, below 0 a rejection. None gives each usual kind 1."""
    weight_column: str | None = None
    """What each row is worth, such as its revenue."""
    min_rating: float | None = None
    """A lower rating is a rejection, as one of 0 or less always is."""
    repeats: bool = False
    """Whether an item that a user has had may be listed again, and counts as a hit."""
    user_to_user: bool = False
    """Whether the items are the users, as in following or dating. Nobody is then listed to themselves."""

    @classmethod
    def of(cls, source: object, **options: Unpack[RuleOptions]) -> Self:
        """The rule that a split's file carries or else the default, changed by the options."""
        file = as_file(source)
        note = None if file is None else note_in(file.path, _NOTE)
        return (cls(**json.loads(note)) if note else cls()).with_options(source, **options)

    def with_options(self, source: object = None, **options: Unpack[RuleOptions]) -> Self:
        """Changed by the options of `source` if it is a `File`, and then by these. None changes nothing."""
        if unknown := options.keys() - RuleOptions.__annotations__.keys():
            raise TypeError(f"Unexpected keyword argument {unknown.pop()!r}.")
        file = as_file(source)
        given = {name: getattr(file, name, None) for name in RuleOptions.__annotations__}
        given |= {name: value for name, value in options.items() if value is not None}
        if given["events"] is not None:
            given["events"] = _kind_weights(given["events"])
        if given["min_rating"] is not None and not math.isfinite(given["min_rating"]):
            raise InputError(f"`min_rating` must be a number, not {given['min_rating']}.")
        return replace(self, **{name: value for name, value in given.items() if value is not None})

    @property
    def notes(self) -> dict[str, str]:
        """For `write_table`, so that `of` finds the rule again."""
        return {_NOTE: json.dumps(vars(self))}

    def verdicts(self, frame: pl.DataFrame, table: Table) -> Verdicts:
        """Judge each row by whichever of `label, event, rating, quantity, weight` the frame has."""
        found = Verdicts(np.ones(len(frame), np.bool_), np.zeros(len(frame), np.bool_), {}, {})
        if "event" in frame.columns and (kinds := self._kinds(frame["event"], table)) is not None:
            weights = kinds.replace_strict(self._weights, return_dtype=pl.Float64).to_numpy()
            for kind in kinds.filter(weights <= 0).unique().sort():
                found.leave_out((kinds == kind).to_numpy(), f"of kind {kind!r}", rejects=self._weights[kind] < 0)
            found.columns["counted_as"] = kinds
            if self.events is not None:
                found.columns["weight"] = pl.Series(weights)
        if "label" in frame.columns and (labels := self._labels(frame["label"], table)) is not None:
            found.leave_out(~(labels > 0), f"whose {table.source_name('label')!r} is false")
        if "quantity" in frame.columns:
            found.leave_out(cells.is_negative(frame["quantity"]).to_numpy(), "with a negative quantity", rejects=True)
        if "rating" in frame.columns:
            self._judge_ratings(frame["rating"], table, found)
        if "weight" in frame.columns:
            values = cells.numbers(frame["weight"], table).cast(pl.Float64).to_numpy()
            name = table.source_name("weight")
            found.leave_out(values < 0, f"with a negative {name!r}", rejects=True)
            found.leave_out(values == 0, f"whose {name!r} is 0")
            table.refuse(frame["weight"], pl.Series(found.positive & ~np.isfinite(values)), "is not a finite number")
            found.columns["weight"] = pl.Series(values) * found.columns.get("weight", 1.0)
            if self.weight_column is not None:
                found.columns["value"] = pl.Series(values)
        return found

    def _judge_ratings(self, given: pl.Series, table: Table, found: Verdicts) -> None:
        column = cells.numbers(given, table, "To do without ratings, give `rating_column='none'`.").cast(pl.Float32)
        table.refuse(given, column.is_infinite(), "is not a finite number")
        found.columns["rating"], ratings = column.fill_nan(None), column.to_numpy()
        if self.min_rating is None:
            found.leave_out(ratings <= 0, "rated 0 or less", rejects=True)
            return
        found.leave_out(ratings < np.float32(self.min_rating), f"rated under {self.min_rating:g}", rejects=True)
        if "counted_as" not in found.columns:  # In a log of several kinds, only some have ratings.
            found.leave_out(np.isnan(ratings), "without a rating")

    @property
    def _weights(self) -> dict[str, float]:
        """`events` is the whole list of positives; of the usual kinds that it leaves out, rejections stay so."""
        if self.events is None:
            return _USUAL_WEIGHTS
        return {kind: min(weight, 0.0) for kind, weight in _USUAL_WEIGHTS.items()} | self.events

    def _kinds(self, column: pl.Series, table: Table) -> pl.Series | None:
        """Each row's kind, whatever its letter case and punctuation."""
        if column.dtype.is_nested():
            raise InputError(f"{table.place(column)}: it holds {column.dtype}. Give `event_column='none'` or another.")
        text = cells.whole(column).cast(pl.String).str.strip_chars().fill_null("")
        kinds = {spelling: _kind(spelling) for spelling in text.unique().sort()}
        unknown = [spelling for spelling, kind in kinds.items() if kind not in self._weights]
        named = self.event_column is not None or self.events is not None
        if len(unknown) == len(kinds) and not named and key(table.source_name("event")) in _ALSO_DESCRIBE_ITEMS:
            return None
        table.refuse(column, text == "", "is no kind of event", "Fill it in, or give `event_column='none'`.")
        if unknown:
            example = ",".join(f"{kind}={self._weights.get(kind, 1):g}" for kind in list(kinds.values())[:12])
            raise InputError(
                f"{table.place(column)}: it is not known whether {listed(unknown)} counts as a positive. The kinds are "
                f"{listed(list(kinds))}. Give each a weight, 0 to pass it over or -1 for a rejection, as in "
                f"`events='{example}'`; or give `event_column='none'`."
            )
        return text.replace_strict(kinds, return_dtype=pl.String)

    def _labels(self, column: pl.Series, table: Table) -> Doubles | None:
        if column.dtype in (pl.String, pl.Categorical, pl.Enum):
            column = truth_as_digits(column)
            maybe_a_name = self.label_column is None and key(table.source_name("label")) in _ALSO_DESCRIBE_ITEMS
            if maybe_a_name and not column.is_in(["0", "1", "0.0", "1.0", "0,0", "1,0"]).any():
                is_a_kind = column.is_in([*_USUAL_WEIGHTS, "positive", "negative"]).any()
                if not is_a_kind and column.cast(pl.Float64, strict=False).null_count() > column.null_count():
                    return None
        advice = "A label is true or false, or a number. Give the column as `event_column`, or `label_column='none'`."
        return cells.numbers(column, table, advice).cast(pl.Float64).to_numpy()


def truth_as_digits(text: pl.Series) -> pl.Series:
    return text.cast(pl.String).str.strip_chars().str.to_lowercase().replace(_TRUTH)


@dataclass(eq=False)
class Verdicts:
    """What the rule says of each row."""

    positive: Mask
    rejected: Mask
    """Rated low, disliked or returned: never to be offered to that user again."""
    left_out: dict[str, int]
    """How many rows are no positives, by the reason."""
    columns: dict[str, pl.Series]
    """`rating, counted_as, weight, value`, as far as the log has them."""

    def leave_out(self, rows: Mask, reason: str, *, rejects: bool = False) -> None:
        if count := int(np.count_nonzero(rows & self.positive)):
            self.left_out[reason] = count
            self.positive &= ~rows
        if rejects:
            self.rejected |= rows


def _kind(spelling: str) -> str:
    """`Add to cart` is `add_to_cart`, but the code -1 is not 1."""
    return key(spelling) if any(map(str.isalpha, spelling)) else spelling.strip()


def _kind_weights(given: str | Mapping[str, float]) -> dict[str, float]:
    """From `view=1,cart=3` or a mapping. A kind named without a weight has 1."""
    parts = (part.partition("=")[::2] for part in given.split(",")) if isinstance(given, str) else given.items()
    try:
        pairs = [(_kind(str(kind)), 1.0 if weight == "" else float(weight)) for kind, weight in parts]
    except TypeError, ValueError:
        pairs = []
    weights = dict(pairs)
    if not pairs or "" in weights or len(weights) < len(pairs) or not all(map(math.isfinite, weights.values())):
        raise InputError(f"Write `events` as 'view=1,cart=3,purchase=5', with each kind once, not {given!r}.")
    return weights
