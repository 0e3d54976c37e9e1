"""The skeleton that every call passes: audit, load and check, act, append with its trace, export."""

import json
import logging
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from approvals_app import services as approvals
from approvals_app.selectors import link
from events_app import audiences, store
from events_app.common.actors import Principal, Role
from events_app.common.errors import CorrexError, NotFound
from events_app.common.values import JsonObject
from events_app.common.web.access_log import audited
from events_app.common.web.errors import explain
from events_app.common.web.parsing import parse_json, validated
from events_app.payloads.guided import CallTraced, ChildReturned
from events_app.payloads.sessions import SessionCompleted
from sessions_app.guided import checkpoints, lifecycle, planning, state_cache
from sessions_app.guided.arguments import INDEX_PATTERN, OnSession, StartSession
from sessions_app.guided.calls import GuidedCall, Reply, given
from sessions_app.guided.state import State
from sessions_app.guided.tools import TOOLS, Lookup, SessionTool
from workflows_app.guided import registry, versions
from workflows_app.guided.config import GUIDED

logger = logging.getLogger(__name__)

MAX_WARNINGS = 50


@dataclass(frozen=True)
class Result:
    text: str
    meta: JsonObject | None = None
    is_error: bool = False


class _Failed(CorrexError):
    code = "internal_error"
    status = 500


@dataclass
class _Attempt:
    """One call on its way through. `state` is set once the session is known and has passed its check."""

    principal: Principal
    tool: str
    started: float
    agent_id: str | None = None
    state: State | None = None

    def traced(self, *, warnings: Sequence[str] = (), error: str | None = None) -> CallTraced:
        ms = round((time.perf_counter() - self.started) * 1000)
        return CallTraced(
            tool=self.tool, ms=ms, agent_id=self.agent_id, error=error, warnings=tuple(warnings)
        )


def handle(principal: Principal, name: str, arguments: JsonObject) -> Result:
    attempt = _Attempt(principal, name, time.perf_counter())
    try:
        with audited("mcp", name, principal.actor):
            principal.require(Role.OPERATOR)
            return _route(attempt, arguments)
    except Exception as raised:
        error = explain(raised)
        if error is None:
            logger.exception("The MCP tool %s failed", name)
            error = _Failed("Correx failed on this call. The server's log has the cause.")
        _trace_failure(attempt, error)
        return Result(error.message, is_error=True)


def _route(attempt: _Attempt, arguments: JsonObject) -> Result:
    tool = TOOLS.get(attempt.tool)
    if tool is None:
        raise NotFound(f"There is no tool {attempt.tool[:100]!r}. The tools are: {', '.join(TOOLS)}.")
    if isinstance(tool, Lookup):
        return Result(tool.answer(attempt.principal))
    index = arguments.get("session_index")
    if isinstance(tool, SessionTool) and isinstance(index, str) and re.fullmatch(INDEX_PATTERN, index):
        # Before the other arguments are checked, so that their faults are traced too.
        attempt.state = _find(attempt.principal, tool, index)
    # The SDK has parsed them already, but without the limits that every other request has.
    parse_json(json.dumps(arguments))
    if not isinstance(tool, SessionTool):
        return _start(attempt, validated(StartSession, arguments))
    asked = validated(tool.shape, arguments)
    attempt.agent_id = getattr(asked, "agent_id", None)
    state = attempt.state or _find(attempt.principal, tool, asked.session_index)
    if attempt.tool == "dispatch_child":
        _read_ahead(arguments["workflow_id"])
    return _on_session(attempt, tool, state, asked)


def _find(principal: Principal, tool: SessionTool, index: str) -> State:
    state = state_cache.by_index(principal, index)
    if not tool.only_reads:
        audiences.require_member(principal, audiences.of_stream(state.session_id), f"Session {index}")
    return state


def _start(attempt: _Attempt, asked: StartSession) -> Result:
    principal, actor, slug = attempt.principal, attempt.principal.actor, asked.planning_folder
    attempt.agent_id, attempt.state = asked.agent_id, state_cache.by_slug(principal, slug) if slug else None
    _read_ahead(attempt.state.workflow_id if attempt.state else asked.workflow_id)
    with store.writing():
        if known := state_cache.by_slug(principal, slug) if slug else None:
            state = lifecycle.resume(principal, known, asked, given(user_request=asked.user_request))
        else:
            state = lifecycle.start(actor, asked, lifecycle.startable(principal, asked.workflow_id))
        reply = Reply(lifecycle.describe(state), warnings=_version_warnings(state))
        store.append(state.session_id, [attempt.traced(warnings=reply.warnings)], actor=actor, after=None)
    return _result(state, reply, _export(state))


