"""Writes the case that plays a finished session again."""

import json
import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

import tomli_w

from approvals_app.history.callers import Caller, Memberships
from correx_site.cases.trail import Outcome, SeenCall, Step, outcome_of, trail
from events_app.common.actors import Actor, Principal
from events_app.common.durations import LONGEST, format_duration
from events_app.common.errors import Conflict
from events_app.common.values import JsonObject
from events_app.common.visible_text import reveal
from events_app.payloads import approvals, chat, inference, sessions, signals, stages, tools, workspaces
from events_app.payloads.calls import RequestedCall
from sessions_app import selectors
from sessions_app.models import ACTIVE

# A longer argument is in the script already, and need not be repeated among the expected calls.
LONGEST_EXPECTED = 200
_DEEPEST_TABLE = 20
# These are about one real request's size or signature, or about a worker, and are simply tried again.
_PASSING = ("context_overflow", "reasoning_rejected", "interrupted")
_VOTES = {"approved": "approve", "rejected": "reject"}


class CannotRecord(Conflict):
    code = "cannot_record"


def record(principal: Principal, session_id: UUID) -> str:
    row = selectors.find(principal, session_id)
    if row.kind != "hosted":
        raise CannotRecord(f"Session {session_id} is {row.kind}, and only a hosted session can be recorded.")
    if row.status in ACTIVE:
        raise CannotRecord(f"Session {session_id} is {row.status}. Record it once it has ended.")
    if row.stage is None and row.status == "cancelled":
        raise CannotRecord(f"Session {session_id} was cancelled before it did anything.")
    steps = list(trail(session_id))
    recorder = _Recorder(steps, outcome_of(steps))
    for step in steps:
        recorder.follow(step)
    notes = [
        f"Recorded from session {session_id}. It holds that session's data, so read it before you share it."
    ]
    heading = "".join(f"# {note}\n" for note in (*notes, *sorted(recorder.left_out)))
    return f"#:schema ../schemas/test.json\n{heading}{_as_toml(recorder.case())}"


