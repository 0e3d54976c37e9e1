"""Plain SQL for the append path, where one ORM call costs more than the commit."""

from collections.abc import Callable, Iterator, Mapping, Sequence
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
# psycopg prepares nothing while its threshold is Django's None. At this one it prepares only when asked.
_ONLY_WHEN_ASKED = 2**31
_BATCH_SIZES = (32, 16, 8, 4, 3, 2, 1)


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
    database.ensure_connection()
    driver = database.connection
    with database.wrap_database_errors:
        if database.vendor == "sqlite":
            return list(driver.execute(_with_question_marks(statement), parameters))
        import psycopg

        driver.prepare_threshold = _ONLY_WHEN_ASKED
        with psycopg.RawCursor(driver) as bound_by_server:
            bound_by_server.execute(_with_numbers(statement), parameters, prepare=True)
            return bound_by_server.fetchall() if bound_by_server.rownumber is not None else []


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
        prepared(f"{statement} {otherwise}", [value for row in batch for value in row])


def insert_row(model: type[models.Model], values: Mapping[str, Any]) -> None:
    insert(model._meta.db_table, list(values), [list(values.values())])


def update_row(
    model: type[models.Model],
    key: Any,
    *,
    assign: Mapping[str, Any],
    add: Mapping[str, float],
    only_if: Mapping[str, Any] | None = None,
) -> bool:
    """Whether there was such a row, with the values in `only_if`."""
    changes = [f"{column} = %s" for column in assign] + [f"{column} = {column} + %s" for column in add]
    wanted = {"id": key, **(only_if or {})}
    conditions = [f"{column} {'IS NULL' if value is None else '= %s'}" for column, value in wanted.items()]
    statement = f"UPDATE {model._meta.db_table} SET {', '.join(changes)} WHERE {' AND '.join(conditions)}"
    compared = [value for value in wanted.values() if value is not None]
    return bool(prepared(f"{statement} RETURNING 1", [*assign.values(), *add.values(), *compared]))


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


@lru_cache(maxsize=256)
def _with_numbers(statement: str) -> bytes:
    return (statement % tuple(f"${number + 1}" for number in range(statement.count("%s")))).encode()
