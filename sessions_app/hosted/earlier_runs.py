"""Finds when a call last ran, and what came of it."""

import shlex
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from uuid import UUID

from django.db.models import Q

from events_app import audiences, canonical, store
from events_app.common.values import JsonObject
from events_app.payloads.calls import ProposedCall, Tier
from events_app.payloads.tools import ToolCompleted, ToolFailed, ToolStarted
from sessions_app.actions.models import Action
from sessions_app.hosted.rules.repeats import EarlierRun
from sessions_app.hosted.rules.state import SessionState
from sessions_app.models import Session
from sessions_app.tools import registry
from sessions_app.tools.base import ToolError
from sessions_app.tools.mcp_client.names import SEPARATOR

# Each argument's name, with the digest of its value.
_Arguments = frozenset[tuple[str, str]]


def in_session(session_id: UUID, call_id: str) -> EarlierRun | None:
    action = Action.objects.filter(session_id=session_id, call_id=call_id).order_by("-event_id").first()
    return _run_of(action) if action else None


def matters_among_forks(call: ProposedCall) -> bool:
    """A plugin that acts outside may be idempotent only by its `call_id`, and a fork's calls have new ids."""
    return not call.idempotent or (call.tier is Tier.T4 and SEPARATOR not in call.tool)


def among_forks(state: SessionState, call: ProposedCall, *, after: int = 0) -> EarlierRun | None:
    """The newest run of this call in the session's sources, their other forks, and the children of those."""
    if state.lineage_id is None or state.root_id is None or not matters_among_forks(call):
        return None
    lineage = Session.objects.filter(Q(root_id=state.lineage_id) | Q(lineage_id=state.lineage_id))
    others = lineage.exclude(root_id=state.root_id)
    erased = set(others.exclude(erased_at=None).values_list("id", flat=True))
    actions = Action.objects.filter(session_id__in=others.values("id"), tool=call.tool, event_id__gt=after)
    wanted = _deciding(call)
    for session_id, event_id in actions.order_by("-event_id").values_list("session_id", "event_id"):
        given = None if session_id in erased else _arguments_of(session_id, event_id)
        if given is None or _is_same(call.tool, given, wanted):
            theirs, ours = (
                set(audiences.teams_in(audiences.of_stream(key))) for key in (session_id, state.root_id)
            )
            return replace(_run_of(Action.objects.get(event_id=event_id)), is_private=not theirs <= ours)
    return None


@lru_cache(maxsize=50_000)
def _arguments_of(session_id: UUID, event_id: int) -> _Arguments | None:
    """A call's arguments, or None if they are erased. Uncached, each call would read all the earlier ones."""
    event = store.load_event(event_id)
    payload = event.payload
    return _deciding(payload) if isinstance(payload, ToolStarted) and not event.is_erased else None


def _deciding(call: ProposedCall | ToolStarted) -> _Arguments:
    """A command is still the same one with more time or more hosts, which is what a mend often gives it."""
    given = call.arguments
    if call.tool == "shell":
        given = {"command": given.get("command") or shlex.join(map(str, given["argv"]))}
    return _digests(given)


def _is_same(tool: str, one: _Arguments, other: _Arguments) -> bool:
    """An argument that is given its default counts as left out."""
    differing = one ^ other
    if differing and len({name for name, _ in differing}) == len(differing):
        with suppress(ToolError):
            named = registry.get(tool).parameters.get("properties")
            forms = named.items() if isinstance(named, dict) else ()
            defaults = {name: form.get("default") for name, form in forms if isinstance(form, dict)}
            differing -= _digests(defaults)
    return not differing


def _digests(arguments: JsonObject) -> _Arguments:
    return frozenset((name, canonical.digest(canonical.whole(value))) for name, value in arguments.items())


def _run_of(action: Action) -> EarlierRun:
    event = store.load_event(action.event_id)
    ending = store.load_event(action.outcome_event_id).payload if action.outcome_event_id else None
    # A failure with no receipt is a person's answer about a call whose outcome nobody knows.
    outcome = ending if isinstance(ending, ToolCompleted | ToolFailed) and ending.receipt else None
    return EarlierRun(event.session_id, event.at, outcome, event.id, is_erased=event.is_erased)
