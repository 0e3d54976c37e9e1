"""The request for a model call. It depends only on the state and on what the call's event records."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from events_app import canonical
from events_app.common.values import JsonObject
from events_app.payloads.inference import ContextPack, Purpose
from sessions_app.hosted.context import tokens
from sessions_app.hosted.rules.state import SessionState, StageRun
from sessions_app.inference.base import Message, ModelRequest

# The most that each part may take of what the system prompt, tools and task leave. History gets the rest.
SHARES = {"repo_map": 0.25, "tasks": 0.1, "summary": 0.2, "notes": 0.2}

_HEADINGS = {
    "repo_map": "A map of the workspace:",
    "tasks": "Your task list:",
    "summary": "A summary of your work so far:",
    "notes": "What people have told you so far, which still holds:",
}
_SUMMARISE = (
    "You condense an agent's working history so that it can go on without it. Keep what was done, what was "
    "learned, what failed, the names of files, and what remains. Reply with the summary alone, in at most "
    "{words} words."
)
_ANSWER = (
    "You answer a person's question about a running workflow session, from the state below alone. You cannot "
    "change the session or decide an approval. Be brief, and say so if the state does not hold the answer."
)


@dataclass(frozen=True)
class Window:
    """What a provider allows one call: tokens in and tokens out."""

    budget: int
    max_output_tokens: int


@dataclass(frozen=True)
class Packed:
    purpose: Purpose
    request: ModelRequest
    record: ContextPack


def pack(
    state: SessionState,
    purpose: Purpose,
    window: Window,
    *,
    tools: Sequence[JsonObject] = (),
    entries: int = 0,
) -> Packed:
    """`entries` is how many of the journal's oldest a summary covers."""
    if purpose == "answer":
        question = state.questions[0].text
        return _single_message(purpose, _situation(state), f"The question: {question}", window, entries=0)
    run = state.current
    if purpose == "summary":
        journal = run.agent.journal
        history = _transcript(message for entry in journal.entries[:entries] for message in entry.messages)
        earlier = f"{_HEADINGS['summary']}\n{journal.summary}\n\n" if journal.summary else ""
        task = f"The agent's task: {run.started.prompt}"
        return _single_message(purpose, earlier + history, task, window, entries=entries)
    return _turn(state, tools, window)


def required_tokens(run: StageRun, tools: Sequence[JsonObject]) -> int:
    """The size of the parts that are never cut."""
    return sum(_required(run, tools).values())


def _required(run: StageRun, tools: Sequence[JsonObject]) -> dict[str, int]:
    return {
        "system": tokens.MESSAGE_OVERHEAD + tokens.of_text(run.started.system),
        "tools": tokens.of_text(canonical.dumps(tools)) if tools else 0,
        "task": tokens.MESSAGE_OVERHEAD + tokens.of_text(run.started.prompt),
    }


def _turn(state: SessionState, tools: Sequence[JsonObject], window: Window) -> Packed:
    run = state.current
    journal = run.agent.journal
    parts = _required(run, tools)
    free = window.budget - sum(parts.values())
    contents = {
        "repo_map": run.agent.repo_map,
        "tasks": "\n".join(f"- [{task.status}] {task.title}" for task in state.tasks),
        "summary": journal.summary,
        "notes": "\n".join(f"- {note}" for note in journal.notes),
    }
    opening = run.started.prompt
    for name, content in contents.items():
        if content:
            section = tokens.clip(f"\n\n{_HEADINGS[name]}\n{content}", int(free * SHARES[name]))
            opening += section
            parts[name] = tokens.of_text(section)
    parts["history"] = journal.tokens
    messages = [
        Message("user", opening),
        *(message for entry in journal.entries for message in entry.messages),
    ]
    request = ModelRequest(run.started.system, _alternating(messages), tuple(tools), window.max_output_tokens)
    return _packed("turn", request, window, parts, len(journal.entries))


def _alternating(messages: Iterable[Message]) -> tuple[Message, ...]:
    """Some chat templates refuse two user messages in a row."""
    joined: list[Message] = []
    for message in messages:
        if joined and message.role == joined[-1].role == "user":
            message = Message("user", f"{joined.pop().text}\n\n{message.text}")
        joined.append(message)
    return tuple(joined)


def _single_message(purpose: Purpose, material: str, closing: str, window: Window, *, entries: int) -> Packed:
    system = _SUMMARISE.format(words=window.max_output_tokens // 3) if purpose == "summary" else _ANSWER
    parts = {"system": tokens.MESSAGE_OVERHEAD + tokens.of_text(system)}
    free = window.budget - parts["system"] - tokens.MESSAGE_OVERHEAD
    closing = tokens.clip(f"\n\n{closing}", free // 3)
    material = tokens.clip(material, free - tokens.of_text(closing))
    parts |= {"task": tokens.MESSAGE_OVERHEAD + tokens.of_text(closing), "history": tokens.of_text(material)}
    asking = (Message("user", material + closing),)
    request = ModelRequest(system, asking, (), window.max_output_tokens, takes_cut_text=True)
    return _packed(purpose, request, window, parts, entries)


def _packed(
    purpose: Purpose, request: ModelRequest, window: Window, parts: dict[str, int], entries: int
) -> Packed:
    messages = [
        [message.role, message.text, message.call_id, message.is_error]
        + [[call.id, call.tool, call.arguments, call.unparsed] for call in message.calls]
        for message in request.messages
    ]
    digest = canonical.digest([request.system, messages, request.tools, request.max_output_tokens])
    return Packed(
        purpose, request, ContextPack(budget=window.budget, parts=parts, entries=entries, digest=digest)
    )


def _transcript(messages: Iterable[Message]) -> str:
    lines = []
    for message in messages:
        if message.text:
            lines.append(f"{message.role}: {message.text}")
        lines += [f"assistant calls {call.tool} {_readable(call.arguments)}" for call in message.calls]
    return "\n".join(lines)


def _situation(state: SessionState) -> str:
    waiting = [
        {"kind": request.kind, "about": request.terms.message, "risk": request.terms.risk.model_dump()}
        for request in state.pending_requests
    ]
    sections = [f"The session: {_readable(state.as_json() | {'waiting_for_people': waiting})}"]
    if state.run and state.run.started.kind == "agent":
        journal = state.run.agent.journal
        sections += [
            f"The agent's task: {state.run.started.prompt}",
            journal.summary,
            _transcript(message for entry in journal.entries for message in entry.messages),
        ]
    if state.run:
        open_calls = state.run.open_calls
        sections += [f"Not yet run: {call.tool} {_readable(call.arguments)}" for call in open_calls]
    return "\n\n".join(filter(None, sections))


def _readable(value: JsonObject) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True)
