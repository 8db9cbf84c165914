"""An opened table, whatever its format: finds its columns, loads them and says where a fault is."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import polars as pl

from evenhand.arrays import Array
from evenhand.errors import InputError
from evenhand.io.columns import NO_COLUMN, Wanted, are_ours, listed, named
from evenhand.limits import check_limit

_log = logging.getLogger("evenhand")

ROWS_IN_A_BATCH = 1 << 21
type Choice = Mapping[str, str]
"""The name to give each loaded column, and its name in the table."""
type Loaded = tuple[pl.DataFrame, Sequence[int]]
"""The chosen columns, and the positions of the rows that were left out for holding no data."""


@dataclass
class Table:
    name: str
    columns: list[str]
    fetch: Callable[[Choice], Loaded]
    wanted: Wanted
    typed: bool = True
    """False where cells were typed or saved as text, so that spaces around them and their types mean nothing."""
    first_row: int = 1
    """The number that the user's editor shows for the first row of data."""
    separator: str | None = None
    stream: Callable[[Choice], Iterator[Loaded]] | None = None
    """`fetch` a part at a time, where the table can be read so."""
    _chosen: Choice = field(default_factory=dict)
    _left_out: Sequence[int] | Array = ()

    def find(self, role: str) -> str | None:
        """The column that has this role, if any."""
        found = self.wanted.candidates(self.columns, role)
        option = self.wanted.option(role)
        if len(found) > 1:
            raise self.either(role, found)
        unmet = option is not None and option.casefold() != NO_COLUMN and not named(self.columns, option)
        if unmet and not are_ours(self.columns) and (found or role not in self.wanted.roles):
            instead = f"{found[0]!r} is read as the {role}" if found else f"it is read without a {role}"
            self.warn(f"there is no column {option!r} (--{role}-column), so {instead}.")
        return found[0] if found else None

    def either(self, role: str, columns: Sequence[str]) -> InputError:
        return InputError(f"{self.name}: {listed(columns)} could each be the {role}. {self._how_to_name(role)}")

    def choose(self, *needed: str, optional: Sequence[str] = ()) -> dict[str, str]:
        """The column for each role, refusing a table that lacks a needed one."""
        chosen = {role: column for role in (*needed, *optional) if (column := self.find(role)) is not None}
        for role in needed:
            if role not in chosen:
                option = self.wanted.option(role)
                missing = f"{role} column" if option is None else f"column {option!r}"
                raise InputError(
                    f"{self.name}: there is no {missing} among {listed(self.columns)}. {self._how_to_name(role)}"
                )
        if len(set(chosen.values())) < len(chosen):
            raise InputError(f"{self.name}: one column is named for two roles: {chosen}.")
        return chosen

    def load(self, chosen: Choice, *, may_be_empty: bool = False) -> pl.DataFrame:
        rivals = self._rivals(chosen)
        with reading(self.name):
            frame, self._left_out = self.fetch({**chosen, **rivals})
        self._chosen = chosen
        for name, rival in rivals.items():
            role = name.partition("\x1f")[0]
            if not _agree(frame[role], frame.drop_in_place(name)):
                raise self.either(role, [chosen[role], rival])
        check_limit("rows", len(frame), self.name)
        if frame.is_empty() and not may_be_empty:
            raise InputError(f"{self.name}: there are no rows of data.")
        return frame

    def batches(self, chosen: Choice) -> Iterator[tuple[pl.DataFrame, Table]]:
        """`load` for a table of any size: each part, with a table that gives its rows' numbers in the file."""
        if self.stream is None:
            yield self.load(chosen), self
            return
        first_row = self.first_row
        with reading(self.name):
            for loaded in self.stream({**chosen, **self._rivals(chosen)}):
                part = replace(self, fetch=partial(lambda loaded, _: loaded, loaded), first_row=first_row)
                first_row += len(loaded[0]) + len(loaded[1])
                if len(frame := part.load(chosen, may_be_empty=True)):
                    yield frame, part

    def without(self, frame: pl.DataFrame, rows: pl.Series) -> pl.DataFrame:
        """The loaded frame less the marked rows. Later messages still give the others' numbers in the file."""
        if not rows.any():
            return frame
        in_file = np.delete(np.arange(len(frame) + len(self._left_out)), np.asarray(self._left_out, np.int64))
        self._left_out = np.union1d(self._left_out, in_file[rows.to_numpy()]).astype(np.int64)
        return frame.filter(~rows)

    def unnested(self) -> Table:
        """For messages about its rows once each item of a cell has its own."""
        return replace(self, name=f"{self.name}, with a row for each item", first_row=1, _left_out=())

    def source_name(self, loaded: str) -> str:
        """What the file calls a loaded column."""
        return self._chosen.get(loaded, loaded)

    def row(self, position: int) -> int:
        """The number in the file of a loaded row."""
        kept_before = np.asarray(self._left_out) - np.arange(len(self._left_out))
        return self.first_row + position + int(np.searchsorted(kept_before, position, side="right"))

    def place(self, values: pl.Series, marked: pl.Series | None = None) -> str:
        """A loaded column, and the first of the marked rows, as the user knows them."""
        row = "" if marked is None else f", row {self.row(marked.arg_true()[0]):,}"
        return f"{self.name}{row}, column {self.source_name(values.name)!r}"

    def refuse(self, values: pl.Series, bad: pl.Series, cause: str, advice: str = "") -> None:
        """Raise an error about the first `bad` row, if there is one."""
        if count := bad.sum():
            value = values.filter(bad)[0]
            shown = "an empty cell" if value is None or value == "" else repr(value)[:60]
            others = f" ({count:,} such rows)" if count > 1 else ""
            raise InputError(f"{self.place(values, bad)}: {shown} {cause}{others}. {advice}".rstrip())

    def warn(self, note: str) -> None:
        _log.warning(f"{self.name}: {note}")

    def _rivals(self, chosen: Choice) -> Choice:
        return {
            f"{role}\x1f{rival}": rival
            for role, column in chosen.items()
            for rival in self.wanted.rivals(self.columns, role, column)
        }

    def _how_to_name(self, role: str) -> str:
        if not hasattr(self.wanted.options, f"{role}_column"):
            return f"Name one column {role!r}."
        headerless = "" if self.typed else ", or all columns with `columns` if the file has no header"
        return f"Name it with --{role}-column{headerless}."


def _agree(ids: pl.Series, others: pl.Series) -> bool:
    """Whether a second column says nothing else: it is empty, nested, or the same ids."""
    if ids.dtype.is_nested() or others.dtype.is_nested():
        return True
    first, second = (side.cast(pl.String).str.strip_chars().str.strip_suffix(".0") for side in (ids, others))
    return bool((first == second).all())


@contextmanager
def reading(name: str, *faults: type[BaseException]) -> Iterator[None]:
    """Turn what a library raises for a damaged or unreadable file into one clear message."""
    faults = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, EOFError, *faults)
    try:
        yield
    except InputError:
        raise
    except faults as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0][:200]
        raise InputError(f"{name} cannot be read: {cause}") from error


def selected(frame: pl.DataFrame, chosen: Choice) -> pl.DataFrame:
    """The chosen columns under their new names, with no copy and no query."""
    return pl.DataFrame([frame.get_column(column).alias(name) for name, column in chosen.items()])


def blank_rows(frame: pl.DataFrame) -> pl.Series:
    cells = (
        pl.nth(place).str.strip_chars().fill_null("") == "" if dtype == pl.String else pl.nth(place).is_null()
        for place, dtype in enumerate(frame.dtypes)
    )
    return frame.select(pl.all_horizontal(cells)).to_series()
