"""The database itself refuses to change history, other than by an erasure that is itself in the log."""

from typing import Any

from django.db import connection, connections, transaction

from events_app.chain import Row
from events_app.payloads.erasure import ContentErased
from events_app.store import sql

TABLES = ("events", "artifacts")
REFUSAL = "the Correx log is append-only"

# SQLite's REPLACE removes these rows without firing a delete trigger.
_REPLACED = {
    "events": "id = NEW.id OR (session_id = NEW.session_id AND sequence = NEW.sequence)",
    "artifacts": "sha256 = NEW.sha256 AND content != NEW.content",
}
_ERASURE = ContentErased.type_name
# SQL for a blank's pointer, the digest that it must keep, and the runs that its erasure event names. Those
# are cut out of the text, as parsing the summary behind them for every row would be slow.
_BLANKING = {
    # SQLite cannot compute the digest. A wrong one fails the event's hash.
    "sqlite": (
        "CAST(substr(NEW.payload, 90) AS INTEGER)",
        "substr(NEW.payload, 12, 64)",
        "json_each('[' || substr(erasure.payload, instr(erasure.payload, '\"sequences\":[') + 13, "
        "instr(erasure.payload, ',\"summary\":[') - instr(erasure.payload, '\"sequences\":[') - 13))",
        "json_extract(run.value, '$[0]')",
        "json_extract(run.value, '$[1]')",
    ),
    "postgresql": (
        "substring(NEW.payload FROM '\"erased_by\":([0-9]{1,18})}$')::bigint",
        "encode(sha256(OLD.salt || convert_to(OLD.payload, 'UTF8')), 'hex')",
        "json_array_elements(substring(left(erasure.payload, strpos(erasure.payload, ',\"summary\":[') - 1) "
        "FROM '\"sequences\":(.*)')::json)",
        "(run.value ->> 0)::int",
        "(run.value ->> 1)::int",
    ),
}
# How many triggers there should be, and a query that gives a row for each one in force.
_IN_FORCE = {
    "sqlite": (
        6,
        "SELECT name, schema_version FROM sqlite_master, pragma_schema_version "
        "WHERE type = 'trigger' AND name GLOB '*_no_*' AND tbl_name IN ('events', 'artifacts')",
    ),
    "postgresql": (
        4,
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
    with transaction.atomic(using=using), database.cursor() as cursor:
        for table in (table for table in TABLES if table in present):
            for statement in statements_for(table):
                cursor.execute(statement)


def _sqlite(table: str) -> list[str]:
    moments = {
        "update": f"BEFORE UPDATE ON {table}",
        "delete": f"BEFORE DELETE ON {table}",
        "replace": f"BEFORE INSERT ON {table} WHEN EXISTS (SELECT 1 FROM {table} WHERE {_REPLACED[table]})",
    }
    change, condition = _erasure(table, "sqlite")
    moments[change] += f" WHEN ({condition}) IS NOT TRUE"
    return [
        statement
        for change, moment in moments.items()
        for statement in (
            f"DROP TRIGGER IF EXISTS {table}_no_{change}",
            f"CREATE TRIGGER {table}_no_{change} {moment} BEGIN SELECT RAISE(ABORT, '{REFUSAL}'); END",
        )
    ]


def _postgresql(table: str) -> list[str]:
    change, condition = _erasure(table, "postgresql")
    refusal = f"RAISE EXCEPTION '{REFUSAL}' USING ERRCODE = 'integrity_constraint_violation';"
    others = "DELETE" if change == "update" else "UPDATE"
    return [
        "CREATE OR REPLACE FUNCTION correx_refuse_change() RETURNS trigger LANGUAGE plpgsql AS "
        f"$$ BEGIN {refusal} END $$",
        f"CREATE OR REPLACE FUNCTION correx_only_erase_{table}() RETURNS trigger LANGUAGE plpgsql AS "
        f"$$ BEGIN IF {condition} THEN RETURN COALESCE(NEW, OLD); END IF; {refusal} END $$",
        f"CREATE OR REPLACE TRIGGER {table}_append_only BEFORE {others} OR TRUNCATE ON {table} "
        "FOR EACH STATEMENT EXECUTE FUNCTION correx_refuse_change()",
        f"CREATE OR REPLACE TRIGGER {table}_only_erased BEFORE {change} ON {table} "
        f"FOR EACH ROW EXECUTE FUNCTION correx_only_erase_{table}()",
    ]


def _erasure(table: str, vendor: str) -> tuple[str, str]:
    """The kind of change that erasing makes to a table, and the condition that tells it from any other."""
    if table == "artifacts":
        return "delete", "EXISTS (SELECT 1 FROM events WHERE id = OLD.event_id AND length(salt) = 0)"
    same = "IS" if vendor == "sqlite" else "IS NOT DISTINCT FROM"
    envelope = [
        f"NEW.{column} {same} OLD.{column}" for column in Row._fields if column not in ("payload", "salt")
    ]
    erased_by, digest, runs, first, last = _BLANKING[vendor]
    return (
        "update",
        f"""
        {" AND ".join(envelope)} AND length(OLD.salt) > 0 AND length(NEW.salt) = 0
        AND OLD.type != '{_ERASURE}'
        AND EXISTS (
            SELECT 1 FROM events AS erasure
            WHERE erasure.id = {erased_by} AND erasure.type = '{_ERASURE}'
            AND erasure.session_id = OLD.session_id AND erasure.sequence > OLD.sequence
            AND NEW.payload = '{{"digest":"' || {digest} || '","erased_by":' || erasure.id || '}}'
            AND EXISTS (SELECT 1 FROM {runs} AS run WHERE OLD.sequence BETWEEN {first} AND {last})
        )
    """,
    )
