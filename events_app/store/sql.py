"""Plain SQL for the append path, where one ORM call costs more than the commit."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from django.db import connection, models


def fetch(statement: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
    with connection.cursor() as cursor:
        cursor.execute(statement, _adapted(parameters))
        return cursor.fetchall()


def execute(statement: str, parameters: Sequence[Any]) -> int:
    with connection.cursor() as cursor:
        cursor.execute(statement, _adapted(parameters))
        return cursor.rowcount


def insert(table: str, columns: Sequence[str], rows: Sequence[Sequence[Any]], *, otherwise: str = "") -> None:
    one_row = f"({','.join(['%s'] * len(columns))})"
    batch_size = 900 // len(columns)
    for start in range(0, len(rows), batch_size):
        batch = rows[start : start + batch_size]
        statement = f"INSERT INTO {table} ({','.join(columns)}) VALUES {','.join([one_row] * len(batch))}"
        execute(f"{statement} {otherwise}", [value for row in batch for value in row])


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
    return execute(statement, [*assign.values(), *add.values(), *compared]) > 0


def release_connection() -> None:
    """Before a wait, give this thread's PostgreSQL connection back to the pool."""
    if connection.vendor != "sqlite":
        connection.close()


def as_uuid(stored: UUID | str) -> UUID:
    return stored if isinstance(stored, UUID) else UUID(stored)


def as_datetime(stored: datetime) -> datetime:
    return stored if stored.tzinfo else stored.replace(tzinfo=UTC)


def _adapted(parameters: Sequence[Any]) -> list[Any]:
    if connection.vendor != "sqlite":
        return list(parameters)
    return [_for_sqlite(value) for value in parameters]


def _for_sqlite(value: Any) -> Any:
    """The spellings that Django's SQLite backend uses, so that the ORM reads and filters these rows."""
    if isinstance(value, UUID):
        return value.hex
    if isinstance(value, datetime):
        return str(value.astimezone(UTC).replace(tzinfo=None))
    return value
