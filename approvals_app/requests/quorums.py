"""Who must approve, as pure functions.

Each rule that names groups has its own quorum, and a person fills a seat in only one of them.
"""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, timedelta

from events_app.payloads.quorums import Escalation, Quorum
from workflows_app.hosted.approvers import NamesApprovers

# For each quorum of a request, the groups as a member of which one person counts in it.
Standing = tuple[frozenset[str], ...]


def of_rule(rule: NamesApprovers, approvals: int, label: str) -> tuple[Quorum, ...]:
    """The quorum of an `ask` rule or an approval stage. One that names nobody has none."""
    if not (rule.approvers or rule.escalate):
        return ()
    escalation = rule.escalate and Escalation(
        to=rule.escalate.to, after_seconds=rule.escalate.after.total_seconds()
    )
    return (Quorum(groups=rule.approvers, approvals=approvals, rule=label, escalation=escalation),)


def named(quorums: Iterable[Quorum]) -> list[Quorum]:
    return [quorum for quorum in quorums if quorum.groups]


def seats(quorums: Iterable[Quorum]) -> int:
    return sum(quorum.approvals for quorum in named(quorums))


def deciders(quorums: Iterable[Quorum]) -> frozenset[str]:
    return frozenset(group for quorum in quorums for group in quorum.deciders)


def admits(quorums: Sequence[Quorum], groups: Collection[str]) -> bool:
    """Whether an approver in these groups may decide now."""
    return not named(quorums) or not deciders(quorums).isdisjoint(groups)


def standing(quorums: Sequence[Quorum], groups: Collection[str]) -> Standing:
    return tuple(frozenset(quorum.deciders).intersection(groups) for quorum in quorums)


def narrowed(before: Iterable[Collection[str]], kept: Collection[str]) -> Standing:
    return tuple(frozenset(groups).intersection(kept) for groups in before)


def filled(quorums: Sequence[Quorum], people: Sequence[Standing]) -> list[int]:
    """How many seats of each quorum these people fill, when they are seated so that most are filled."""
    room = [quorum.approvals if quorum.groups else 0 for quorum in quorums]
    return _seated(room, [[at for at, groups in enumerate(person) if groups] for person in people])


def progress(quorums: Sequence[Quorum], required: int, people: Sequence[Standing]) -> int:
    """How many of the `required` approvals these people give. Nobody makes up for another group's seat."""
    return min(len(people), required - seats(quorums) + sum(filled(quorums, people)))


def wanted(quorums: Sequence[Quorum], required: int, people: Sequence[Standing]) -> set[str]:
    """The groups from which one more approval would count."""
    so_far = progress(quorums, required, people)
    return {
        group
        for group in deciders(quorums)
        if progress(quorums, required, [*people, standing(quorums, [group])]) > so_far
    }


def covers(asked: Sequence[Quorum], needed: Sequence[Quorum]) -> bool:
    """Whether whoever met the `asked` quorums has also met those that are `needed` now."""
    asked, needed = named(asked), named(needed)
    stand_ins = [[at for at, given in enumerate(asked) if _is_as_strict(given, quorum)] for quorum in needed]
    return sum(_seated([1] * len(asked), stand_ins)) == len(needed)


def timed(quorums: Iterable[Quorum], now: datetime) -> tuple[Quorum, ...]:
    """Start the clock of each escalation."""
    return tuple(
        _escalating(quorum, at=now + timedelta(seconds=quorum.escalation.after_seconds))
        if quorum.escalation
        else quorum
        for quorum in quorums
    )


def carried_over(edited: Iterable[Quorum], before: Sequence[Quorum]) -> tuple[Quorum, ...]:
    """A rule that still matches after an edit keeps its clock, so editing cannot put an escalation off."""
    kept = {_untimed(quorum): quorum for quorum in before}
    return tuple(kept.get(_untimed(quorum), quorum) for quorum in edited)


def next_escalation(quorums: Iterable[Quorum]) -> datetime | None:
    ahead = (quorum.escalation for quorum in quorums)
    return min((one.at for one in ahead if one and one.at and not one.has_passed), default=None)


def escalated(quorums: Iterable[Quorum], now: datetime) -> tuple[Quorum, ...]:
    return tuple(
        _escalating(quorum, has_passed=True) if (at := next_escalation([quorum])) and at <= now else quorum
        for quorum in quorums
    )


def fully_escalated(quorums: Iterable[Quorum]) -> tuple[Quorum, ...]:
    return tuple(_escalating(quorum, has_passed=True) for quorum in quorums)


def in_words(quorums: Iterable[Quorum]) -> str:
    """Such as `2 of finance and 1 of legal or leads`."""
    return " and ".join(f"{quorum.approvals} of {' or '.join(quorum.deciders)}" for quorum in named(quorums))


def _is_as_strict(given: Quorum, needed: Quorum) -> bool:
    return (
        given.approvals >= needed.approvals
        and set(given.groups) <= set(needed.groups)
        and set(given.eventual_deciders) <= set(needed.eventual_deciders)
    )


def _escalating(quorum: Quorum, **changes: object) -> Quorum:
    escalation = quorum.escalation and quorum.escalation.model_copy(update=changes)
    return quorum.model_copy(update={"escalation": escalation})


def _untimed(quorum: Quorum) -> Quorum:
    return _escalating(quorum, at=None, has_passed=False)


def _seated(room: Sequence[int], choices: Sequence[Sequence[int]]) -> list[int]:
    """A maximum matching. Each person has a list of tables, and each table has `room` for so many."""
    tables: list[list[int]] = [[] for _ in room]

    def seat(person: int, tried: set[int]) -> bool:
        for at in choices[person]:
            if at in tried:
                continue
            tried.add(at)
            if len(tables[at]) < room[at]:
                tables[at].append(person)
                return True
            for place, other in enumerate(tables[at]):
                if seat(other, tried):
                    tables[at][place] = person
                    return True
        return False

    for person in range(len(choices)):
        seat(person, set())
    return [len(table) for table in tables]
