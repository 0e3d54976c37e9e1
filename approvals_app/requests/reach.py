"""Whether the people who have accounts now could ever meet a request's quorums."""

from collections.abc import Sequence

from approvals_app.requests import quorums
from events_app.common.actors import Actor, Principal, Role
from events_app.common.visible_text import counted
from events_app.common.web.principals import holders_of
from events_app.payloads.quorums import Quorum


def approvers() -> list[Principal]:
    return holders_of(Role.APPROVER)


def shortfall(
    people: Sequence[Principal],
    needed: Sequence[Quorum],
    required: int,
    *,
    teams: Sequence[str] = (),
    barred: Sequence[Actor] = (),
) -> str:
    """Say why too few of these approvers could approve, even after every escalation. Empty if enough can."""
    needed = quorums.fully_escalated(needed)
    named = quorums.deciders(needed)
    able = [
        quorums.standing(needed, person.groups)
        for person in people
        if named & person.groups or (not quorums.named(needed) and person.is_in(teams))
        if not any(map(person.actor.is_same_person, barred))
    ]
    possible = quorums.progress(needed, required, able)
    if possible >= required:
        return ""
    needs = counted(required, "approval")
    if whose := quorums.in_words(needed) or " and ".join(f"the team {team}" for team in teams):
        needs += f" ({whose})"
    names = " and ".join(dict.fromkeys(one.name for one in barred))
    besides = f" from people other than {names}" if barred else ""
    can = f"only {possible}" if possible else "none"
    return f"It needs {needs}{besides}. Those who have the approver role now can give {can}."
