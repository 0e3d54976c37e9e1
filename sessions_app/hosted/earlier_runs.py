"""Finds when a call last ran, and what came of it."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from uuid import UUID

from django.db.models import Q

from events_app import audiences, canonical, store
from events_app.payloads.calls import ProposedCall
from events_app.payloads.tools import ToolCompleted, ToolFailed, ToolStarted
from sessions_app.actions.models import Action
from sessions_app.hosted.rules.repeats import EarlierRun
from sessions_app.hosted.rules.state import SessionState
from sessions_app.models import Session


def latest(
    session_ids: Iterable[UUID], tool: str, is_same: Callable[[ToolStarted], bool], *, after: int = 0
) -> EarlierRun | None:
    """The newest run of `tool` in these sessions that `is_same` accepts, or that was erased."""
    actions = Action.objects.filter(session_id__in=session_ids, tool=tool, event_id__gt=after)
    for event_id, outcome_event_id in actions.order_by("-event_id").values_list(
        "event_id", "outcome_event_id"
    ):
        event = store.load_event(event_id)
        if event.is_erased:
            return EarlierRun(event.session_id, event.at, None, event_id, is_erased=True)
        if isinstance(event.payload, ToolStarted) and is_same(event.payload):
            ending = store.load_event(outcome_event_id).payload if outcome_event_id else None
            # A failure with no receipt is a person's answer about a call whose outcome nobody knows.
            outcome = ending if isinstance(ending, ToolCompleted | ToolFailed) and ending.receipt else None
            return EarlierRun(event.session_id, event.at, outcome, event_id)
    return None


def among_forks(state: SessionState, call: ProposedCall, *, after: int = 0) -> EarlierRun | None:
    """The newest run of this call in the session's sources, their other forks, and the children of those."""
    if state.lineage_id is None or state.root_id is None or call.idempotent:
        return None
    lineage = Session.objects.filter(Q(root_id=state.lineage_id) | Q(lineage_id=state.lineage_id))
    others = lineage.exclude(root_id=state.root_id).values_list("id", flat=True)
    arguments = canonical.dumps(call.arguments)
    run = latest(others, call.tool, lambda ran: canonical.dumps(ran.arguments) == arguments, after=after)
    if run is None:
        return None
    theirs, ours = (
        set(audiences.teams_in(audiences.of_stream(key))) for key in (run.session_id, state.root_id)
    )
    return replace(run, is_private=not theirs <= ours)
