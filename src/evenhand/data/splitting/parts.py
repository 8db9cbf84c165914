"""A log in training, validation and test parts, and its folder."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, Unpack

import polars as pl

from evenhand.data.pairs import are_among
from evenhand.errors import InputError
from evenhand.io.output.atomic import atomic_folder, check_folder, write_table
from evenhand.io.readers.event_rule import EventRule, RuleOptions
from evenhand.io.readers.logs import Log, read_log, read_more, stacked
from evenhand.io.sources import as_file

PARTS = ("train", "valid", "test")
EXTRAS = ("ungraded", "rejected")


@dataclass(frozen=True, eq=False, repr=False)
class Split:
    """A log in three parts, as `split` gives it. `run` and `compare` take one in place of a log.

    Args:
        train: What a model learns from: `user, item`, and the log's details such as `timestamp`.
        valid: What settings and strengths are chosen on.
        test: What the result is graded on.
        ungraded: Later events of pairs that occurred earlier, which only a refit learns from.
        rejected: The pairs that were rated low or returned.
        rule: How the log was read.

    Example:
        >>> len(split.train) > len(split.valid) > 0
        True
    """

    train: pl.DataFrame
    """Every positive event of the training part."""
    valid: pl.DataFrame
    """A row for each pair that is graded, as in `test`."""
    test: pl.DataFrame
    ungraded: pl.DataFrame | None = None
    """The other held-out positives: a pair's further events and, without repeats, pairs that occurred earlier."""
    rejected: pl.DataFrame | None = None
    """What was rated low or returned, in any part."""
    rule: EventRule = field(default_factory=EventRule)

    def __repr__(self) -> str:
        return f"<evenhand split: {self.sizes}>"

    @property
    def sizes(self) -> str:
        return f"{len(self.train):,} training, {len(self.valid):,} validation and {len(self.test):,} test rows"

    @classmethod
    def read(cls, folder: str | os.PathLike[str]) -> Split:
        """Open a stored split. Its validation and test parts may have no rows.

        Args:
            folder: What `save` or `evenhand split` wrote.

        Returns:
            The split.

        Example:
            >>> split.save("parts")
            >>> eh.Split.read("parts").test.equals(split.test)
            True
        """
        return cls.of(folder)

    @classmethod
    def of(cls, given: object, **options: Unpack[RuleOptions]) -> Split:
        """From a folder, or from a `Split` of tables that may not have been read by a rule yet."""
        if isinstance(given, Split):
            sources: dict[str, Any] = {name: getattr(given, name) for name in (*PARTS, *EXTRAS)}
            own = given.rule
        else:
            file = as_file(given)
            assert file is not None
            paths = {name: Path(file.path, f"{name}.parquet").expanduser() for name in (*PARTS, *EXTRAS)}
            sources = {name: path if name in PARTS or path.exists() else None for name, path in paths.items()}
            own = EventRule.of(paths["train"])
        rule = own.with_options(given, **options)
        if rule.min_rating != own.min_rating:
            raise InputError("`min_rating` applies when a log is split. Give it to `split`.")
        if rule.repeats != own.repeats and sources["ungraded"] is not None:  # Its repeats are already out of the test.
            raise InputError("`repeats` applies when a log is split. Give it to `split`.")
        logs = {"train": read_log(sources.pop("train"), rule)}
        for name, source in sources.items():
            if source is not None:
                logs[name] = read_more(source, rule, f"the {name} part")
        rows = {name: log.positives for name, log in logs.items()}
        found = (rows.get("rejected"), *(log.rejected for log in logs.values()))
        rejected = [table for table in found if table is not None and len(table)]
        train, valid, test = (rows[name] if len(rows[name]) else rows["train"].clear() for name in PARTS)
        ungraded = rows["ungraded"] if len(rows.get("ungraded", ())) else None
        return cls(train, valid, test, ungraded, stacked(rejected) if rejected else None, rule)

    def save(self, folder: str | os.PathLike[str], *, replacing: str | os.PathLike[str] | None = None) -> None:
        """Write `train.parquet`, `valid.parquet` and `test.parquet`, and the extras that have rows: all or none.

        Args:
            folder: Where to write them. An earlier split's extras there are emptied.
            replacing: The folder that this one will take the place of, whose extras are emptied too.

        Example:
            >>> split.save("parts")
        """
        tables = {name: getattr(self, name) for name in (*PARTS, *EXTRAS)}
        for name in EXTRAS:
            if tables[name] is None and Path(replacing or folder, f"{name}.parquet").expanduser().exists():
                tables[name] = self.train.select("user", "item").clear()
        files = {f"{name}.parquet": table for name, table in tables.items() if table is not None}
        check_folder(folder, files)
        with atomic_folder(folder) as staged:
            for name, table in files.items():
                write_table(table, staged / name, self.rule.notes)

    @cached_property
    def log(self) -> Log:
        """All of it."""
        parts = (self.train, self.valid, self.test, self.ungraded)
        return Log(stacked([part for part in parts if part is not None]), self.rejected, self.rule)

    @cached_property
    def is_by_time(self) -> bool:
        """Whether each part follows the one before it."""
        parts = [part for part in (self.train, self.valid, self.test) if len(part)]
        if len(parts) < 2 or any("timestamp" not in part.columns for part in parts):
            return False
        times = [part["timestamp"].to_physical().to_numpy() for part in parts]
        return all(earlier.max() < later.min() for earlier, later in pairwise(times))

    def before(self, part: Literal["valid", "test"]) -> Log:
        """What a model that is graded on that part may learn from. Unless by time, that is the training part."""
        held_out = self.test if part == "test" or self.valid.is_empty() else self.valid
        if self.is_by_time and len(held_out):
            return self.log.before(held_out["timestamp"].sort()[0])
        if self.rejected is None:
            return Log(self.train, None, self.rule)
        graded = stacked([self.valid, self.test])
        return Log(self.train, self.rejected.filter(~are_among(self.rejected, graded)), self.rule)


def split_folder(source: object) -> Path | None:
    """The folder that `source` names, if a split is stored in it."""
    folder = None if (file := as_file(source)) is None else Path(file.path).expanduser()
    return folder if folder is not None and (folder / "train.parquet").exists() else None
