"""Keeps the approval, vote, grant and policy tables."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any
from uuid import UUID

from django.db.models import F

from approvals_app.models import (
    QUORUMS,
    ActionOutcome,
    Approval,
    Grant,
    GrantUse,
    Kind,
    NamedGroup,
    PolicyVersion,
    Status,
    Vote,
)
from approvals_app.requests import quorums
from events_app import audiences, canonical
from events_app.common.actors import Actor
from events_app.common.masking import column_text
from events_app.common.visible_text import clipped
from events_app.envelope import Event
from events_app.payloads.approvals import (
    ApprovalEdited,
    ApprovalEscalated,
    ApprovalRequested,
    ApprovalResolved,
    ApprovalVoted,
    PolicyChanged,
    Terms,
    VoteLapsed,
)
from events_app.payloads.erasure import ContentErased
from events_app.payloads.grants import GrantCreated, GrantRevoked
from events_app.payloads.quorums import Quorum
from events_app.payloads.sessions import SessionCancelled, SessionCompleted, SessionFailed
from events_app.payloads.teams import SessionsRestricted
from events_app.payloads.tools import ToolCompleted, ToolFailed, ToolInterrupted, ToolRefused, ToolStarted
from events_app.projections import Amended, Remade, Untouched, projection
from events_app.store import sql

SUMMARY_LENGTH = 300
RAN_WITHOUT = "What was approved changed first, and the call then ran under a rule or a grant."

# Plain SQL, as this runs at the end of every session.
_END_GRANTS = """
    UPDATE grants SET expires_at = %s, ended_with_session = TRUE
    WHERE session_id = %s AND scope = 'session' AND revoked_at IS NULL AND expires_at > %s
