"""A request's arguments as one query in codes.

Plain lists and clean tables are read without a Polars query. That is quicker for one user, and it still works in a
forked process, where a query would wait for ever for threads that stayed with the parent.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes
from evenhand.data.dataset import Dataset
from evenhand.data.ids import Ids
from evenhand.data.pairs import pair_matrix, union
from evenhand.errors import InputError
from evenhand.io.readers.logs import read_more
from evenhand.io.readers.tables import id_series, read_ids, read_pairs, read_scores
from evenhand.io.sources import as_file
from evenhand.kernels.threads import is_forked

_CLEAN_COLUMNS = frozenset(("user", "item", "rank", "score", "timestamp", "fallback"))
_FEW_ROWS = 5_000
_TABLE_SUFFIXES = (".parquet", ".csv", ".tsv", ".txt", ".jsonl", ".json", ".arrow", ".xlsx", ".gz")
_log = logging.getLogger("evenhand")


class _Pairs(NamedTuple):
    users: pl.Series
    items: pl.Series
    scores: Array | None = None


@dataclass(frozen=True, eq=False)
class Query:
    """Each matrix has a row for each of `users`."""

    k: int
    users: Ids
    """In the order asked."""
    codes: Codes
    """Theirs in the model, or −1."""
    history: csr_array | None = None
    excluded: csr_array | None = None
    candidates: csr_array | None = None
    """With the caller's scores, if `scored`."""
    scored: bool = False
    pool: Codes | None = None

    @classmethod
    def read(cls, data: Dataset, users: Any, k: int, *, exclude: Any, pool: Any, candidates: Any, history: Any) -> Self:
        """The arguments of `Model.recommend`."""
        asked = None if users is None else _ids(users, data.users, "user")
        past, left_out = (None, []) if history is None else _history(data, asked, history)
        if asked is None and past is not None:
            named = (user for pairs in (past, *left_out) for user in pairs.users.to_list())
            asked = pl.Series("user", list(dict.fromkeys(named)), past.users.dtype)
        query = cls._of(data, asked, k)
        left_out += _excluded(data, asked, exclude)
        offered = None if candidates is None else _pairs(data, asked, candidates, "candidates")
        return replace(
            query,
            history=None if past is None else query._matrix(data, past, "the history"),
            excluded=union(*(query._matrix(data, pairs) for pairs in left_out)) if left_out else None,
            candidates=None if offered is None else query._matrix(data, offered, "the candidates"),
            pool=None if pool is None else data.pool(_ids(pool, data.items, "item")),
        )

    @classmethod
    def of_scores(cls, data: Dataset, scores: Any, k: int, exclude: Any) -> Self:
        """The arguments of `Model.rerank`."""
        pairs = _clean(scores, scored=True)
        if pairs is None:
            table = read_scores(scores, real_items=[data.items.labels])
            data.items.require_overlap(table["item"], "the scores", "the model")
            pairs = _Pairs(table["user"], table["item"], table["score"].to_numpy())
        asked = _distinct(pairs.users.alias("user"))
        query = cls._of(data, asked, k)
        candidates = query._matrix(data, pairs, "the scores")
        if not candidates.nnz:
            raise data.items.no_overlap(pairs.items.alias("item"), "the scores", "the model")
        left_out = [query._matrix(data, table) for table in _excluded(data, asked, exclude)]
        return replace(query, candidates=candidates, scored=True, excluded=union(*left_out) if left_out else None)

    @classmethod
    def _of(cls, data: Dataset, asked: pl.Series | None, k: int) -> Self:
        if asked is None:
            return cls(k, data.users, np.arange(len(data.users), dtype=np.int32))
        codes, dtype = data.users.codes(asked), data.users.labels.dtype
        if asked.dtype == dtype:
            return cls(k, Ids(asked), codes)
        if (codes >= 0).all():  # Ids come back in the model's own type.
            asked = data.users.take(codes)
        elif (
            asked.dtype.is_integer()
            and dtype.is_integer()
            and not (narrow := asked.cast(dtype, strict=False)).has_nulls()
        ):
            asked = narrow
        return cls(k, Ids(asked), codes)

    def _matrix(self, data: Dataset, pairs: _Pairs, what: str | None = None) -> csr_array:
        """With `what`, passing over unknown items is said."""
        rows, items = self.users.codes(pairs.users), data.items.codes(pairs.items)
        if what is not None and len(unknown := np.flatnonzero((items < 0) & (rows >= 0))):
            _log.warning(
                f"Passed over {len(unknown):,} of {len(items):,} rows of {what}: the model does not know their item "
                f"(such as {pairs.items[int(unknown[0])]!r}). Give it later items with `evenhand update`."
            )
        return pair_matrix(rows, items, (len(self.users), len(data.items)), pairs.scores)


def _is_list_of_ids(given: Any) -> bool:
    if isinstance(given, list | tuple | set):
        return all(isinstance(value, int | str | np.integer) for value in given)
    return isinstance(given, pl.Series | np.ndarray)


def _is_clean(column: pl.Series) -> bool:
    if column.has_nulls():
        return False
    return column.dtype.is_integer() or (column.dtype == pl.String and "" not in column.to_list())


def _distinct(ids: pl.Series) -> pl.Series:
    if len(ids) > _FEW_ROWS and not is_forked():
        return ids.unique(maintain_order=True)
    return ids if len(ids) < 2 else pl.Series(ids.name, list(dict.fromkeys(ids.to_list())), ids.dtype)


