"""Who must approve, with no database."""

import itertools
import random
from datetime import UTC, datetime, timedelta

import pytest

from approvals_app.requests import quorums
from events_app.payloads.quorums import Escalation, Quorum

NOON = datetime(2030, 1, 15, 12, tzinfo=UTC)


def of(groups, approvals=1, to=""):
    escalation = Escalation(to=tuple(to.split()), after_seconds=900) if to else None
    return Quorum(groups=tuple(groups.split()), approvals=approvals, escalation=escalation)


def progress(needed, required, *people):
    return quorums.progress(needed, required, [quorums.standing(needed, person.split()) for person in people])


def test_someone_in_two_groups_counts_once_and_wherever_they_are_needed():
    needed = [of("finance"), of("legal")]
    assert progress(needed, 2, "finance legal") == 1
    assert progress(needed, 2, "finance legal", "finance") == 2
    assert progress(needed, 2, "finance", "finance", "finance") == 1


def test_a_larger_quorum_that_names_nobody_is_made_up_by_any_member():
    needed = [of("finance"), of("legal")]
    assert progress(needed, 3, "finance", "finance", "finance") == 2
    assert progress(needed, 3, "finance", "finance", "legal") == 3


def test_the_seating_is_the_best_of_all_that_are_possible():
    chance = random.Random(20)
    for _ in range(300):
        needed = [
            of(" ".join(chance.sample("abcd", chance.randint(1, 2))), chance.randint(1, 2)) for _ in range(3)
        ]
        people = [chance.sample("abcd", chance.randint(1, 3)) for _ in range(chance.randint(0, 5))]
        choices = [
            [None, *(at for at, one in enumerate(needed) if {*one.groups} & {*held})] for held in people
        ]
        best = max(
            sum(min(seating.count(at), one.approvals) for at, one in enumerate(needed))
            for seating in itertools.product(*choices)
        )
        assert progress(needed, quorums.seats(needed), *map(" ".join, people)) == best


@pytest.mark.parametrize(
    ("asked", "needed", "is_enough"),
    [
        ([], [], True),
        ([of("finance")], [], True),
        ([], [of("finance")], False),
        ([of("finance")], [of("finance legal")], True),
        ([of("finance legal")], [of("finance")], False),
        ([of("finance")], [of("finance", 2)], False),
        ([of("finance")], [of("finance"), of("finance legal")], False),
        ([of("finance", to="leads")], [of("finance")], False),
        ([of("finance", to="leads")], [of("finance", to="leads")], True),
        ([of("leads")], [of("finance", to="leads")], False),
    ],
)
def test_an_approval_holds_only_under_a_policy_that_wants_no_more(asked, needed, is_enough):
    assert quorums.covers(asked, needed) == is_enough


def test_an_escalation_opens_its_own_rule_and_only_from_its_deadline():
    needed = quorums.timed([of("finance", to="leads"), of("legal")], NOON)
    assert quorums.escalated(needed, NOON + timedelta(seconds=899)) == needed
    assert not quorums.admits(needed, ["leads"])

    needed = quorums.escalated(needed, NOON + timedelta(seconds=900))
    assert (progress(needed, 2, "leads", "leads"), progress(needed, 2, "leads", "legal")) == (1, 2)
    assert quorums.next_escalation(needed) is None


def test_an_edit_keeps_the_clock_of_a_rule_that_still_matches_and_starts_that_of_a_new_one():
    before = quorums.timed([of("finance", to="leads")], NOON)
    edited = quorums.timed([of("legal", to="leads"), of("finance", to="leads")], NOON + timedelta(hours=1))
    assert quorums.carried_over(edited, before) == (edited[0], before[0])