"""


@projection(
    Approval,
    Vote,
    NamedGroup,
    on=[
        *(ApprovalRequested, ApprovalEdited, ApprovalEscalated, ApprovalVoted, VoteLapsed, ApprovalResolved),
        *(ToolStarted, ToolCompleted, ToolFailed, ToolRefused, ToolInterrupted, SessionCancelled),
        *(ContentErased, SessionsRestricted),
    ],
    forgets=Remade({Vote: "approval__stream_id", NamedGroup: "approval__stream_id", Approval: "stream_id"}),
)
def project_approvals(events: Sequence[Event]) -> None:
    for event in events:
        match payload := event.payload:
            case ApprovalRequested():
                _requested(event, payload)
            case ApprovalEdited(approval_id=key, terms=terms):
                Approval.objects.filter(id=key).update(edits=F("edits") + 1, **_terms(event, terms))
                Vote.objects.filter(approval_id=key).update(voided=True)
                _recount(key)
            case ApprovalEscalated(approval_id=key):
                Approval.objects.filter(id=key).update(**_quorums(payload.quorums))
                _recount(key)
            case ApprovalVoted():
                _voted(event, payload)
            case VoteLapsed():
                _lapsed(payload)
            case ApprovalResolved():
                _resolved(event, payload)
            case ToolStarted(approval_id=key) if key:
                Approval.objects.filter(id=key).update(
                    outcome=ActionOutcome.RUNNING, outcome_detail="", outcome_event_id=event.id
                )
            case ToolCompleted(call_id=call_id, receipt=receipt, late=late):
                status = receipt.exit_status if receipt else None
                outcome = ActionOutcome.FAILED if status else ActionOutcome.SUCCEEDED
                detail = f"The command exited with status {status}." if status else ""
                _call_ended(event, call_id, outcome, detail, late=late, has_run=receipt is not None)
            case ToolFailed(call_id=call_id, message=message, late=late, receipt=receipt):
                _call_ended(
                    event, call_id, ActionOutcome.FAILED, message, late=late, has_run=receipt is not None
                )
            case ToolRefused(call_id=call_id, message=message):
                _call_ended(event, call_id, ActionOutcome.NOT_RUN, message)
            case ToolInterrupted(call_id=call_id, unreported=unreported):
                why = (
                    "The agent never reported its result."
                    if unreported
                    else "The worker stopped while it ran."
                )
                _call_ended(event, call_id, ActionOutcome.UNKNOWN, why, has_run=True)
            case SessionCancelled():
                _cancelled(event)
            case SessionsRestricted(session_ids=ids):
                for stream_id in ids:
                    Approval.objects.filter(stream_id=stream_id).update(
                        audience=audiences.of_request(stream_id)
                    )
            case ContentErased():
                Approval.objects.filter(stream_id=event.session_id).update(erased_at=event.at)


def _forget_grants(blanks: Sequence[Event]) -> None:
    for grant in (event.payload for event in blanks):
        if isinstance(grant, GrantCreated):
            Grant.objects.filter(id=grant.grant_id).update(summary=grant.summary, call_key=grant.call_key)


@projection(
    Grant,
    GrantUse,
    on=[GrantCreated, GrantRevoked, ToolStarted, SessionCompleted, SessionFailed, SessionCancelled],
    forgets=Amended(_forget_grants),
)
def project_grants(events: Sequence[Event]) -> None:
    for event in events:
        match payload := event.payload:
            case GrantCreated():
                Grant.objects.create(
                    id=payload.grant_id,
                    created_event_id=event.id,
                    approval_id=payload.approval_id,
                    scope=payload.scope,
                    session_id=payload.session_id,
                    workflow_id=column_text(payload.workflow_id),
                    tool=column_text(payload.tool),
                    summary=_short(payload.summary),
                    call_key=payload.call_key,
                    created_at=event.at,
                    expires_at=payload.expires_at,
                    **_person("granter", event.actor),
                )
            case GrantRevoked(grant_id=key):
                Grant.objects.filter(id=key).update(
                    revoked_at=event.at,
                    revoked_event_id=event.id,
                    revoker_name=event.actor.name,
                    revoked_because=column_text(payload.reason),
                )
            case SessionCompleted() | SessionFailed() | SessionCancelled():
                # For good: a grant that is shown as ended must not come back with a resume.
                sql.write(_END_GRANTS, [event.at, event.session_id, event.at])
            case ToolStarted(grant_id=key, call_id=call_id) if key:
                GrantUse.objects.create(
                    event_id=event.id,
                    grant_id=key,
                    session_id=event.session_id,
                    call_id=column_text(call_id),
                    at=event.at,
                )


@projection(PolicyVersion, on=[PolicyChanged], forgets=Untouched("A policy is part of no session."))
def project_policies(events: Sequence[Event]) -> None:
    for event in events:
        if isinstance(payload := event.payload, PolicyChanged):
            PolicyVersion.objects.create(
                event_id=event.id, hash=payload.policy_hash, at=event.at, is_faulty=bool(payload.faults)
            )


def leading(needed: Sequence[Quorum], required: int, votes: Iterable[Vote]) -> list[quorums.Standing]:
    """The approvals for the answer that is closest to settling a request."""
    camps = defaultdict(list)
    for vote in votes:
        if vote.decision == "approve" and not vote.voided:
            camps[vote.option, vote.fields_json].append(tuple(map(frozenset, json.loads(vote.standing_json))))
    return max(camps.values(), key=partial(quorums.progress, needed, required), default=[])


def _requested(event: Event, request: ApprovalRequested) -> None:
    in_session = request.kind != "outside"
    Approval.objects.create(
        id=request.approval_id,
        requested_event_id=event.id,
        stream_id=event.session_id,
        sequence=event.sequence,
        session_id=event.session_id if in_session else None,
        root_id=event.row.correlation_id if in_session else None,
        kind=request.kind,
        status=Status.PENDING,
        workflow_id=column_text(request.origin.workflow_id),
        stage=column_text(request.origin.stage),
        call_id=request.call_id and column_text(request.call_id),
        edits=0,
        replaces_id=request.replaces,
        requested_at=event.at,
        audience=_team_of(request.terms) or audiences.of_request(event.session_id),
        **_person("starter", request.origin.starter),
        earlier_starters=column_text(
            "".join(f",{one.name.casefold()}," for one in request.origin.earlier_starters)
        ),
        **_terms(event, request.terms),
    )
    if request.terms.quorums:
        _recount(request.approval_id)
    if request.replaces:
        replaced = Approval.objects.filter(id=request.replaces)
        replaced.update(replaced_by_id=request.approval_id)
        replaced.filter(outcome=ActionOutcome.WAITING).update(
            outcome=ActionOutcome.STALE,
            outcome_detail="What was approved changed before it could run, so it was asked again.",
            outcome_event_id=event.id,
        )


def _team_of(terms: Terms) -> str | None:
    return terms.call.governed.team if terms.call and terms.call.governed else None


def _terms(event: Event, terms: Terms) -> dict[str, Any]:
    rule = terms.verdict and terms.verdict.rule
    return {
        "terms_event_id": event.id,
        "tool": column_text(terms.call.tool) if terms.call else None,
        "tier": terms.call.tier.value if terms.call else None,
        "risk_level": terms.risk.level,
        "rule": column_text(rule) if rule else None,
        "summary": _short(terms.message),
        "digest": terms.digest,
        "required": terms.required,
        "approved_votes": 0,
        "self_approval": terms.self_approval,
        "expires_at": terms.expires_at,
        **_quorums(terms.quorums),
    }


def _quorums(needed: tuple[Quorum, ...]) -> dict[str, Any]:
    return {
        "quorums_json": QUORUMS.dump_json(needed).decode(),
        "names_groups": bool(quorums.named(needed)),
        "escalates_at": quorums.next_escalation(needed),
    }


def _voted(event: Event, vote: ApprovalVoted) -> None:
    votes = Vote.objects.filter(approval_id=vote.approval_id, voided=False)
    votes.filter(actor_kind=event.actor.kind, actor_id=event.actor.id).update(voided=True)
    request = Approval.objects.filter(id=vote.approval_id).only("quorums_json").first()
    Vote.objects.create(
        event_id=event.id,
        approval_id=vote.approval_id,
        at=event.at,
        roles=",".join(vote.roles),
        groups=",".join(vote.groups),
        standing_json=_as_json(quorums.standing(request.quorums if request else (), vote.groups)),
        via=vote.via,
        decision=vote.decision,
        option=vote.option and column_text(vote.option),
        fields_json=canonical.dumps(vote.fields),
        comment=column_text(vote.comment),
        digest=vote.digest,
        voided=False,
        **_person("actor", event.actor),
    )
    _recount(vote.approval_id)


def _lapsed(lapse: VoteLapsed) -> None:
    for vote in Vote.objects.filter(approval_id=lapse.approval_id, actor_id=lapse.voter.id, voided=False):
        vote.standing_json = _as_json(quorums.narrowed(json.loads(vote.standing_json), lapse.kept))
        vote.voided, vote.lapse = not lapse.kept, column_text(lapse.reason)
        vote.save()
    _recount(lapse.approval_id)


def _recount(approval_id: UUID) -> None:
    """Bring a request's count, and the groups that it still wants, in line with its votes."""
    request = Approval.objects.filter(id=approval_id).only("quorums_json", "required").first()
    if request is None:
        return
    needed = request.quorums
    # Not filtered in SQL, where SQLite would choose the index on `decision` and read every vote ever cast.
    people = leading(
        needed, request.required, Vote.objects.filter(approval_id=approval_id).order_by("event_id")
    )
    count = quorums.progress(needed, request.required, people)
    Approval.objects.filter(id=approval_id).update(approved_votes=count)
    NamedGroup.objects.filter(approval_id=approval_id).update(is_wanted=False)
    wanted = quorums.wanted(needed, request.required, people)
    for name in sorted(quorums.deciders(needed)):
        NamedGroup(
            key=f"{approval_id} {name}", approval_id=approval_id, name=name, is_wanted=name in wanted
        ).save()


