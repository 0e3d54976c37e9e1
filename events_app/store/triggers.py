"""The database itself refuses to change history."""

from typing import Any

from django.db import connection, connections

from events_app.store import sql

TABLES = ("events", "artifacts")
REFUSAL = "the Correx log is append-only"

# SQLite's REPLACE removes these rows without firing a delete trigger.
_REPLACED = {
    "events": "id = NEW.id OR (session_id = NEW.session_id AND sequence = NEW.sequence)",
    "artifacts": "sha256 = NEW.sha256 AND content != NEW.content",
}
# How many triggers there should be, and a query that gives a row for each one in force.
_IN_FORCE = {
    "sqlite": (
        6,
        "SELECT name, schema_version FROM sqlite_master, pragma_schema_version "
        "WHERE type = 'trigger' AND name GLOB '*_no_*' AND tbl_name IN ('events', 'artifacts')",
    ),
    "postgresql": (
        2,
        "SELECT oid, xmin::text FROM pg_trigger WHERE NOT tgisinternal AND tgenabled IN ('O', 'A') "
        "AND tgrelid IN ('events'::regclass, 'artifacts'::regclass) ORDER BY oid",
    ),
}


def stamp() -> object:
    """A value that changes if a trigger is lifted, as changing history needs. None while one is missing."""
    expected, query = _IN_FORCE[connection.vendor]
    rows = sql.prepared(query)
    return rows if len(rows) >= expected else None


def install_triggers(*, using: str, **_: Any) -> None:
    """Runs after every migration, because SQLite drops a table's triggers when it rebuilds the table."""
    database = connections[using]
    present = database.introspection.table_names()
    statements_for = _postgresql if database.vendor == "postgresql" else _sqlite
    with database.cursor() as cursor:
        for table in (table for table in TABLES if table in present):
            for statement in statements_for(table):
                cursor.execute(statement)


def _sqlite(table: str) -> list[str]:
    moments = {
        "update": f"BEFORE UPDATE ON {table}",
        "delete": f"BEFORE DELETE ON {table}",
        "replace": f"BEFORE INSERT ON {table} WHEN EXISTS (SELECT 1 FROM {table} WHERE {_REPLACED[table]})",
    }
    return [
        f"CREATE TRIGGER IF NOT EXISTS {table}_no_{change} {moment} "
        f"BEGIN SELECT RAISE(ABORT, '{REFUSAL}'); END"
        for change, moment in moments.items()
    ]


def _postgresql(table: str) -> list[str]:
    return [
        "CREATE OR REPLACE FUNCTION correx_refuse_change() RETURNS trigger LANGUAGE plpgsql AS "
        f"$$ BEGIN RAISE EXCEPTION '{REFUSAL}' USING ERRCODE = 'integrity_constraint_violation'; END $$",
        f"CREATE OR REPLACE TRIGGER {table}_append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON {table} "
        "FOR EACH STATEMENT EXECUTE FUNCTION correx_refuse_change()",
    ]
