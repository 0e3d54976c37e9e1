"""Whether each part that Correx stands on works, for `/ready` and `correx doctor`."""

from collections.abc import Callable

from django.db import Error as DatabaseFailure
from django.db import connection

from events_app import installation, keys, store
from events_app.common.doctor import Finding
from sessions_app import runners

_is_own_runner_healthy: Callable[[], bool] | None = None


def watch_runner(is_healthy: Callable[[], bool]) -> None:
    """Say that this process runs sessions itself."""
    global _is_own_runner_healthy
    _is_own_runner_healthy = is_healthy


def has_own_runner() -> bool:
    return _is_own_runner_healthy is not None


def database() -> Finding:
    try:
        events = store.last_id()
    except DatabaseFailure as error:
        return Finding("database", False, " ".join(str(error).split()))
    name = connection.settings_dict["NAME"]
    return Finding("database", True, f"{connection.display_name}, {name}, {events:,} events")


def key() -> Finding:
    try:
        installation.check_key()
    except keys.KeyUnusable as error:
        return Finding("key", False, error.message)
    except DatabaseFailure:
        return Finding("key", False, "It cannot be compared without the database.")
    return Finding("key", True, f"{keys.key_path()} is this database's")


def runner() -> Finding:
    if _is_own_runner_healthy:
        return Finding("runner", _is_own_runner_healthy(), "in this process")
    try:
        workers = runners.statistics().live_workers
    except DatabaseFailure:
        return Finding("runner", False, "Workers cannot be counted without the database.")
    return Finding("runner", workers > 0, f"{workers} live")