def _as_json(standing: quorums.Standing) -> str:
    return json.dumps([sorted(groups) for groups in standing])


def _resolved(event: Event, resolution: ApprovalResolved) -> None:
    approval = Approval.objects.filter(id=resolution.approval_id)
    approval.update(
        status=resolution.status, resolved_at=event.at, resolved_event_id=event.id, escalates_at=None
    )
    if resolution.status == "approved":
        will_run = Kind.UNKNOWN_OUTCOME if resolution.option == "rerun" else Kind.TOOL
        approval.filter(kind=will_run).update(outcome=ActionOutcome.WAITING)


def _cancelled(event: Event) -> None:
    # A running call is unknown until its late result arrives, which it never does if its worker is dead.
    for before, after, detail in (
        (ActionOutcome.WAITING, ActionOutcome.NOT_RUN, "The session was cancelled first."),
        (ActionOutcome.RUNNING, ActionOutcome.UNKNOWN, "The session was cancelled while it ran."),
    ):
        Approval.objects.filter(stream_id=event.session_id, outcome=before).update(
            outcome=after, outcome_detail=detail, outcome_event_id=event.id
        )


def _call_ended(
    event: Event,
    call_id: str,
    outcome: ActionOutcome,
    detail: str,
    *,
    late: bool = False,
    has_run: bool = False,
) -> None:
    # Plain SQL, as this runs for every call and most have no request. Only a real result clears up an
    # unknown outcome: a person saying "done" does not.
    before = ActionOutcome.UNKNOWN if late else ActionOutcome.WAITING
    # A call that ran while its approval still waited did not run under that approval.
    unused = (ActionOutcome.STALE.value, RAN_WITHOUT) if has_run else (outcome.value, _short(detail))
    sql.write(
        "UPDATE approvals SET outcome = CASE outcome WHEN 'waiting' THEN %s ELSE %s END,"
        " outcome_detail = CASE outcome WHEN 'waiting' THEN %s ELSE %s END, outcome_event_id = %s"
        " WHERE stream_id = %s AND call_id = %s AND outcome IN ('running', %s)",
        [
            *(unused[0], outcome.value, unused[1], _short(detail), event.id),
            *(event.session_id, column_text(call_id), before.value),
        ],
    )


def _person(prefix: str, actor: Actor) -> dict[str, str]:
    return {f"{prefix}_{field}": column_text(getattr(actor, field)) for field in ("kind", "id", "name")}


def _short(text: str) -> str:
    return column_text(clipped(text, SUMMARY_LENGTH))
