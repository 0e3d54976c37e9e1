"""One executed action from its proposal to its receipt, told from checked events."""

from collections.abc import Iterator

from django.utils.safestring import SafeString

from approvals_app.admin.request_detail import judgement, request_sections, standing
from approvals_app.models import Approval, Grant
from events_app import store
from events_app.admin.display import Section, badge, data, facts, joined, link, note, table
from events_app.admin.events import timeline
from events_app.common.errors import Conflict
from events_app.envelope import Event
from events_app.payloads.governed import CallReceived
from events_app.payloads.inference import InferenceCompleted
from events_app.payloads.outlines import ERASED
from events_app.payloads.sessions import SessionStarted
from events_app.payloads.stages import StageRetryScheduled, StageStarted
from events_app.payloads.tools import (
    Receipt,
    ToolAssessed,
    ToolCompleted,
    ToolFailed,
    ToolInterrupted,
    ToolStarted,
)
from sessions_app.actions import lookup
from sessions_app.actions.models import Action
from sessions_app.admin.sessions import version_link

MOST_LISTED = 50
PROPOSERS = (CallReceived, InferenceCompleted, StageStarted, StageRetryScheduled)


def action_sections(action: Action) -> Iterator[Section]:
    started = store.load_event(action.event_id)
    call, session = started.payload, store.load(started.session_id, until=1, or_erased=True)[0].payload
    if not isinstance(call, ToolStarted) or not isinstance(session, SessionStarted):
        raise Conflict("This row disagrees with the log. `correx verify` says how.")
    ancestors = [link("session", each.session_id, each.workflow_id) for each in session.ancestry]
    assessed = lookup.latest_about(started, call.call_id, [ToolAssessed])
    rating = assessed.payload.assessment if assessed and isinstance(assessed.payload, ToolAssessed) else None
    overview = {
        "Tool": f"{call.tool} ({call.tier})",
        "Outcome": badge(action.outcome),
        "Allowed by": _authority(call),
        "Started by": session.starter,
        "Session": link("session", started.session_id),
        "Under": joined(ancestors, " \N{RIGHTWARDS ARROW} ") if ancestors else None,
        "Workflow": version_link(session.workflow_id, session.workflow_hash),
    }
    yield Section("Overview", facts(overview | (judgement(rating.risk, rating.verdict) if rating else {})))

    if proposed := lookup.latest_about(started, call.call_id, PROPOSERS):
        yield Section("Proposal", proposal(proposed, call.call_id))
    requests = Approval.objects.filter(stream_id=started.session_id, call_id=action.call_id)
    asked = sorted(requests[:MOST_LISTED], key=lambda request: request.requested_event_id)
    for request in (request for request in asked if request.requested_event_id < started.id):
        yield from _request(request, is_used=request.id == call.approval_id)
    yield Section("What ran", _execution(started, call))
    if action.deviation_event_id:
        ran = store.load_event(action.deviation_event_id)
        said = {"At (UTC)": link("event", ran.id, ran.at), "Arguments": data(ran.data["arguments"])}
        yield Section("The agent reported other arguments than were allowed", facts(said))
    if action.outcome_event_id:
        yield Section("Receipt", _ending(store.load_event(action.outcome_event_id)))
    for request in (request for request in asked if request.requested_event_id > started.id):
        yield from _request(request, is_used=False)
    related = lookup.mentioning(started, call.call_id).order_by("sequence")
    yield Section("Events that name this call", timeline(list(related[:MOST_LISTED])))


def _authority(call: ToolStarted) -> SafeString | str:
    if call.allowed_by == "approval":
        request = Approval.objects.filter(id=call.approval_id).first() if call.approval_id else None
        decided = (
            store.load_event(request.resolved_event_id) if request and request.resolved_event_id else None
        )
        people = getattr(decided and decided.payload, "decided_by", ())
        return joined([joined(people, ", "), "on", link("approval", call.approval_id, "this request")])
    if call.allowed_by == "grant":
        grant = Grant.objects.filter(id=call.grant_id).first() if call.grant_id else None
        granter = store.load_event(grant.created_event_id).actor if grant else None
        return joined([link("grant", call.grant_id, f"Grant {call.grant_id}"), "from", granter])
    return (
        "A rule of the policy, with no person" if call.allowed_by == "rule" else "The default, with no person"
    )


