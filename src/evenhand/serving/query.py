"""A request's arguments as one query in codes.

Plain lists and clean tables are read without a Polars query. That is quicker for one user, and it still works in a
forked process, where a query would wait for ever for threads that stayed with the parent.
"""

import logging
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from evenhand.arrays import Array, Codes, Mask
from evenhand.data.dataset import Dataset
from evenhand.data.ids import Ids
from evenhand.data.pairs import pair_matrix, union
from evenhand.errors import InputError
from evenhand.io.readers.logs import read_more
from evenhand.io.readers.tables import id_series, read_ids, read_pairs, read_scores
from evenhand.io.sources import as_file
from evenhand.kernels.threads import is_forked
from evenhand.ranking.engine import check_k

_CLEAN_COLUMNS = frozenset(("user", "item", "rank", "score", "timestamp", "fallback"))
_ID_TYPES = int, str, np.integer
_FEW_ROWS = 5_000
_LARGEST_SCORE = float(np.finfo(np.float32).max)
_TABLE_SUFFIXES = (".parquet", ".csv", ".tsv", ".txt", ".jsonl", ".json", ".arrow", ".xlsx", ".gz")
_log = logging.getLogger("evenhand")


class _Pairs(NamedTuple):
    users: pl.Series | None
    """None where all are of the query's one user."""
    items: pl.Series | Sequence[Any]
    scores: Array | None = None


class Query(NamedTuple):
    """Each array and matrix has a row for each user who is asked for, in the order asked."""

    k: int
    codes: Codes
    """The users' codes in the model, or −1."""
    ids: Ids
    places: Codes
    """The users' codes in `ids`, which are the model's own where it knows them all."""
    unknown: Mask | None = None
    """Who is not served from what the model has learned of them. None where there is nobody."""
    cold: Mask | None = None
    """Who of those has no history or scores either. None where there is nobody."""
    history: csr_array | None = None
    excluded: csr_array | None = None
    candidates: csr_array | None = None
    """With the caller's scores, if `scored`."""
    scored: bool = False
    pool: Codes | None = None

    @classmethod
    def read(cls, data: Dataset, users: Any, k: int, exclude: Any, pool: Any, candidates: Any, history: Any) -> Query:
        """The arguments of `Model.recommend`."""
        query = None if users is None else cls._of(data, users, k)
        past, left_out = (None, []) if history is None else _history(data, query, history)
        if query is None:
            named = [pairs.users for pairs in (past, *left_out) if pairs is not None and pairs.users is not None]
            query = cls._of(data, [user for ids in named for user in ids.to_list()] if named else None, k)
        if exclude is not None or left_out:
            query = query._excluding(data, exclude, left_out)
        if candidates is not None:
            offered = _pairs(data, query, candidates, "candidates")
            query = query._replace(candidates=query._matrix(data, offered, "the candidates"))
        if pool is not None:
            query = query._replace(pool=data.pool(_ids(pool, data.items, "item")))
        return query if past is None else query._with_history(data, query._matrix(data, past, "the history"))

    @classmethod
    def of_scores(cls, data: Dataset, scores: Any, k: int, exclude: Any) -> Query:
        """The arguments of `Model.rerank`."""
        pairs = _clean(scores, scored=True)
        if pairs is None:
            table = read_scores(scores, real_items=[data.items.labels])
            data.items.require_overlap(table["item"], "the scores", "the model")
            pairs = _Pairs(table["user"], table["item"], table["score"].to_numpy())
        assert pairs.users is not None
        users = _distinct(pairs.users) if len(pairs.users) > _FEW_ROWS else list(dict.fromkeys(pairs.users.to_list()))
        query = cls._of(data, users, k)
        candidates = query._matrix(data, pairs._replace(users=None) if len(users) == 1 else pairs, "the scores")
        if not len(candidates.data):
            raise data.items.no_overlap(pl.Series("item", pairs.items), "the scores", "the model")
        query = query._replace(candidates=candidates, scored=True, cold=None)
        return query if exclude is None else query._excluding(data, exclude, [])

    @property
    def users(self) -> Ids:
        return Ids(self.user_ids(np.arange(len(self.places))))

    def user_ids(self, rows: Array) -> pl.Series:
        if len(self.places) == 1:
            ids = self.ids.labels.new_from_index(self.places.item(), len(rows))
        else:
            ids = self.ids.take(self.places[rows])
        return ids if ids.name == "user" else ids.alias("user")

    def part(self, rows: Array) -> Query:
        """For only these of its users, who must be of one kind."""
        if len(self.codes) == 1:
            return self
        matrices = {name: getattr(self, name) for name in ("history", "excluded", "candidates")}
        some = {name: matrix[rows] for name, matrix in matrices.items() if matrix is not None}
        return self._replace(codes=self.codes[rows], places=self.places[rows], **some)

    @classmethod
    def _of(cls, data: Dataset, users: Any, k: int) -> Query:
        check_k(k)
        if users is None:
            codes = np.arange(len(data.users), dtype=np.int32)
        elif (code := data.users.code(users[0] if type(users) is list and len(users) == 1 else users)) >= 0:
            codes = np.array((code,), np.int32)
        else:
            asked, dtype = _ids(users, data.users, "user"), data.users.labels.dtype
            codes = np.array((code,), np.int32) if type(users) is str else data.users.codes(asked)
            if (unknown := codes < 0).any():
                if asked.dtype.is_integer() and dtype.is_integer():  # Ids come back in the model's own type.
                    asked = asked if (same := asked.cast(dtype, strict=False)).has_nulls() else same
                return cls(k, codes, Ids(asked), np.arange(len(codes), dtype=np.int32), unknown, unknown)
        return cls(k, codes, data.users, codes)

    def _with_history(self, data: Dataset, history: csr_array) -> Query:
        has_history, known = history.indptr[1:] > history.indptr[:-1], self.codes >= 0
        # One who is known from a side table alone is better served from their history.
        unknown = ~known | (has_history & (data.user_counts[self.codes] == 0))
        cold = unknown & ~has_history
        return self._replace(
            history=history, unknown=unknown if unknown.any() else None, cold=cold if cold.any() else None
        )

    def _excluding(self, data: Dataset, exclude: Any, more: list[_Pairs]) -> Query:
        matrices = [self._matrix(data, pairs) for pairs in (*more, *_excluded(data, self, exclude))]
        return self._replace(excluded=union(*matrices)) if matrices else self

    def _matrix(self, data: Dataset, pairs: _Pairs, what: str | None = None) -> csr_array:
        """With `what`, passing over unknown items is said."""
        if isinstance(pairs.items, pl.Series):
            items = data.items.codes(pairs.items)
        else:
            items = data.items.codes_of_list(pairs.items)
        rows = np.zeros(len(items), np.int32) if pairs.users is None else self.users.codes(pairs.users)
        matrix = pair_matrix(rows, items, (len(self.codes), len(data.items)), pairs.scores)
        if what and len(matrix.data) < len(items) and len(unknown := np.flatnonzero((items < 0) & (rows >= 0))):
            _log.warning(
                f"Passed over {len(unknown):,} of {len(items):,} rows of {what}: the model does not know their item "
                f"(such as {pairs.items[int(unknown[0])]!r}). Give it later items with `update`."
            )
        return matrix


