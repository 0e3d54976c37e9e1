"""Pausing and unpausing."""

from approvals_app.brake.state import EVERYTHING
from approvals_app.errors import CannotApprove
from approvals_app.models import Pause
from events_app import store
from events_app.common.actors import Principal, Role
from events_app.common.config.faults import suggest
from events_app.common.errors import BadInput, Conflict, NotFound
from events_app.envelope import SYSTEM_STREAM
from events_app.payloads.brake import BrakeApplied, BrakeReleased
from events_app.store import sql
from workflows_app import registry
from workflows_app import selectors as workflows

MAX_REASON = 500


class PausedOtherwise(Conflict):
    code = "paused_otherwise"


def in_force(principal: Principal) -> list[Pause]:
    """The pauses, oldest first, but for those of workflows that are kept from the principal."""
    pauses = list(Pause.objects.order_by("event_id"))
    hidden = workflows.hidden_ids(principal) if any(each.workflow_id for each in pauses) else ()
    return [each for each in pauses if each.workflow_id not in hidden]


def pause(principal: Principal, reason: str, workflow_id: str | None = None) -> None:
    """Pause one workflow, or everything. Pausing again replaces the reason."""
    principal.require(Role.ADMIN)
    if not 0 < len(reason := reason.strip()) <= MAX_REASON:
        raise BadInput(f"reason: say why, in at most {MAX_REASON} characters.")
    if workflow_id:
        _require_known(workflow_id)
    applied = BrakeApplied(workflow_id=workflow_id or EVERYTHING, reason=reason)
    store.append(SYSTEM_STREAM, [applied], actor=principal.actor, after=None)


def unpause(principal: Principal, workflow_id: str | None = None) -> None:
    """End the pause that was made with the same `workflow_id`. With nothing paused, it does nothing."""
    principal.require(Role.ADMIN)
    if not principal.can_approve:
        raise CannotApprove
    released = BrakeReleased(workflow_id=workflow_id or EVERYTHING)
    with store.writing():
        pauses = in_force(principal)
        if any(each.workflow_id == released.workflow_id for each in pauses):
            store.append(SYSTEM_STREAM, [released], actor=principal.actor, after=None)
        elif pauses:
            others = " ".join(map(str, pauses))
            raise PausedOtherwise(f"There is no such pause. Unpause each as it was paused. {others}")


def _require_known(workflow_id: str) -> None:
    """A misspelt id would pause nothing, while its admin believed otherwise."""
    installed = [entry.id for entry in registry.entries()]
    # Sessions go on after their workflow's file is removed.
    has_run = "SELECT 1 FROM sessions WHERE workflow_id = %s LIMIT 1"
    if workflow_id not in installed and not (workflow_id.isprintable() and sql.fetch(has_run, [workflow_id])):
        hint = suggest(workflow_id, installed)
        raise NotFound(f"There is no workflow {workflow_id!r:.200}; {hint}".rstrip("; "))
