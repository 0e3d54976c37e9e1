"""Finding the sessions that have work to do, and doing it."""

import logging
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from uuid import UUID

from django.db import connection
from django.db.models import QuerySet

from events_app.common.errors import CorrexError
from events_app.envelope import Event
from events_app.store import DATABASE_TROUBLE, sql
from sessions_app.hosted import state_cache
from sessions_app.hosted.advance import advancing
from sessions_app.models import Session

logger = logging.getLogger(__name__)

# How long a session that could not be advanced is left alone. An operator must usually fix something first.
PAUSE_AFTER_REFUSAL = 10.0
PAUSE_AFTER_DATABASE_TROUBLE = 1.0

_HAS_WORK = "SELECT 1 FROM sessions WHERE id = %s AND wake_at IS NOT NULL"


def due() -> QuerySet[Session, UUID]:
    waiting_longest = Session.objects.filter(wake_at__lte=datetime.now(UTC)).order_by("wake_at")
    return waiting_longest.values_list("id", flat=True)


async def run(
    session_id: UUID, should_stop: Callable[[], bool], woken_by: Sequence[Event] = ()
) -> float | None:
    """Advance a session if it has work. If that fails, gives the seconds to wait before trying again.

    `woken_by` is what this process has just appended to the session, if that is why it runs.
    """
    try:
        known = state_cache.just_started(woken_by)
        if known or sql.prepared(_HAS_WORK, [session_id]):
            await advancing(session_id, should_stop, known)
    except DATABASE_TROUBLE as error:
        logger.warning("Session %s waits for the database: %s", session_id, error)
        connection.close()
        return PAUSE_AFTER_DATABASE_TROUBLE
    except CorrexError as error:
        logger.error("Session %s cannot be advanced: %s", session_id, error)
        return PAUSE_AFTER_REFUSAL
    except GeneratorExit:
        raise
    except BaseException:
        # Such as a panic in a library, or an async tool's cancellation. The runner must outlive it.
        logger.exception("Session %s cannot be advanced", session_id)
        return PAUSE_AFTER_REFUSAL
    return None
