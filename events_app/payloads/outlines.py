"""What an erased event leaves behind, and the payload that stands in for it.

Numbers, times, ids and fixed choices stay. Text, JSON and lists of records go unless `KEPT` names them, so
a field that is added later is erased without anyone having to think of it. Digests go too: an unsalted hash
lets anyone test a guess.
"""

from collections.abc import Iterable, Iterator
from datetime import datetime
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin
from uuid import UUID

from pydantic_core import to_jsonable_python

from events_app.common.actors import Actor
from events_app.common.values import JsonObject, Value
from events_app.payloads import (
    approvals,
    calls,
    chat,
    forks,
    governed,
    grants,
    guided,
    inference,
    quorums,
    sessions,
    signals,
    stages,
    tools,
)
from events_app.payloads.base import Payload
from events_app.payloads.erasure import Outline
from events_app.payloads.workspaces import Workspace

Shape = TypeVar("Shape", bound=Value)

ERASED = "[erased]"

# Only names that an admin, a workflow's author or Correx chose belong here.
KEPT: dict[type[Value], tuple[str, ...]] = {
    Actor: ("id", "name"),
    Workspace: ("name",),
    sessions.Ancestor: ("workflow_id",),
    sessions.Failure: ("reason",),
    sessions.SessionStarted: ("workflow_id", "workflow_hash", "ancestry", "teams", "earlier_starters"),
    forks.SessionForked: ("stage",),
    forks.ReuseStopped: ("stage",),
    sessions.SessionFailed: ("stage",),
    sessions.FailureTicketOpened: ("stage",),
    stages.Transition: ("to",),
    stages.StageStarted: ("stage", "kind", "calls", "signal"),
    stages.StageCompleted: ("stage",),
    stages.StageRetryScheduled: ("stage",),
    stages.OutputAccepted: ("stage",),
    stages.OutputRefused: ("stage",),
    inference.InferenceStarted: ("provider", "vendor", "model"),
    inference.InferenceCompleted: ("provider", "model", "calls"),
    inference.InferenceFailed: ("provider", "reason"),
    # A call that was never judged may name a tool that the model made up.
    calls.RequestedCall: ("call_id",),
    calls.ProposedCall: ("tool",),
    calls.Verdict: ("rule", "policy_hash", "quorums"),
    tools.ToolAssessed: ("call_id", "tool"),
    tools.ToolStarted: ("call_id", "tool"),
    tools.ToolCompleted: ("call_id", "tool"),
    tools.ToolFailed: ("call_id", "reason"),
    tools.ToolRefused: ("call_id", "tool"),
    tools.ToolInterrupted: ("call_id", "tool"),
    approvals.Origin: ("workflow_id", "stage", "ancestry", "earlier_starters"),
    approvals.ApprovalRequested: ("call_id",),
    approvals.ApprovalResolved: ("decided_by",),
    approvals.Terms: ("quorums",),
    approvals.ApprovalEscalated: ("to", "quorums"),
    approvals.ApprovalVoted: ("groups",),
    approvals.VoteLapsed: ("reason", "kept"),
    quorums.Quorum: ("groups", "rule"),
    quorums.Escalation: ("to",),
    signals.SignalDelivered: ("name",),
    approvals.DecisionRefused: ("code",),
    grants.GrantCreated: ("workflow_id", "tool", "groups"),
    chat.MessageReceived: ("sender",),
    calls.AgentCall: ("agent", "team"),
    governed.CallReceived: ("call_id", "agent"),
    governed.CallDeviated: ("call_id", "tool"),
    guided.GuidedOpened: ("index", "workflow_title", "workflow_version"),
    guided.GuidedResumed: ("workflow_hash", "workflow_version"),
    guided.ChildAttached: ("index", "workflow_id"),
    guided.ChildReturned: ("index",),
    guided.CallTraced: ("tool",),
}
# Text that may be empty, but that people read as what a thing is about.
_MARKED = ("message", "summary")
_EMPTY: dict[object, object] = {dict: {}, tuple: (), list: ()}


def outlines(events: Iterable[tuple[int, Payload]]) -> Iterator[Outline]:
    """Outline the payloads of one stream, each given with its sequence."""
    choices: dict[UUID, dict[str, str]] = {}
    judged: set[str] = set()
    for sequence, payload in events:
        kept = _outline(payload)
        match payload:
            case approvals.ApprovalRequested(approval_id=key, kind=kind, terms=terms):
                # An agent may have worded the options, so a vote keeps only the place of its choice.
                choices[key] = {
                    option.id: option.id if kind in ("stage", "unknown_outcome") else f"option {place}"
                    for place, option in enumerate(terms.options, start=1)
                }
            case approvals.ApprovalVoted() | approvals.ApprovalResolved() if payload.option:
                kept["option"] = choices.get(payload.approval_id, {}).get(payload.option, ERASED)
            case tools.ToolAssessed():
                judged.add(payload.call_id)
            case tools.ToolRefused(reason="withdrawn") if payload.call_id not in judged:
                del kept["tool"]
        yield Outline(sequence=sequence, type=payload.type_name, kept=kept)


def stand_in(shape: type[Shape], kept: JsonObject) -> Shape:
    """A value of the erased one's type, so that projections and pages need no second way to read it."""
    return shape.model_validate(_filled(shape, kept))


def _outline(value: Value) -> JsonObject:
    kept = {}
    for name, default in _staying(type(value)).items():
        if (held := getattr(value, name)) != default:
            kept[name] = _outlined(held)
    return kept


def _outlined(held: object) -> Any:
    if isinstance(held, tuple):
        return [_outlined(item) for item in held]
    return _outline(held) if isinstance(held, Value) else to_jsonable_python(held)


@cache
def _staying(shape: type[Value]) -> dict[str, Any]:
    """The default of each field that stays, by its name."""
    named = {name for base in shape.__mro__ for name in KEPT.get(base, ())}
    return {
        name: field.default
        for name, field in shape.model_fields.items()
        if name in named or _record_in(field.annotation, or_list=False) or _is_bare(field.annotation)
    }


def _is_bare(annotation: Any) -> bool:
    """Whether the type leaves no room for text."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _is_bare(arguments[0])
    if origin in (Union, UnionType, tuple):
        return all(_is_bare(argument) for argument in arguments if argument is not Ellipsis)
    bare = (NoneType, int, float, UUID, datetime, Enum)
    return origin is Literal or (isinstance(annotation, type) and issubclass(annotation, bare))


def _record_in(annotation: Any, *, or_list: bool) -> type[Value] | None:
    holders = (Union, UnionType, tuple) if or_list else (Union, UnionType)
    options = get_args(annotation) if get_origin(annotation) in holders else [annotation]
    return next((each for each in options if isinstance(each, type) and issubclass(each, Value)), None)


def _filled(shape: type[Value], kept: JsonObject) -> JsonObject:
    filled = dict(kept)
    for name, field in shape.model_fields.items():
        held = kept.get(name)
        if isinstance(held, dict | list) and (record := _record_in(field.annotation, or_list=True)):
            filled[name] = (
                _filled(record, held) if isinstance(held, dict) else [_filled(record, each) for each in held]
            )
        elif name not in kept and field.annotation is str and (field.is_required() or name in _MARKED):
            filled[name] = ERASED
        elif name not in kept and field.is_required():
            filled[name] = _EMPTY.get(get_origin(field.annotation))
    return filled
