"""A request as the log tells it: what was shown, each edit, each vote, and how it ended."""

from collections.abc import Iterator, Mapping

from django.db.models import Q
from django.utils.safestring import SafeString

from approvals_app.models import ActionOutcome, Approval, Kind
from approvals_app.requests import quorums
from events_app import store
from events_app.admin.display import (
    Section,
    badge,
    block,
    data,
    facts,
    joined,
    link,
    list_link,
    note,
    status,
    table,
)
from events_app.admin.summaries import DOT, Glance, call_in_words, field
from events_app.common.actors import SYSTEM
from events_app.envelope import Event
from events_app.models import StoredEvent
from events_app.payloads.approvals import (
    ApprovalEdited,
    ApprovalEscalated,
    ApprovalRequested,
    ApprovalResolved,
    ApprovalVoted,
    DecisionRefused,
    Terms,
    VoteLapsed,
)
from events_app.payloads.calls import Risk, Verdict
from events_app.payloads.outlines import ERASED

MOST_EVENTS = 200
# What a list shows of a request's event.
TOLD_IN = ("terms.message", "terms.call.arguments")
# Erased events cannot be sieved by their text, so this many are read after a request.
ERASED_REACH = 2000


def request_sections(approval: Approval) -> Iterator[Section]:
    events = _events(approval)
    for event in events:
        match payload := event.payload:
            case ApprovalRequested():
                claim = {"The agent's reason (its own claim)": payload.agent_reason or None}
                yield Section("What was shown", _terms(event, payload.terms, claim))
            case ApprovalEdited():
                yield Section("Edited, and then shown as", _terms(event, payload.terms, {"By": event.actor}))
            case ApprovalEscalated():
                escalated = {"To": ", ".join(payload.to), "At (UTC)": link("event", event.id, event.at)}
                yield Section("Escalated", facts(escalated))
    yield Section("Votes", _votes(events))
    if refusals := _refusals(approval):
        yield Section("Refused decisions", table(["At (UTC)", "Who", "Why"], refusals))
    for event in events:
        if isinstance(outcome := event.payload, ApprovalResolved):
            settled = {
                "Outcome": badge(outcome.status),
                "At (UTC)": link("event", event.id, event.at),
                **_settled_by(event, outcome),
                "Option": outcome.option,
                "Fields": data(outcome.fields) if outcome.fields else None,
                "Comment": data(outcome.comment) if outcome.comment else None,
            }
            yield Section("Decision", facts(settled))
    if len(events) == MOST_EVENTS:
        yield Section("More", note(list_link("event", "This request has more events.", q=approval.stream_id)))


def standing(approval: Approval) -> SafeString:
    """A request's status as a badge, which also says if its approval was never used."""
    is_unused = approval.outcome in (ActionOutcome.STALE, ActionOutcome.NOT_RUN)
    return status("approved,_not_used" if is_unused else approval.status, approval.erased_at)


def about(approval: Approval, terms: Glance | None) -> str:
    """What was asked, in a line. A call's own summary may say no more than "Run a command"."""
    arguments = call_in_words(terms, "terms.call.arguments") if approval.tool else ""
    if approval.kind == Kind.TOOL and arguments:
        return f"{approval.tool}: {arguments}"
    message = (terms and field(terms.data, "terms.message")) or approval.summary
    name = approval.tool if approval.tool and approval.kind in (Kind.TOOL, Kind.OUTSIDE) else approval.kind
    return f"{name}: {DOT.join(dict.fromkeys(filter(None, [message, arguments])))}"


def _settled_by(event: Event, outcome: ApprovalResolved) -> dict[str, object]:
    if outcome.decided_by:
        return {"Decided by": joined(outcome.decided_by, ", ")}
    if outcome.status != "withdrawn":
        return {
            "Decided by": "No person: its time ran out"
            if outcome.status == "expired"
            else "No person: a rule of the policy"
        }
    is_by_correx = event.actor.kind == SYSTEM.kind
    return {"Withdrawn by": "Correx, as its session no longer needed it" if is_by_correx else event.actor}


def judgement(risk: Risk, verdict: Verdict | None) -> dict[str, object]:
    rated: dict[str, object] = {"Risk": joined([badge(risk.level), "; ".join(risk.reasons)])}
    if verdict is None:
        return rated
    policy = verdict.policy_hash
    return rated | {
        "Verdict": joined([badge(verdict.action), verdict.reason]),
        "Rule": verdict.rule,
        "Policy version": list_link("policy", policy[:12], q=policy) if policy else None,
    }


