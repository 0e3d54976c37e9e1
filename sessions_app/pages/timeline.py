"""Events, told for a person. Pure: a page of events goes in, and its entries come out."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from uuid import UUID

from pydantic import ValidationError

from events_app.envelope import Event
from events_app.payloads import UnknownPayload, approvals, chat, inference, sessions, stages, tasks, tools
from events_app.payloads.sessions import Failure
from events_app.templatetags.console import dollars, milliseconds, words
from events_app.templatetags.inert import as_json
from sessions_app.pages import blocks
from sessions_app.pages.blocks import Block

_ALLOWED_BY = {
    "default": "allowed by default",
    "rule": "allowed by a rule",
    "grant": "allowed by a grant",
    "approval": "approved",
}
_ASKING = {
    "question": "Asked a question",
    "unknown_outcome": "Asked what became of a call",
    "checkpoint": "Reached a checkpoint",
}
_LONGEST_SUBJECT = 100
# The argument that says most about a call.
_SUBJECTS = ("command", "path", "url", "pattern", "branch", "question")


@dataclass(frozen=True)
class Told:
    title: str
    icon: str = "dot"
    tone: str = "plain"
    subject: str = ""
    notes: Sequence[str] = ()
    body: Sequence[Block] = ()
    link: tuple[str, str] | None = None
    folded: bool = False
    # Bookkeeping, or said better by a later event. It is shown only to someone who asks for every event.
    minor: bool = False


@dataclass(frozen=True)
class Entry:
    event: Event
    told: Told
    is_cut: bool = False


@dataclass
class _Around:
    """What the other events of the page say about one."""

    started: dict[str, tools.ToolStarted] = field(default_factory=dict)
    ended: set[str] = field(default_factory=set)
    # Each settled request's closing comment.
    settled: dict[UUID, str] = field(default_factory=dict)


def entries(events: Sequence[Event], *, everything: bool = False) -> list[Entry]:
    events, around = [_understood(event) for event in events], _Around()
    for event in events:
        match event.payload:
            case tools.ToolStarted() as started:
                around.started[started.call_id] = started
            case tools.ToolCompleted(call_id=call_id) | tools.ToolFailed(call_id=call_id):
                around.ended.add(call_id)
            case approvals.ApprovalResolved(approval_id=key, comment=comment):
                around.settled[key] = comment
    found = []
    for event in events:
        told = _tell(event, around)
        if everything or not told.minor:
            body = blocks.abridged(told.body)
            found.append(Entry(event, replace(told, body=body), is_cut=body != tuple(told.body)))
    return found


def awaits_model(events: Sequence[Event]) -> bool:
    """Whether the last model call among these events has yet to end."""
    calls = [event.type for event in events if event.type.startswith("inference.")]
    return calls[-1:] == [inference.InferenceStarted.type_name]


def whole(event: Event) -> Entry:
    return Entry(event, replace(_tell(_understood(event), _Around()), folded=False))


def _understood(event: Event) -> Event:
    """A newer release may put into a known type what this one cannot read. That is shown raw as well."""
    try:
        return replace(event, written=event.payload)
    except ValidationError:
        return replace(event, written=UnknownPayload(stored_type=event.type))


def _tell(event: Event, around: _Around) -> Told:
    told = (
        _of_session(event) or _of_stage(event) or _of_model(event) or _of_tool(event, around)
        or _of_approval(event, around)
    )  # fmt: skip
    if told is None:
        is_unknown = isinstance(event.payload, UnknownPayload)
        return Told(
            "Event from a newer release" if is_unknown else words(event.type.replace(".", " ")).capitalize(),
            subject=event.type if is_unknown else "",
            tone="warn" if is_unknown else "plain",
            body=blocks.of_data(event.data),
            folded=True,
            minor=event.type
            in ("tool.assessed", "session.suspended", "message.delivered", "output.accepted"),
        )
    return replace(told, notes=[*told.notes, "arrived late"]) if event.data.get("late") else told


def _of_session(event: Event) -> Told | None:
    match event.payload:
        case sessions.SessionStarted(starter=starter, inputs=inputs):
            return Told(f"Started by {starter.name}", "play", "accent", body=blocks.of_data(inputs))
        case sessions.SessionCompleted():
            return Told("Session completed", "flag", "good")
        case sessions.SessionFailed(failure=failure):
            return _failed("Session failed", "bad", failure)
        case sessions.FailureTicketOpened(failure=failure):
            return _failed("Went on after a failure", "warn", failure)
        case sessions.SessionCancelled():
            return Told(f"Cancelled by {event.actor.name}", "cross")
        case sessions.SessionResumed():
            return Told(f"Resumed by {event.actor.name}", "retry", "accent")
        case sessions.ChildStarted(child_id=child, index=index):
            return Told(f"Started child {index + 1}", "workflows", link=(f"/ui/sessions/{child}", "Open it"))
        case sessions.ChildFinished(child_id=child, status=status, failure=cause):
            link = (f"/ui/sessions/{child}", "Open it")
            return Told(
                f"Child {status}", "workflows", status, body=_text(cause.message if cause else ""), link=link
            )
        case tasks.TasksUpdated(tasks=listed):
            done = sum(task.status == "done" for task in listed)
            return Told("Updated the task list", "check", notes=[f"{done} of {len(listed)} done"])
        case chat.MessageReceived(text=text, sender=sender, route=route):
            title = f"{sender} asked" if route == "question" else f"{sender} told the agent"
            return Told(title, "chat", "accent", body=_text(text))
        case chat.MessageAnswered(text=text, answered=answered):
            return Told("Answer" if answered else "No answer", "model", "accent", body=[Block("prose", text)])
    return None


def _of_stage(event: Event) -> Told | None:
    match event.payload:
        case stages.StageStarted(stage=stage, kind=kind, visit=visit) as started:
            prompts = {"system": started.system, "prompt": started.prompt} if kind == "agent" else {}
            body = [Block("code", text, label) for label, text in prompts.items() if text]
            notes = [kind, *[f"visit {visit}"] * (visit > 1)]
            return Told("Stage", "arrow", "stage", stage, notes, body, folded=True)
        case stages.StageCompleted(stage=stage, output=output, transition=transition):
            conditions = transition.conditions if transition else ()
            notes = [f"{one.when} is {str(one.result).lower()}" for one in conditions]
            body = blocks.of_data(output)
            return Told("Finished", "check", "plain", stage, notes, body, folded=True, minor=not conditions)
        case stages.StageRetryScheduled(stage=stage):
            return Told("Will try again", "retry", "warn", stage)
        case stages.OutputRefused(reasons=reasons):
            return Told("The agent's answer did not pass", "alert", "warn", body=_text("\n".join(reasons)))
    return None


def _of_model(event: Event) -> Told | None:
    match event.payload:
        case inference.InferenceStarted(provider=provider, model=model, attempt=attempt):
            return Told(f"Asked {model}", "model", notes=[provider, f"attempt {attempt}"], minor=True)
        case inference.InferenceCompleted(usage=usage, purpose=purpose) as reply:
            notes = [f"{usage.input_tokens + usage.output_tokens:,} tokens", milliseconds(reply.latency_ms)]
            return Told(
                "Summary of the work so far" if purpose == "summary" else "Agent",
                "model",
                "accent",
                notes=[reply.model, *notes, *([dollars(usage.cost)] if usage.cost else [])],
                body=[Block("prose", reply.text)] if reply.text.strip() else [],
                folded=purpose == "summary",
                minor=purpose == "answer" or not reply.text.strip(),
            )
        case inference.InferenceFailed(provider=provider, reason=reason, message=message, retry_at=retry_at):
            notes = [provider, words(reason), *["will be tried again"] * bool(retry_at)]
            return Told("The model call failed", "alert", "warn", notes=notes, body=_text(message))
        case inference.ContextCompacted(method=method, tokens_before=tokens):
            return Told("Shortened the agent's context", notes=[method, f"from {tokens:,} tokens"])
    return None


def _of_tool(event: Event, around: _Around) -> Told | None:
    match event.payload:
        case tools.ToolStarted(call_id=call_id, tool=tool, arguments=arguments) as started:
            notes, body = [_ALLOWED_BY[started.allowed_by]], blocks.of_data(arguments)
            title, minor = f"Started {tool}", call_id in around.ended
            return Told(title, "terminal", "busy", _subject(started), notes, body, folded=True, minor=minor)
        case tools.ToolCompleted() as completed:
            return _of_result(completed, around)
        case tools.ToolFailed(call_id=call_id, tool=tool, reason=reason, message=message):
            subject = _subject(around.started[call_id]) if call_id in around.started else ""
            return Told(f"{tool} failed", "cross", "bad", subject, [words(reason)], _text(message))
        case tools.ToolRefused(tool=tool, reason=reason, message=message):
            body = _text(message) if reason == "denied" else []
            return Told(f"{tool} was not run", "cross", "plain", notes=[reason], body=body)
        case tools.ToolInterrupted(tool=tool):
            return Told(f"{tool} was interrupted", "alert", "warn", notes=["its worker stopped"])
    return None


def _of_result(completed: tools.ToolCompleted, around: _Around) -> Told:
    tool, result, receipt = completed.tool, completed.result, completed.receipt
    if receipt is None:
        return Told(f"A person settled {tool}", "person", body=blocks.of_data(result), minor=True)
    call = around.started.get(completed.call_id)
    notes = [f"exit {receipt.exit_status}"] if receipt.exit_status is not None else []
    notes += [milliseconds(receipt.duration_ms), *([_ALLOWED_BY[call.allowed_by]] if call else [])]
    tone, subject = "warn" if receipt.exit_status else "good", _subject(call) if call else ""
    told = Told(f"Ran {tool}", "terminal", tone, subject, notes, minor=tool == "update_tasks")
    if tool == "shell":
        printed = [Block("code", result[name], name) for name in ("stdout", "stderr") if result.get(name)]
        if "\n" in subject or len(subject) > _LONGEST_SUBJECT:
            return replace(told, subject="", body=[Block("command", subject), *printed])
        return replace(told, body=printed)
    if call and tool in ("write_file", "edit_file") and call.allowed_by != "approval":
        given = call.arguments
        return replace(
            told, body=[blocks.of_change(given.get("old", ""), given.get("new", given.get("content", "")))]
        )
    asked = [Block("code", as_json(call.arguments), "arguments")] if call and not subject else []
    return replace(told, body=[*asked, *blocks.of_data(result)], folded=True)


def _of_approval(event: Event, around: _Around) -> Told | None:
    who = event.actor.name
    match event.payload:
        case approvals.ApprovalRequested(approval_id=key, kind=kind, terms=terms):
            return _of_terms(_ASKING.get(kind, "Asked for approval"), key, terms, around)
        case approvals.ApprovalEdited(approval_id=key, terms=terms):
            return _of_terms(f"{who} edited the call", key, terms, around)
        case approvals.ApprovalVoted(approval_id=key, decision=decision, comment=comment, via=via):
            said_later = key in around.settled and comment in around.settled[key]
            title = f"{who} voted to {decision}"
            return Told(title, "person", notes=[f"by {via}"], body=_text(comment), minor=said_later)
        case approvals.ApprovalResolved(status=status, decided_by=people, option=option, comment=comment):
            title = status.capitalize() + " by " * bool(people) + ", ".join(one.name for one in people)
            icon = {"approved": "check", "expired": "clock"}.get(status, "cross")
            return Told(title, icon, status, option or "", body=_text(comment))
        case approvals.DecisionRefused(message=message):
            return Told(f"A decision by {who} was refused", "shield", body=_text(message))
    return None


def _of_terms(title: str, key: UUID, terms: approvals.Terms, around: _Around) -> Told:
    call, body = terms.call, _text(terms.message)
    if call and call.preview:
        body.append(Block("code" if call.preview_format == "text" else call.preview_format, call.preview))
    link = (f"/ui/inbox/{key}", "See the request" if key in around.settled else "Review")
    notes = [f"{terms.risk.level} risk"] if call else []
    return Told(title, "shield", "warn", call.tool if call else "", notes, body, link)


def _failed(title: str, tone: str, failure: Failure) -> Told:
    notes = [words(failure.reason), f"attributed to: {failure.classified().attribution}"]
    return Told(title, "alert", tone, notes=notes, body=_text(failure.message))


def _subject(call: tools.ToolStarted) -> str:
    if isinstance(argv := call.arguments.get("argv"), list):
        return shlex.join(map(str, argv))
    return next((str(call.arguments[name]) for name in _SUBJECTS if call.arguments.get(name)), "")


def _text(text: str) -> list[Block]:
    return [Block("text", text)] if text else []