def _is_list_of_ids(given: Any) -> bool:
    if isinstance(given, list | tuple | set):
        return all(issubclass(kind, _ID_TYPES) for kind in set(map(type, given)))
    return isinstance(given, pl.Series | np.ndarray)


def _is_clean(column: pl.Series) -> bool:
    dtype = column.dtype
    return not column.has_nulls() and (dtype.is_integer() or (dtype == pl.String and "" not in column.to_list()))


def _distinct(ids: pl.Series) -> pl.Series:
    if len(ids) > _FEW_ROWS and not is_forked():
        return ids.unique(maintain_order=True)
    return ids if len(ids) < 2 else pl.Series(ids.name, list(dict.fromkeys(ids.to_list())), ids.dtype)


def _ids(given: Any, known: Ids, side: str) -> pl.Series:
    """The distinct ids in one user's id, in a list, or in a table."""
    if side == "user" and type(given) is str and given:
        return pl.Series(side, [given], pl.String)
    if side == "user" and isinstance(given, _ID_TYPES):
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
    needed = ("user", "item", "score")[: 2 + scored]
    names = () if isinstance(source, pl.LazyFrame) else getattr(source, "columns", source)
    if not isinstance(source, Mapping | pl.DataFrame) and not hasattr(source, "to_numpy"):
        return None
    if not set(needed) <= set(names) <= _CLEAN_COLUMNS:
        return None
    if isinstance(source, pl.DataFrame):
        columns: list[Any] = [source.get_column(name) for name in needed]
    else:
        given = [source[name] if isinstance(source[name], list) else np.asarray(source[name]) for name in needed]
        if not all(map(_is_list_of_ids, given[:2])) or len(set(map(len, given))) > 1:
            return None
        columns = [id_series(ids, side, f"the {side}s") for ids, side in zip(given, needed[:2], strict=False)]
        columns += given[2:]
    users, items = columns[:2]
    if not ((len(items) <= _FEW_ROWS or is_forked()) and _is_clean(users) and _is_clean(items)):
        return None
    if not scored:
        return _Pairs(users, items)
    scores = columns[2].to_numpy() if isinstance(columns[2], pl.Series) else np.asarray(columns[2])
    if not len(scores) or scores.dtype.kind not in "fiu" or not np.abs(scores).max() < _LARGEST_SCORE:
        return None
    listed = items.to_list()
    is_distinct = len(set(listed)) == len(listed) or len(set(zip(users, listed, strict=True))) == len(listed)
    return _Pairs(users, items, scores) if is_distinct else None


