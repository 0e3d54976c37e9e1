"""Asking the person at the terminal. The same request is in the inbox, and whoever decides first wins."""

import json
import os
import select
import sys
import termios
from collections.abc import Callable
from uuid import UUID

from approvals_app import selectors, services
from approvals_app.bodies import Decision
from approvals_app.replies import ApprovalReply
from approvals_app.requests import forms
from events_app.common.actors import Principal
from events_app.common.errors import BadInput, CorrexError
from events_app.common.values import JsonObject
from events_app.common.web.parsing import validated
from sessions_app.terminal.inputs import typed
from sessions_app.terminal.screen import Screen
from workflows_app.expressions.json_schema import violations

POLL_SECONDS = 0.25

_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


class Prompter:
    def __init__(self, principal: Principal, is_interrupted: Callable[[], bool]) -> None:
        self._principal, self._is_interrupted = principal, is_interrupted
        self._screen = Screen(sys.stderr)
        self._is_closed = False

    def ask(self, approval_id: UUID) -> None:
        """Returns when the person has answered, or the request has changed or been settled elsewhere."""
        request = selectors.describe(self._principal, approval_id)
        if request.status != "pending":
            return
        is_theirs = not request.approvers or not self._principal.groups.isdisjoint(request.approvers)
        if is_theirs and request.self_approval and not self._is_closed and _has_terminal():
            self._put(request)
            request = selectors.describe(self._principal, approval_id)
        if request.status == "pending" and not self._is_interrupted():
            who = f"{request.required} approvals" if request.required > 1 else "approval"
            who += "" if request.self_approval else " by someone else"
            who += f" from {', '.join(request.approvers)}" * bool(request.approvers)
            what = request.tool or request.stage
            self._screen.line(
                f"  {what} waits for {who}, with `correx serve` running: {request.url}", "yellow"
            )

    def _put(self, request: ApprovalReply) -> None:
        # What was typed before the request was on the screen is no answer to it.
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
        self._describe(request)
        while (line := self._read_line(request, _question(request))) is not None:
            try:
                if answer := interpret(line, request):
                    if answer["decision"] == "approve" and request.form:
                        answer["fields"] = self._fill_in(request)
                        if answer["fields"] is None:
                            return
                    decision = validated(Decision, answer | {"digest": request.digest})
                    services.decide(self._principal, request.id, decision)
            except CorrexError as error:
                self._screen.line(f"  {error.message}", "red")
                if isinstance(error, BadInput):
                    continue
            return

    def _fill_in(self, request: ApprovalReply) -> JsonObject | None:
        """Ask for each field until its answer fits. Gives None if the request or the terminal went away."""
        values, proposed = {}, forms.proposed(request.votes)
        for name, schema in forms.schemas(request.form).items():
            usual = (
                [proposed[name]] if name in proposed else [schema["default"]] if "default" in schema else []
            )
            question = name + "".join(f" [{_as_typed(value)}]" for value in usual) + ":"
            while name not in values:
                if (line := self._read_line(request, question)) is None:
                    return None
                text = line.strip()
                value = usual[0] if usual and not text else typed(text, schema)
                if problems := violations(schema, value) if text or usual else ["It is required."]:
                    self._screen.line(f"  {'; '.join(problems)}", "red")
                else:
                    values[name] = value
        return values

    def _describe(self, request: ApprovalReply) -> None:
        screen = self._screen
        subject = (
            f"{request.tool} ({request.tier}, {request.risk.level} risk)" if request.tool else request.stage
        )
        screen.line(f"Approval needed in {request.workflow_id}: {subject}", "bold yellow")
        show_request(screen, request)

    def _read_line(self, request: ApprovalReply, question: str) -> str | None:
        if not self._is_open(request):
            return None
        self._screen.line(question, "bold", end=" ")
        while not select.select([sys.stdin], [], [], POLL_SECONDS)[0]:
            if self._is_interrupted() or not self._is_open(request):
                self._screen.line("")
                return None
        # Not `sys.stdin`, whose buffer would keep a second line for the next request.
        entered = os.read(sys.stdin.fileno(), 65536)
        if not entered:
            self._is_closed = True
            self._screen.line("")
            return None
        return entered.decode(errors="replace")

    def _is_open(self, request: ApprovalReply) -> bool:
        return selectors.pending(self._principal).filter(id=request.id, digest=request.digest).exists()


def show_request(screen: Screen, request: ApprovalReply) -> None:
    """Show all that a person needs to judge a request."""
    screen.quote(request.message)
    if request.arguments and request.kind != "question":
        for name, value in request.arguments.items():
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            # A file's content is easier to judge in its diff.
            if not (request.preview_format == "diff" and name in ("content", "old", "new")):
                screen.quote(f"{name}: {text}")
    if request.preview_format == "diff":
        for line in request.preview.splitlines(keepends=True):
            screen.go_on_quoting(line, _DIFF_STYLES.get(line[0], ""))
    elif request.preview not in (request.arguments or {}).values():
        screen.quote(request.preview)
    for reason in filter(None, (*request.risk.reasons, request.reason)):
        screen.line(f"  {reason}", "dim")
    for option in request.options:
        screen.line(f"  {option.id}: {option.label}")
    for field in request.form:
        screen.line(f"  Field {field.name}: {_in_words(field.json_schema)}")
    for vote in filter(lambda vote: vote.fields, request.votes):
        screen.line(f"  {vote.actor.name} gave {_as_typed(vote.fields)}")


def _in_words(schema: JsonObject) -> str:
    kind = " or ".join(map(_as_typed, schema.get("enum", ()))) or _as_typed(schema.get("type", "any JSON"))
    need = f"by default {_as_typed(schema['default']) or 'empty'}" if "default" in schema else "required"
    return " ".join(filter(None, [schema.get("title"), f"({kind}; {need})", schema.get("description")]))


def _as_typed(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def interpret(line: str, request: ApprovalReply) -> JsonObject | None:
    """The decision that a line stands for, or None to leave the request to the inbox."""
    line = line.strip()
    for option in sorted(request.options, key=lambda option: -len(option.id)):
        if f"{line} ".startswith(f"{option.id} "):
            return {"decision": "approve", "option": option.id, "comment": line[len(option.id) :].strip()}
    word, _, comment = line.partition(" ")
    word, is_free_text = word.lower(), _takes_free_text(request)
    if is_free_text and line and word not in ("/no", "/skip"):
        return {"decision": "approve", "comment": line}
    if word.removeprefix("/") in ("s", "skip"):
        return None
    if word.removeprefix("/") in ("n", "no"):
        return {"decision": "reject", "comment": comment.strip()}
    if word in ("y", "yes") and not request.options:
        return {"decision": "approve", "comment": comment.strip()}
    raise BadInput("That is not one of the answers.")


def _takes_free_text(request: ApprovalReply) -> bool:
    return request.kind == "question" and not request.options


def _question(request: ApprovalReply) -> str:
    if _takes_free_text(request):
        return "Your answer (or /no, /skip):"
    if request.options:
        return f"Choose {', '.join(option.id for option in request.options)} (or /no, /skip):"
    return "Approve? [y/n/skip, then any comment]"


def _has_terminal() -> bool:
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    try:
        # A job in the background would be stopped for touching the terminal, and its session with it.
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:
        return True
