"""The consumer of `/stream` and `/sessions/{id}/stream`."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from typing import Any, NamedTuple
from urllib.parse import parse_qsl
from uuid import UUID

from channels.generic.websocket import AsyncWebsocketConsumer
from pydantic import AliasChoices, Field

from events_app import selectors as log
from events_app import store
from events_app.common.actors import Principal
from events_app.common.config.faults import suggest
from events_app.common.errors import BadInput, CorrexError
from events_app.common.values import JsonObject
from events_app.common.web.access_log import audited
from events_app.common.web.api import off_loop
from events_app.common.web.errors import InternalError, Unauthenticated, explain
from events_app.common.web.parsing import Body, parse_json, validated
from events_app.common.web.principals import admit
from sessions_app.streams import commands, frames, hub, snapshot
from sessions_app.streams.access import Access
from sessions_app.streams.feed import Feed
from sessions_app.streams.frames import Frame, RequestId
from sessions_app.streams.transport import Wire

logger = logging.getLogger(__name__)

MAX_REQUEST_ID = 200
# Above this size a frame is parsed off the loop.
LARGE_FRAME = 10_000
KINDS = (*commands.COMMANDS, "ping")


class Query(Body):
    cursor: int | None = Field(None, ge=0, validation_alias=AliasChoices("lastEventId", "last_event_id"))
    deltas: bool = True


class CursorAhead(BadInput):
    code = "cursor_ahead"


class UnknownFrame(BadInput):
    code = "unknown_frame"


class _Request(NamedTuple):
    kind: str
    id: RequestId
    fields: JsonObject
    problem: BadInput | None = None


class StreamConsumer(AsyncWebsocketConsumer):
    """An error that ends the socket is sent as a frame, and closes it with 4000 plus its HTTP status."""

    # A socket has no channel of its own. The hub listens to the layer once for the whole process, which
    # is several times faster than a message for each socket, and lets sockets open while Redis is down.
    channel_layer_alias = ""

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        self.wire: Wire = scope.get("wire") or Wire(send)
        self.is_closed = False
        async with AsyncExitStack() as self.held:
            await super().__call__(scope, receive, send)

    async def dispatch(self, message: Any) -> None:
        self.wire.set_reading(False)
        await super().dispatch(message)
        self.wire.set_reading(True)

    async def connect(self) -> None:
        await self.accept()
        self.wire.open()
        await self._close_on_error(self._open)

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        if self.is_closed:
            return
        self.feed.may_send.clear()
        await self.wire.write([await _answer(text_data or bytes_data or "", self.feed)])
        self.feed.may_send.set()
        await self.wire.room()

    async def _open(self) -> None:
        scope: Any = self.scope
        session_id: UUID | None = scope["url_route"]["kwargs"].get("session_id")
        query = validated(Query, dict(parse_qsl(scope["query_string"].decode("latin-1"))))
        access = Access(scope["principal"], scope["reauthenticate"], session_id)
        mailbox = hub.Mailbox(session_id, wants_deltas=query.deltas)
        # The socket subscribes before the snapshot is taken, so that nothing can fall between the two.
        await self.held.enter_async_context(hub.subscribed(mailbox))
        opening, cursor = await off_loop(_opening)(access.principal, session_id, query.cursor)
        await self.wire.write(opening)
        self.feed = Feed(self.wire, mailbox, access, cursor)
        for job in (self.feed.run, self.feed.recheck_access):
            self.held.callback(asyncio.create_task(self._close_on_error(job)).cancel)

    async def _close_on_error(self, job: Callable[[], Awaitable[None]]) -> None:
        try:
            await job()
        except Exception as error:
            known, self.is_closed = _known(error), True
            await self.wire.write([frames.of_error(known)])
            await self.close(4000 + known.status)
            self.wire.close()
            await self.held.aclose()


def _opening(principal: Principal, session_id: UUID | None, cursor: int | None) -> tuple[list[Frame], int]:
    if session_id is None and cursor is None:
        taken = snapshot.take(principal)
        return [frames.reply("snapshot", **taken)], taken["last_event_id"]
    if session_id is not None:
        log.stream(principal, session_id)
    if cursor and cursor > (last := store.last_id()):
        # From another or a restored database. Following it would skip events without a word.
        raise CursorAhead(f"lastEventId is past the end of the log, which is {last}. Connect without it.")
    return [], cursor or 0


async def _answer(content: str | bytes, feed: Feed) -> Frame:
    access = feed.access
    request = await asyncio.to_thread(_read, content) if len(content) > LARGE_FRAME else _read(content)
    try:
        with audited("socket", request.kind, access.principal.actor) as call:
            admit(access.principal)
            if request.problem:
                raise request.problem
            if request.kind == "ping":
                # Every open page sends several a minute.
                call.level = logging.DEBUG
                return frames.reply("pong", request.id)
            principal = await access.refresh()
            run = off_loop(commands.COMMANDS[request.kind])
            return frames.reply(
                "ack", request.id, **await run(request.fields, principal, feed.mailbox.session_id)
            )
    except Exception as error:
        if isinstance(error, Unauthenticated):
            feed.mailbox.doubt_access()
        return frames.of_error(_known(error), request.id)


def _read(content: str | bytes) -> _Request:
    try:
        fields = parse_json(content)
    except BadInput as problem:
        return _Request("unreadable frame", _salvaged_id(content), {}, problem)
    request_id = None
    try:
        if not isinstance(fields, dict):
            raise BadInput("A frame is a JSON object with a `type`.")
        request_id = _request_id(fields.pop("request_id", None))
        kind = fields.pop("type", None)
        if not isinstance(kind, str):
            raise BadInput(f"type: is required ({suggest('', KINDS)})")
        if kind not in KINDS:
            raise UnknownFrame(f"There is no frame {kind[:100]!r} ({suggest(kind, KINDS)}).")
    except BadInput as problem:
        return _Request("unreadable frame", request_id, {}, problem)
    return _Request(kind, request_id, fields)


def _salvaged_id(content: str | bytes) -> RequestId:
    """A frame can be refused for its size or for one value, and its sender still waits for the answer."""
    with suppress(ValueError, RecursionError, BadInput):
        match json.loads(content):
            case {"request_id": given}:
                return _request_id(parse_json(json.dumps(given)))
    return None


def _request_id(given: Any) -> RequestId:
    if given is None or (type(given) in (str, int, float) and len(str(given)) <= MAX_REQUEST_ID):
        request_id: RequestId = given
        return request_id
    raise BadInput(f"request_id: must be a number, or a string of at most {MAX_REQUEST_ID} characters")


def _known(error: Exception) -> CorrexError:
    if (known := explain(error)) is None:
        logger.error("A socket failed", exc_info=error)
    return known or InternalError()
