"""The requests, grants and notifications that a principal may see, and how they are shown."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import UTC, datetime
from functools import cache
from types import SimpleNamespace
from uuid import UUID

from django.db.models import Case, Count, Exists, OuterRef, Prefetch, Q, QuerySet, When

from approvals_app.bodies import GrantRequest
from approvals_app.grants import place_of
from approvals_app.models import Approval, Delivery, Grant, GrantUse, Kind, NamedGroup, Status, Vote
from approvals_app.projection import leading
from approvals_app.replies import (
    ApprovalReply,
    DeliveryReply,
    EditReply,
    GrantPreview,
    GrantReply,
    QuorumReply,
    UseReply,
    VoteReply,
)
from approvals_app.requests import quorums, rules
from approvals_app.requests.stream import History
from events_app import audiences, store
from events_app import selectors as log
from events_app.common.actors import Actor, Principal, Role
from events_app.common.values import JsonObject
from events_app.common.web.links import public_url
from events_app.models import StoredEvent
from events_app.payloads import Payload
from events_app.payloads.approvals import ApprovalEdited, ApprovalRequested, Terms
from events_app.payloads.calls import Intent
from events_app.payloads.grants import GrantCreated
from events_app.payloads.sessions import SessionStarted
from events_app.selectors import one
from events_app.store.reading import PAGE
from workflows_app import versions
from workflows_app.hosted.definition import Stage

USES_SHOWN = 100

# What a request shows where it has no call, no verdict of the policy's or no outcome yet.
_NO_CALL = SimpleNamespace(
    tool=None, arguments=None, preview="", preview_format="text", workspace="", intent=Intent(), tier=None
)
_NO_VERDICT = SimpleNamespace(rule=None, reason="")
_UNRESOLVED = SimpleNamespace(decided_by=(), option=None, fields={}, comment="")


def link(approval_id: UUID) -> str:
    return public_url(f"/ui/inbox/{approval_id}")


def requests(principal: Principal) -> QuerySet[Approval]:
    if audiences.sees_everything(principal):
        return Approval.objects.all()
    ways = [audiences.visible(principal), _own(principal)]
    if principal.groups and principal.has(Role.APPROVER):
        ways.append(Q(named__name__in=principal.groups))
    indexed = (Approval.objects.filter(way).values_list("requested_event_id") for way in ways)
    return log.listed(_visible(principal), "requested_event_id", *indexed)


def _visible(principal: Principal) -> QuerySet[Approval]:
    """The same as `requests`, for a query that an id or a status has already made small."""
    if audiences.sees_everything(principal):
        return Approval.objects.all()
    seen = audiences.visible(principal) | _own(principal) | naming(principal)
    # Through an expression, or SQLite would take the index on the audience and sort all that it finds there.
    return Approval.objects.filter(Case(When(seen, then=True), default=False))


def _own(principal: Principal) -> Q:
    """The requests of one's own governed sessions, which an approver sees anyway."""
    if principal.has(Role.APPROVER):
        return Q(id__in=[])
    return Q(audience=audiences.APPROVERS, starter_id=principal.actor.id)


def naming(principal: Principal, *, is_wanted: bool = False) -> Q:
    """The requests that name one of an approver's groups, or only those that still want its approval."""
    if not (principal.groups and principal.has(Role.APPROVER)):
        return Q(id__in=[])
    named = NamedGroup.objects.filter(approval_id=OuterRef("id"), name__in=principal.groups)
    return Q(Exists(named.filter(is_wanted=True) if is_wanted else named))


def pending(principal: Principal) -> QuerySet[Approval]:
    return _visible(principal).filter(status=Status.PENDING).order_by("requested_event_id")


def grants(principal: Principal, status: str | None = None) -> QuerySet[Grant]:
    active, revoked = Grant.is_active(), Q(revoked_at__isnull=False)
    wanted = {
        None: Q(),
        "active": active,
        "ended": ~active,
        "expired": ~active & ~revoked,
        "revoked": revoked,
    }
    rows = Grant.objects.filter(wanted[status])
    if audiences.sees_everything(principal):
        return rows
    # A grant repeats the request that it was given on, so it is for the same people.
    return rows.filter(Exists(_visible(principal).filter(id=OuterRef("approval_id"))))


def uses(principal: Principal) -> QuerySet[GrantUse]:
    hidden = audiences.hidden_streams(principal).filter(id=OuterRef("session_id"))
    return GrantUse.objects.exclude(Exists(hidden))


