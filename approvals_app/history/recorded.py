"""The calls that have started, read back from the log."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple
from uuid import UUID

from approvals_app.history import callers
from approvals_app.history.callers import Caller
from approvals_app.policy.declared_call import outside_call
from approvals_app.policy.rules import Measure
from events_app import store
from events_app.envelope import Event
from events_app.payloads.approvals import ApprovalRequested, ApprovalResolved, Terms
from events_app.payloads.calls import ProposedCall
from events_app.payloads.tools import ToolStarted
from events_app.store import sql
from events_app.store.reading import PAGE

# Past this many events, it is cheaper to read a family's own streams than every call since.
_LONG_STRETCH = 2000
_APPROVED_OUTSIDE = (
    "EXISTS (SELECT 1 FROM approvals WHERE approvals.stream_id = events.session_id"
    " AND approvals.resolved_event_id = events.id AND approvals.kind || approvals.status = 'outsideapproved')"
)


class Started(NamedTuple):
    event: Event
    call: ProposedCall
    caller: Caller


def started_calls(measure: Measure, roots: Sequence[UUID], after: int, until: int) -> Iterator[Started]:
    """The calls between two event ids that a measure could count, in order.

    With `roots` they are those sessions' and their descendants'. Otherwise they are all sessions', and the
    approved outside requests.
    """
    caller_of = lru_cache(maxsize=256)(callers.of_session)
    if roots and until - after > _LONG_STRETCH:
        yield from _read(_ids_in_families(roots, after, until), caller_of)
        return
    while after < until:
        ids = _ids(ToolStarted.type_name, after, until, *_narrowed(measure, roots))
        # A full page ends this round, so that both kinds stay in order.
        reached = ids[-1] if len(ids) == PAGE else until
        if not roots:
            ids += _ids(ApprovalResolved.type_name, after, reached, [_APPROVED_OUTSIDE], [])
            ids = sorted(ids)[:PAGE]
        yield from _read(ids, caller_of)
        after = ids[-1] if len(ids) == PAGE else until


def in_stream(stream_id: UUID) -> Iterator[Started]:
    """One session's started calls, or one outside request if it was approved."""
    statement = f"SELECT id FROM events WHERE session_id = %s AND (type || '' = %s OR {_APPROVED_OUTSIDE})"
    found = sorted(event_id for (event_id,) in sql.fetch(statement, [stream_id, ToolStarted.type_name]))
    return _read(found, lru_cache(callers.of_session))


def events_of(types: Sequence[str], after: int, until: int) -> Iterator[Event]:
    """The events of these types between two ids. It reads by ranges of ids, so no page needs a sort."""
    statement = f"SELECT id FROM events WHERE id > %s AND id <= %s AND type || '' IN ({_places(types)})"
    for start in range(after, until, PAGE):
        found = sql.fetch(statement, [start, min(start + PAGE, until), *types])
        yield from store.read_ids([event_id for (event_id,) in found])


def call_of(started: ToolStarted, caller: Caller) -> ProposedCall:
    return ProposedCall(**{"workspace": caller.workspace} | dict(started))


def outside_call_of(terms: Terms) -> ProposedCall:
    if terms.call and terms.call.declared:
        return terms.call
    tool, arguments = (terms.call.tool, terms.call.arguments) if terms.call else ("", {})
    return outside_call(tool, arguments, summary=terms.message)


def _read(ids: Sequence[int], caller_of: Callable[[UUID], Caller]) -> Iterator[Started]:
    for start in range(0, len(ids), PAGE):
        for event in store.read_ids(ids[start : start + PAGE]):
            if isinstance(event.payload, ToolStarted):
                caller = caller_of(event.session_id)
                yield Started(event, call_of(event.payload, caller), caller)
            else:
                yield approved_outside(event)


def approved_outside(event: Event) -> Started:
    """The call of the outside request that this event approved."""
    [asked] = [first.payload for first in store.load(event.session_id, until=1, or_erased=True)]
    assert isinstance(asked, ApprovalRequested)
    return Started(event, outside_call_of(asked.terms), Caller(asked.origin.starter))


def _narrowed(measure: Measure, roots: Sequence[UUID]) -> tuple[list[str], list[Any]]:
    """Conditions with which the database passes over calls that cannot match."""
    conditions, parameters, rule = list[str](), list[Any](roots), measure.calls
    if roots:
        conditions.append(f"correlation_id IN ({_places(roots)})")
    is_plain = all(re.fullmatch(r"[\w.-]+", name, re.ASCII) for name in rule.tool)
    if rule.tool and is_plain and not rule.is_about_targets:
        # An erased event has no salt, and its tool is named only by its erasure.
        conditions.append(f"({' OR '.join(['payload LIKE %s'] * len(rule.tool))} OR length(salt) = 0)")
        parameters += [f'%"{name}"%' for name in rule.tool]
    return conditions, parameters


def _ids_in_families(roots: Sequence[UUID], after: int, until: int) -> list[int]:
    # The type is spelled so that no database takes its index, and with it reads every call ever made.
    statement = (
        "SELECT events.id FROM sessions JOIN events ON events.session_id = sessions.id"
        f" WHERE sessions.root_id IN ({_places(roots)}) AND events.type || '' = %s"
    )
    found = sql.fetch(statement, [*roots, ToolStarted.type_name])
    return sorted(event_id for (event_id,) in found if after < event_id <= until)


def _places(values: Sequence[object]) -> str:
    return ",".join(["%s"] * len(values))


def _ids(type_name: str, after: int, until: int, conditions: list[str], parameters: list[Any]) -> list[int]:
    where = " AND ".join(["type = %s AND id > %s AND id <= %s", *conditions])
    statement = f"SELECT id FROM events WHERE {where} ORDER BY id LIMIT {PAGE}"
    return [event_id for (event_id,) in sql.fetch(statement, [type_name, after, until, *parameters])]
