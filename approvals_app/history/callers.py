"""Whose call it is: the workflow, the starter, and the sessions whose history it shares."""

from bisect import bisect_left
from collections import defaultdict
from functools import cached_property
from typing import NamedTuple
from uuid import UUID

from django.contrib.auth.models import User

from approvals_app.policy.conditions import Starter
from events_app import store
from events_app.common.actors import Actor
from events_app.common.errors import NotFound
from events_app.common.web.principals import groups_of
from events_app.payloads.accounts import UserGroupsChanged
from events_app.payloads.sessions import SessionStarted


class Caller(NamedTuple):
    starter: Actor
    workflow_id: str = ""
    workspace: str = ""
    # Its root session, then those that the root has its history from. An outside request has none.
    roots: tuple[UUID, ...] = ()

    @property
    def person(self) -> str:
        """An OS user counts as the account of the same name."""
        return self.starter.name.casefold()


def of_session(session_id: UUID) -> Caller:
    start = start_of(session_id)
    root_id = start.ancestry[0].session_id if start.ancestry else session_id
    root = start_of(root_id) if start.ancestry else start
    roots = tuple(dict.fromkeys((root_id, *root.history_from)))
    return Caller(start.starter, start.workflow_id, start.workspace.path, roots)


def start_of(session_id: UUID) -> SessionStarted:
    for event in store.load(session_id, until=1, or_erased=True):
        if isinstance(event.payload, SessionStarted):
            return event.payload
    raise NotFound(f"There is no session {session_id}.")


def starter_now(caller: Caller) -> Starter:
    """A disabled starter keeps their groups here, so that a rule against a group still holds."""
    # Only an OS user's name can differ in case from the account's, and an exact match has an index.
    lookup = "username__iexact" if caller.starter.kind == "local" else "username"
    user = User.objects.filter(**{lookup: caller.starter.name}).first()
    return Starter(caller.starter.name, tuple(sorted(groups_of(user))) if user else ())


class Memberships:
    """The groups that people had at each point of the log."""

    def starter_at(self, caller: Caller, event_id: int) -> Starter:
        changes = self._changes.get(caller.person, [])
        earlier = bisect_left(changes, event_id, key=lambda change: change[0])
        return Starter(caller.starter.name, changes[earlier - 1][1] if earlier else ())

    @cached_property
    def _changes(self) -> dict[str, list[tuple[int, tuple[str, ...]]]]:
        changes = defaultdict(list)
        for event in store.read_everything(types=[UserGroupsChanged.type_name]):
            if isinstance(changed := event.payload, UserGroupsChanged):
                changes[changed.username.casefold()].append((event.id, changed.groups))
        return changes
