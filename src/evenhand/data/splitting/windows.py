"""Rolling windows: consecutive periods of a log, each held out from all that came before it."""

from typing import NamedTuple

import polars as pl

from evenhand.data.splitting.splits import latest_held_out
from evenhand.io.readers.logs import Log

MOST_WINDOWS = 4


class Window(NamedTuple):
    log: Log
    held_out: pl.DataFrame
    """A row for each pair that is graded."""
    is_later: bool
    """Whether the held-out rows follow the history. The `log` may then go on past them."""

    @property
    def history(self) -> Log:
        """Made when it is asked for, so that the windows do not each keep a copy of the log."""
        return self.log.before(self.held_out["timestamp"].sort()[0]) if self.is_later else self.log


def rolling_windows(log: Log, latest: pl.DataFrame) -> list[Window]:
    """That of `latest` and those before it, earliest first, all of its size. Each has twice that much history."""
    windows = [Window(log, latest, True)]
    while len(windows) < MOST_WINDOWS and (earlier := latest_held_out(windows[0].history, len(latest))) is not None:
        if earlier.test.is_empty() or len(earlier.train) < 2 * len(earlier.test):
            break
        windows.insert(0, Window(log, earlier.test, True))
    return windows
