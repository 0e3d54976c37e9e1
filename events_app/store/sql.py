"""Plain SQL for the append path, where one ORM call costs more than the commit."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cache, lru_cache
from importlib import import_module
from itertools import chain
from operator import attrgetter
from typing import Any, TypeVar
from uuid import UUID

from django.db import DEFAULT_DB_ALIAS, connection, connections, models
from django.db.backends.base.base import BaseDatabaseWrapper

Item = TypeVar("Item")
Fetch = Callable[[str, Sequence[Any]], list[tuple[Any, ...]]]

# The spellings that Django's SQLite backend uses, so that the ORM reads and filters these rows.
_FOR_SQLITE: dict[type, Callable[[Any], str]] = {
    UUID: attrgetter("hex"),
    # The rows of one commit share their moment.
    datetime: lru_cache(maxsize=1)(lambda value: str(value.astimezone(UTC).replace(tzinfo=None))),
}
_BATCH_SIZES = (32, 16, 8, 4, 3, 2, 1)


class _Held(threading.local):
    """The writes that wait for this thread's next round trip. None unless they may wait."""

    statements: list[tuple[str, Sequence[Any] | None]] | None = None
    # Django's log of queries sees only those that go through its cursor, one by one.
    is_logged = False
    # During a transaction, its connection. Django takes longer to find it than SQLite to run a statement.
    database: BaseDatabaseWrapper | None = None


_held = _Held()


def fetch(statement: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
    with connection.cursor() as cursor:
        cursor.execute(statement, _adapted(parameters, cursor.db.vendor))
        return list(cursor.fetchall())


def execute(statement: str, parameters: Sequence[Any]) -> None:
    with connection.cursor() as cursor:
        cursor.execute(statement, _adapted(parameters, cursor.db.vendor))


def prepared(statement: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
    """For a statement that runs at every step: planned once, and sent straight to the driver."""
    database = _held.database or connections[DEFAULT_DB_ALIAS]
    parameters = _adapted(parameters, database.vendor)
    if database.queries_logged:
        with database.cursor() as cursor:
            cursor.execute(statement, parameters)
            return cursor.fetchall() if cursor.description else []
    if database.connection is None:
        database.ensure_connection()
    if database.vendor != "sqlite":
        return _send(database, (statement, parameters))
    with database.wrap_database_errors:
        return list(database.connection.execute(_with_question_marks(statement), parameters))


def write(statement: str, parameters: Sequence[Any] = ()) -> None:
    """Like `prepared`, for a statement whose result nobody reads. It may be sent with the next one."""
    if _held.statements is None or _held.is_logged:
        prepared(statement, parameters)
    else:
        _held.statements.append((statement, parameters))


@contextmanager
def own_transaction(database: BaseDatabaseWrapper) -> Iterator[None]:
    """Begin and commit. On PostgreSQL, writes travel with the next query, or else with the commit."""
    _held.database = database
    try:
        if database.vendor == "sqlite":
            with database.wrap_database_errors:
                database.connection.execute("BEGIN IMMEDIATE")
            yield
            with database.wrap_database_errors:
                database.connection.commit()
        else:
            _held.statements, _held.is_logged = [("BEGIN", None)], database.queries_logged
            with database.execute_wrapper(_after_flush):
                yield
            _send(database, ("COMMIT", None))
    finally:
        _held.database = _held.statements = None


def _after_flush(execute: Callable[..., Any], *arguments: Any) -> Any:
    flush()
    return execute(*arguments)


def flush() -> None:
    if _held.statements:
        _send(connections[DEFAULT_DB_ALIAS])


def _send(database: BaseDatabaseWrapper, *last: tuple[str, Sequence[Any] | None]) -> list[tuple[Any, ...]]:
    statements = [*(_held.statements or ()), *last]
    if _held.statements:
        _held.statements.clear()
    with database.wrap_database_errors:
        return list(_postgres().send(database.connection, statements))


@cache
def _postgres() -> Any:
    """Imported late, as an installation on SQLite has no use for the driver."""
    return import_module("events_app.store.postgres")


def batches(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    """Runs of few different lengths, because each length is another statement to prepare."""
    start = 0
    while left := len(items) - start:
        size = next(size for size in _BATCH_SIZES if size <= left)
        yield items[start : start + size]
        start += size


def insert(table: str, columns: Sequence[str], rows: Sequence[Sequence[Any]], *, otherwise: str = "") -> None:
    for batch in batches(rows) if rows else ():
        write(_insertion(table, tuple(columns), len(batch), otherwise), list(chain.from_iterable(batch)))


@lru_cache(maxsize=256)
def _insertion(table: str, columns: tuple[str, ...], count: int, otherwise: str) -> str:
    one_row = f"({','.join(['%s'] * len(columns))})"
    return f"INSERT INTO {table} ({','.join(columns)}) VALUES {','.join([one_row] * count)} {otherwise}"


def insert_row(model: type[models.Model], values: Mapping[str, Any]) -> None:
    insert(model._meta.db_table, list(values), [list(values.values())])


def update_row(
    model: type[models.Model],
    key: Any,
    *,
    assign: Mapping[str, Any],
    add: Mapping[str, float],
    if_unfinished: Mapping[str, Any] | None = None,
) -> None:
    """Change a row without reading it. `if_unfinished` is assigned only while its `finished_at` is null."""
    guarded = if_unfinished or {}
    if assign or add or guarded:
        statement = _update(model._meta.db_table, tuple(assign), tuple(add), tuple(guarded))
        write(statement, [*assign.values(), *add.values(), *guarded.values(), key])


@lru_cache(maxsize=256)
def _update(table: str, assigned: tuple[str, ...], added: tuple[str, ...], guarded: tuple[str, ...]) -> str:
    changes = [
        *(f"{column} = %s" for column in assigned),
        *(f"{column} = {column} + %s" for column in added),
        *(f"{column} = CASE WHEN finished_at IS NULL THEN %s ELSE {column} END" for column in guarded),
    ]
    return f"UPDATE {table} SET {', '.join(changes)} WHERE id = %s"


def release_connection() -> None:
    """Before a wait, give this thread's PostgreSQL connection back to the pool."""
    if connection.vendor != "sqlite":
        connection.close()


def unpooled_connection() -> BaseDatabaseWrapper:
    """A connection of the caller's own, which threads may use one after another. It opens when first used."""
    database = connection.copy()
    database.settings_dict["OPTIONS"].pop("pool", None)
    database.inc_thread_sharing()
    return database


def as_uuid(stored: UUID | str) -> UUID:
    return stored if isinstance(stored, UUID) else UUID(stored)


def as_datetime(stored: datetime) -> datetime:
    return stored if stored.tzinfo else stored.replace(tzinfo=UTC)


def _adapted(parameters: Sequence[Any], vendor: str) -> list[Any]:
    if vendor != "sqlite":
        return list(parameters)
    return [_FOR_SQLITE[type(value)](value) if type(value) in _FOR_SQLITE else value for value in parameters]


@lru_cache(maxsize=256)
def _with_question_marks(statement: str) -> str:
    return statement.replace("%s", "?")