class _Recorder:
    def __init__(self, steps: list[Step], outcome: Outcome) -> None:
        self._first, self._outcome = steps[0].event, outcome
        assert isinstance(self._first.payload, sessions.SessionStarted)
        self._started = self._first.payload
        beginnings = [step for step in steps if isinstance(step.event.payload, sessions.SessionStarted)]
        budgets = [budget for step in beginnings for budget in step.event.data["budgets"]]
        self._is_metered = any(budget["tokens"] or budget["cost"] for budget in budgets)
        self._folders = {step.event.data["workspace"]["path"] for step in beginnings}
        # These are different in each run, so nothing that holds one can be expected.
        self._passing = [
            *self._folders,
            *(str(step.event.session_id) for step in beginnings[1:]),
        ]
        self._script: dict[str, list[JsonObject]] = {
            "replies": [],
            "results": [],
            "decisions": [],
            "signals": [],
        }
        self._place: JsonObject = {}
        self._resumes = 0
        self._has_deadline = any(budget["deadline"] for budget in budgets)
        self._requests: dict[UUID, tuple[JsonObject, datetime]] = {}
        self._waits: dict[str, tuple[stages.StageStarted, datetime]] = {}
        self._kinds: dict[str, str] = {}
        self.left_out: set[str] = set()

    def follow(self, step: Step) -> None:
        event, payload = step.event, step.event.payload
        if getattr(payload, "late", False):
            return
        match payload:
            case stages.StageStarted():
                self._waits[step.child] = payload, event.at
                self._kinds |= {} if step.child else {payload.stage: payload.kind}
            case inference.InferenceCompleted(purpose="turn", usage=usage):
                counts = {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
                calls = list(map(self._scripted_call, payload.calls))
                self._add(
                    "replies", step, text=payload.text, calls=calls, **counts if self._is_metered else {}
                )
            case inference.InferenceFailed(purpose="turn", reason=reason):
                if reason not in _PASSING or (payload.retry_at is None and reason != "interrupted"):
                    self._add(
                        "replies", step, error=reason, text=payload.message, takes=self._took(step, reason)
                    )
            case approvals.ApprovalRequested() | approvals.ApprovalEdited() | approvals.ApprovalResolved():
                self._follow_request(step, payload)
            case signals.SignalDelivered():
                started, began = self._waits[step.child]
                self._add(
                    "signals", step, name=payload.name, visit=started.visit, after=_span(began, event.at)
                )
            case stages.StageCompleted(output={"data": data}) if self._is_signalled(step):
                self._script["signals"][-1] |= (
                    {"data": data} if _is_toml(data) else {"data_json": _json(data)}
                )
            case workspaces.WorkspaceCheckedOut(workspace=workspace):
                self._started = self._started.model_copy(update={"workspace": workspace})
            case sessions.SessionResumed() if not step.child:
                self._resumes += 1
            case chat.MessageReceived():
                self.left_out.add("People wrote to the agent. Their messages are left out.")
            case sessions.ChildFinished(status="cancelled"):
                self.left_out.add("Someone cancelled a child, which a case cannot do. Edit the script there.")
            case _:
                self._follow_call(step)

    def case(self) -> JsonObject:
        started, outcome, workspace = self._started, self._outcome, self._started.workspace
        script = dict(self._script)
        if outcome.status == "cancelled":
            # The cancellation settled these, and an unused entry would put it off.
            script["decisions"] = [entry for entry in script["decisions"] if entry.get("decision")]
        script["decisions"] = [{"decision": "ignore"} | entry for entry in script["decisions"]]
        place: JsonObject = {"name": workspace.name, "base": workspace.base, "branch": workspace.branch}
        place |= {"worktree": workspace.branch is not None} if workspace.name else {}
        outputs = {stage: output for stage, output in outcome.outputs.items() if self._kinds[stage] != "tool"}
        expected = {
            "status": outcome.status,
            "failure": outcome.failure and outcome.failure.reason,
            "outputs": _data(self._lasting(outputs)),
        }
        case = {
            "workflow": started.workflow_id,
            "session_id": str(self._first.session_id),
            "starts_at": self._first.at.replace(microsecond=0),
            "starter": _name(started.starter),
            "starter_groups": list(Memberships().starter_at(Caller(started.starter), self._first.id).groups),
            "resumes": self._resumes,
            "cancel_in": outcome.path[-1] if outcome.status == "cancelled" else None,
            "inputs": _data(started.inputs),
            "workspace": _given(place) | self._place,
        }
        lists = {"path": outcome.path, "calls": list(map(self._expected_call, outcome.judged))}
        return _given(case | script | {"resumes": self._resumes or None, "expect": _given(expected) | lists})

    def _follow_call(self, step: Step) -> None:
        payload = step.event.payload
        if not isinstance(
            payload, tools.ToolStarted | tools.ToolCompleted | tools.ToolFailed | tools.ToolInterrupted
        ):
            return
        call = self._outcome.calls[step.event.session_id, payload.call_id]
        match payload:
            case tools.ToolStarted():
                self._note_place(payload.tool, payload.sandboxed, payload.intent.hosts, ())
                if payload.allowed_by == "grant":
                    self._add("decisions", step, tool=payload.tool, decision="approve")
                    self.left_out.add("A grant allowed some calls. Here a person approves each of them.")
            case tools.ToolInterrupted():
                self._add("results", step, tool=payload.tool, interrupted=True)
            case tools.ToolCompleted(receipt=tools.Receipt() as receipt) if payload.tool != "update_tasks":
                self._add_result(step, call, receipt, output=_data(payload.result))
            case tools.ToolFailed(reason=reason) if payload.receipt or _failed_as_checked(call, reason):
                failure = {"error": payload.message, "reason": reason, "takes": self._took(step, reason)}
                early = payload.receipt is None and call.verdict is None
                self._add_result(step, call, payload.receipt, **failure, before_policy=early or None)

    def _add_result(self, step: Step, call: SeenCall, receipt: tools.Receipt | None, **outcome: Any) -> None:
        tool = call.requested.tool
        # An early failure is found by its arguments, so the tool's other results must not pass for it.
        has_early = any(
            one.requested.tool == tool and not one.verdict for one in self._outcome.calls.values()
        )
        changes = [change.model_dump() for change in receipt.changed] if receipt else []
        args = (
            _data(self._lasting(self._arguments(call.requested))) if has_early and not call.was_edited else {}
        )
        self._add("results", step, tool=tool, args=args, changes=changes and _json(changes), **outcome)

    def _follow_request(
        self,
        step: Step,
        payload: approvals.ApprovalRequested | approvals.ApprovalEdited | approvals.ApprovalResolved,
    ) -> None:
        if isinstance(payload, approvals.ApprovalRequested):
            call = payload.terms.call
            seen = self._outcome.calls.get((step.event.session_id, payload.call_id or ""))
            if payload.kind == "tool" and seen and seen.is_repeat:
                self.left_out.add("Some calls asked only because the fork repeated them. Here they do not.")
                self._requests[payload.approval_id] = {}, step.event.at
                return
            if call:
                self._note_place(call.tool, call.sandboxed, call.intent.hosts, call.carries)
            if payload.replaces and (replaced := self._requests.get(payload.replaces)):
                # It was asked again because a file had changed, which in a case none does.
                self._requests[payload.approval_id] = replaced[0], step.event.at
                return
            self._add("decisions", step, tool=call and call.tool)
            self._requests[payload.approval_id] = self._script["decisions"][-1], step.event.at
            return
        entry, asked_at = self._requests[payload.approval_id]
        if isinstance(payload, approvals.ApprovalEdited):
            entry["edit"] = _data(payload.terms.call.arguments if payload.terms.call else {})
        elif payload.status != "withdrawn":
            answer = {
                "decision": _VOTES.get(payload.status, "ignore"),
                "option": payload.option,
                "fields": _data(payload.fields),
            }
            names = list(filter(None, map(_name, payload.decided_by)))
            details = {
                "comment": payload.comment,
                "by": names,
                "after": names and _span(asked_at, step.event.at),
            }
            entry |= _given(answer | details)

    def _note_place(
        self, tool: str, sandboxed: bool | None, hosts: tuple[str, ...], paths: tuple[str, ...]
    ) -> None:
        if sandboxed is False:
            self._place["sandbox"] = False
        if tool == "git_push":
            self._place |= _given({"push_host": hosts[0] if hosts else None, "push_paths": list(paths)})

    def _is_signalled(self, step: Step) -> bool:
        started, entries = self._waits[step.child][0], self._script["signals"]
        last = entries[-1] if entries and not entries[-1].keys() & {"data", "data_json"} else {}
        return (last.get("child", ""), last.get("stage"), last.get("visit")) == (
            step.child,
            step.stage,
            started.visit,
        )

    def _took(self, step: Step, reason: str) -> str | None:
        """A call that the time budget cut short must reach the deadline, however quick the others now are."""
        is_cut_short = reason == "cancelled" and self._has_deadline
        return _span(self._first.at - timedelta(seconds=1), step.event.at) if is_cut_short else None

    def _add(self, key: str, step: Step, **entry: Any) -> None:
        self._script[key].append(_given({"child": step.child, "stage": step.stage} | entry))

    def _scripted_call(self, call: RequestedCall) -> JsonObject:
        malformed = {} if call.unparsed_arguments is None else {"malformed": call.unparsed_arguments}
        return _given({"tool": call.tool, "args": _data(self._arguments(call))}) | malformed

    def _expected_call(self, call: SeenCall) -> JsonObject:
        arguments = self._lasting(self._arguments(call.requested))
        brief = {
            key: one
            for key, one in arguments.items()
            if not call.is_models or len(_json(one)) <= LONGEST_EXPECTED
        }
        return _given(
            {"child": call.child, "tool": call.requested.tool, "verdict": call.verdict, "args": _data(brief)}
        )

    def _arguments(self, call: RequestedCall) -> JsonObject:
        """A model may spell a path from the root, and a case works in another folder."""
        inside = {
            key: path.removeprefix(root).lstrip("/") or "."
            for root in self._folders
            for key in ("path", "source")
            if isinstance(path := call.arguments.get(key), str) and f"{path}/".startswith(f"{root}/")
        }
        return call.arguments | inside

    def _lasting(self, table: JsonObject) -> JsonObject:
        return dict(self._lasting_items(table))

    def _lasting_items(self, table: JsonObject) -> Iterator[tuple[str, Any]]:
        for key, value in table.items():
            if isinstance(value, dict):
                yield key, self._lasting(value)
            elif isinstance(value, list) and all(isinstance(item, dict) for item in value):
                yield key, list(map(self._lasting, value))
            elif not any(map(_json(value).__contains__, self._passing)):
                yield key, value


def _failed_as_checked(call: SeenCall, reason: str) -> bool:
    """Whether the tool refused the call, rather than the loop or a person, who will again by themselves."""
    is_unusable = call.is_models and (
        reason == "unknown_tool" or call.requested.unparsed_arguments is not None
    )
    return reason != "outcome_unknown" and not is_unusable


def _given(table: JsonObject) -> JsonObject:
    return {key: value for key, value in table.items() if value not in (None, "", [], {})}


def _name(person: Actor) -> str | None:
    return person.name if re.fullmatch(r"[\w.@+-]{1,100}", person.name) else None


def _span(start: datetime, end: datetime) -> str | None:
    seconds = int(min(end - start, LONGEST).total_seconds())
    return format_duration(timedelta(seconds=seconds)) if seconds > 0 else None


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _is_toml(value: Any, depth: int = 0) -> bool:
    if isinstance(value, dict | list):
        inside = value.values() if isinstance(value, dict) else value
        return depth < _DEEPEST_TABLE and all(_is_toml(item, depth + 1) for item in inside)
    return value is not None


def _data(table: JsonObject) -> JsonObject | str:
    return table if _is_toml(table) else _json(table)


def _as_toml(case: JsonObject) -> str:
    """Hidden characters are escaped, so that the text cannot steer the terminal that it is printed on."""
    # A string that is written on several lines would come back with its CRLFs as LFs.
    text = tomli_w.dumps(case, multiline_strings=not _has_return(case))
    return reveal(text, lambda character: f"\\U{ord(character):08X}")


def _has_return(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_return, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and "\r" in value
