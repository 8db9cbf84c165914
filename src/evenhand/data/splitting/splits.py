"""Cut a log into training, validation and test data."""

import logging
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime
from typing import Literal, Unpack, get_args

import numpy as np
import polars as pl

from evenhand.arrays import Array, Mask
from evenhand.data.ids import Ids
from evenhand.data.pairs import are_among, pair_keys
from evenhand.data.splitting.parts import Split
from evenhand.errors import InputError
from evenhand.io.readers.event_rule import EventRule, RuleOptions
from evenhand.io.readers.logs import Log, LogSource, read_log
from evenhand.io.sources import as_file
from evenhand.io.times import moment

By = Literal["random", "time", "new-items"]
_log = logging.getLogger("evenhand")


def split(
    interactions: LogSource,
    by: By | None = None,
    *,
    valid: float = 0.1,
    test: float = 0.1,
    test_from: str | date | None = None,
    seed: int = 0,
    **rule: Unpack[RuleOptions],
) -> Split:
    """Hold out part of a log's positives. The result does not depend on the order of the rows.

    Args:
        interactions: The log.
        by: What to hold out: the latest pairs (`time`), pairs at `random`, or whole items (`new-items`). The default
            is `time` where the log has times, and else `random`.
        valid: The share for validation.
        test: The share for testing.
        test_from: In place of `test`, the date or time from which on rows are test data.
        seed: Of the random choices.
        **rule: What counts as a positive, and `repeats`; see `EventRule`. Without repeats a pair belongs to the part
            of its first event, so that none is in two parts.

    Returns:
        The `Split`.

    Example:
        >>> parts = eh.split(market.interactions, "time")
        >>> parts.train["timestamp"].max() <= parts.test["timestamp"].min()
        True
    """
    if by is not None and by not in get_args(By):
        raise InputError(f"Cannot split by {by!r}. Choose from: {', '.join(get_args(By))}.")
    if test_from is not None and by not in (None, "time"):
        raise InputError(f"`test_from` makes a split by time, so leave out `by={by}`.")
    if not (valid >= 0 and test >= 0 and valid + (test if test_from is None else 0) < 1):
        raise InputError(f"The validation and test shares ({valid} and {test}) must leave some data for training.")
    if seed < 0:
        raise InputError(f"The seed cannot be negative: {seed}.")
    log = read_log(interactions, EventRule.of(interactions, **rule))
    if (by == "time" or test_from is not None) and not log.has_times:
        raise InputError("A split by time needs a time in every row. Name their column with `timestamp_column`.")
    rows, keys = _in_order(log)
    times = rows["timestamp"].to_physical().to_numpy() if log.has_times else np.zeros(0, np.int64)
    starts_pair = _differs_from_last(keys)
    # What the shares are of: each pair or, with repeats, each event.
    starts_unit = np.ones(len(rows), np.bool_) if log.rule.repeats else starts_pair
    if again := np.count_nonzero(~starts_unit):
        _log.warning(
            f"{again:,} rows repeat a (user, item) pair; each pair counts once. Where items are bought again, and "
            "should be listed again, give `repeats`."
        )
    random = np.random.default_rng(seed)
    if by == "time" or (by is None and (test_from is not None or _tells_order(times))):
        test_start = None if test_from is None else moment(test_from, as_file(interactions))
        parts = np.searchsorted(_starts(times[starts_unit], valid, test, test_start), times, "right")
    elif by == "new-items":
        items = keys & 0xFFFFFFFF
        parts = _parts(random.permutation(int(items.max()) + 1), valid, test, "items")[items]
    else:
        places = random.permutation(np.count_nonzero(starts_unit))
        parts = _parts(places, valid, test, "distinct pairs")[np.cumsum(starts_unit) - 1]
    return _cut(replace(log, positives=rows), keys, parts)


def latest_held_out(log: Log, count: int) -> Split | None:
    """With its latest `count` pairs (with repeats, events) as the test part. None where times are too few for that."""
    rows, keys = _in_order(log)
    times = rows["timestamp"].to_physical().to_numpy()
    of_units = times if log.rule.repeats else times[_differs_from_last(keys)]
    with suppress(InputError):
        parts = np.searchsorted(_starts(of_units, 0, count / len(of_units), None), times, "right")
        return _cut(replace(log, positives=rows), keys, parts) if count < len(of_units) else None
    return None


