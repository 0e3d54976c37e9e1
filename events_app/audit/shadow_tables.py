"""The projections made again beside the real ones, without a lock.

A temporary table hides the real one of the same name from its own connection, so the projections fill
the drafts with the very code that keeps the real tables.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import groupby
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connection, connections, transaction
from django.db.models import Model

from events_app.envelope import Event
from events_app.payloads.erasure import ContentErased
from events_app.projections import PROJECTIONS
from events_app.store import erasing, sql

Table = type[Model]


def tables() -> list[Table]:
    return list(dict.fromkeys(table for projection in PROJECTIONS for table in projection.tables))


@contextmanager
def drafting() -> Iterator[None]:
    """Within this, in this thread, every projection's table is an empty draft."""
    # A connection of its own, outside any pool: one that kept its drafts would lose later writes.
    shared = connections[DEFAULT_DB_ALIAS]
    private = shared.copy()
    private.settings_dict["OPTIONS"].pop("pool", None)
    connections[DEFAULT_DB_ALIAS] = private
    try:
        for table in tables():
            _create_draft(table)
        yield
    finally:
        connections[DEFAULT_DB_ALIAS] = shared
        private.close()


@contextmanager
def snapshot() -> Iterator[None]:
    """A transaction that sees one moment of the database, and keeps no writer waiting."""
    if connection.vendor == "postgresql":
        with transaction.atomic():
            _run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            yield
        return
    sqlite: Any = connections[DEFAULT_DB_ALIAS]
    sqlite.ensure_connection()
    configured, sqlite.transaction_mode = sqlite.transaction_mode, "DEFERRED"
    try:
        with transaction.atomic():
            yield
    finally:
        sqlite.transaction_mode = configured


def one_commit() -> AbstractContextManager[None]:
    """Writes to the drafts are far cheaper in a transaction."""
    return nullcontext() if connection.in_atomic_block else snapshot()


def runs(events: Sequence[Event]) -> Iterator[list[Event]]:
    """Consecutive events of one stream, which is what a projection takes."""
    return (list(run) for _, run in groupby(events, key=lambda event: event.session_id))


def apply(run: Sequence[Event]) -> None:
    for projection in PROJECTIONS:
        # One without tables only has effects, which must not happen again.
        if projection.tables and (relevant := [event for event in run if event.type in projection.types]):
            projection.apply(relevant)
    # The drafts may have been given these events before they were erased, and must not bring them back.
    for event in run:
        if event.type == ContentErased.type_name:
            erasing.forget(event)


def update_statistics() -> None:
    """Nothing else does for a temporary table, and without them PostgreSQL picks indexes that scan."""
    if connection.vendor == "postgresql":
        _run(f"ANALYZE {', '.join(map(_draft, tables()))}")


def are_all_equal() -> bool:
    return not any(
        sql.fetch(f"SELECT 1 FROM ({_differing(table)}) AS differing LIMIT 1") for table in tables()
    )


def differences(table: Table, *, limit: int) -> Iterator[str]:
    """A sentence for each of the first rows in which the real table is not what the log gives."""
    columns = _columns(table)
    found = sql.fetch(
        f"SELECT {_key(table)} FROM ({_differing(table)}) AS differing ORDER BY 1 LIMIT {limit}"
    )
    for (key,) in found:
        real, draft = (_row(name, table, key) for name in (_real(table), _draft(table)))
        if real is None or draft is None:
            what = "is missing" if real is None else "comes from no event"
        else:
            wrong = [column for column in columns if real[column] != draft[column]]
            what = "has " + "; ".join(
                f"{column} {_brief(real[column])} where the log gives {_brief(draft[column])}"
                for column in wrong
            )
        place = _place(draft or real or {})
        yield f"The projection {table._meta.db_table} disagrees with the log: row {_id(key)}{place} {what}."


def adopt(table: Table) -> int:
    """Make the real table equal to its draft, and say how many rows that changed."""
    key, listed = _key(table), _listed(table)
    _run(f"CREATE TEMP TABLE differing AS {_differing(table)}")
    [(changed,)] = sql.fetch("SELECT COUNT(*) FROM differing")
    among = f"WHERE {key} IN (SELECT {key} FROM differing)"
    _run(f"DELETE FROM {_real(table)} {among}")
    _run(f"INSERT INTO {_real(table)} ({listed}) SELECT {listed} FROM {_draft(table)} {among}")
    _run("DROP TABLE differing")
    return int(changed)


def _create_draft(table: Table) -> None:
    if connection.vendor == "postgresql":
        _run(f"CREATE TEMP TABLE {_name(table)} (LIKE {_real(table)} INCLUDING ALL)")
        return
    definitions = sql.fetch(
        "SELECT sql FROM main.sqlite_master WHERE tbl_name = %s AND type IN ('table', 'index') "
        "AND sql IS NOT NULL ORDER BY type DESC",
        [table._meta.db_table],
    )
    for (definition,) in definitions:
        _run(re.sub(r"^CREATE (TABLE|INDEX|UNIQUE INDEX) (IF NOT EXISTS )?", r"CREATE \1 temp.", definition))


def _differing(table: Table) -> str:
    """SQL for the keys of the rows that are not the same on both sides."""
    real, draft = (f"SELECT {_listed(table)} FROM {name}" for name in (_real(table), _draft(table)))
    key = _key(table)
    return (
        f"SELECT {key} FROM ({real} EXCEPT {draft}) AS extra "
        f"UNION SELECT {key} FROM ({draft} EXCEPT {real}) AS lacking"
    )


def _row(name: str, table: Table, key: object) -> dict[str, Any] | None:
    found = sql.fetch(f"SELECT {_listed(table)} FROM {name} WHERE {_key(table)} = %s", [key])
    return dict(zip(_columns(table), found[0], strict=True)) if found else None


def _place(row: dict[str, Any]) -> str:
    return f" of session {_id(row['session_id'])}" if row.get("session_id") else ""


def _id(stored: object) -> str:
    """SQLite keeps a UUID without its hyphens."""
    is_uuid = isinstance(stored, str) and re.fullmatch("[0-9a-f]{32}", stored)
    return str(sql.as_uuid(str(stored))) if is_uuid else ascii(str(stored)[:80])[1:-1]


def _brief(value: object) -> str:
    return "nothing" if value is None else ascii(str(value)[:80])


def _run(statement: str) -> None:
    with connection.cursor() as cursor:
        cursor.execute(statement)


def _name(table: Table) -> str:
    return connection.ops.quote_name(table._meta.db_table)


def _real(table: Table) -> str:
    if connection.vendor == "sqlite":
        return f"main.{_name(table)}"
    [(schema,)] = sql.fetch("SELECT quote_ident(current_schema())")
    return f"{schema}.{_name(table)}"


def _draft(table: Table) -> str:
    return f"{'temp' if connection.vendor == 'sqlite' else 'pg_temp'}.{_name(table)}"


def _columns(table: Table) -> list[str]:
    return [str(field.column) for field in table._meta.concrete_fields]


def _listed(table: Table) -> str:
    return ", ".join(map(connection.ops.quote_name, _columns(table)))


def _key(table: Table) -> str:
    return connection.ops.quote_name(str(table._meta.pk.column))
