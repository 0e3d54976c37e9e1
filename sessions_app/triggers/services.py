"""Starting a session for a webhook's delivery or a person's press, and pausing a trigger."""

import hmac
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple
from uuid import UUID

from events_app import keys, store
from events_app.common.actors import Actor, Principal
from events_app.common.errors import BadInput, Conflict, CorrexError
from events_app.envelope import SYSTEM_STREAM
from events_app.payloads import Payload
from events_app.payloads.triggers import (
    SkipReason,
    TriggerFired,
    TriggerPaused,
    TriggerSkipped,
    TriggerUnpaused,
)
from sessions_app import workspaces
from sessions_app.bodies import StartRequest
from sessions_app.models import ACTIVE, Session
from sessions_app.services import SessionIdTaken, Started, start_session
from sessions_app.triggers import selectors
from sessions_app.triggers.deliveries import Delivery, TriggerUnavailable
from sessions_app.triggers.models import TriggerRun, TriggerState
from sessions_app.triggers.selectors import Installed
from workflows_app.expressions import cel, jinja

# How long an identical body with no key stays a repeat, even after its session has ended.
REPEAT_WINDOW = timedelta(hours=1)


class TriggerIsPaused(Conflict):
    code = "trigger_paused"

    def __init__(self, paused_by: str) -> None:
        super().__init__(f"{paused_by} has paused this trigger.")


class Received(NamedTuple):
    """What became of a delivery: `started`, `repeated`, `ignored` (its `when` was false) or `pong`."""

    outcome: str
    session_id: UUID | None = None


def receive(workflow_id: str, name: str, delivery: Delivery) -> Received:
    found = selectors.webhook(workflow_id, name)
    delivery.verify(found.trigger)
    if delivery.is_ping(found.trigger):
        return Received("pong")
    try:
        scope = delivery.scope()
        if found.trigger.when is not None and not cel.holds(found.trigger.when, scope):
            return Received("ignored")
        return _start_once(found, delivery, scope)
    except CorrexError as error:
        # The sender is told the cause. The log is not, since the cause may quote the body.
        reason: SkipReason = "trigger_paused" if isinstance(error, TriggerIsPaused) else "cannot_start"
        message = f"A delivery was refused with the error {error.code}."
        record(
            found.actor,
            TriggerSkipped(**found.names, reason=reason, message=message, team=found.workflow.team),
        )
        if error.code in ("faulty_file", "workspace_unavailable", "unknown_workspace"):
            raise TriggerUnavailable("The workflow cannot start now: see `correx doctor`.") from error
        raise


def run_by_hand(principal: Principal, workflow_id: str, name: str, body: Any, session_id: UUID) -> Started:
    """Start a session as the trigger would, paused or not, with the caller as its starter."""
    found = selectors.find_to_change(principal, workflow_id, name)
    # A retry's `slot` is later, so its inputs may differ from those of the request that it repeats.
    if TriggerRun.objects.filter(address=found.address, session_id=session_id).exists():
        return Started(session_id, created=False)
    scope = {"body": body, "headers": {}} if found.trigger.verify else slot_scope(datetime.now(UTC))
    fired = TriggerFired(**found.names, session_id=session_id)
    return start(principal, found, scope, session_id, lambda: record(principal.actor, fired))


def set_paused(principal: Principal, workflow_id: str, name: str, *, is_paused: bool) -> None:
    found = selectors.find_to_change(principal, workflow_id, name)
    with store.writing():
        if is_paused != bool(paused_by(found.address)):
            record(principal.actor, (TriggerPaused if is_paused else TriggerUnpaused)(**found.names))


def start(
    principal: Principal, found: Installed, scope: dict[str, Any], session_id: UUID, also: Callable[[], None]
) -> Started:
    inputs = jinja.render_data(found.trigger.inputs, scope)
    request = StartRequest(workflow_id=found.workflow.id, inputs=inputs, session_id=session_id)
    # A sender soon gives up, and other schedules are due, so neither waits for a checkout.
    return start_session(principal, request, also=also, prepare=workspaces.reserve)


def record(actor: Actor, *payloads: Payload) -> None:
    store.append(SYSTEM_STREAM, payloads, actor=actor, after=None)


def paused_by(address: str) -> str | None:
    return TriggerState.objects.filter(address=address).values_list("paused_by", flat=True).first()


def is_live(session_id: UUID | None) -> bool:
    return session_id is not None and Session.objects.filter(id=session_id, status__in=ACTIVE).exists()


def live_session_of(found: Installed) -> UUID | None:
    live = Session.objects.filter(workflow_id=found.workflow.id, status__in=ACTIVE).values("id")
    runs = TriggerRun.objects.filter(address=found.address, session_id__in=live)
    return runs.values_list("session_id", flat=True).last()


def slot_scope(slot: datetime) -> dict[str, Any]:
    return {"slot": f"{slot:%Y-%m-%dT%H:%M:%SZ}"}


def derived_id(address: str, *parts: bytes) -> UUID:
    """An id that every process computes alike, and that nobody without the key can guess and take first."""
    message = b"\0".join([address.encode(), *parts])
    return UUID(bytes=hmac.digest(keys.derive("trigger"), message, "sha256")[:16], version=4)


def _start_once(found: Installed, delivery: Delivery, scope: dict[str, Any]) -> Received:
    given = _key(found, delivery, scope)
    key = derived_id(found.address, *((b"key", given.encode()) if given else (b"body", delivery.content)))
    last = TriggerRun.objects.filter(key=key.hex).order_by("event_id").last()
    if last and (given or is_live(last.session_id) or datetime.now(UTC) - last.at < REPEAT_WINDOW):
        return Received("repeated", last.session_id)
    # Deliveries that race see the same last run, so they ask for the same id and only one starts.
    session_id = derived_id(found.address, key.bytes, str(last and last.event_id).encode())

    def refuse_if_paused() -> None:
        if name := paused_by(found.address):
            raise TriggerIsPaused(name)

    def note_the_start() -> None:
        refuse_if_paused()
        record(found.actor, TriggerFired(**found.names, session_id=session_id, key=key.hex))

    refuse_if_paused()
    try:
        is_new = start(found.principal, found, scope, session_id, note_the_start).created
    except SessionIdTaken:
        is_new = False
    return Received("started" if is_new else "repeated", session_id)


def _key(found: Installed, delivery: Delivery, scope: dict[str, Any]) -> str:
    if found.trigger.key is None:
        return delivery.sender_id(found.trigger)
    if key := jinja.render(found.trigger.key, scope):
        return key
    raise BadInput("The trigger's `key` is empty for this delivery, so a repeat could not be told from it.")
