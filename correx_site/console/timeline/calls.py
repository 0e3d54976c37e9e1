"""Tool calls, and the requests and decisions about them."""

import shlex
from dataclasses import replace
from uuid import UUID

from correx_site.console.timeline import blocks
from correx_site.console.timeline.blocks import Block
from correx_site.console.timeline.card import Around, Card
from correx_site.templatetags.console import milliseconds, words
from correx_site.templatetags.safe_text import as_json
from events_app.common.values import JsonObject
from events_app.envelope import Event
from events_app.payloads import approvals, tools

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


def of_tool(event: Event, around: Around) -> Card | None:
    match event.payload:
        case tools.ToolStarted(call_id=call_id, tool=tool, arguments=arguments) as started:
            notes, body = [_ALLOWED_BY[started.allowed_by]], blocks.of_data(arguments)
            title, minor = f"Started {tool}", call_id in around.ended
            return Card(title, "terminal", "busy", _subject(started), notes, body, folded=True, minor=minor)
        case tools.ToolCompleted() as completed:
            return _of_result(completed, around)
        case tools.ToolFailed(call_id=call_id, tool=tool, reason=reason, message=message, receipt=receipt):
            subject = _subject(around.started[call_id]) if call_id in around.started else ""
            body = [*blocks.of_text(message), *_hosts(receipt)]
            return Card(f"{tool} failed", "cross", "bad", subject, [words(reason)], body)
        case tools.ToolRefused(call_id=call_id, tool=tool, reason=reason, message=message):
            body = blocks.of_text(message) if reason == "denied" else []
            if body and call_id in around.received:
                body += blocks.of_data(around.received[call_id].arguments)
            return Card(f"{tool} was not run", "cross", "plain", notes=[reason], body=body)
        case tools.ToolInterrupted(call_id=call_id, tool=tool, unreported=True):
            subject = _subject(around.started[call_id]) if call_id in around.started else ""
            return Card(
                f"{tool} has an unknown outcome", "alert", "warn", subject, ["the agent never reported"]
            )
        case tools.ToolInterrupted(tool=tool):
            return Card(f"{tool} was interrupted", "alert", "warn", notes=["its worker stopped"])
    return None


def _of_result(completed: tools.ToolCompleted, around: Around) -> Card:
    tool, result, receipt = completed.tool, completed.result, completed.receipt
    if receipt is None:
        return Card(f"A person settled {tool}", "person", body=blocks.of_data(result), minor=True)
    call = around.started.get(completed.call_id)
    notes = [f"exit {receipt.exit_status}"] if receipt.exit_status is not None else []
    notes += [milliseconds(receipt.duration_ms), *([_ALLOWED_BY[call.allowed_by]] if call else [])]
    tone, subject = "warn" if receipt.exit_status else "good", _subject(call) if call else ""
    card = Card(f"Ran {tool}", "terminal", tone, subject, notes, minor=tool == "update_tasks")
    if tool == "shell":
        # An outside agent reports a result in its own shape.
        streams = [name for name in ("stdout", "stderr", "output") if isinstance(result.get(name), str)]
        printed = [Block("code", result[name], name) for name in streams if result[name]]
        printed += [] if streams else blocks.of_data(result)
        printed += _hosts(receipt)
        if "\n" in subject or len(subject) > _LONGEST_SUBJECT:
            return replace(card, subject="", body=[Block("command", subject), *printed])
        return replace(card, body=printed)
    if call and tool in ("write_file", "edit_file") and call.allowed_by != "approval":
        given = _arguments(call)
        old, new = given.get("old", ""), given.get("content" if tool == "write_file" else "new")
        if isinstance(old, str) and isinstance(new, str):
            return replace(card, body=[blocks.of_change(old, new)])
        return replace(card, body=blocks.of_data(call.arguments))
    asked = [Block("code", as_json(call.arguments), "arguments")] if call and not subject else []
    return replace(card, body=[*asked, *blocks.of_data(result)], folded=True)


def _hosts(receipt: tools.Receipt | None) -> list[Block]:
    if receipt is None or receipt.hosts is None:
        return []
    lists = {"hosts reached": receipt.hosts.reached or ("none",), "hosts refused": receipt.hosts.refused}
    return [Block("code", "\n".join(hosts), label) for label, hosts in lists.items() if hosts]


def of_approval(event: Event, around: Around) -> Card | None:
    who = event.actor.name
    match event.payload:
        case approvals.ApprovalRequested(approval_id=key, kind=kind, terms=terms):
            return _of_terms(_ASKING.get(kind, "Asked for approval"), key, terms, around)
        case approvals.ApprovalEdited(approval_id=key, terms=terms):
            return _of_terms(f"{who} edited the call", key, terms, around)
        case approvals.ApprovalVoted(approval_id=key, decision=decision, comment=comment, via=via):
            said_later = key in around.settled and comment in around.settled[key]
            title = f"{who} voted to {decision}"
            if key in around.questions:
                title = f"{who} answered" if decision == "approve" else f"{who} declined to answer"
            return Card(title, "person", notes=[f"by {via}"], body=blocks.of_text(comment), minor=said_later)
        case approvals.ApprovalEscalated(to=groups):
            return Card(f"Escalated to {', '.join(groups)}", "clock", "warn")
        case approvals.VoteLapsed(voter=voter, reason=reason, kept=kept):
            title = f"The vote of {voter.name} " + (f"counts only for {', '.join(kept)}" if kept else "ended")
            return Card(title, "person", body=blocks.of_text(reason))
        case approvals.ApprovalResolved(status=status, decided_by=people, option=option, comment=comment):
            is_answer = event.payload.approval_id in around.questions
            word = (
                {"approved": "answered", "rejected": "declined"}.get(status, status) if is_answer else status
            )
            title = word.capitalize() + " by " * bool(people) + ", ".join(one.name for one in people)
            icon = {"approved": "check", "expired": "clock"}.get(status, "cross")
            return Card(title, icon, status, option or "", body=blocks.of_text(comment))
        case approvals.DecisionRefused(message=message):
            return Card(f"A decision by {who} was refused", "shield", body=blocks.of_text(message))
    return None


def _of_terms(title: str, key: UUID, terms: approvals.Terms, around: Around) -> Card:
    call, body = terms.call, blocks.of_text(terms.message)
    if call and call.preview:
        body.append(Block("code" if call.preview_format == "text" else call.preview_format, call.preview))
    link = (f"/ui/inbox/{key}", "See the request" if key in around.settled else "Review")
    notes = [f"{terms.risk.level} risk"] if call else []
    return Card(title, "shield", "warn", call.tool if call else "", notes, body, link=link)


def _subject(call: tools.ToolStarted) -> str:
    if isinstance(argv := call.arguments.get("argv"), list):
        return shlex.join(map(str, argv))
    if call.governed and call.governed.translated and call.intent.writes:
        return ", ".join(call.intent.writes)
    given = _arguments(call)
    return next((str(given[name]) for name in _SUBJECTS if given.get(name)), "")


def _arguments(call: tools.ToolStarted) -> JsonObject:
    return call.arguments | call.governed.translated if call.governed else call.arguments
