"""Whether each part that Correx stands on works, for `/ready` and `correx doctor`."""

import time
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from django.db import Error as DatabaseFailure
from django.db import connection

from events_app import installation, keys, store
from events_app.common import storage
from events_app.common.doctor import Finding
from sessions_app import runners
from sessions_app.tools import doctor as tool_checks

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


def disk() -> Finding:
    """Whether the data folder's disk has more room than is kept for the log."""
    if not can_commit():
        return Finding(
            "disk", False, f"The disk of {_log_folder()} is full or read-only: nothing is recorded."
        )
    try:
        free, reserve = storage.free(), storage.reserve()
    except OSError as error:
        return Finding("disk", False, f"The data folder cannot be examined: {error.strerror}.")
    detail = (
        f"{storage.shown(free)} free; the last {storage.shown(reserve)} are kept from commands, for the log"
    )
    return Finding("disk", free >= max(reserve, storage.FULL_BYTES), detail)


def can_commit() -> bool:
    """A log in PostgreSQL is on another disk than the data folder, as far as this process can know."""
    try:
        return connection.vendor != "sqlite" or storage.free(_log_folder()) >= storage.FULL_BYTES
    except OSError:
        return False


def _log_folder() -> Path:
    return Path(connection.settings_dict["NAME"]).parent


def not_enforced() -> list[str]:
    """Anyone may ask, and finding out can start a trial sandbox, so the answer is kept for a minute."""
    return _not_enforced_in(int(time.monotonic() // 60))


@lru_cache(maxsize=1)
def _not_enforced_in(minute: int) -> list[str]:
    return list(tool_checks.not_enforced())


def runner() -> Finding:
    if _is_own_runner_healthy:
        return Finding("runner", _is_own_runner_healthy(), "in this process")
    try:
        workers = runners.statistics().live_workers
    except DatabaseFailure:
        return Finding("runner", False, "Workers cannot be counted without the database.")
    return Finding("runner", workers > 0, f"{workers} live")
