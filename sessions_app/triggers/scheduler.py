"""Running schedules. Any number of processes may do so at once, and each slot is still settled only once."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache

from django.conf import settings

from approvals_app.brake import state as brake
from events_app import store
from events_app.common.actors import SYSTEM
from events_app.common.doctor import Finding
from events_app.common.errors import Conflict, CorrexError
from events_app.payloads import Payload
from events_app.payloads.triggers import SkipReason, TriggerFired, TriggerScheduled, TriggerSkipped
from sessions_app.triggers import selectors, services
from sessions_app.triggers.deliveries import secret_of
from sessions_app.triggers.models import TriggerState
from sessions_app.triggers.selectors import Installed
from workflows_app import registry
from workflows_app.hosted import schedules

# The schedules that this process last found in its files, by data folder and address.
_found: dict[object, dict[str, tuple[str, str]]] = {}


class _Skipped(Conflict):
    def __init__(self, reason: SkipReason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class _Overtaken(Conflict):
    """Another process has settled the slot, or someone has changed the schedule."""


def run_schedules(now: datetime | None = None) -> None:
    installed = {each.address: each for each in selectors.installed()}
    _record_changes(installed)
    now = now or datetime.now(UTC)
    for state in TriggerState.objects.filter(cron__isnull=False):
        assert state.cron
        assert state.settled_to
        upcoming = next_slot(state.cron, state.timezone, state.settled_to)
        if upcoming and upcoming <= now:
            due = schedules.due(state.cron, state.timezone, state.settled_to, now)
            assert due
            with suppress(_Overtaken):
                _settle(state, installed.get(state.address), due)


def check_triggers() -> Iterator[Finding]:
    examples = {entry.id for entry in registry.hosted_files() if entry.is_untouched_example}
    for found in selectors.installed():
        if variable := found.trigger.secret_env:
            name = f"trigger {found.address}"
            if secret_of(found.trigger):
                yield Finding(name, True, f"{variable} is set")
            else:
                is_harmless = found.workflow.id in examples
                yield Finding(name, is_harmless, f"refuses every delivery until {variable} is set")


@lru_cache(maxsize=10_000)
def next_slot(cron: str, timezone: str, after: datetime) -> datetime | None:
    return next(schedules.slots(cron, timezone, after), None)


def _record_changes(installed: dict[str, Installed]) -> None:
    """Put new, changed and removed schedules in the log.

    A process does so only when its own files change. Otherwise two hosts in the middle of a deployment would
    undo each other's changes over and over, and no slot would ever come.
    """
    wanted = {
        address: (found.trigger.cron, found.trigger.timezone)
        for address, found in installed.items()
        if found.trigger.cron
    }
    # A faulty file keeps its schedules, so that each slot which it costs is a skip that people hear of.
    faulty = {entry.id for entry in registry.hosted_files() if entry.version is None}
    seen = wanted | dict.fromkeys(faulty, ("", ""))
    if _found.get(settings.CORREX_DATA_DIR) == seen:
        return
    with store.writing():
        rows = TriggerState.objects.filter(cron__isnull=False)
        stored = {row.address: (row.cron, row.timezone) for row in rows}
        for address in sorted(wanted.keys() | stored.keys()):
            workflow_id, _, name = address.partition("/")
            if wanted.get(address) != stored.get(address) and (
                address in wanted or workflow_id not in faulty
            ):
                cron, timezone = wanted.get(address, (None, "UTC"))
                change = TriggerScheduled(workflow_id=workflow_id, trigger=name, cron=cron, timezone=timezone)
                services.record(SYSTEM, change)
    _found[settings.CORREX_DATA_DIR] = seen


def _settle(state: TriggerState, found: Installed | None, due: schedules.Due) -> None:
    workflow_id, _, name = state.address.partition("/")
    actor = selectors.actor_of(workflow_id, name)
    team = next((entry.team for entry in registry.hosted_files() if entry.id == workflow_id), None)

    def skip(reason: SkipReason, message: str, slot: datetime) -> TriggerSkipped:
        return TriggerSkipped(
            workflow_id=workflow_id, trigger=name, reason=reason, message=message, slot=slot, team=team
        )

    def record(outcome: Payload) -> None:
        if not TriggerState.objects.filter(address=state.address, settled_to=state.settled_to).exists():
            raise _Overtaken
        missed = [skip("missed", _missed(due.missed), due.missed[0])] if due.missed else []
        services.record(actor, *missed, outcome)

    def note_the_start() -> None:
        assert found
        _require_free(found)
        record(TriggerFired(workflow_id=workflow_id, trigger=name, session_id=session_id, slot=due.slot))

    session_id = services.derived_id(state.address, due.slot.isoformat().encode())
    try:
        if found is None:
            registry.get(workflow_id)
            raise _Skipped("cannot_start", "This host's copy of the workflow has no such trigger.")
        _require_free(found)
        services.start(found.principal, found, services.slot_scope(due.slot), session_id, note_the_start)
    except _Overtaken:
        raise
    except CorrexError as error:
        with store.writing():
            record(
                skip(error.reason if isinstance(error, _Skipped) else "cannot_start", error.message, due.slot)
            )


def _require_free(found: Installed) -> None:
    if name := services.paused_by(found.address):
        raise _Skipped("trigger_paused", f"{name} has paused this trigger.")
    if pause := brake.holding_any([found.workflow.id]):
        raise _Skipped("paused", str(pause))
    if found.trigger.overlap == "skip" and (live := services.live_session_of(found)):
        raise _Skipped("overlap", f"Its session {live} is still live.")


def _missed(slots: tuple[datetime, ...]) -> str:
    count = f"{len(slots):,}{' or more' * (len(slots) == schedules.MOST_COUNTED)}"
    return (
        f"Nothing was running schedules for {count} slot{'s' * (len(slots) > 1)}, "
        f"from {slots[0]:%Y-%m-%d %H:%M} UTC. Only the latest one is run."
    )