def _on_session(attempt: _Attempt, tool: SessionTool, state: State, asked: OnSession) -> Result:
    if state.gate and state.gate.expires_at and state.gate.expires_at <= datetime.now(UTC):
        # `correx mcp` may be the only process, and it has no timer.
        approvals.expire(state.gate.raised.approval_id)
        state = state_cache.caught_up(state)
    reply = None
    if not tool.is_exclusive:
        # Most calls meet no other writer, and are decided without holding up the log.
        with suppress(store.SequenceTaken):
            reply = _act(attempt, tool, state, asked)
    if reply is None:
        versions.load(state.workflow_hash)
        with store.writing():
            state = state_cache.caught_up(state)
            reply = _act(attempt, tool, state, asked)
    if tool.exports and state.planning is None:
        state = state_cache.caught_up(state)
    return _result(state, reply, _export(state) if tool.exports else [])


def _act(attempt: _Attempt, tool: SessionTool, state: State, asked: OnSession) -> Reply:
    principal = attempt.principal
    call = GuidedCall(
        principal=principal,
        state=state,
        definition=versions.load(state.workflow_hash),
        now=datetime.now(UTC),
        needs_approver=GUIDED.current().checkpoints == "human",
        inbox_link=link,
    )
    if not tool.only_reads:
        lifecycle.require_usable(state)
    if tool.is_gated:
        checkpoints.require_closed(call)
    reply = tool.act(call, asked)
    if tool.only_reads:
        return reply
    if attempt.tool in ("get_workflow", "get_activity", "next_activity"):
        reply = replace(reply, warnings=[*_version_warnings(state), *reply.warnings])
    reply = replace(reply, warnings=reply.warnings[:MAX_WARNINGS])
    events = [*reply.events, attempt.traced(warnings=reply.warnings)]
    is_ending = any(isinstance(event, SessionCompleted) for event in events)
    actor = principal.actor
    with store.writing():
        store.append(
            state.session_id, events, actor=actor, after=None if tool.is_exclusive else state.sequence
        )
        for child in reply.ended:
            store.append(child.session_id, [SessionCompleted()], actor=actor, after=child.sequence)
        for ended in [*reply.ended, *[state] * is_ending]:
            if ended.ancestry:
                returned = ChildReturned(child_id=ended.session_id, index=ended.index)
                store.append(ended.ancestry[-1].session_id, [returned], actor=actor, after=None)
    return reply


def _trace_failure(attempt: _Attempt, error: CorrexError) -> None:
    tool, state = TOOLS.get(attempt.tool), attempt.state
    if state is None or state.is_cancelled or (isinstance(tool, SessionTool) and tool.only_reads):
        return
    try:
        traced = attempt.traced(error=error.message[:1000])
        store.append(state.session_id, [traced], actor=attempt.principal.actor, after=None)
    except Exception:
        logger.exception("A failed call could not be traced")


def _read_ahead(workflow_id: str) -> None:
    """Parse the folder before the log's lock is taken. Any fault is met again there."""
    with suppress(CorrexError):
        registry.get(workflow_id)


def _version_warnings(state: State) -> list[str]:
    installed = registry.installed_version(state.workflow_id)
    if installed in (None, state.workflow_version):
        return []
    return [f"Workflow version {installed} is installed. This session stays on {state.workflow_version}."]


def _export(state: State) -> list[str]:
    """The call is committed by now, so a failure here is only a warning."""
    if state.planning is None:
        return []
    try:
        planning.export(state.planning)
    except Exception as error:
        logger.warning("%s could not be written in %s: %s", planning.STATE_FILE, state.planning.folder, error)
        return [f"{planning.STATE_FILE} could not be written in {state.planning.folder}: {error}"]
    return []


def _result(state: State, reply: Reply, more_warnings: Sequence[str]) -> Result:
    warnings = [*reply.warnings, *more_warnings]
    validation = {"status": "warning" if warnings else "valid", "warnings": warnings}
    return Result(reply.text, {"session_index": state.index, "validation": validation} | reply.meta)
