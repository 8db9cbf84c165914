"""Rolling windows: consecutive periods of a log, each held out from all that came before it."""

from typing import NamedTuple

import polars as pl

from evenhand.data.splitting.splits import latest_held_out
from evenhand.io.readers.logs import Log

MOST_WINDOWS = 4


class Window(NamedTuple):
    history: Log
    held_out: pl.DataFrame
    """A row for each pair that is graded."""


def rolling_windows(last: Window) -> list[Window]:
    """`last` and those before it, earliest first, all of its size. Each has at least twice that much history."""
    windows, size = [last], len(last.held_out)
    while len(windows) < MOST_WINDOWS and (earlier := latest_held_out(windows[0].history, size)) is not None:
        if earlier.test.is_empty() or len(earlier.train) < 2 * len(earlier.test):
            break
        windows.insert(0, Window(earlier.before("test"), earlier.test))
    return windows
