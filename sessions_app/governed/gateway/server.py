"""The gateway as an MCP server. Importing this loads the SDK, so only its transport does."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from itertools import count
from typing import Any, TypeVar
from uuid import uuid4

from mcp import types
from mcp.server import Server, ServerRequestContext

from approvals_app.selectors import link
from events_app import canonical
from events_app.common.masking import clean
from events_app.common.web.access_log import audited
from events_app.common.web.errors import Unauthenticated, explain
from events_app.long_poll import news
from sessions_app.governed import rules
from sessions_app.governed.gateway import calls
from sessions_app.governed.rules import Call
from sessions_app.governed.runs import Run
from sessions_app.guided.bootstrap import version

Context = ServerRequestContext[Any, Any]
Result = TypeVar("Result")

PROGRESS_SECONDS = 3
ASKING_SECONDS = 30


def build() -> Server[Any]:
    return Server(
        "correx-gateway",
        version=version(),
        instructions="A policy judges each call, and may hold it until a person has approved it.",
        on_list_tools=_list_tools,
        on_call_tool=_call_tool,
    )


async def _list_tools(context: Context, _: object) -> types.ListToolsResult:
    principal = _scope(context)["principal"]
    with audited("mcp", "gateway tools/list", principal.actor):
        servers = await _off_loop(partial(calls.servers_for, principal))
        offers = await asyncio.gather(
            *(_off_loop(partial(calls.offered_by, *each)) for each in servers.items())
        )
    # Tasks are not passed on, so a tool must not ask to be called as one.
    listed = [
        tool.listed.model_copy(update={"name": tool.name, "execution": None})
        for offer in offers
        for tool in offer
    ]
    return types.ListToolsResult(tools=[_masked(tool) for tool in listed])


async def _call_tool(context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
    held = _HeldCall(context, _scope(context)["run"], params)
    with audited("mcp", f"gateway {params.name}", held.run.starter) as logged:
        try:
            return await held.result()
        except Exception as error:
            if (known := explain(error)) is None:
                raise
            logged.outcome, held.why_withdrawn = known.code, known.message
            return _error(known.message)
        finally:
            held.close()


class _HeldCall:
    def __init__(self, context: Context, run: Run, params: types.CallToolRequestParams) -> None:
        self.run, self.why_withdrawn = run, "Its client gave up waiting."
        self._id, self._session, self._ticks = uuid4(), context.session, count(1)
        self._step = partial(calls.step, run, self._id, params.name, params.arguments or {})
        self._stepping: Future[tuple[Call, types.CallToolResult | None]] | None = None
        self._reauthenticate = _scope(context)["reauthenticate"]
        self._is_settled = False

    async def result(self) -> types.CallToolResult:
        call, result = await self._stepped()
        if call.outcome == "waiting":
            async with news(self.run.starter, partial(rules.is_news_for, call.session_id)) as wait:
                while call.outcome == "waiting" and call.request:
                    ask_again_at = time.monotonic() + ASKING_SECONDS
                    while time.monotonic() < ask_again_at:
                        await self._progress(f"Waiting for a person's approval: {link(call.request.id)}")
                        if await wait(PROGRESS_SECONDS):
                            break
                    await _require_access(self._reauthenticate)
                    call, result = await self._stepped()
        self._is_settled = True
        return _reply(call, result)

    def close(self) -> None:
        """Withdraw the call if it still waits, once any step that is under way has ended."""
        if self._stepping and not self._is_settled:
            withdraw = partial(calls.withdraw, self._id, self.run.starter, self.why_withdrawn)
            self._stepping.add_done_callback(lambda _: calls.on_thread(withdraw))

    async def _stepped(self) -> tuple[Call, types.CallToolResult | None]:
        self._stepping = calls.on_thread(self._step)
        stepping, took_long = asyncio.wrap_future(self._stepping), False
        try:
            while not (await asyncio.wait([stepping], timeout=PROGRESS_SECONDS))[0]:
                took_long = True
                await self._progress("Running.")
            call, result = stepping.result()
            if took_long:
                # Told to try again, a client would repeat a call that has been made.
                patiently = partial(calls.through_outage, self._reauthenticate)
                await _require_access(patiently if call.started else self._reauthenticate)
            return call, result
        finally:
            # A step that has not begun never will.
            stepping.cancel()

    async def _progress(self, message: str) -> None:
        await self._session.report_progress(next(self._ticks), message=message)


async def _require_access(reauthenticate: Callable[[], object]) -> None:
    if await _off_loop(reauthenticate) is None:
        raise Unauthenticated("The token that made this call is no longer good.")


def _reply(call: Call, result: types.CallToolResult | None) -> types.CallToolResult:
    if result is None:
        message = getattr(call.ending, "message", call.session_over)
        advice = " If reconnecting does not, add ?session=NAME to the gateway's address."
        return _error(message + advice * (message == rules.CANCELLED))
    if call.is_edited:
        note = f"[{rules.why_allowed(call)} These arguments ran: {canonical.dumps(call.arguments)}]"
        result = result.model_copy(
            update={"content": [*result.content, types.TextContent(type="text", text=note)]}
        )
    return _masked(result)


def _error(message: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(type="text", text=clean(message))], is_error=True)


Shown = TypeVar("Shown", types.Tool, types.CallToolResult)


def _masked(shown: Shown) -> Shown:
    """A server may repeat the credential that it was given."""
    return shown.model_validate(clean(shown.model_dump(mode="json", by_alias=True, exclude_unset=True)))


def _scope(context: Context) -> dict[str, Any]:
    assert context.request is not None
    return dict(context.request.scope)


async def _off_loop(work: Callable[[], Result]) -> Result:
    return await asyncio.wrap_future(calls.on_thread(work))
