"""The one wrapper that every REST, page, socket and MCP call passes."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from events_app.common.actors import Actor
from events_app.common.errors import CorrexError

logger = logging.getLogger("correx.audit")


@dataclass
class LoggedCall:
    """A call that is being logged. Its block may set the actor, or the error that it handled."""

    actor: Actor | None
    outcome: str = "ok"
    status: int | None = None
    level: int = logging.INFO


@contextmanager
def audited(kind: str, name: str, actor: Actor | None) -> Iterator[LoggedCall]:
    call, started = LoggedCall(actor), time.perf_counter()
    try:
        yield call
    except CorrexError as error:
        call.outcome, call.status = error.code, error.status
        raise
    except BaseException as error:
        call.outcome = "internal_error" if isinstance(error, Exception) else "interrupted"
        raise
    finally:
        if logger.isEnabledFor(call.level):
            fields = {
                "kind": kind,
                "name": name[:300],
                "actor": call.actor and call.actor.name,
                "outcome": call.outcome,
                "status": call.status,
                "duration_ms": round((time.perf_counter() - started) * 1000, 1),
            }
            logger.log(call.level, "call", extra={"fields": fields})
