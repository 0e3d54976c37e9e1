"""A seeded property: whatever people and timers do, in whatever order, a call runs at most once, and only
with a full quorum on its current digest."""

import random
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from uuid import uuid4

from approvals_app import selectors, services
from approvals_app.bodies import Decision
from approvals_app.requests import rules
from approvals_app.requests.rules import Request, terms_for_message
from events_app.audit.verify_database import verify
from events_app.common.actors import Actor, Principal, Role, local_principal
from events_app.common.errors import CorrexError
from events_app.payloads.approvals import ApprovalRequested, Origin
from sessions_app.hosted.advance import advance
from sessions_app.services import cancel_session
from tests.approvals_app.calls import shell
from tests.approvals_app.sessions import at_once, counting_workflow, shown
from tests.support import sessions
from tests.support.accounts import principal
from tests.support.services import wait_until

# Each command leaves its own name in the file `count`. Editing to `hasty` brings the deadline to now.
QUORUMS = {"one": 1, "two": 2, "three": 3, "hasty": 2}
POLICY = """
    rules = [
      { tool = "shell", action = "ask", self_approval = false },
      { prefix = ["echo", "two"], action = "ask", approvals = 2 },
      { prefix = ["echo", "three"], action = "ask", approvals = 3 },
      { prefix = ["echo", "hasty"], action = "ask", approvals = 2, timeout = "0.05s" },
      { prefix = ["echo", "never"], action = "deny" },
    ]
"""
ENTITLED = {"approver-1", "approver-2", "approver-3"}


def arguments(name):
    return {"command": f"echo {name} >> count"}


def check_log(session):
    """Works the rules out again from the events, sharing no code with the product. Gives the outcome."""
    terms, approvers, outcome, started = None, set(), None, []
    for event in session.events():
        payload = event.payload
        if event.type in ("approval.requested", "approval.edited"):
            assert outcome is None
            terms, approvers = payload.terms, set()
        elif event.type == "approval.voted":
            assert (outcome, payload.digest) == (None, terms.digest)
            if payload.decision == "approve":
                approvers.add(event.actor.name)
        elif event.type == "approval.resolved":
            assert outcome is None
            outcome = payload.status
            assert (event.actor.kind == "system") == (outcome == "expired")
            assert outcome != "expired" or event.at >= terms.expires_at
        elif event.type == "session.cancelled":
            outcome = outcome and f"{outcome}, cancelled"
        elif event.type == "tool.started":
            name = payload.arguments["command"].split()[1]
            assert (outcome, payload.arguments) == ("approved", terms.call.arguments)
            assert approvers <= ENTITLED
            assert len(approvers) >= QUORUMS[name]
            started.append(name)
    count = session.workspace / "count"
    ran = count.read_text().split() if count.exists() else []
    assert len(started) <= 1
    assert ran == started or (outcome == "approved, cancelled" and ran == [])
    assert outcome != "approved" or ran
    assert (
        selectors.describe(local_principal(), session.payloads("approval.requested")[0].approval_id).status
        == ((outcome or "pending").partition(",")[0])
    )
    return (outcome or "pending").partition(",")[0]


def test_real_sessions_under_racing_votes_edits_expiry_and_cancel(any_home):
    counting_workflow(any_home, command=arguments("two")["command"])
    any_home.write("policy.toml", POLICY)
    people = [principal(name, "approver") for name in sorted(ENTITLED)] * 3
    people += [principal("operator", "operator", "approver"), principal("bot", "admin", can_approve=False)]
    chance, outcomes = random.Random(3), Counter()

    def move(session, request, digests):
        """Chosen now, and made on another thread."""
        kind = chance.choices(
            ["approve", "edit", "reject", "cancel", "expire", "advance"], [10, 4, 1, 1.5, 1, 3]
        )[0]
        decision = Decision(
            decision="reject" if kind == "reject" else "approve",
            digest=digests[-1] if chance.random() < 0.8 else chance.choice(digests),
            arguments=arguments(chance.choice([*QUORUMS, "hasty", "never"])) if kind == "edit" else None,
        )
        person = chance.choice(people)
        act = {
            "cancel": lambda: cancel_session(people[-2], session.id),
            "expire": services.expire_due,
            "advance": lambda: advance(session.id),
        }.get(kind, lambda: services.decide(person, request.id, decision))

        def attempt():
            with suppress(CorrexError):
                act()

        return kind, attempt

    for _ in range(24):
        session = sessions.start().run()
        request = shown(session)
        digests = [request.digest]
        for _ in range(3):
            moves = [move(session, request, digests) for _ in range(chance.randint(1, 3))]
            # A runner never advances one session twice at once.
            advances = [attempt for kind, attempt in moves if kind == "advance"]
            at_once(*advances[:1], *(attempt for kind, attempt in moves if kind != "advance"))
            request = selectors.describe(local_principal(), request.id)
            digests.append(request.digest)
        if request.arguments == arguments("hasty"):
            wait_until(lambda request=request: datetime.now(UTC) > request.expires_at)
            services.expire_due()
        outcomes[check_log(session.run())] += 1

    assert {"approved", "rejected", "expired", "withdrawn"} <= set(outcomes), outcomes
    assert (report := verify()).passed, report


def test_the_rules_alone_over_many_more_orders():
    chance, start, approved = random.Random(5), datetime(2030, 1, 1, tzinfo=UTC), 0
    people = [Actor(kind="user", id=str(number), name=f"approver-{number}") for number in range(4)]
    deadline = start + timedelta(seconds=10)

    def terms(version):
        base = terms_for_message(
            str(version), expires_at=deadline, required=version % 3 + 1, self_approval=False
        )
        return base.model_copy(update={"call": shell(str(version))})

    for _ in range(2000):
        version, now, agreed = chance.randrange(6), start, set()
        asked = ApprovalRequested(
            approval_id=uuid4(), kind="tool", origin=Origin(starter=people[0]), terms=terms(version)
        )
        request, expected = Request(asked, asked.terms), None
        for _ in range(10):
            now += timedelta(seconds=chance.randrange(3))
            person, can_approve, rejects = (
                chance.choice(people),
                chance.random() < 0.9,
                chance.random() < 0.05,
            )
            seen = version if chance.random() < 0.8 else chance.randrange(6)
            edit = chance.randrange(6) if chance.random() < 0.2 and not rejects else version
            decision = Decision(decision="reject" if rejects else "approve", digest=terms(seen).digest)
            voter = Principal(person, frozenset({Role.APPROVER}), "token", can_approve)
            with suppress(CorrexError):
                edited = terms(edit) if edit != version else None
                for event in rules.decide(request, voter, decision, now, edited=edited):
                    request = rules.evolve(request, person, event)

            if not expected and can_approve and now < deadline and seen == version:
                if rejects:
                    expected = "rejected"
                elif person != people[0]:
                    version, agreed = edit, (agreed if edit == version else set()) | {person.id}
                    expected = "approved" if len(agreed) > version % 3 else None
            assert (request.resolution and request.resolution.status) == expected
            assert request.terms.digest == terms(version).digest
        approved += expected == "approved"
    assert 500 < approved < 1900
