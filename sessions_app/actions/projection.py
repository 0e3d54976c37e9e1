"""Keeps the table of actions, in plain SQL because it runs for every call."""

from collections.abc import Sequence

from events_app.common.masking import column_text
from events_app.envelope import Event
from events_app.payloads.calls import Assessment
from events_app.payloads.governed import CallDeviated
from events_app.payloads.sessions import SessionCancelled, SessionFailed
from events_app.payloads.tools import ToolAssessed, ToolCompleted, ToolFailed, ToolInterrupted, ToolStarted
from events_app.projections import Remade, projection
from events_app.store import sql
from sessions_app.actions.lookup import latest_about
from sessions_app.actions.models import Action, Outcome

_START = """
    INSERT INTO actions (
        event_id, session_id, workflow_id, starter_name,
        call_id, tool, tier, risk_level, allowed_by, authority, outcome
    ) VALUES (
        %s, %s,
        COALESCE((SELECT workflow_id FROM sessions WHERE id = %s), ''),
        COALESCE((SELECT starter_name FROM sessions WHERE id = %s), ''),
        %s, %s, %s, %s, %s, %s, 'running'
    )
"""


@projection(
    Action,
    on=[
        ToolAssessed,
        ToolStarted,
        ToolCompleted,
        ToolFailed,
        ToolInterrupted,
        CallDeviated,
        SessionCancelled,
        SessionFailed,
    ],
    forgets=Remade({Action: "session_id"}),
)
def project_actions(events: Sequence[Event]) -> None:
    assessments: dict[str, Assessment] = {}
    for event in events:
        match payload := event.payload:
            case ToolAssessed():
                assessments[payload.call_id] = payload.assessment
            case ToolStarted():
                _started(event, payload, assessments.get(payload.call_id) or _assessment(event, payload))
            case ToolCompleted(receipt=receipt):
                outcome = Outcome.FAILED if receipt and receipt.exit_status else Outcome.SUCCEEDED
                _ended(event, payload.call_id, outcome, late=payload.late)
            case ToolFailed():
                _ended(event, payload.call_id, Outcome.FAILED, late=payload.late)
            case ToolInterrupted():
                _ended(event, payload.call_id, Outcome.UNKNOWN, late=False)
            case CallDeviated():
                ran = Action.objects.filter(session_id=event.session_id, call_id=payload.call_id)
                ran.update(deviation_event_id=event.id)
            case SessionCancelled() | SessionFailed():
                # If its worker has died too, no event will ever end the call. If not, its result comes late.
                sql.execute(
                    "UPDATE actions SET outcome = 'unknown', outcome_event_id = %s "
                    "WHERE session_id = %s AND outcome = 'running'",
                    [event.id, event.session_id],
                )


def _started(event: Event, call: ToolStarted, assessment: Assessment | None) -> None:
    rule = assessment and assessment.verdict.rule
    authority = {"rule": rule, "grant": call.grant_id, "approval": call.approval_id}.get(call.allowed_by)
    risk = assessment.risk.level if assessment else ""
    texts = call.call_id, call.tool, call.tier.value, risk, call.allowed_by, str(authority or "")
    sql.write(_START, [event.id, *[event.session_id] * 3, *map(column_text, texts)])


def _ended(event: Event, call_id: str, outcome: Outcome, *, late: bool) -> None:
    # A late result is that of the oldest open attempt: a later one may be running by now.
    which = "IN ('running', 'unknown') ORDER BY event_id" if late else "= 'running' ORDER BY event_id DESC"
    sql.write(
        "UPDATE actions SET outcome = %s, outcome_event_id = %s WHERE event_id = "
        f"(SELECT event_id FROM actions WHERE session_id = %s AND call_id = %s AND outcome {which} LIMIT 1)",
        [outcome.value, event.id, event.session_id, column_text(call_id)],
    )


def _assessment(event: Event, call: ToolStarted) -> Assessment | None:
    found = latest_about(event, call.call_id, [ToolAssessed])
    return found.payload.assessment if found and isinstance(found.payload, ToolAssessed) else None
