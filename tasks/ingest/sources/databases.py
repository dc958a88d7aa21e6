"""A query or table of SQLite or PostgreSQL, read in batches in a session that cannot write."""

import hashlib
import os
import re
import socket
import sqlite3
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from clintopics.schemas.errors import InputError, SettingsError, StageError, UnreachableError
from clintopics.schemas.settings import InputSettings
from clintopics.tasks.config.privacy import without_literals
from clintopics.tasks.ingest import limits
from clintopics.tasks.ingest.files import InputFile
from clintopics.tasks.ingest.sources.base import Row, Source

T = TypeVar("T")

SQLITE_SIDE_FILES = ("-wal", "-shm", "-journal")

_BATCH = 200
_SQLITE_STEPS = 1_000_000
_CONNECT_SECONDS = 20
_SILENCE_SECONDS = 3600  # a query that gives no rows for this long has hung
# A last semicolon, and the comments after it. Backtracking over a line of dashes would take hours.
_QUERY_END = re.compile(r";[;\s]*+(?:--[^\n']*+\s*+)*+\Z")
_BROKEN = re.compile("08|57P")  # the SQLSTATEs of a lost connection and a server that stops
_CONNECTION_FAULTS = {
    "password": "it wants another password. Give it in PGPASSWORD or ~/.pgpass",
    "does not exist": "it has no such database or user. Check the address",
    "pg_hba.conf": "it does not admit this user from this machine. Ask its administrator",
    "": "it does not answer. Check the host and port, and that the server runs",
}


class DatabaseSource(Source):
    def __init__(self, address: str, settings: InputSettings, *, named: bool) -> None:
        table = settings.table
        super().__init__(address if settings.query else f"{address}/{table}", settings, named=named)
        self.address = address
        query = settings.query or f"SELECT * FROM {self._quoted(table or '')}"
        self._query = _QUERY_END.sub("", query)
        self._hash = hashlib.sha256()

    def fingerprint(self) -> str:
        """Returns the hash of the rows that were read."""
        return self._hash.hexdigest()

    @abstractmethod
    def _cursor(self) -> AbstractContextManager[Any]:
        """Yields a cursor that has not yet been given the query."""

    @abstractmethod
    def _interrupt(self, cursor: Any) -> None:
        """Makes the cursor's call fail. It is called from another thread."""

    def _wait_for(self, cursor: Any, call: Callable[[], T]) -> T:
        """Makes a call to the database, and gives up on it if it stays silent for too long."""
        timer = threading.Timer(_SILENCE_SECONDS, self._interrupt, [cursor])
        timer.daemon = True
        deadline = time.monotonic() + _SILENCE_SECONDS
        timer.start()
        try:
            return call()
        except Exception:
            if time.monotonic() < deadline:
                raise
            raise StageError(
                f"{self.address} gave no rows for an hour, so the query was stopped. Look for a "
                "lock on its tables, or make the query faster."
            ) from None
        finally:
            timer.cancel()

    @contextmanager
    def _results(self, query: str) -> Iterator[Any]:
        with self._cursor() as cursor:
            self._wait_for(cursor, lambda: cursor.execute(query))
            yield cursor

    def _quoted(self, table: str) -> str:
        return '"' + table.replace('"', '""') + '"'

    def _header(self) -> list[str]:
        """Returns the columns, for which the database plans the query but does not run it."""
        with self._results(f"SELECT * FROM ({self._query}\n) AS planned LIMIT 0") as cursor:
            return [column[0] for column in cursor.description]

    def _rows(self, columns: list[str]) -> Iterator[Row]:
        places = [self.header.index(name) for name in columns]
        with self._results(self._query) as cursor:
            while rows := self._wait_for(cursor, lambda: cursor.fetchmany(_BATCH)):
                self._hash.update(repr(rows).encode())
                yield from ((None, *map(row.__getitem__, places)) for row in rows)

    def _failed(self, reason: str) -> InputError:
        return InputError(
            f"Reading {self.name} failed: {reason}. Check input.query or input.table."
        )