def _pairs(data: Dataset, query: Query | None, given: Any, option: str) -> _Pairs:
    """From a table, or from a plain list of the one user's items."""
    one_user = query is not None and len(query.codes) == 1
    if _is_list_of_ids(given):
        if not one_user:
            whose = "the history of one user" if option == "history" else f"as `{option}` is for one user"
            raise InputError(
                f"A plain list of items {'is ' * (option == 'history')}{whose}: name them, or give a user, item table."
            )
        if type(given) is list and set(map(type, given)) <= {int, str} and "" not in given:
            return _Pairs(None, given)
        items = id_series(given, "item", f"the items of `{option}`")
        return _Pairs(None, items if _is_clean(items) else read_ids(items, "item"))
    if one_user and (pairs := _clean(given)) is not None:
        return pairs
    what = "the excluded pairs" if option == "exclude" else f"the {option}"
    table = read_pairs(given, what=what)
    data.require_spelling(table, what)
    if query is None or query.unknown is None:
        data.users.require_overlap(table["user"], what, "the model")
    if len(table) and not (data.items.codes(table["item"]) >= 0).any():
        _log.warning(f"Passed over {what}: the model knows none of their items, such as {table['item'][0]!r}.")
    return _Pairs(table["user"], table["item"])


def _excluded(data: Dataset, query: Query, exclude: Any) -> list[_Pairs]:
    """For one user, text in a list is always an item. For several it is a path, unless it is an item."""
    if exclude is None:
        return []
    one_user = len(query.codes) == 1
    if one_user and isinstance(exclude, str) and data.items.code(exclude) >= 0:
        exclude = [exclude]
    if not _is_list_of_ids(exclude):
        return [_pairs(data, query, source, "exclude") for source in _each_table(exclude)]
    texts = [value for value in exclude if isinstance(value, str)] if isinstance(exclude, list | tuple) else []
    paths = [text for text in texts if data.items.code(text) < 0]
    if one_user and (named := [text for text in paths if PurePath(text).suffix.lower() in _TABLE_SUFFIXES]):
        raise InputError(
            f"For one user `exclude` lists items, and {named[0]!r} is none. Give a file as a pathlib.Path."
        )
    if not one_user and len(paths) == len(exclude):
        return [_pairs(data, query, path, "exclude") for path in paths]
    return [_pairs(data, query, exclude, "exclude")]


def _each_table(given: Any) -> Sequence[Any]:
    is_records = (
        isinstance(given, list) and isinstance(given[0], Mapping) and not np.ndim(next(iter(given[0].values()), 0))
    )
    return given if isinstance(given, list | tuple) and not is_records else [given]


def _history(data: Dataset, query: Query | None, history: Any) -> tuple[_Pairs, list[_Pairs]]:
    """Its positives, and its rejections if it has any."""
    if _is_list_of_ids(history):
        return _pairs(data, query, history, "history"), []
    if not (as_file(history) or isinstance(history, Mapping | list) or hasattr(history, "columns")):
        return _pairs(data, query, list(history), "history"), []
    rejected = []
    if (pairs := _clean(history)) is None or "score" in history:
        log = read_more(history, data.rule, "the history", times=False)
        data.require_spelling(log.positives, "the history")
        pairs = _Pairs(log.positives["user"], log.positives["item"])
        rejected = [] if log.rejected is None else [_Pairs(log.rejected["user"], log.rejected["item"])]
    users = pairs.users
    if query is not None and users is not None and len(users) and not rejected and query.users.codes(users).max() < 0:
        raise query.users.no_overlap(users.alias("user"), "the history", "the users asked for")
    return pairs, rejected
