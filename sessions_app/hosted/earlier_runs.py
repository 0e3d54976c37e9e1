"""Finds when a call last ran, and what came of it."""

from dataclasses import replace
from functools import lru_cache
from uuid import UUID

from django.db.models import Q

from events_app import audiences, canonical, store
from events_app.payloads.calls import ProposedCall
from events_app.payloads.tools import ToolCompleted, ToolFailed, ToolStarted
from sessions_app.actions.models import Action
from sessions_app.hosted.rules.repeats import EarlierRun
from sessions_app.hosted.rules.state import SessionState
from sessions_app.models import Session


def in_session(session_id: UUID, call_id: str) -> EarlierRun | None:
    action = Action.objects.filter(session_id=session_id, call_id=call_id).order_by("-event_id").first()
    return _run_of(action) if action else None


def among_forks(state: SessionState, call: ProposedCall, *, after: int = 0) -> EarlierRun | None:
    """The newest run of this call in the session's sources, their other forks, and the children of those."""
    if state.lineage_id is None or state.root_id is None or call.idempotent:
        return None
    lineage = Session.objects.filter(Q(root_id=state.lineage_id) | Q(lineage_id=state.lineage_id))
    others = lineage.exclude(root_id=state.root_id)
    erased = set(others.exclude(erased_at=None).values_list("id", flat=True))
    actions = Action.objects.filter(session_id__in=others.values("id"), tool=call.tool, event_id__gt=after)
    wanted = canonical.digest(call.arguments)
    for session_id, event_id in actions.order_by("-event_id").values_list("session_id", "event_id"):
        if session_id in erased or _arguments_of(session_id, event_id) in (wanted, None):
            theirs, ours = (
                set(audiences.teams_in(audiences.of_stream(key))) for key in (session_id, state.root_id)
            )
            return replace(_run_of(Action.objects.get(event_id=event_id)), is_private=not theirs <= ours)
    return None


@lru_cache(maxsize=50_000)
def _arguments_of(session_id: UUID, event_id: int) -> str | None:
    """Their digest, or None if they are erased. Uncached, each call would read all the earlier ones."""
    event = store.load_event(event_id)
    is_known = isinstance(event.payload, ToolStarted) and not event.is_erased
    return canonical.digest(event.data["arguments"]) if is_known else None


def _run_of(action: Action) -> EarlierRun:
    event = store.load_event(action.event_id)
    ending = store.load_event(action.outcome_event_id).payload if action.outcome_event_id else None
    # A failure with no receipt is a person's answer about a call whose outcome nobody knows.
    outcome = ending if isinstance(ending, ToolCompleted | ToolFailed) and ending.receipt else None
    return EarlierRun(event.session_id, event.at, outcome, event.id, is_erased=event.is_erased)