def _ids(given: Any, known: Ids, side: str) -> pl.Series:
    """The distinct ids in one user's id, in a list, or in a table."""
    if side == "user" and isinstance(given, str | int | np.integer):
        given = [given]
    if isinstance(given, pl.DataFrame) and side in given.columns and is_forked():
        given = given[side]
    is_plain = _is_list_of_ids(given) and (len(given) == 1 or side == "item" or is_forked())
    if is_plain and _is_clean(ids := id_series(given, side, f"the {side}s")):
        return _distinct(ids)
    known.require_spelling(ids := read_ids(given, side), f"the {side}s asked for")
    return ids


def _clean(source: Any, *, scored: bool = False) -> _Pairs | None:
    """A table in memory that needs no reader: it has our own column names, and nothing to judge or mend."""
    columns = source.keys() if isinstance(source, Mapping) else getattr(source, "columns", None)
    needed = ("user", "item", "score")[: 2 + scored]
    if isinstance(source, pl.LazyFrame) or columns is None or not all(isinstance(name, str) for name in columns):
        return None
    if not set(needed) <= set(columns) <= _CLEAN_COLUMNS or (len(source["item"]) > _FEW_ROWS and not is_forked()):
        return None
    given = [
        source[name] if isinstance(source[name], pl.Series | list) else np.asarray(source[name]) for name in needed
    ]
    if not all(map(_is_list_of_ids, given[:2])) or len(set(map(len, given))) > 1 or not len(given[0]):
        return None
    users, items = (id_series(ids, side, f"the {side}s") for ids, side in zip(given, needed[:2], strict=False))
    if not (_is_clean(users) and _is_clean(items)):
        return None
    if not scored:
        return _Pairs(users, items)
    scores = given[2].to_numpy() if isinstance(given[2], pl.Series) else np.asarray(given[2])
    if scores.dtype.kind not in "fiu" or not (np.abs(scores) < np.finfo(np.float32).max).all():
        return None
    return (
        _Pairs(users, items, scores)
        if len(set(zip(users.to_list(), items.to_list(), strict=True))) == len(items)
        else None
    )


def _pairs(data: Dataset, asked: pl.Series | None, given: Any, option: str) -> _Pairs:
    """From a table, or from a plain list of the one user's items."""
    if _is_list_of_ids(given):
        if asked is None or len(asked) != 1:
            whose = "the history of one user" if option == "history" else f"as `{option}` is for one user"
            raise InputError(
                f"A plain list of items {'is ' * (option == 'history')}{whose}: name them, or give a user, item table."
            )
        items = id_series(given, "item", f"the items of `{option}`")
        return _Pairs(asked.new_from_index(0, len(items)), items if _is_clean(items) else read_ids(items, "item"))
    if asked is not None and len(asked) == 1 and (pairs := _clean(given)) is not None:
        return pairs
    what = "the excluded pairs" if option == "exclude" else f"the {option}"
    table = read_pairs(given, what=what)
    data.require_spelling(table, what)
    if asked is None or (data.users.codes(asked) >= 0).all():
        data.users.require_overlap(table["user"], what, "the model")
    if len(table) and not (data.items.codes(table["item"]) >= 0).any():
        _log.warning(f"Passed over {what}: the model knows none of their items, such as {table['item'][0]!r}.")
    return _Pairs(table["user"], table["item"])


def _excluded(data: Dataset, asked: pl.Series | None, exclude: Any) -> list[_Pairs]:
    """For one user, text in a list is always an item. For several it is a path, unless it is an item."""
    if exclude is None:
        return []
    one_user = asked is not None and len(asked) == 1
    if one_user and isinstance(exclude, str) and data.items.code(exclude) >= 0:
        exclude = [exclude]
    if not _is_list_of_ids(exclude):
        return [_pairs(data, asked, source, "exclude") for source in _each_table(exclude)]
    texts = [value for value in exclude if isinstance(value, str)] if isinstance(exclude, list | tuple) else []
    paths = [text for text in texts if data.items.code(text) < 0]
    if one_user and (named := [text for text in paths if PurePath(text).suffix.lower() in _TABLE_SUFFIXES]):
        raise InputError(
            f"For one user `exclude` lists items, and {named[0]!r} is none. Give a file as a pathlib.Path."
        )
    if not one_user and len(paths) == len(exclude):
        return [_pairs(data, asked, path, "exclude") for path in paths]
    return [_pairs(data, asked, exclude, "exclude")]


def _each_table(given: Any) -> Sequence[Any]:
    is_records = (
        isinstance(given, list) and isinstance(given[0], Mapping) and not np.ndim(next(iter(given[0].values()), 0))
    )
    return given if isinstance(given, list | tuple) and not is_records else [given]


def _history(data: Dataset, asked: pl.Series | None, history: Any) -> tuple[_Pairs, list[_Pairs]]:
    """Its positives, and its rejections if it has any."""
    if _is_list_of_ids(history) or not (
        as_file(history) or isinstance(history, Mapping | list) or hasattr(history, "columns")
    ):
        return _pairs(data, asked, history if _is_list_of_ids(history) else list(history), "history"), []
    rejected = []
    if (pairs := _clean(history)) is None or "score" in history:
        log = read_more(history, data.rule, "the history", times=False)
        data.require_spelling(log.positives, "the history")
        pairs = _Pairs(log.positives["user"], log.positives["item"])
        rejected = [] if log.rejected is None else [_Pairs(log.rejected["user"], log.rejected["item"])]
    if asked is not None and len(pairs.users) and not rejected and not (Ids(asked).codes(pairs.users) >= 0).any():
        raise Ids(asked).no_overlap(pairs.users.alias("user"), "the history", "the users asked for")
    return pairs, rejected
