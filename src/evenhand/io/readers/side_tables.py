"""Read a table of users or items: their ids, groups and content."""

import logging

import polars as pl

from evenhand.errors import InputError
from evenhand.io import cells
from evenhand.io.columns import is_usual, key, listed, named, tidy
from evenhand.io.duplicates import without_repeats
from evenhand.io.formats.movielens import with_genre
from evenhand.io.formats.opening import open_table
from evenhand.io.id_cells import clean_ids
from evenhand.io.sources import Source
from evenhand.io.table import Table
from evenhand.io.times import look_like_dates, timestamps

_log = logging.getLogger("evenhand")

_DECIMAL = r"^-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+]?[0-9]+)?$"


def read_side_table(source: Source, side: str, what: str | None = None) -> pl.DataFrame:
    """One row for each user or item: its id in a first column named `side`, then the table's other columns."""
    table = open_table(source, what or f"the {side}s table", side)
    chosen = table.choose(side)
    for column in table.columns:
        if column != chosen[side]:
            name = tidy(column)
            while name in chosen or key(name) == side:
                name += "_2"
            chosen[name] = column
    frame = table.load(chosen)
    described = [clean_ids(frame[side], table)]
    for values in frame.get_columns()[1:]:
        if chosen[values.name].endswith(":token_seq") and values.dtype == pl.String:
            described.append(values.str.extract_all(r"\S+"))
        elif not _is_leftover(values := _described(values, table)):
            described.append(values)
    frame = _with_tags_gathered(with_genre(pl.DataFrame(described)), table)
    return without_repeats(frame, [side], table, f"Keep one row for each {side}, and write several labels as a|b.")


def _described(values: pl.Series, table: Table) -> pl.Series:
    """A column in one form whatever the file's format. Text gets a type only where no label would change."""
    if values.dtype in (pl.String, pl.Categorical, pl.Enum):
        values = _from_text(values.cast(pl.String), table)
    if not values.dtype.is_float():
        return values
    values = values.fill_nan(None)
    # pandas turns a column of codes into floats once it has a gap, and seller 71 is not "71.0".
    return cells.whole(values) if 0 < values.null_count() < len(values) else values


def _from_text(values: pl.Series, table: Table) -> pl.Series:
    text = values.str.normalize("NFC").str.replace_all("\xa0", " ", literal=True).str.strip_chars(" \t\r\n\0")
    text = text.replace("", None)
    given = text.set(empty := cells.is_empty(text), None)
    if empty.all():
        return text
    typed = _as_dates(given, table) if look_like_dates(given) else None if table.typed else _as_numbers(given, table)
    if typed is None:
        return text
    if (marked := empty & text.is_not_null()).any():
        _log.warning(f"{table.place(text, marked)}: {text.filter(marked)[0]!r} is read as a missing value.")
    return typed


def _as_numbers(text: pl.Series, table: Table) -> pl.Series | None:
    if (whole := cells.integers(text)) is not None:
        return whole
    decimals = text.str.replace(",", ".", literal=True) if table.separator == ";" else text
    if not decimals.str.contains(_DECIMAL).all():
        return None
    found = decimals.cast(pl.Float64)
    return found if found.n_unique() == text.n_unique() else None  # Versions 1.1 and 1.10 stay apart.


def _as_dates(text: pl.Series, table: Table) -> pl.Series | None:
    try:
        found = timestamps(text, table)
    except InputError as error:  # The column may never be used, so it does not stop the job.
        _log.warning(f"{str(error).partition('. Give its form')[0].rstrip('.')}. The column is kept as text.")
        return None
    return found.dt.date() if (found == found.dt.truncate("1d")).all() else found


def _is_leftover(values: pl.Series) -> bool:
    """An unnamed column that is empty or numbers the rows, as trailing separators and pandas' index leave."""
    if not values.name.startswith(("Unnamed: ", "__index_level_")):
        return False
    return values.null_count() == len(values) or (values.dtype.is_integer() and values.is_unique().all())


def _with_tags_gathered(frame: pl.DataFrame, table: Table) -> pl.DataFrame:
    """A log with a row for each tag given, such as MovieLens's `tags.csv`, as one row for each id."""
    side, tags = frame.columns[0], named(frame.columns, "tag")
    rest = [column for column in frame.columns[1:] if column not in tags]
    is_log = len(tags) == 1 and all(is_usual(name, "user") or is_usual(name, "timestamp") for name in rest)
    if not is_log or frame[tags[0]].dtype.is_nested() or frame[side].is_unique().all():
        return frame
    table.warn(f"the tags of each {side} are gathered into one row" + (f", without {listed(rest)}." if rest else "."))
    return frame.group_by(side, maintain_order=True).agg(pl.col(tags[0]).cast(pl.String).unique().sort().str.join("|"))
