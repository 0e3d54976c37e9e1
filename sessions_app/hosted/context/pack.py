"""The request for a model call. It depends only on the state and on what the call's event records."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from events_app import canonical
from events_app.common.values import JsonObject
from events_app.payloads.inference import ContextPack, Purpose, Task
from sessions_app.hosted.context import tokens
from sessions_app.hosted.context.journal import Journal
from sessions_app.hosted.rules.state import SessionState, StageRun
from sessions_app.inference.base import Message, ModelRequest

FORMAT = 2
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
    """Who gets a call, and what they allow it: tokens in and tokens out."""

    provider: str
    model: str
    budget: int
    max_output_tokens: int


@dataclass(frozen=True)
class Packed:
    purpose: Purpose
    request: ModelRequest
    record: ContextPack
    # For a turn, the journal with only the reasoning that goes back in this request.
    history: Journal = field(default_factory=Journal)

    @property
    def tokens(self) -> int:
        return sum(self.record.parts.values())


def pack(
    state: SessionState,
    purpose: Purpose,
    window: Window,
    *,
    tools: Sequence[JsonObject] = (),
    entries: int = 0,
    words: int = 0,
    format: int = FORMAT,
) -> Packed:
    """A summary covers the journal's oldest `entries` in so many `words`. Only a replay sets `format`."""
    if purpose == "answer":
        question = state.questions[0].text
        return _single_message(purpose, _ANSWER, _situation(state), f"The question: {question}", window)
    run = state.current
    if purpose == "summary":
        journal = run.agent.journal
        history = _transcript(message for entry in journal.entries[:entries] for message in entry.messages)
        earlier = f"{_HEADINGS['summary']}\n{journal.summary}\n\n" if journal.summary else ""
        task = f"The agent's task: {run.started.prompt}"
        system = _SUMMARISE.format(words=window.max_output_tokens // 3 if format == 1 else words)
        return _single_message(purpose, system, earlier + history, task, window, entries=entries, words=words)
    # A first message that changed with the task list would void the prompt cache and bound reasoning.
    return _turn(run, state.tasks if format == 1 else run.agent.tasks, tools, window)


def required_tokens(run: StageRun, tools: Sequence[JsonObject]) -> int:
    """The size of the parts that are never cut."""
    return sum(_required(run, tools).values())


def _required(run: StageRun, tools: Sequence[JsonObject]) -> dict[str, int]:
    return {
        "system": tokens.MESSAGE_OVERHEAD + tokens.of_text(run.started.system),
        "tools": tokens.of_text(canonical.dumps(tools)) if tools else 0,
        "task": tokens.MESSAGE_OVERHEAD + tokens.of_text(run.started.prompt),
    }


def _turn(run: StageRun, tasks: Sequence[Task], tools: Sequence[JsonObject], window: Window) -> Packed:
    journal = run.agent.journal
    parts = _required(run, tools)
    free = window.budget - sum(parts.values())
    contents = {
        "repo_map": run.agent.repo_map,
        "tasks": "\n".join(f"- [{task.status}] {task.title}" for task in tasks),
        "summary": journal.summary,
        "notes": "\n".join(f"- {note}" for note in journal.notes),
    }
    opening = run.started.prompt
    for name, content in contents.items():
        if content:
            section = tokens.clip(f"\n\n{_HEADINGS[name]}\n{content}", int(free * SHARES[name]))
            opening += section
            parts[name] = tokens.of_text(section)
    head = canonical.digest([run.started.system, tools, opening])
    journal = journal.keeping_thoughts(lambda each: each.goes_back_to(window.provider, window.model, head))
    parts["history"] = sum(entry.message_tokens for entry in journal.entries)
    if reasoning := journal.tokens - parts["history"]:
        parts["reasoning"] = reasoning
    messages = [
        Message("user", opening),
        *(message for entry in journal.entries for message in entry.as_sent()),
    ]
    request = ModelRequest(run.started.system, _alternating(messages), tuple(tools), window.max_output_tokens)
    return Packed("turn", request, _record(request, window, parts, len(journal.entries), head=head), journal)


def _alternating(messages: Iterable[Message]) -> tuple[Message, ...]:
    """Some chat templates refuse two user messages in a row."""
    joined: list[Message] = []
    for message in messages:
        if joined and message.role == joined[-1].role == "user":
            message = Message("user", f"{joined.pop().text}\n\n{message.text}")
        joined.append(message)
    return tuple(joined)


def _single_message(
    purpose: Purpose,
    system: str,
    material: str,
    closing: str,
    window: Window,
    *,
    entries: int = 0,
    words: int = 0,
) -> Packed:
    parts = {"system": tokens.MESSAGE_OVERHEAD + tokens.of_text(system)}
    free = window.budget - parts["system"] - tokens.MESSAGE_OVERHEAD
    closing = tokens.clip(f"\n\n{closing}", free // 3)
    material = tokens.clip(material, free - tokens.of_text(closing))
    parts |= {"task": tokens.MESSAGE_OVERHEAD + tokens.of_text(closing), "history": tokens.of_text(material)}
    asking = (Message("user", material + closing),)
    request = ModelRequest(system, asking, (), window.max_output_tokens, takes_cut_text=True)
    return Packed(purpose, request, _record(request, window, parts, entries, words=words))


def _record(
    request: ModelRequest,
    window: Window,
    parts: dict[str, int],
    entries: int,
    *,
    head: str = "",
    words: int = 0,
) -> ContextPack:
    messages = [
        [message.role, message.text, message.call_id, message.is_error]
        + [[call.id, call.tool, call.arguments, call.unparsed] for call in message.calls]
        + list(message.reasoning.blocks if message.reasoning else ())
        for message in request.messages
    ]
    digest = canonical.digest([request.system, messages, request.tools, request.max_output_tokens])
    return ContextPack(
        budget=window.budget,
        parts=parts,
        entries=entries,
        digest=digest,
        format=FORMAT,
        head=head,
        words=words,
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
