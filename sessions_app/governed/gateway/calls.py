"""The gateway's calls to the MCP servers behind it. Everything here may block."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, TypeVar
from uuid import UUID

from django.db import connection

from approvals_app import gate
from events_app import audiences, encoding, store
from events_app.common.actors import SYSTEM, Actor, Principal, Role
from events_app.common.errors import BadInput, CorrexError
from events_app.common.masking import clean
from events_app.common.values import JsonObject
from events_app.common.web.principals import current_principal
from events_app.payloads import Payload
from events_app.payloads.calls import AgentCall, ProposedCall
from events_app.payloads.governed import CallReceived
from events_app.payloads.tools import Receipt, ToolCompleted, ToolFailed
from events_app.payloads.workspaces import Workspace
from events_app.store import sql
from sessions_app.governed import gating, loading, rules, runs
from sessions_app.governed.mapping.known_tools import GATEWAY
from sessions_app.governed.models import GovernedCall, Phase
from sessions_app.governed.rules import Call
from sessions_app.governed.runs import Run
from sessions_app.hosted.writer import HOLD_SECONDS
from sessions_app.models import ACTIVE
from sessions_app.tools.base import Outdated, ToolContext, ToolError, ToolUnavailable, UnknownTool
from sessions_app.tools.config import MCP_SERVERS, McpServer
from sessions_app.tools.mcp_client import tools
from sessions_app.tools.mcp_client.names import SEPARATOR
from sessions_app.tools.mcp_client.tools import McpTool

if TYPE_CHECKING:
    from mcp.types import CallToolResult

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

THREADS = 64
PULSE_SECONDS = 2
LONGEST_TOOL_NAME = 200

_IS_CANCELLED = "SELECT 1 FROM sessions WHERE id = %s AND status = 'cancelled'"

_threads = ThreadPoolExecutor(THREADS, thread_name_prefix="gateway")
# The calls that this process is making now.
running: set[UUID] = set()


def on_thread(work: Callable[[], Result]) -> Future[Result]:
    def closing() -> Result:
        try:
            return work()
        finally:
            connection.close()

    return _threads.submit(closing)


def through_outage(work: Callable[[], Result]) -> Result:
    """For work that stands between a result and its client: it is tried again while the database is away."""
    give_up_at = time.monotonic() + HOLD_SECONDS
    while True:
        try:
            return work()
        except store.DATABASE_TROUBLE:
            if time.monotonic() > give_up_at:
                raise
            logger.warning("The database is away; the gateway keeps a result for now")
            connection.close()
            time.sleep(1)


def servers_for(principal: Principal) -> dict[str, McpServer]:
    servers = MCP_SERVERS.current().items()
    return {name: each for name, each in servers if each.gateway and audiences.belongs(principal, each.team)}


def offered_by(name: str, server: McpServer) -> list[McpTool]:
    """A server that is down offers nothing, and does not keep the others' tools from being listed."""
    try:
        return list(tools.offered_by(name, server).values())
    except ToolError as error:
        logger.warning("The gateway leaves out a server: %s", error)
        return []


def step(run: Run, call_id: UUID, tool: str, arguments: JsonObject) -> "tuple[Call, CallToolResult | None]":
    """Take a call as far as it can go now. One that starts is made at once, whether or not anyone waits."""
    if len(tool) > LONGEST_TOOL_NAME:
        raise BadInput(f"A tool's name may have at most {LONGEST_TOOL_NAME} characters.")
    given = CallReceived(call_id=str(call_id), agent=GATEWAY, tool=tool, arguments=arguments)
    # From before its intent is committed, or a twin sent at the same moment would take it for a crash.
    running.add(call_id)
    try:
        call = gating.submit(run, given, partial(describe, run.starter), objection=_repeats_an_unknown_call)
        if call.outcome == "waiting":
            loading.attend(call_id)
        return perform(call) if call.outcome == "running" else (call, None)
    finally:
        running.discard(call_id)


def withdraw(call_id: UUID, actor: Actor, why: str) -> None:
    if loaded := loading.find(call_id):
        gating.settle(loaded, lambda call: rules.giving_up(call, why) * (call.outcome == "waiting"), actor)