class SqliteSource(DatabaseSource):
    format = "sqlite"

    def _interrupt(self, cursor: Any) -> None:
        cursor.connection.interrupt()

    @contextmanager
    def _cursor(self) -> Iterator[Any]:
        file = Path(self.address).absolute()
        # In WAL mode even a reader makes side files, unless it is told that nobody writes.
        is_at_rest = not os.access(file.parent, os.W_OK) and not any(_side_files(file))
        uri = f"{file.as_uri()}?mode=ro&immutable={int(is_at_rest)}"
        try:
            with closing(sqlite3.connect(uri, uri=True)) as connection:
                connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 4 * limits.RECORD_CHARACTERS)
                connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
                connection.text_factory = bytes.decode
                # Python handles signals, such as the run's time limit, only in Python code.
                connection.set_progress_handler(lambda: 0, _SQLITE_STEPS)
                yield connection.cursor()
        except sqlite3.Error as error:
            # Other messages can quote a cell or the query's literals.
            safe = re.match(r"no such|file is|database |attempt to|You can only|unable", str(error))
            kind = getattr(error, "sqlite_errorname", type(error).__name__)
            if kind == "SQLITE_INTERRUPT":  # SQLite has swallowed the exception of a signal
                raise KeyboardInterrupt from None
            if kind == "SQLITE_TOOBIG":
                raise limits.record_too_long(self.name) from None
            reason = "a syntax error" if "syntax error" in str(error) else kind
            raise self._failed(without_literals(str(error)) if safe else reason) from None


class PostgresSource(DatabaseSource):
    format = "postgresql"

    def _interrupt(self, cursor: Any) -> None:
        connection = cursor.connection
        with suppress(Exception):
            connection.cancel_safe(timeout=_CONNECT_SECONDS)
        # A server that has frozen, or that the network has lost, does not answer even that.
        with suppress(Exception), socket.socket(fileno=os.dup(connection.fileno())) as line:
            line.shutdown(socket.SHUT_RDWR)

    def _quoted(self, table: str) -> str:
        """Quotes any but a plain name, which may have a schema and is folded to lower case."""
        return table if re.fullmatch(r"\w+(\.\w+)?", table) else super()._quoted(table)

    @contextmanager
    def _cursor(self) -> Iterator[Any]:
        try:
            import psycopg
        except ImportError:
            raise SettingsError(
                "Reading PostgreSQL needs psycopg: python -m pip install 'psycopg[binary]'"
            ) from None
        secret = self.settings.password
        address = re.sub(r"^\w+(\+\w+)?:", "postgresql:", self.address)
        try:
            connection = psycopg.connect(
                address,
                password=secret.get_secret_value() if secret else None,
                connect_timeout=_CONNECT_SECONDS,
            )
        except psycopg.Error as error:
            sign = next(sign for sign in _CONNECTION_FAULTS if sign in str(error))
            kind = InputError if sign else UnreachableError
            raise kind(f"Cannot connect to {self.address}: {_CONNECTION_FAULTS[sign]}.") from None
        try:
            with closing(connection):
                connection.read_only = True
                with connection.cursor("clintopics") as cursor:  # a named one stays on the server
                    yield cursor
        except psycopg.Error as error:
            state = error.sqlstate or "08"  # a server that has gone sends none
            if isinstance(error, psycopg.OperationalError) and _BROKEN.match(state):
                raise UnreachableError(f"The connection to {self.address} broke.") from None
            # These messages name only columns and tables; others can quote a cell.
            safe = state in ("42703", "42P01", "42501", "42702", "3F000")
            reason = error.diag.message_primary if safe else type(error).__name__
            raise self._failed(without_literals(str(reason))) from None


def _side_files(file: Path) -> Iterator[Path]:
    return filter(Path.exists, (Path(f"{file}{ending}") for ending in SQLITE_SIDE_FILES))


def open_postgres(address: str, settings: InputSettings) -> Source:
    if not settings.query and not settings.table:
        raise SettingsError(
            f"Say what to read from {address}: --set input.table=NAME, or "
            "--set 'input.query=SELECT ...'."
        )
    return PostgresSource(address, settings, named=True)


def open_sqlite(file: InputFile, settings: InputSettings) -> list[Source]:
    """Returns a source for the query or table of the settings, or else one for each table."""
    address = str(file.path)
    if file.member or address.lower().endswith(".gz"):
        raise InputError(f"SQLite cannot read {address} while it is packed. Unpack it first.")
    if settings.query or settings.table:
        return [SqliteSource(address, settings, named=True)]
    query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite_%'"
    listing = SqliteSource(address, settings.model_copy(update={"query": query}), named=True)
    tables = sorted(name for _, name in listing.rows(["name"]))
    if not tables:
        raise InputError(f"{address} has no tables. Check the export that wrote it.")
    chosen = (settings.model_copy(update={"table": table}) for table in tables)
    return [SqliteSource(address, one, named=False) for one in chosen]
