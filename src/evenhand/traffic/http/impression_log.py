"""The log of what was served, as JSON Lines that `exposure` reads. Several workers can append to one file."""

import logging
import os
from collections import deque
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from pydantic_core import to_json

_MOST_WAITING = 100_000


class Entry(NamedTuple):
    time: float
    request: Any
    user: Any
    items: Sequence[Any]
    seen: int | None = None
    """None when it is served, and a number in its feedback."""
    clicked: Sequence[Any] = ()

    def rows(self) -> Iterator[dict[str, Any]]:
        """Feedback adds a row for each click, and takes back each place that was not seen."""
        ids = {
            name: None if value is None else str(value)
            for name, value in (("request", self.request), ("user", self.user))
        }
        shared, clicked = (
            {"timestamp": datetime.fromtimestamp(self.time, UTC).isoformat("T", "milliseconds"), **ids},
            set(map(str, self.clicked)),
        )
        for position, item in enumerate(map(str, self.items), 1):
            shown, click = 1 if self.seen is None else -(position > self.seen), int(item in clicked)
            if shown or click:
                yield {**shared, "item": item, "position": position, "shown": shown, "click": click}


class ImpressionLog:
    def __init__(self, path: str) -> None:
        self._path, self.is_up = path, True
        self.waiting: deque[Entry] = deque(maxlen=_MOST_WAITING)

    def flush(self) -> None:
        """One write, so that workers' lines do not mix. The file is opened each time, so that it can be rotated."""
        try:
            with open(self._path, "ab", buffering=0, opener=lambda path, flags: os.open(path, flags, 0o640)) as file:
                entries = [self.waiting.popleft() for _ in range(len(self.waiting))]
                lines = b"".join(to_json(row) + b"\n" for entry in entries for row in entry.rows())
                if (written := file.write(lines)) < len(lines):
                    file.truncate(file.tell() - written)
                    self.waiting.extendleft(reversed(entries))
                    raise OSError("The disk is full.")
            self.is_up = True
        except OSError as error:
            if self.is_up:
                logging.getLogger("evenhand.traffic").error(f"The impression log cannot be written: {error}")
            self.is_up = False
