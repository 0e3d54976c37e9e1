"""Finds when a call last ran, and what came of it."""

from collections.abc import Callable, Iterable
from uuid import UUID

from events_app import store
from events_app.payloads.tools import ToolCompleted, ToolFailed, ToolStarted
from sessions_app.actions.models import Action
from sessions_app.hosted.rules.repeats import EarlierRun


def latest(
    session_ids: Iterable[UUID], tool: str, is_same: Callable[[ToolStarted], bool]
) -> EarlierRun | None:
    """The newest run of `tool` in these sessions that `is_same` accepts."""
    actions = Action.objects.filter(session_id__in=list(session_ids), tool=tool).order_by("-event_id")
    for event_id, outcome_event_id in actions.values_list("event_id", "outcome_event_id"):
        event = store.load_event(event_id)
        if isinstance(event.payload, ToolStarted) and is_same(event.payload):
            ending = store.load_event(outcome_event_id).payload if outcome_event_id else None
            # A failure with no receipt is a person's answer about a call whose outcome nobody knows.
            outcome = ending if isinstance(ending, ToolCompleted | ToolFailed) and ending.receipt else None
            return EarlierRun(event.session_id, event.at, outcome)
    return None