def _in_order(log: Log) -> tuple[pl.DataFrame, Array]:
    """The positives by user, item and time, and each row's pair as one number."""
    rows = log.positives
    keys = pair_keys(*(Ids.of(rows[side]).codes(rows[side]) for side in ("user", "item")))
    keyed = rows.with_columns(pair=pl.Series(keys))[pl.Series(np.argsort(keys).astype(np.uint32))]
    if not _differs_from_last(keyed["pair"].to_numpy()).all():
        details = sorted(set(rows.columns) - {"user", "item"}, key=lambda name: (name != "timestamp", name))
        keyed = keyed.sort("pair", *details)
        if not log.rule.repeats and "value" not in details:  # A copy of a row then says nothing more.
            keyed = keyed.filter(
                pl.any_horizontal(pl.col("pair", *details).ne_missing(pl.col("pair", *details).shift()))
            )
    return keyed.drop("pair"), keyed["pair"].to_numpy()


def _cut(log: Log, keys: Array, parts: Array) -> Split:
    rows, rejected = log.positives, log.rejected
    allowed = np.ones(len(rows), np.bool_) if log.rule.repeats else _differs_from_last(keys)
    ungraded, held_out = parts > 0, []
    for part in (1, 2):
        places = np.flatnonzero(parts == part)
        first = np.flatnonzero(_differs_from_last(keys[places]))
        graded = rows[places[first]]
        if "value" in rows.columns and len(first):
            graded = graded.with_columns(value=np.add.reduceat(rows["value"].to_numpy()[places], first))
        keep = allowed[places[first]]
        if rejected is not None and not log.rule.repeats and "timestamp" in rejected.columns and len(first):
            earlier = rejected.filter(pl.col("timestamp") < graded["timestamp"].min())
            keep &= ~are_among(graded, earlier)
        ungraded[places[first[keep]]] = False
        held_out.append(graded.filter(keep))
    extra = rows.filter(ungraded) if ungraded.any() else None
    return Split(rows.filter(parts == 0), held_out[0], held_out[1], extra, rejected, log.rule)


def _differs_from_last(keys: Array) -> Mask:
    return np.asarray(np.diff(keys, prepend=-1) != 0)


def _tells_order(times: Array) -> bool:
    """False for no times, and for a column that holds only the day or two of the export."""
    return bool(len(times) and ((times > times.min()) & (times < times.max())).any())


def _starts(times: Array, valid: float, test: float, test_start: datetime | None) -> Array:
    """When validation and testing begin. Rows with the same time stay together, so no part sees its own future."""
    ordered, never = np.sort(times), np.iinfo(np.int64).max
    n_valid, n_test = (_count(share, len(times)) for share in (valid, test))
    if test_start is not None:
        first = np.datetime64(test_start, "us").astype(np.int64)
        n_test = len(times) - int(np.searchsorted(ordered, first))
        if not 0 < n_test < len(times):
            period = " to ".join(np.datetime_as_string(ordered[[0, -1]].astype("datetime64[us]"), "D"))
            raise InputError(f"`test_from={test_start}` is not inside the log, which runs from {period}.")
    # A part starts at the first time after the last row that is not its own.
    ends = np.searchsorted(
        ordered, ordered[np.maximum(len(times) - np.array([n_test + n_valid, n_test]), 1) - 1], "right"
    )
    if (np.diff([0, *ends, len(times)]) < [1, valid > 0, n_test > 0]).any():
        raise InputError(
            f"There are too few distinct times ({len(np.unique(times)):,}) to fill each part of a split by time. "
            "Give `by='random'`."
        )
    starts: Array = np.append(ordered, never)[ends]
    if test_start is not None:
        starts[int(valid > 0) :] = first
    return starts


def _parts(places: Array, valid: float, test: float, units: str) -> Array:
    """0, 1 or 2 for each place in an order whose last places are the test's."""
    n_valid, n_test = (_count(share, len(places)) for share in (valid, test))
    parts = (places >= len(places) - n_test - n_valid).astype(np.int8) + (places >= len(places) - n_test)
    if (np.bincount(parts, minlength=3) < [1, valid > 0, test > 0]).any():
        raise InputError(f"There are too few {units} ({len(places):,}) to fill each part of the split.")
    return parts


def _count(share: float, total: int) -> int:
    return max(round(share * total), int(share > 0))