def erased_events(approval: Approval) -> list[Event]:
    after = approval.sequence - 1
    nearby = store.load(approval.stream_id, after=after, until=after + ERASED_REACH, or_erased=True)
    return [event for event in nearby if getattr(event.payload, "approval_id", None) == approval.id]


def _events(approval: Approval) -> list[Event]:
    if approval.erased_at:
        return erased_events(approval)[:MOST_EVENTS]
    stream = StoredEvent.objects.filter(session_id=approval.stream_id, sequence__gte=approval.sequence)
    if settled := StoredEvent.objects.filter(id=approval.resolved_event_id or 0).only("sequence").first():
        stream = stream.filter(sequence__lte=settled.sequence)
    found = stream.filter(_names(approval), type__startswith="approval.").order_by("sequence")
    events = map(store.load_event, found.values_list("id", flat=True)[:MOST_EVENTS])
    return [event for event in events if getattr(event.payload, "approval_id", None) == approval.id]


def _names(approval: Approval) -> Q:
    return Q(payload__contains=f'"approval_id":"{approval.id}"')


def _terms(event: Event, terms: Terms, more: Mapping[str, object]) -> SafeString:
    shown: dict[str, object] = {"At (UTC)": link("event", event.id, event.at), **more}
    shown["Message"] = data(terms.message)
    if terms.options:
        shown["Options"] = data({option.id: option.label for option in terms.options})
    if terms.form:
        shown["Form"] = data({field.name: field.json_schema for field in terms.form})
    if call := terms.call:
        shown |= {
            "Tool": f"{call.tool} ({call.tier})",
            "Arguments": ERASED if event.is_erased else data(call.arguments),
            "Preview": block(call.preview, is_diff=call.preview_format == "diff") if call.preview else None,
            "Workspace": call.workspace or None,
            "Bound to": data(call.bound) if call.bound else None,
            "In the sandbox": call.sandboxed,
        }
    starter = "may" if terms.self_approval else "may not"
    return facts(
        shown
        | judgement(terms.risk, terms.verdict)
        | {
            "Approvals needed": f"{terms.required}; whoever started it {starter} be one",
            "Approvers": quorums.in_words(terms.quorums) or None,
            "Deadline (UTC)": terms.expires_at,
            "Digest": terms.digest,
        }
    )


def _votes(events: list[Event]) -> SafeString:
    rows = []
    for place, event in enumerate(events):
        if isinstance(vote := event.payload, ApprovalVoted):
            decision = joined([badge(vote.decision), vote.option] if vote.option else [badge(vote.decision)])
            if vote.fields:
                decision = joined([decision, data(vote.fields)])
            rows.append(
                (
                    *(
                        link("event", event.id, event.at),
                        event.actor,
                        ", ".join(vote.roles),
                        ", ".join(vote.groups),
                        vote.via,
                        decision,
                    ),
                    *(vote.comment, vote.digest[:12], _standing(event, events[place + 1 :])),
                )
            )
    headings = [
        "At (UTC)",
        "Who",
        "Roles then",
        "Groups then",
        "Through",
        "Decision",
        "Comment",
        "On digest",
        "Counted",
    ]
    return table(headings, rows)


def _standing(vote: Event, later: list[Event]) -> str:
    for event in later:
        if isinstance(event.payload, ApprovalEdited):
            return "no: voided by an edit"
        if isinstance(event.payload, ApprovalVoted) and event.actor.is_same_person(vote.actor):
            return "no: they voted again"
        if isinstance(lapse := event.payload, VoteLapsed) and lapse.voter == vote.actor and not lapse.kept:
            return f"no: {lapse.reason}"
    return "yes"


def _refusals(approval: Approval) -> list[tuple[object, ...]]:
    # A refusal can come long after the outcome, so these are found by type and not by place.
    later = StoredEvent.objects.filter(type=DecisionRefused.type_name, id__gt=approval.requested_event_id)
    found = later.filter(payload__contains=str(approval.id)).order_by("id").values_list("id", flat=True)
    events = erased_events(approval) if approval.erased_at else map(store.load_event, found[:MOST_EVENTS])
    return [
        (link("event", event.id, event.at), event.actor, refusal.code if event.is_erased else refusal.message)
        for event in events
        if isinstance(refusal := event.payload, DecisionRefused) and refusal.approval_id == approval.id
    ]
