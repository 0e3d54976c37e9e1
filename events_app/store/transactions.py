"""The transaction that every append runs in."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from django.db import Error, InterfaceError, OperationalError, transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from events_app.envelope import Event
from events_app.store import listeners, sql

logger = logging.getLogger("correx.log")

APPEND_LOCK = 0x636F72726578  # "correx"

# What Django raises when the database is away or busy. It is no fault of the work, which can be tried again.
DATABASE_TROUBLE = (OperationalError, InterfaceError)

# A process that froze while holding the lock would stop every other, so PostgreSQL ends its transaction.
_TAKE_LOCK = f"""
    SELECT set_config('idle_in_transaction_session_timeout', '8s', true), pg_advisory_xact_lock({APPEND_LOCK})
"""
_ENDED_FOR_IDLING = "25P03"

# The writers of one process queue here. SQLite's busy handler would starve some of them, and on PostgreSQL
# each waiting transaction of a frozen process would get the lock in turn, and keep it for those 8 s.
_queue = threading.Lock()


class _Open(threading.local):
    appended: list[Event] | None = None


_open = _Open()


@contextmanager
def writing(*, reads_first: bool = False) -> Iterator[list[Event]]:
    """One transaction under the log's global lock, so that `id` order is commit order.

    Whatever is read inside stays true until the commit. Keep it short, and enter it before taking
    any row lock. Nested uses join the outer one, and an error must leave that one too: there are no
    savepoints. It yields the events appended so far.

    A caller that begins with a query says `reads_first`, and the lock is taken in that round trip.
    """
    if _open.appended is not None:
        yield _open.appended
        return
    database = transaction.get_connection()
    # Before queueing: the head of the queue must not need a connection that those behind it hold.
    database.ensure_connection()
    appended: list[Event] = []
    _open.appended = appended
    try:
        # An enclosing transaction may hold the very lock that the head of the queue is waiting for.
        is_enclosed = database.in_atomic_block
        with (
            nullcontext() if is_enclosed else _queue,
            transaction.atomic() if is_enclosed else _own(database),
        ):
            if database.vendor != "sqlite":
                sql.write(_TAKE_LOCK)
                if not reads_first:
                    sql.flush()
            yield appended
    except BaseException:
        _log(appended, "rolled_back")
        raise
    finally:
        _open.appended = None
    if not is_enclosed and database.run_on_commit:
        database.run_and_clear_commit_hooks()
    if appended and is_enclosed:
        database.on_commit(lambda: _announce(appended))
    elif appended:
        _announce(appended)


@contextmanager
def _own(database: BaseDatabaseWrapper) -> Iterator[None]:
    """An outermost `atomic` with no round trip or cursor of its own. Code inside may still use `atomic`."""
    database.in_atomic_block, database.autocommit, database.needs_rollback = True, False, False
    try:
        with sql.own_transaction(database):
            yield
            database.validate_no_broken_transaction()
    except BaseException as error:
        database.in_atomic_block = False
        try:
            database.rollback()
        except Error:
            database.close()
        if getattr(error.__cause__, "sqlstate", None) == _ENDED_FOR_IDLING:
            # Django calls this an internal error, but it is a lost connection, and trying again mends it.
            raise OperationalError(str(error)) from error
        raise
    finally:
        database.in_atomic_block, database.autocommit, database.needs_rollback = False, True, False
        if database.closed_in_transaction:
            database.connection, database.closed_in_transaction = None, False


def _announce(events: list[Event]) -> None:
    _log(events, "committed")
    listeners.dispatch(events)


def _log(events: list[Event], outcome: str) -> None:
    level = logging.DEBUG if outcome == "committed" else logging.WARNING
    if logger.isEnabledFor(level):
        for event in events:
            fields = {"session": str(event.session_id), "type": event.type, "outcome": outcome}
            logger.log(level, "append", extra={"fields": fields})
