"""One attempt at a streamed reply, whatever the dialect."""

import asyncio
import json
import re
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import httpx2
from pydantic import ValidationError

from events_app.common.durations import format_duration
from events_app.common.network import root_cause
from events_app.payloads.inference import Usage
from sessions_app.inference import errors, prices
from sessions_app.inference.base import ModelRequest, Provider, ProviderError, Reply
from sessions_app.inference.config import ProviderConfig
from sessions_app.inference.partial_reply import Draft
from sessions_app.inference.think_tags import LiveAnswer

# These serve Anthropic's API too, but want their reasoning back whatever has changed before it.
_NEVER_BIND = re.compile("deepseek|kimi", re.IGNORECASE)

# The addresses and models whose last reply began inside its reasoning, with no opening tag. Nothing in such
# a stream tells reasoning from an answer until the closing tag comes, so their next text is held back for it.
_start_thinking: set[tuple[str, str]] = set()


@dataclass
class Attempt:
    """Where the reading of one reply puts its events."""

    emit: Callable[[object], None]
    refusal: Callable[[int, object, Mapping[str, str]], ProviderError]
    has_begun: bool = False

    async def begin(self, response: httpx2.Response) -> object | None:
        """Check that a response is a reply, and give the whole of it if the server did not stream it."""
        self.has_begun = True
        kind = response.headers.get("content-type", "").partition(";")[0].strip()
        if kind == "text/html":
            await response.aclose()
            raise ProviderError("provider_rejected", f"{response.url} gave a web page. Check base_url.")
        if kind != "application/json" or not (await response.aread()).lstrip().startswith(b"{"):
            return None
        whole: dict[str, object] = json.loads(response.content)
        if whole.get("error"):
            raise self.refusal(response.status_code, whole, response.headers)
        return whole


class StreamingProvider(Provider):
    def __init__(self, name: str, config: ProviderConfig) -> None:
        self.name, self.config, self.model = name, config, config.model
        self.context_tokens, self.max_output_tokens = config.context_tokens, config.output_limit
        self.concurrency, self.vendor = config.concurrency, config.address.vendor

    @abstractmethod
    async def read(self, request: ModelRequest, attempt: Attempt) -> None:
        """Send the request, and emit each event for the draft. This runs on the background loop."""

    @abstractmethod
    def new_draft(self, request: ModelRequest) -> Draft: ...

    @abstractmethod
    def refusal_in(self, error: BaseException) -> ProviderError | None:
        """What the server said, if this is the SDK's way of passing that on."""

    def cost_of(self, usage: Usage) -> float | None:
        return prices.cost_of(usage, self.config)

    async def reply(self, request: ModelRequest, *, on_text: Callable[[str], None]) -> Reply:
        draft, server = self.new_draft(request), (self.config.base_url, self.model)
        draft.starts_thinking = server in _start_thinking
        live = LiveAnswer(starts_inside=draft.starts_thinking)
        malformed: list[ProviderError] = []

        def emit(event: object) -> None:
            try:
                text = _take(draft, event)
            except ProviderError as error:
                malformed.append(error)
                raise
            if text:
                draft.pieces.append(text)
                if shown := live.take(text):
                    on_text(shown)

        try:
            error = await self._read(request, Attempt(emit, self.refusal))
            # Once the model has said that it is done, a broken connection loses only the usage.
            if error and (malformed or not draft.finish_reason):
                raise error
            reply = draft.finish()
        except ProviderError as error:
            # Counts from before the end leave out what was written since, so they would be too low.
            error.usage = draft.usage if draft.finish_reason else None
            raise
        (_start_thinking.add if draft.starts_thinking else _start_thinking.discard)(server)
        if rest := live.rest_of(reply.text):
            on_text(rest)
        if reply.reasoning and reply.reasoning.blocks and self._binds_reasoning():
            return replace(reply, reasoning=reply.reasoning.model_copy(update={"bound": True}))
        return reply

    def _binds_reasoning(self) -> bool:
        """Claude's reasoning holds only behind the request that it answered, through a gateway too."""
        if self.config.kind == "anthropic":
            return not _NEVER_BIND.search(self.model)
        return "claude" in self.model.lower()

    async def _read(self, request: ModelRequest, attempt: Attempt) -> ProviderError | None:
        limit = asyncio.timeout(self.config.max_duration.total_seconds())
        try:
            async with limit:
                await self.read(request, attempt)
        except Exception as error:
            if limit.expired():
                longest = format_duration(self.config.max_duration)
                return ProviderError("provider_unreachable", f"The reply took over {longest} (max_duration).")
            if explained := self._explain(error, has_begun=attempt.has_begun):
                return explained
            raise
        return None

    def refusal(self, status: int, body: object, headers: Mapping[str, str]) -> ProviderError:
        return errors.from_response(status, body, headers, key=self.config.api_key())

    def _explain(self, error: Exception, *, has_begun: bool) -> ProviderError | None:
        # The libraries wrap some errors in their own, and let others through.
        causes: list[BaseException] = [error]
        while causes[-1].__cause__:
            causes.append(causes[-1].__cause__)
        for cause in causes:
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
                why = root_cause(cause)
                return ProviderError("reply_truncated", f"The connection dropped during the reply: {why}")
        if refusal := next(filter(None, map(self.refusal_in, causes)), None):
            return refusal
        if has_begun:
            # The libraries trust a stream's shape, and a malformed one can make them raise anything.
            return ProviderError("reply_invalid", f"The stream is malformed ({type(causes[-1]).__name__}).")
        return None


def _take(draft: Draft, event: object) -> str:
    try:
        return draft.take(event)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) or "event"
        raise ProviderError(
            "reply_invalid", f"The stream is malformed at {place}: {problem['msg']}."
        ) from error