def deliveries(principal: Principal) -> QuerySet[Delivery]:
    if audiences.sees_everything(principal):
        return Delivery.objects.all()
    of_request = Exists(_visible(principal).filter(id=OuterRef("approval_id")))
    return Delivery.objects.filter(of_request | Exists(log.events(principal).filter(id=OuterRef("event_id"))))


def find(principal: Principal, approval_id: UUID) -> Approval:
    return one(_visible(principal), approval_id, "approval")


def visible_among(principal: Principal, approval_ids: Collection[UUID]) -> set[UUID]:
    return set(_visible(principal).filter(id__in=approval_ids).values_list("id", flat=True))


def find_grant(principal: Principal, grant_id: UUID) -> Grant:
    return one(grants(principal), grant_id, "grant")


def checked_terms(row: Approval) -> Terms:
    """Read the terms and their digest from the checked log, so that a decision names what was shown."""
    payload = store.load_event(row.terms_event_id).payload
    if not isinstance(payload, ApprovalRequested | ApprovalEdited) or payload.approval_id != row.id:
        raise store.TamperedLog(row.stream_id, row.sequence, f"request {row.id} is not there")
    return payload.terms


def asking_stage(row: Approval) -> Stage | None:
    """The hosted stage that raised a request. Whoever may decide it may know where a rejection leads."""
    start = store.load(row.stream_id, until=1, or_erased=True)[0].payload
    if isinstance(start, SessionStarted) and start.kind == "hosted":
        return versions.load(start.workflow_hash).stages.get(row.stage)
    return None


def describe(principal: Principal, approval_id: UUID) -> ApprovalReply:
    return describe_all([find(principal, approval_id)])[0]


def describe_all(rows: Sequence[Approval]) -> list[ApprovalReply]:
    ids = [row.id for row in rows]
    payloads = _payloads(
        event_id
        for row in rows
        for event_id in (row.requested_event_id, row.terms_event_id, row.resolved_event_id)
    )
    votes, sent = defaultdict(list), defaultdict(list)
    for vote in Vote.objects.filter(approval_id__in=ids).order_by("event_id"):
        votes[vote.approval_id].append(vote)
    for delivery in Delivery.objects.filter(approval_id__in=ids).order_by("id"):
        sent[delivery.approval_id].append(delivery)
    return [_approval(row, payloads, votes[row.id], sent[row.id]) for row in rows]


def preview_grant(principal: Principal, approval_id: UUID, wanted: GrantRequest) -> GrantPreview:
    """The preview comes from the code that makes the grant, so what is shown is what would be saved."""
    history, now = History.of(find(principal, approval_id).id), datetime.now(UTC)
    return _preview(
        rules.grant_on(history.request, wanted, grant_id=approval_id, session_id=history.stream_id, now=now)
    )


def describe_grant(principal: Principal, grant_id: UUID) -> GrantReply:
    return describe_grants(principal, [find_grant(principal, grant_id)])[0]


def describe_grants(principal: Principal, rows: Sequence[Grant]) -> list[GrantReply]:
    """Describe grants with their latest uses, newest first."""
    payloads = _payloads(row.created_event_id for row in rows)
    places = cache(place_of)
    keys = {row.call_key for row in rows}
    active = Grant.objects.filter(Grant.is_active(), call_key__in=keys)
    alike = _payloads(active.values_list("created_event_id", flat=True)[:PAGE]).values()
    latest = Prefetch("uses", uses(principal).order_by("-event_id")[:USES_SHOWN], to_attr="latest_uses")
    counted = Grant.objects.filter(id__in=[row.id for row in rows]).annotate(use_count=Count("uses"))
    return [
        GrantReply.taken_from(
            _preview(payloads[row.created_event_id]),
            row,
            granted_by=Actor.in_columns(row, "granter"),
            expires_at=row.expires_at,
            revoked_by=row.revoker_name,
            also_covered_by=_overlapping(payloads[row.created_event_id], alike, places),
            uses=[UseReply.taken_from(use) for use in row.latest_uses],
        )
        for row in sorted(counted.prefetch_related(latest), key=lambda row: -row.created_event_id)
    ]


def _overlapping(
    grant: Payload, others: Iterable[Payload], place: Callable[[UUID], str | None]
) -> list[UUID]:
    """The other grants that reach some call which this one does."""
    assert isinstance(grant, GrantCreated)
    return [
        other.grant_id
        for other in others
        if isinstance(other, GrantCreated)
        and other.grant_id != grant.grant_id
        and (other.call_key, other.workflow_id) == (grant.call_key, grant.workflow_id)
        and ("workflow" in (other.scope, grant.scope) or other.session_id == grant.session_id)
        and place(other.session_id) == place(grant.session_id)
    ]