def end(run: Run) -> None:
    """End a client's session, unless a call of it is still being made or asked about."""
    with store.writing():
        if (session := runs.latest(run)) and session.status in ACTIVE:
            unfinished = GovernedCall.objects.filter(phase__in=[Phase.RUNNING, Phase.UNSURE])
            if not unfinished.filter(session_id=session.id).exists():
                runs.end(session.id, run.starter)


def describe(starter: Actor, call: CallReceived) -> ProposedCall:
    """The starter's teams are looked up each time, as a call can be held for a day."""
    principal, name = current_principal(starter), call.tool.partition(SEPARATOR)[0]
    server = servers_for(principal).get(name) if principal and principal.has(Role.AGENT) else None
    if server is None:
        raise UnknownTool(f"The gateway has no tool {call.tool[:100]!r}.")
    # Starting the server may take a while.
    sql.release_connection()
    context = ToolContext(UUID(int=0), runs.workflow_id_of(GATEWAY), Workspace(path=""))
    proposed = tools.find(call.tool).inspect(call.arguments, context)
    return proposed.model_copy(update={"governed": AgentCall(agent=GATEWAY, team=server.team)})


def perform(call: Call) -> "tuple[Call, CallToolResult | None]":
    """Make a call whose intent is committed, and record its outcome before anyone is told."""
    call_id, began = UUID(call.id), time.monotonic()
    result, ending = None, list[Payload]()
    running.add(call_id)
    try:
        try:
            result = _send(call)
            output = clean(tools.output_of(call.tool, result, whole=True))
            receipt = Receipt(duration_ms=_since(began), output=encoding.address_of(output))
            ending.append(ToolCompleted(call_id=call.id, tool=call.tool, result=output, receipt=receipt))
        except CorrexError as error:
            receipt, reason = Receipt(duration_ms=_since(began)), error.code
            ending.append(
                ToolFailed(
                    call_id=call.id, tool=call.tool, reason=reason, message=error.message, receipt=receipt
                )
            )

        def recording(now: Call) -> list[Payload]:
            # A commit can succeed although its connection broke before saying so.
            if getattr(now.ending, "receipt", None) == receipt:
                return []
            late = {"late": now.outcome != "running"}
            return [*rules.withdrawal(now), ending[0].model_copy(update=late)]

        def record() -> Call:
            loaded = loading.find(call_id)
            assert loaded is not None
            return gating.settle(loaded, recording, SYSTEM)

        return through_outage(record), result
    finally:
        running.discard(call_id)


def _send(call: Call) -> "CallToolResult":
    assert call.started is not None
    due, is_over = time.monotonic() + PULSE_SECONDS, False

    def pulse() -> bool:
        """Show other processes that the call is still being made, and learn whether it was cancelled."""
        nonlocal due, is_over
        if time.monotonic() > due:
            # A missed pulse is no reason to stop a call that may already have had its effect.
            with suppress(*store.DATABASE_TROUBLE):
                loading.attend(UUID(call.id))
                is_over = bool(sql.fetch(_IS_CANCELLED, [call.session_id]))
            sql.release_connection()
            due = time.monotonic() + PULSE_SECONDS
        return is_over

    allowed = call.received.model_copy(update={"arguments": call.started.arguments})
    try:
        proposed = describe(call.starter, allowed)
    except store.DATABASE_TROUBLE as error:
        raise ToolUnavailable("The database was away, so the call was not made. Try again.") from error
    if gate.digest_of(proposed) != call.assessment.digest:
        raise Outdated("The config of the MCP server")
    return tools.find(call.tool).send(proposed, pulse)


def _repeats_an_unknown_call(call: Call, proposed: ProposedCall) -> str:
    """A client that lost its connection in a crash tries again by itself, which could repeat an effect."""
    if proposed.idempotent:
        return ""
    unfinished = GovernedCall.objects.filter(agent=GATEWAY, phase__in=[Phase.RUNNING, Phase.UNSURE])
    others = (loading.find(key) for key in unfinished.values_list("id", flat=True) if key not in running)
    for other in (loaded.state for loaded in others if loaded and not loaded.state.ending):
        is_twin = other.tool == proposed.tool and other.starter.is_same_person(call.starter)
        if is_twin and any(
            rules.is_same(proposed.arguments, its) for its in (other.arguments, other.received.arguments)
        ):
            return (
                "The same call was started before, and may have taken effect. "
                "It is not made again until its result is known, or a person has said what became of it."
            )
    return ""


def _since(began: float) -> int:
    return round((time.monotonic() - began) * 1000)
