"""Connections that only read."""

import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from operator import methodcaller
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import sqlalchemy as sql
from sqlalchemy.exc import ArgumentError, DBAPIError

if TYPE_CHECKING:
    import sqlite3

CONNECT_SECONDS = 10

Query = sql.Select[Any]
Values = Mapping[str, object] | None
Rows = Sequence[tuple[Any, ...]]


class Database:
    """Runs queries on the application's engine, or on one of its own that is made from a URL.

    Raises:
        ValueError: `database` is not a URL, has an async driver, or is in memory, where other threads cannot see it.
        FileNotFoundError: It names a SQLite file that does not exist.
    """

    def __init__(self, database: str | sql.URL | sql.Engine) -> None:
        self._is_ours = not isinstance(database, sql.Engine)
        self._lock: AbstractContextManager[object] = nullcontext()
        if isinstance(database, sql.Engine):
            engine = database
            if engine.name == "sqlite" and isinstance(pool := engine.pool, sql.StaticPool):
                engine = sql.create_engine(engine.url, creator=lambda: _Borrowed(pool), poolclass=sql.NullPool)
                self._lock = _Borrowed.lock
            elif engine.name == "sqlite":
                _sqlite_file(engine.url)
        else:
            engine = _open(database)
        if engine.dialect.is_async:
            raise ValueError(f"Tables are read on threads, so give a driver that is not async, and not {engine.driver}")
        self.engine = engine
        self._options: dict[str, Any] = {"stream_results": False, "yield_per": None}  # or a row goes before our fetch
        if engine.name == "postgresql":
            self._options["postgresql_readonly"] = True

    def fetch(self, query: Query, values: Values = None) -> Rows:
        """The driver's own values. Nothing is ever committed."""
        try:
            return self._fetch(query, values)
        except DBAPIError as error:
            if not error.connection_invalidated:
                raise
        return self._fetch(query, values)  # the pool's connections dated from before an outage, and are now gone

    def fetch_filtered(self, query: Query, unfiltered: Query, values: Values = None) -> Rows | None:
        """As `fetch`, for `unfiltered` with conditions on a client's values. None if the columns cannot hold them.

        Each database and driver has its own errors for that. So the values are to blame if, with no row read, the query
        fails with them and works without them.
        """
        try:
            return self.fetch(query, values)
        except (DBAPIError, self.engine.dialect.loaded_dbapi.Error, ValueError, OverflowError) as error:
            if isinstance(error, DBAPIError) and error.statement is None:  # it could not connect
                raise
            self.fetch(unfiltered.limit(0))
            try:
                self.fetch(query.limit(0), values)
            except type(error):
                return None
            raise

    def close(self) -> None:
        """Close the connections, unless the engine is the application's. A later query opens one again."""
        if self._is_ours:
            self.engine.dispose()

    def _fetch(self, query: Query, values: Values) -> Rows:
        with (
            self._lock,
            self.engine.connect() as connection,
            connection.execution_options(**self._options).execute(query, values) as result,
            _any_text(result.cursor.connection) if self.engine.name == "sqlite" else nullcontext(),
        ):
            rows: Rows = result.cursor.fetchall()
            return rows


@contextmanager
def _any_text(connection: "sqlite3.Connection") -> Iterator[None]:
    """SQLite stores whatever bytes a program calls text, and by default one such value fails the whole query."""
    former, connection.text_factory = connection.text_factory, methodcaller("decode", "utf-8", "surrogateescape")
    try:
        yield
    finally:
        connection.text_factory = former


class _Borrowed:
    """A StaticPool's only connection. Through its own Engine, each read would roll back the application's work."""

    lock = threading.Lock()  # a read changes the connection's text_factory, and puts it back

    def __init__(self, pool: sql.StaticPool) -> None:
        self._connection = pool.connection.dbapi_connection

    def __getattr__(self, name: str) -> Any:
        if name in ("rollback", "close", "create_function"):
            return lambda *_, **__: None
        return getattr(self._connection, name)


def _open(address: str | sql.URL) -> sql.Engine:
    try:
        url = sql.make_url(address)
    except (ArgumentError, ValueError):  # their text may hold the password
        raise ValueError("The database is an Engine, or a URL such as 'sqlite:///crm.db'; this is neither") from None
    if url.get_backend_name() == "sqlite":
        url = url.set(database=_sqlite_file(url)).update_query_dict({"mode": "ro", "uri": "true"})
        return sql.create_engine(url, poolclass=sql.NullPool)  # a kept connection would miss a replaced file
    if url.get_driver_name().startswith("psycopg") and "connect_timeout" not in url.query:
        url = url.update_query_dict({"connect_timeout": str(CONNECT_SECONDS)})
    if url.get_backend_name() == "firebird" and "charset" not in url.query:  # or the locale would decide
        url = url.update_query_dict({"charset": "UTF8"})
    return sql.create_engine(url)


def _sqlite_file(url: sql.URL) -> str:
    """As a `file:` URI. SQLite would create a file that is missing."""
    name = url.database or ":memory:"
    if name.startswith("file:"):
        name = url2pathname(urlsplit(name).path)
    if name == ":memory:" or url.query.get("mode") == "memory":
        raise ValueError("Other threads cannot see an in-memory database; use a file, or an Engine with a StaticPool")
    if not (path := Path(name).expanduser().absolute()).is_file():
        raise FileNotFoundError(f"There is no SQLite database at {path}")
    return re.sub("^file://(?!/)", "file:////", path.as_uri())  # SQLite takes a Windows share only as a path
