"""Plain SQL for the append path, where one ORM call costs more than the commit."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, TypeVar
from uuid import UUID

from django.db import DEFAULT_DB_ALIAS, connection, connections, models
from django.db.backends.base.base import BaseDatabaseWrapper

Item = TypeVar("Item")
Fetch = Callable[[str, Sequence[Any]], list[tuple[Any, ...]]]

# The spellings that Django's SQLite backend uses, so that the ORM reads and filters these rows.
_FOR_SQLITE: dict[type, Callable[[Any], str]] = {
    UUID: lambda value: value.hex,
    datetime: lambda value: str(value.astimezone(UTC).replace(tzinfo=None)),
}
_BATCH_SIZES = (32, 16, 8, 4, 3, 2, 1)


class _Held(threading.local):
    """The writes that wait for this thread's next round trip. None unless they may wait."""

    statements: list[tuple[str, Sequence[Any] | None]] | None = None
    # Django's log of queries sees only those that go through its cursor, one by one.
    is_logged = False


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
    database = connections[DEFAULT_DB_ALIAS]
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
def pipelined(database: BaseDatabaseWrapper) -> Iterator[None]:
    """A PostgreSQL transaction in which writes travel with the next query, or else with the commit."""

    def before_query(execute: Callable[..., Any], *arguments: Any) -> Any:
        flush()
        return execute(*arguments)

    _held.statements, _held.is_logged = [("BEGIN", None)], database.queries_logged
    try:
        with database.execute_wrapper(before_query):
            yield
        _send(database, ("COMMIT", None))
    finally:
        _held.statements = None


def flush() -> None:
    if _held.statements:
        _send(connections[DEFAULT_DB_ALIAS])


def _send(database: BaseDatabaseWrapper, *last: tuple[str, Sequence[Any] | None]) -> list[tuple[Any, ...]]:
    from events_app.store import postgres

    statements = [*(_held.statements or ()), *last]
    if _held.statements:
        _held.statements.clear()
    with database.wrap_database_errors:
        return postgres.send(database.connection, statements)


def batches(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    """Runs of few different lengths, because each length is another statement to prepare."""
    start = 0
    while left := len(items) - start:
        size = next(size for size in _BATCH_SIZES if size <= left)
        yield items[start : start + size]
        start += size


def insert(table: str, columns: Sequence[str], rows: Sequence[Sequence[Any]], *, otherwise: str = "") -> None:
    one_row = f"({','.join(['%s'] * len(columns))})"
    for batch in batches(rows):
        statement = f"INSERT INTO {table} ({','.join(columns)}) VALUES {','.join([one_row] * len(batch))}"
        write(f"{statement} {otherwise}", [value for row in batch for value in row])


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
    changes = [
        *(f"{column} = %s" for column in assign),
        *(f"{column} = {column} + %s" for column in add),
        *(f"{column} = CASE WHEN finished_at IS NULL THEN %s ELSE {column} END" for column in guarded),
    ]
    if changes:
        values = [*assign.values(), *add.values(), *guarded.values(), key]
        write(f"UPDATE {model._meta.db_table} SET {', '.join(changes)} WHERE id = %s", values)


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
    return [spell(value) if (spell := _FOR_SQLITE.get(type(value))) else value for value in parameters]


@lru_cache(maxsize=256)
def _with_question_marks(statement: str) -> str:
    return statement.replace("%s", "?")
