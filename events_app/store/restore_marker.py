"""A database that a restore has begun on and not finished. Its sessions may be about to be cancelled.

The marker is a table, so that every host sees it, and so that it goes in the transaction that cancels them.
"""

from typing import Any, NamedTuple

from django.db import connection

from events_app.common.errors import CorrexError

TABLE = "correx_restoring"


class RestoreUnfinished(CorrexError):
    code = "restore_unfinished"
    status = 503


class Marker(NamedTuple):
    # When the backup was made, which tells it from any other.
    backup: str
    copies_config: bool


def write(cursor: Any, marker: Marker) -> None:
    """One statement, for a cursor of either database or of a SQLite file that is not yet in place."""
    backup = marker.backup.replace("'", "''")
    cursor.execute(
        f"CREATE TABLE {TABLE} AS SELECT '{backup}' AS backup, {int(marker.copies_config)} AS copies_config"
    )


def read() -> Marker | None:
    if TABLE not in connection.introspection.table_names():
        return None
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT backup, copies_config FROM {TABLE}")
        backup, copies_config = cursor.fetchone()
    return Marker(backup, bool(copies_config))


def remove() -> None:
    with connection.cursor() as cursor:
        cursor.execute(f"DROP TABLE {TABLE}")


def refuse_if_present() -> None:
    if marker := read():
        raise RestoreUnfinished(
            f"The restore of the backup made at {marker.backup} did not finish. "
            "Run `correx restore` with that backup again."
        )
