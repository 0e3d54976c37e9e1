"""Bringing the database's schema up to this release, unless that would mix two releases."""

import time
from collections.abc import Callable

from django.conf import settings
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader
from filelock import FileLock, Timeout

from events_app.common.errors import CorrexError

APPS = ("correx_site", "sessions_app", "approvals_app", "workflows_app", "events_app")
# A worker that was killed a moment ago still has a fresh heartbeat, so only one that goes on beating counts.
_BEATS_WITHIN_SECONDS = 4


class OtherRelease(CorrexError):
    code = "other_release"
    status = 503


def migrate(say: Callable[[str], None]) -> None:
    executor = MigrationExecutor(connection)
    _refuse_newer_schema(executor.loader)
    if not executor.migration_plan(executor.loader.graph.leaf_nodes()):
        return
    if executor.loader.applied_migrations and _is_running_sessions():
        raise OtherRelease(
            "An older release of Correx is running on this database, and would fail if its schema changed. "
            "Stop every server and worker, and then try again."
        )
    say("Setting up the database schema.")
    call_command("migrate", interactive=False, verbosity=0, skip_checks=True)


def _refuse_newer_schema(loader: MigrationLoader) -> None:
    """This release would overlook whatever a newer one has stored, and so might run what that forbids."""
    for app, name in loader.applied_migrations:
        if app in APPS and (app, name) not in loader.disk_migrations:
            raise OtherRelease(
                f"A newer release of Correx has changed this database ({app}.{name}). "
                "Install that release, or restore a backup from before the upgrade."
            )


def _is_running_sessions() -> bool:
    if connection.vendor != "postgresql":
        try:
            with FileLock(settings.CORREX_DATA_DIR / "runner.lock", timeout=2):
                return False
        except Timeout:
            return True
    if "procrastinate_workers" not in connection.introspection.table_names():
        return False
    if not (before := _recent_heartbeats()):
        return False
    time.sleep(_BEATS_WITHIN_SECONDS)
    return bool(_recent_heartbeats() - before)


def _recent_heartbeats() -> set[object]:
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT last_heartbeat FROM procrastinate_workers WHERE last_heartbeat > now() - '30s'::interval"
        )
        return set(cursor.fetchall())
