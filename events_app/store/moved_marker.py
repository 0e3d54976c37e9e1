"""A SQLite database whose log has moved to PostgreSQL. Using both would run its sessions twice."""

from django.db import connection
from django.db.backends.base.base import BaseDatabaseWrapper

from events_app.common.errors import CorrexError

TRIGGER = "events_moved"


class DatabaseMoved(CorrexError):
    code = "database_moved"
    status = 503


def retire(database: BaseDatabaseWrapper) -> None:
    """A trigger, so that it also stops a process that is running already."""
    with database.cursor() as cursor:
        cursor.execute(
            f"CREATE TRIGGER {TRIGGER} BEFORE INSERT ON events "
            "BEGIN SELECT RAISE(ABORT, 'this Correx log was moved to PostgreSQL'); END"
        )


def is_retired(database: BaseDatabaseWrapper) -> bool:
    if database.vendor != "sqlite":
        return False
    with database.cursor() as cursor:
        cursor.execute("SELECT 1 FROM sqlite_master WHERE name = %s", [TRIGGER])
        return cursor.fetchone() is not None


def refuse_if_retired() -> None:
    if is_retired(connection):
        raise DatabaseMoved("This installation was moved to PostgreSQL. Set DATABASE_URL.")
