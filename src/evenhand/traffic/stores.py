"""Where workers keep the counters that they share. Each changes them in one transaction."""

import os
import sqlite3
from collections.abc import Callable
from typing import Any, Protocol

from evenhand.errors import InputError

type Change = Callable[[bytes | None], bytes]
_TIMEOUT_SECONDS = 1.0
_APPLICATION_ID = int.from_bytes(b"evhd")


class StoreDownError(OSError):
    pass


class Store(Protocol):
    def change(self, change: Change) -> bytes:
        """Replace the stored bytes with `change` of them, which may be called more than once. Gives the new ones."""

    def close(self) -> None: ...


def open_store(state: str | os.PathLike[str], name: str) -> Store:
    """`name` keeps several pacers apart in one store."""
    scheme, is_url, _ = str(state).partition("://")
    if is_url and scheme not in ("redis", "rediss", "unix"):
        raise InputError(f"`state` is the path of an SQLite file, or a URL that starts with redis://, not {scheme}://.")
    return RedisStore(str(state), name) if is_url else SQLiteStore(state, name)


class SQLiteStore:
    def __init__(self, path: str | os.PathLike[str], name: str) -> None:
        self._name = name
        try:
            self._database = sqlite3.connect(
                path, timeout=10 * _TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
            )
            owner, n_tables = self._database.execute(
                "SELECT application_id, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id"
            ).fetchone()
            if owner != _APPLICATION_ID and n_tables:
                raise InputError(f"{path} is another program's database. Give another `state`.")
            if not n_tables:
                self._database.executescript(
                    f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA journal_mode = WAL;"
                    "CREATE TABLE IF NOT EXISTS counters (name TEXT PRIMARY KEY, content BLOB)"
                )
            self._database.executescript(
                f"PRAGMA synchronous = NORMAL; PRAGMA busy_timeout = {1000 * _TIMEOUT_SECONDS}"
            )
        except sqlite3.Error as error:
            raise InputError(f"{path} cannot hold the counters: {error}.") from None

    def change(self, change: Change) -> bytes:
        try:
            with self._database as database:
                database.execute("BEGIN IMMEDIATE")
                row = database.execute("SELECT content FROM counters WHERE name = ?", (self._name,)).fetchone()
                content = change(row and row[0])
                database.execute("INSERT OR REPLACE INTO counters VALUES (?, ?)", (self._name, content))
        except sqlite3.Error as error:
            raise StoreDownError(str(error)) from None
        return content

    def close(self) -> None:
        self._database.close()


class RedisStore:
    def __init__(self, url: str, name: str) -> None:
        try:
            import redis
        except ImportError:
            raise InputError("Redis needs evenhand's extra `serve`: pip install 'evenhand[serve]'.") from None
        self._key, self._errors = f"evenhand:{name}", redis.RedisError
        try:
            self._client = redis.Redis.from_url(
                url, socket_timeout=_TIMEOUT_SECONDS, socket_connect_timeout=_TIMEOUT_SECONDS
            )
        except ValueError:  # Its message could hold the password.
            raise InputError("Write `state` like redis://host:6379/0.") from None

    def change(self, change: Change) -> bytes:
        def attempt(pipeline: Any) -> Any:
            content = change(pipeline.get(self._key))
            pipeline.multi()
            pipeline.set(self._key, content)
            return content

        try:
            content: Any = self._client.transaction(attempt, self._key, value_from_callable=True)
        except self._errors as error:
            raise StoreDownError(str(error)) from None
        return bytes(content)

    def close(self) -> None:
        self._client.close()
