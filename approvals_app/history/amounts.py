"""What one recorded call adds to a total, and how that outlives the erasure of the call."""

from collections.abc import Iterator
from datetime import UTC, datetime
from fractions import Fraction
from uuid import UUID

from approvals_app.history import recorded
from approvals_app.history.callers import Memberships
from approvals_app.history.recorded import Started
from approvals_app.policy import conditions, loader, totals
from approvals_app.policy.conditions import Starter
from approvals_app.policy.matching import is_named
from approvals_app.policy.rules import Measure
from events_app.common.config.faults import FaultyFile
from events_app.common.values import JsonObject

_KEPT = "amounts"


def added(measure: Measure, started: Started, memberships: Memberships) -> Fraction:
    event, call, caller = started
    if event.is_erased:
        return _once_erased(measure, started)
    is_needed = measure.reads_groups
    starter = memberships.starter_at(caller, event.id) if is_needed else Starter(caller.starter.name)
    return totals.counted(measure, call, caller.workflow_id, starter)


def to_keep(stream_id: UUID) -> Iterator[tuple[int, JsonObject]]:
    """For a stream that is about to be erased: what its calls add to the totals in force, by sequence."""
    policy, memberships, now = loader.current(), Memberships(), datetime.now(UTC)
    if policy.faults:
        # Nothing says which amounts still count, and erasing them would reset their totals.
        raise FaultyFile(policy.faults)
    measures = [measure for rule in policy.rules for measure in rule.measures.values()]
    for started in recorded.in_stream(stream_id) if measures else ():
        kept = []
        for measure in measures:
            has_left = measure.within and started.event.at <= now - measure.within
            amount = Fraction(0) if has_left else added(measure, started, memberships)
            if amount or (_could_match(measure, started) and not has_left):
                kept.append(
                    {"calls": _name(measure), "sum": measure.sum, "adds": conditions.as_decimal(amount)}
                )
        if kept:
            yield started.event.sequence, {_KEPT: kept}


def _once_erased(measure: Measure, started: Started) -> Fraction:
    alike = [each for each in (started.event.outline or {}).get(_KEPT, ()) if each["sum"] == measure.sum]
    if exact := [each for each in alike if each["calls"] == _name(measure)]:
        return Fraction(exact[0]["adds"])
    # The rule is newer than the erasure, and what it cannot read counts against the call.
    if not _could_match(measure, started):
        return Fraction(0)
    return (
        max((Fraction(each["adds"]) for each in alike), default=Fraction(0)) if measure.sum else Fraction(1)
    )


def _could_match(measure: Measure, started: Started) -> bool:
    """Judge by the names that an erasure leaves."""
    names = ((started.call.tool, measure.calls.tool), (started.caller.workflow_id, measure.calls.workflow))
    return all(not patterns or is_named(name, patterns) for name, patterns in names)


def _name(measure: Measure) -> str:
    return f"{measure.key} {measure.digest[:16]}"
