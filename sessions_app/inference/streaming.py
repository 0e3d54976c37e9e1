"""One attempt at a streamed reply, whatever the dialect."""

import json
import queue
import time
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Protocol

import httpx2
from pydantic import ValidationError

from events_app.common.durations import format_duration
from events_app.payloads.inference import Usage
from sessions_app import background
from sessions_app.inference import errors, prices
from sessions_app.inference.base import ModelRequest, Provider, ProviderError, Reply
from sessions_app.inference.config import ProviderConfig
from sessions_app.inference.partial_reply import Draft

CANCEL_CHECK_SECONDS = 0.1

_END = object()


class EventStream(Protocol):
    """What the two SDKs' streams have in common."""

    response: httpx2.Response

    def __aiter__(self) -> AsyncIterator[object]: ...

    async def close(self) -> None: ...


class StreamingProvider(Provider):
    def __init__(self, name: str, config: ProviderConfig) -> None:
        self.name, self.config, self.model = name, config, config.model
        self.context_tokens, self.max_output_tokens = config.context_tokens, config.output_limit

    @abstractmethod
    async def open_stream(self, request: ModelRequest) -> EventStream: ...

    @abstractmethod
    def new_draft(self, request: ModelRequest) -> Draft: ...

    @abstractmethod
    def refusal_in(self, error: Exception) -> ProviderError | None:
        """What the server said, if this is the SDK's way of passing that on."""

    def cost_of(self, usage: Usage) -> float | None:
        return prices.cost_of(usage, self.config)

    def complete(
        self, request: ModelRequest, *, on_text: Callable[[str], None], is_cancelled: Callable[[], bool]
    ) -> Reply:
        draft = self.new_draft(request)
        events: queue.SimpleQueue[object] = queue.SimpleQueue()
        reading = background.submit(self._read(request, events.put))
        reading.add_done_callback(lambda _: events.put(_END))
        try:
            for event in self._until_the_end(events, is_cancelled):
                if text := _take(draft, event):
                    draft.pieces.append(text)
                    on_text(text)
            # Once the model has said that it is done, only the usage can be lost.
            if (error := reading.result()) and not draft.finish_reason:
                raise error
            return draft.finish()
        except ProviderError as error:
            # Counts from before the end leave out what was written since, so they would be too low.
            error.usage = draft.usage if draft.finish_reason else None
            raise
        finally:
            reading.cancel()

    def _until_the_end(
        self, events: queue.SimpleQueue[object], is_cancelled: Callable[[], bool]
    ) -> Iterator[object]:
        next_check = time.monotonic() + CANCEL_CHECK_SECONDS
        deadline = time.monotonic() + self.config.max_duration.total_seconds()
        while True:
            if (now := time.monotonic()) >= next_check:
                if is_cancelled():
                    raise ProviderError("cancelled", "The call was cancelled.")
                if now >= deadline:
                    longest = format_duration(self.config.max_duration)
                    raise ProviderError(
                        "provider_unreachable", f"The reply took over {longest} (max_duration)."
                    )
                next_check = now + CANCEL_CHECK_SECONDS
            try:
                event = events.get(timeout=next_check - now)
            except queue.Empty:
                continue
            if event is _END:
                return
            yield event

    async def _read(self, request: ModelRequest, emit: Callable[[object], None]) -> ProviderError | None:
        stream = None
        try:
            stream = await self.open_stream(request)
            try:
                await self._relay(stream, emit)
            finally:
                await stream.close()
        except Exception as error:
            if explained := self._explain(error, has_begun=stream is not None):
                return explained
            raise
        return None

    async def _relay(self, stream: EventStream, emit: Callable[[object], None]) -> None:
        response = stream.response
        kind = response.headers.get("content-type", "").partition(";")[0].strip()
        if kind == "text/html":
            raise ProviderError("provider_rejected", f"{response.url} gave a web page. Check base_url.")
        if kind != "application/json" or not (await response.aread()).lstrip().startswith(b"{"):
            async for event in stream:
                emit(event)
            return
        # Some servers ignore `stream`, and send the whole reply at once.
        whole = json.loads(response.content)
        if isinstance(whole, dict) and whole.get("error"):
            raise self.refusal(response.status_code, whole, response.headers)
        emit(whole)

    def refusal(self, status: int, body: object, headers: httpx2.Headers) -> ProviderError:
        return errors.from_response(status, body, headers, key=self.config.api_key())

    def _explain(self, error: Exception, *, has_begun: bool) -> ProviderError | None:
        # The SDKs wrap some errors of the transport in their own, and let others through.
        for cause in (error, error.__cause__):
            if isinstance(cause, ProviderError):
                return cause
            if isinstance(cause, httpx2.TimeoutException) and not isinstance(cause, httpx2.ConnectTimeout):
                silence = format_duration(self.config.timeout)
                return ProviderError(
                    "provider_unreachable", f"The provider was silent for {silence} (timeout)."
                )
            if isinstance(cause, httpx2.HTTPError | httpx2.InvalidURL | OSError):
                if not has_begun:
                    return errors.unreachable(self.config.base_url, cause)
                why = errors.root_cause(cause)
                return ProviderError("reply_truncated", f"The connection dropped during the reply: {why}")
        if has_begun and isinstance(error, ValueError | RecursionError):
            return ProviderError("reply_invalid", "The stream holds an event that is not JSON.")
        return self.refusal_in(error)


def _take(draft: Draft, event: object) -> str:
    try:
        return draft.take(event)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) or "event"
        raise ProviderError(
            "reply_invalid", f"The stream is malformed at {place}: {problem['msg']}."
        ) from error
