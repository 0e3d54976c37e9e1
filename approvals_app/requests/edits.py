"""An approver's own arguments for a call: validated by the tool, then rated and judged like any other."""

from collections.abc import Callable
from datetime import UTC, datetime
from uuid import UUID

from approvals_app import gate, ruling
from approvals_app.errors import EditDenied, InvalidDecision, NotAnApprover
from approvals_app.requests.stream import History
from events_app.common.actors import Principal
from events_app.common.masking import clean
from events_app.common.values import JsonObject
from events_app.payloads.approvals import Terms
from events_app.payloads.calls import ProposedCall

Inspector = Callable[[UUID, str, JsonObject], ProposedCall]
# It takes the call's id, and the new arguments.
GovernedInspector = Callable[[str, JsonObject], ProposedCall]

# An edit's preview shows what is in these places, so they would open a team's workspace to a named approver.
_PLACES = ("path", "source", "branch")

_inspector: Inspector | None = None
_governed_inspector: GovernedInspector | None = None


def use_inspector(inspector: Inspector) -> None:
    """Name what validates and describes a call in a session. It raises `CorrexError` for an invalid one."""
    global _inspector
    _inspector = inspector


def use_governed_inspector(inspector: GovernedInspector) -> None:
    global _governed_inspector
    _governed_inspector = inspector


def edited_terms(history: History, editor: Principal, arguments: JsonObject) -> Terms:
    request = history.request
    if _inspector is None or request.terms.call is None or request.asked.kind != "tool":
        raise InvalidDecision("Only a tool call in a session can be edited.")
    if clean(arguments) != arguments:
        # The log would hold it masked, and what runs is what the log holds.
        raise InvalidDecision("The new arguments contain a configured secret.")
    shown = request.terms.call.arguments
    if not editor.is_in(request.teams) and any(arguments.get(name) != shown.get(name) for name in _PLACES):
        teams = " and ".join(request.teams)
        raise NotAnApprover(f"Only members of {teams} can point this call at another file or branch.")
    if request.terms.call.governed and _governed_inspector and request.asked.call_id:
        call = _governed_inspector(request.asked.call_id, arguments)
    else:
        call = _inspector(history.stream_id, request.terms.call.tool, arguments)
    workflow_id = request.asked.origin.workflow_id
    assessment = gate.assess(call, workflow_id=workflow_id, session_id=history.stream_id, with_grants=False)
    if assessment.verdict.action == "deny":
        raise EditDenied(f"The policy denies the edited call. {assessment.verdict.reason}")
    # An edit can bring the deadline closer, but never put it off.
    return ruling.terms_for_call(call, assessment, datetime.now(UTC), by=request.terms.expires_at)
