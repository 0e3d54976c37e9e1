"""A session's calls, and signed tokens that carry a stretch of them."""

import base64
import hmac
import json
from datetime import datetime
from uuid import uuid5

from events_app import canonical
from events_app.common.errors import BadInput
from events_app.common.values import JsonObject
from sessions_app.guided.arguments import GetTrace
from sessions_app.guided.calls import given
from sessions_app.guided.state import Span, State


def token(state: State, target: str, now: datetime, key: bytes) -> str | None:
    """The calls since the last token, if there were any."""
    events = [_event(state, span) for span in state.trace.items(state.traced_to)]
    if not events:
        return None
    content = {
        "sid": state.index,
        "act": target,
        "from": state.traced_to,
        "to": state.trace.size,
        "n": len(events),
        "t0": events[0]["ts"],
        "t1": events[-1]["ts"],
        "ts": int(now.timestamp()),
        "events": events,
    }
    text = base64.urlsafe_b64encode(canonical.dumps(content).encode()).decode().rstrip("=")
    return f"{text}.{_signature(text, key)}"


def report(state: State, asked: GetTrace, key: bytes) -> JsonObject:
    events, errors = list[JsonObject](), []
    for position, text in enumerate(dict.fromkeys(asked.trace_tokens or ())):
        try:
            events += _opened(text, state.index, key)
        except BadInput as error:
            errors.append(f"Token {position}: {error}")
    if not asked.trace_tokens:
        events = [_event(state, span) for span in state.trace.items()]
    events = [event for event in events if asked.agent_id in (None, event["aid"])]
    return given(
        traceId=state.index,
        # The protocol's word for the server's own record, which here is the log.
        source="tokens" if asked.trace_tokens else "memory",
        event_count=len(events),
        events=events,
        token_errors=errors or None,
        tracing_enabled=None if asked.trace_tokens else True,
        session_index=state.index,
    )


def _opened(token_text: str, index: str, key: bytes) -> list[JsonObject]:
    text, _, signature = token_text.partition(".")
    if not hmac.compare_digest(signature.encode(), _signature(text, key).encode()):
        raise BadInput("its signature is wrong.")
    content = json.loads(base64.urlsafe_b64decode(f"{text}=="))
    if content["sid"] != index:
        raise BadInput("it belongs to another session.")
    return list(content["events"])


def _signature(text: str, key: bytes) -> str:
    return hmac.digest(key, text.encode(), "sha256").hex()


def _event(state: State, span: Span) -> JsonObject:
    return given(
        traceId=state.index,
        spanId=str(uuid5(state.session_id, str(span.sequence))),
        name=span.call.tool,
        ts=int(span.at.timestamp()),
        ms=span.call.ms,
        s="ok" if span.call.error is None else "error",
        wf=state.workflow_id,
        act=span.activity,
        aid=span.agent_id,
        err=span.call.error,
        vw=list(span.call.warnings) or None,
    )
