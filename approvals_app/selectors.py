"""Requests and grants as they are shown."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from uuid import UUID

from django.db.models import Count, Prefetch

from approvals_app.bodies import GrantRequest
from approvals_app.errors import UnknownApproval, UnknownGrant
from approvals_app.models import Approval, Delivery, Grant, GrantUse, Kind, Status, Vote
from approvals_app.replies import (
    ApprovalReply,
    DeliveryReply,
    GrantPreview,
    GrantReply,
    OutcomeReply,
    UseReply,
    VoteReply,
)
from approvals_app.requests import rules
from approvals_app.requests.stream import History
from events_app import store
from events_app.common.actors import Actor
from events_app.common.web.links import public_url
from events_app.payloads import Payload
from events_app.payloads.approvals import ApprovalEdited, ApprovalRequested, ApprovalResolved
from events_app.payloads.calls import Intent
from events_app.payloads.grants import GrantCreated

MAX_PENDING = 500
USES_SHOWN = 100


def link(approval_id: UUID) -> str:
    return public_url(f"/ui/inbox/{approval_id}")


def describe(approval_id: UUID) -> ApprovalReply:
    for reply in describe_all(list(Approval.objects.filter(id=approval_id))):
        return reply
    raise UnknownApproval(approval_id)


def pending(limit: int = MAX_PENDING) -> list[ApprovalReply]:
    """Oldest first."""
    return describe_all(
        list(Approval.objects.filter(status=Status.PENDING).order_by("requested_event_id")[:limit])
    )


def describe_all(rows: Sequence[Approval]) -> list[ApprovalReply]:
    ids = [row.id for row in rows]
    payloads = _payloads(
        event_id
        for row in rows
        for event_id in (row.requested_event_id, row.terms_event_id, row.resolved_event_id)
    )
    votes, deliveries = defaultdict(list), defaultdict(list)
    for vote in Vote.objects.filter(approval_id__in=ids).order_by("event_id"):
        votes[vote.approval_id].append(vote)
    for delivery in Delivery.objects.filter(approval_id__in=ids).order_by("id"):
        deliveries[delivery.approval_id].append(delivery)
    return [_approval(row, payloads, votes[row.id], deliveries[row.id]) for row in rows]


def describe_delivery(row: Delivery) -> DeliveryReply:
    return DeliveryReply.model_validate(row, from_attributes=True)


def describe_use(row: GrantUse) -> UseReply:
    return UseReply.model_validate(row, from_attributes=True)


def preview_grant(approval_id: UUID, wanted: GrantRequest) -> GrantPreview:
    """Made by the code that makes the grant, so that what is shown is what would be saved."""
    history = History.of(approval_id)
    now = datetime.now(UTC)
    return _preview(
        rules.grant_on(history.request, wanted, grant_id=approval_id, session_id=history.stream_id, now=now)
    )


def describe_grant(grant_id: UUID) -> GrantReply:
    for reply in describe_grants(list(Grant.objects.filter(id=grant_id))):
        return reply
    raise UnknownGrant(grant_id)


def describe_grants(rows: Sequence[Grant]) -> list[GrantReply]:
    payloads = _payloads(row.created_event_id for row in rows)
    latest = Prefetch("uses", GrantUse.objects.order_by("-event_id")[:USES_SHOWN], to_attr="latest_uses")
    counted = Grant.objects.filter(id__in=[row.id for row in rows]).annotate(use_count=Count("uses"))
    usage = {grant.id: grant for grant in counted.prefetch_related(latest)}
    replies = []
    for row in rows:
        grant = payloads[row.created_event_id]
        assert isinstance(grant, GrantCreated)
        replies.append(
            GrantReply(
                **dict(_preview(grant)),
                id=row.id,
                approval_id=row.approval_id,
                status=row.status,
                granted_by=_actor(row.granter_kind, row.granter_id, row.granter_name),
                created_at=row.created_at,
                revoked_at=row.revoked_at,
                revoked_by=row.revoker_name,
                use_count=usage[row.id].use_count,
                uses=[describe_use(use) for use in usage[row.id].latest_uses],
            )
        )
    return replies


def _payloads(event_ids: Iterable[int | None]) -> dict[int, Payload]:
    return {event.id: event.payload for event in store.read_ids(set(filter(None, event_ids)))}


def _approval(
    row: Approval, payloads: dict[int, Payload], votes: list[Vote], deliveries: list[Delivery]
) -> ApprovalReply:
    asked, latest = payloads[row.requested_event_id], payloads[row.terms_event_id]
    assert isinstance(asked, ApprovalRequested)
    assert isinstance(latest, ApprovalRequested | ApprovalEdited)
    resolved = payloads.get(row.resolved_event_id or 0)
    resolution = resolved if isinstance(resolved, ApprovalResolved) else None
    terms, call, verdict = latest.terms, latest.terms.call, latest.terms.verdict
    is_open_call = row.status == Status.PENDING and row.kind == Kind.TOOL
    return ApprovalReply(
        id=row.id,
        session_id=row.session_id,
        kind=asked.kind,
        status=row.status,
        url=link(row.id),
        workflow_id=asked.origin.workflow_id,
        stage=asked.origin.stage,
        starter=asked.origin.starter,
        ancestry=asked.origin.ancestry,
        message=terms.message,
        agent_reason=asked.agent_reason,
        options=terms.options,
        tool=call.tool if call else None,
        arguments=call.arguments if call else None,
        original_arguments=asked.terms.call.arguments if row.edits and asked.terms.call else None,
        preview=call.preview if call else "",
        preview_format=call.preview_format if call else "text",
        workspace=call.workspace if call else "",
        intent=call.intent if call else Intent(),
        tier=call.tier if call else None,
        risk=terms.risk,
        rule=verdict.rule if verdict else None,
        reason=verdict.reason if verdict else "",
        digest=terms.digest,
        required=terms.required,
        self_approval=terms.self_approval,
        approved_votes=row.approved_votes,
        votes=[_vote(vote) for vote in votes if not vote.voided],
        voided_votes=[_vote(vote) for vote in votes if vote.voided],
        editable=is_open_call,
        grantable=is_open_call and terms.required == 1,
        requested_at=row.requested_at,
        expires_at=terms.expires_at,
        resolved_at=row.resolved_at,
        decided_by=resolution.decided_by if resolution else (),
        option=resolution.option if resolution else None,
        comment=resolution.comment if resolution else "",
        outcome=_outcome(row),
        replaces=row.replaces_id,
        replaced_by=row.replaced_by_id,
        notifications=[describe_delivery(delivery) for delivery in deliveries],
    )


def _outcome(row: Approval) -> OutcomeReply | None:
    if row.outcome is None:
        return None
    return OutcomeReply(status=row.outcome, detail=row.outcome_detail, event_id=row.outcome_event_id)


def _vote(row: Vote) -> VoteReply:
    return VoteReply(
        actor=_actor(row.actor_kind, row.actor_id, row.actor_name),
        decision=row.decision,
        option=row.option,
        comment=row.comment,
        digest=row.digest,
        roles=row.roles.split(",") if row.roles else [],
        via=row.via,
        at=row.at,
    )


def _preview(grant: GrantCreated) -> GrantPreview:
    in_session = grant.scope == "session"
    anywhere = f"any session of workflow {grant.workflow_id}, whatever its workspace"
    where = f"session {grant.session_id}" if in_session else anywhere
    return GrantPreview(
        scope=grant.scope,
        session_id=grant.session_id if in_session else None,
        workflow_id=grant.workflow_id,
        tool=grant.tool,
        arguments=grant.arguments,
        summary=grant.summary,
        expires_at=grant.expires_at,
        rule=f"Run {grant.tool} with exactly these arguments without asking, in {where}, "
        f"until {grant.expires_at.astimezone(UTC):%Y-%m-%d %H:%M} UTC.",
    )


def _actor(kind: str, actor_id: str, name: str) -> Actor:
    return Actor.model_validate({"kind": kind, "id": actor_id, "name": name})
