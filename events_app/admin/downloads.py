"""The admin's long replies, streamed so that neither memory nor a proxy's patience runs out."""

import logging
import queue
import threading
from collections.abc import AsyncIterator, Iterator, Sequence
from datetime import UTC, datetime
from uuid import UUID

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, StreamingHttpResponse
from django.utils.http import content_disposition_header

from events_app.audit import export as log_export
from events_app.audit.progress import as_lines
from events_app.common.actors import Role
from events_app.common.errors import Conflict, CorrexError
from events_app.common.web.principals import reauthenticated
from events_app.store import sql

logger = logging.getLogger(__name__)

MEDIA_TYPES = {"jsonl": "application/jsonl", "csv": "text/csv; charset=utf-8"}

_one_verification = threading.Lock()


def export(request: HttpRequest, file_format: str, sessions: Sequence[UUID] | None) -> StreamingHttpResponse:
    return attachment(request, log_export.export(file_format, sessions=sessions), file_format)


def attachment(
    request: HttpRequest, pieces: Iterator[bytes], file_format: str, *, name: str = "correx"
) -> StreamingHttpResponse:
    response = _stream(request, pieces, MEDIA_TYPES[file_format])
    name = f"{name}-{datetime.now(UTC):%Y%m%d-%H%M%S}.{file_format}"
    response["Content-Disposition"] = content_disposition_header(True, name) or ""
    return response


def verification(request: HttpRequest) -> StreamingHttpResponse:
    """Verify the whole database, as plain text that shows the progress and then the report."""
    if not _one_verification.acquire(blocking=False):
        raise Conflict("The log is being verified already. Try again when that has finished.")
    lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
    lines.put("Verifying the whole log.")
    threading.Thread(target=_verify, args=[lines], name="verify", daemon=True).start()
    return _stream(request, _with_pulse(lines), "text/plain; charset=utf-8")


def _verify(lines: queue.SimpleQueue[str | None]) -> None:
    from events_app.audit.verify_database import verify

    try:
        lines.put(str(verify(progress=as_lines("Verifying", lines.put))))
    except CorrexError as error:
        lines.put(f"FAILED: {error.message}")
    except Exception:
        logger.exception("Verifying the log failed")
        lines.put("FAILED: the verification did not finish. The server's log says why.")
    finally:
        _one_verification.release()
        lines.put(None)


def _with_pulse(lines: queue.SimpleQueue[str | None]) -> Iterator[bytes]:
    while True:
        try:
            line = lines.get(timeout=20)
        except queue.Empty:
            line = "Still working."
        if line is None:
            return
        yield f"{line}\n".encode()


def _stream(request: HttpRequest, pieces: Iterator[bytes], media_type: str) -> StreamingHttpResponse:
    # Given a plain iterator under ASGI, Django collects all of it in memory first.
    content = _one_at_a_time(request, pieces) if isinstance(request, ASGIRequest) else pieces
    return StreamingHttpResponse(content, content_type=media_type, headers={"X-Accel-Buffering": "no"})


async def _one_at_a_time(request: HttpRequest, pieces: Iterator[bytes]) -> AsyncIterator[bytes]:
    def take() -> bytes | None:
        try:
            # A slow reader can keep a download open for longer than they are an auditor.
            reauthenticated(request).require(Role.AUDITOR)
            return next(pieces, None)
        finally:
            # A slow reader must not keep one of the pool's connections.
            sql.release_connection()

    while (piece := await sync_to_async(take)()) is not None:
        yield piece