def proposal(event: Event, call_id: str) -> SafeString:
    payload = event.payload
    if isinstance(payload, CallReceived):
        claims = {"Agent": payload.agent, "Its tool": payload.tool, "Its reason": payload.reason or None}
        where = {"Root": payload.root or None, "Folder": payload.cwd or None}
        return facts(
            {
                "At (UTC)": link("event", event.id, event.at),
                **claims,
                **where,
                "Arguments": ERASED if event.is_erased else data(payload.arguments),
            }
        )
    arguments = lookup.holder_of(event, call_id)["arguments"]
    if isinstance(payload, InferenceCompleted):
        source = {
            "Model": f"{payload.model}, through provider {payload.provider}",
            "What it wrote": data(payload.text) if payload.text else None,
        }
    else:
        source = {"Stage": event.data["stage"], "Model": "None: the workflow made this call."}
    return facts(
        {
            "At (UTC)": link("event", event.id, event.at),
            **source,
            "Arguments": ERASED if event.is_erased else data(arguments),
        }
    )


def _request(request: Approval, *, is_used: bool) -> Iterator[Section]:
    if request.kind == "tool" and not is_used:
        # Its votes, told in full here, would read as if they had allowed this.
        said = [link("approval", request.id), standing(request), request.outcome_detail]
        yield Section("Another request about this call, which did not allow it", note(*filter(None, said)))
        return
    title = "Request" if request.kind == "tool" else "Request about an unknown outcome"
    yield Section(title, note(link("approval", request.id), badge(request.status)))
    yield from request_sections(request)


def _execution(event: Event, call: ToolStarted) -> SafeString:
    touches = {name: ", ".join(targets) for name, targets in call.intent.model_dump().items() if targets}
    return facts(
        {
            "At (UTC)": link("event", event.id, event.at),
            "Attempt": call.attempt,
            "Arguments": ERASED if event.is_erased else data(call.arguments),
            "Meant to touch": data(touches) if touches else None,
            "Capabilities": ", ".join(call.capabilities).replace("_", " ") or None,
            "In the sandbox": call.sandboxed,
        }
    )


def _ending(event: Event) -> SafeString:
    ending: dict[str, object] = {"At (UTC)": link("event", event.id, event.at)}
    match payload := event.payload:
        case ToolCompleted():
            ending |= _receipt(payload.receipt, payload.late) | {
                "Result": ERASED if event.is_erased else data(payload.result)
            }
        case ToolFailed():
            failure = {"Failure": payload.reason, "Message": data(payload.message)}
            ending |= failure | _receipt(payload.receipt, payload.late)
        case ToolInterrupted(unreported=True):
            ending["Result"] = "None: the agent never reported one. It may have had its effect."
        case ToolInterrupted():
            ending["Result"] = "None: the worker stopped while it ran. It may have had its effect."
        case _:
            ending["Result"] = "None: the session ended while it ran. It may have had its effect."
    return facts(ending)


def _receipt(receipt: Receipt | None, late: bool) -> dict[str, object]:
    if receipt is None:
        return {}
    changed = [(each.path, each.before or "absent", each.after or "absent") for each in receipt.changed]
    return {
        "Late": "It came after the session had stopped waiting for it." if late else None,
        "Took": f"{receipt.duration_ms:,} ms",
        "Exit status": receipt.exit_status,
        "Files changed": table(["Path", "SHA-256 before", "SHA-256 after"], changed) if changed else None,
        "Hosts reached": receipt.hosts and (", ".join(receipt.hosts.reached) or "None"),
        "Hosts refused": (receipt.hosts and ", ".join(receipt.hosts.refused)) or None,
        "Output": link("artifact", receipt.output) if receipt.output else None,
    }