def _payloads(event_ids: Iterable[int | None]) -> dict[int, Payload]:
    return {event.id: event.payload for event in store.read_ids(set(filter(None, event_ids)))}


def _approval(
    row: Approval, payloads: dict[int, Payload], votes: list[Vote], sent: list[Delivery]
) -> ApprovalReply:
    asked, latest = payloads[row.requested_event_id], payloads[row.terms_event_id]
    assert isinstance(asked, ApprovalRequested)
    assert isinstance(latest, ApprovalRequested | ApprovalEdited)
    terms, resolution = latest.terms, payloads.get(row.resolved_event_id or 0, _UNRESOLVED)
    is_open_call = row.status == Status.PENDING and row.kind == Kind.TOOL
    outcome = {"status": row.outcome, "detail": row.outcome_detail, "event_id": row.outcome_event_id}
    original, edits = _edits(row)
    return ApprovalReply.taken_from(
        *(terms, terms.call or _NO_CALL, terms.verdict or _NO_VERDICT, asked.origin, asked, row, resolution),
        url=link(row.id),
        original_arguments=original,
        edits=edits,
        votes=[_vote(vote) for vote in votes if not vote.voided],
        voided_votes=[_vote(vote) for vote in votes if vote.voided],
        approvers=sorted(quorums.deciders(row.quorums)) if row.names_groups else [],
        quorums=_quorums(row, votes),
        editable=is_open_call,
        grantable=is_open_call and terms.required == 1 and (not terms.verdict or terms.verdict.grantable),
        outcome=outcome if row.outcome else None,
        replaced_by=row.replaced_by_id,
        notifications=[DeliveryReply.taken_from(delivery) for delivery in sent],
    )


def _edits(row: Approval) -> tuple[JsonObject | None, list[EditReply]]:
    """The agent's own arguments and who changed them. A call that is asked about again keeps its edits."""
    if not (row.edits or row.replaces_id or row.kind == Kind.UNKNOWN_OUTCOME):
        return None, []
    same_call = Approval.objects.filter(stream_id=row.stream_id, call_id=row.call_id, edits__gt=0)
    edited = {one.id: one for one in same_call.filter(sequence__lte=row.sequence).order_by("sequence")}
    if not (first := next(iter(edited.values()), None)):
        return None, []
    later = StoredEvent.objects.filter(session_id=row.stream_id, sequence__gt=first.sequence)
    ids = later.filter(type=ApprovalEdited.type_name).values_list("id", flat=True)
    asked, *events = store.read_ids([first.requested_event_id, *ids])
    call = asked.payload.terms.call if isinstance(asked.payload, ApprovalRequested) else None
    return call.arguments if call else None, [
        EditReply(actor=event.actor, at=event.at, comment=edit.comment)
        for event in events
        if isinstance(edit := event.payload, ApprovalEdited) and edit.approval_id in edited
    ]


def _vote(row: Vote) -> VoteReply:
    roles, groups = (names.split(",") if names else [] for names in (row.roles, row.groups))
    actor, fields = Actor.in_columns(row, "actor"), json.loads(row.fields_json)
    return VoteReply.taken_from(row, actor=actor, roles=roles, groups=groups, fields=fields)


def _quorums(row: Approval, votes: list[Vote]) -> list[QuorumReply]:
    needed = row.quorums
    counts = quorums.filled(needed, leading(needed, row.required, votes))
    return [
        QuorumReply.taken_from(
            quorum,
            approved_votes=count,
            escalates_to=quorum.escalation.to if quorum.escalation else (),
            escalates_at=quorum.escalation.at if quorum.escalation else None,
            escalated=bool(quorum.escalation and quorum.escalation.has_passed),
        )
        for quorum, count in zip(needed, counts, strict=True)
    ]


def _preview(grant: Payload) -> GrantPreview:
    assert isinstance(grant, GrantCreated)
    in_session = grant.scope == "session"
    place = place_of(grant.session_id)
    there = f"in the workspace {place}" if place else "that has no named workspace"
    anywhere = f"any session of workflow {grant.workflow_id} {there}"
    where = f"session {grant.session_id}" if in_session else anywhere
    return GrantPreview.taken_from(
        grant,
        session_id=grant.session_id if in_session else None,
        workspace=place,
        rule=f"Run {grant.tool} with exactly these arguments without asking, in {where}, "
        f"until {grant.expires_at.astimezone(UTC):%Y-%m-%d %H:%M} UTC.",
    )
