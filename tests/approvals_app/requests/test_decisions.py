"""Decisions on real sessions, through the REST routes."""

import threading
from datetime import UTC, datetime

import pytest
from django.db import connections
from django.test.utils import CaptureQueriesContext

from approvals_app import selectors, services
from approvals_app.bodies import Decision
from approvals_app.errors import AlreadySettled
from approvals_app.models import Approval, Vote
from approvals_app.requests import rules
from approvals_app.requests.stream import History
from events_app import store
from events_app.audit.verify_database import verify
from events_app.common.actors import SYSTEM, local_principal
from events_app.payloads.tools import ToolStarted
from sessions_app.bodies import StartRequest
from sessions_app.services import start_session
from tests.approvals_app.sessions import (
    COUNT,
    agent,
    approver,
    at_once,
    refusal,
    runs,
    send,
    shown,
    tool_results,
    waiting_to_count,
)
from tests.support import sessions
from tests.support.accounts import api, principal, signed_in
from tests.support.model import call, calls, say
from tests.support.services import wait_until


def past_its_deadline(request):
    wait_until(lambda: datetime.now(UTC) > request.expires_at)


def test_an_approved_call_runs_once_and_its_request_says_that_it_worked(any_home):
    session = waiting_to_count(any_home)
    request = shown(session)
    assert (request.tool, request.preview, request.tier, runs(session)) == ("shell", COUNT, "T3", 0)

    reply = send(approver(), request, comment="Fine.").json()
    assert (reply["status"], reply["outcome"]["status"]) == ("approved", "waiting")
    assert [(vote["actor"]["name"], vote["roles"]) for vote in reply["votes"]] == [
        ("approver-1", ["approver"])
    ]
    assert (session.run().row.status, runs(session)) == ("completed", 1)
    assert selectors.describe(local_principal(), request.id).outcome.status == "succeeded"


def test_a_request_says_when_its_command_failed_or_never_ran(home):
    failing = waiting_to_count(home, command="exit 3")
    request = shown(failing)
    failing.decide().run()
    outcome = selectors.describe(local_principal(), request.id).outcome
    assert (outcome.status, outcome.detail) == ("failed", "The command exited with status 3.")

    cancelled = sessions.start().run()
    request = shown(cancelled)
    cancelled.decide().cancel().run()
    assert selectors.describe(local_principal(), request.id).outcome.status == "not_run"


def test_a_call_whose_worker_died_is_unknown_once_its_session_is_cancelled(home):
    sessions.save_workflow(home, '[stages.run]\nkind = "tool"\ntool = "shell"\nargs = { command = "true" }')
    session = sessions.start().run()
    [request] = session.requests()
    [call_id] = (requested.call_id for requested in session.decide().payloads("approval.requested"))
    intent = {"call_id": call_id, "attempt": 1, "allowed_by": "approval", "approval_id": request.approval_id}
    store.append(session.id, [ToolStarted(**dict(request.terms.call), **intent)], actor=SYSTEM, after=None)

    session.cancel()

    assert selectors.describe(local_principal(), request.approval_id).outcome.status == "unknown"


def test_the_agent_reads_why_its_call_was_rejected(home, model):
    session = agent(home, model, calls(call("shell", command=COUNT), text="It is safe."), say("Done.")).run()
    request = shown(session)
    assert request.agent_reason == "It is safe."
    assert send(approver(), request, "reject", comment="Use make instead.").json()["status"] == "rejected"

    assert (session.run().row.status, runs(session)) == ("completed", 0)
    assert "Use make instead." in tool_results(model)[0]


def test_racing_decisions_have_one_outcome_and_the_losers_are_told_what_won(any_home):
    session = waiting_to_count(any_home)
    request = shown(session)
    voters = [(approver(number), decision) for number, decision in enumerate(["approve", "reject"] * 3)]

    replies = at_once(
        *(lambda client=client, said=said: send(client, request, said) for client, said in voters)
    )

    [won] = [reply.json() for reply in replies if reply.status_code == 200]
    told = f"This request was already {won['status']} by {won['decided_by'][0]['name']}."
    lost = [(reply.status_code, reply.json()) for reply in replies if reply.status_code != 200]
    assert lost == [(409, {"code": "approval_settled", "message": told})] * 5
    assert runs(session.run()) == (won["status"] == "approved")
    assert len(session.events("approval.resolved")) == 1
    assert len(session.events("approval.decision_refused")) == 5


def test_several_calls_in_one_reply_are_decided_in_any_order(home, model):
    wanted = [call("write_file", path=name, content=name) for name in ("one", "two", "three")]
    session = agent(home, model, calls(*wanted), say("Done.")).run()
    one, two, three = (shown(session, index) for index in range(3))

    for request, decision in ((three, "approve"), (two, "reject"), (one, "approve")):
        assert (
            send(approver(), request, decision, comment=f"About {request.arguments['path']}.").status_code
            == 200
        )
        session.run()

    assert sorted(path.name for path in session.workspace.iterdir()) == ["one", "three"]
    first, second, third = tool_results(model)
    assert ("one" in first, "About two." in second, "three" in third) == (True, True, True)
    assert (session.row.status, model.refusals) == ("completed", [])


@pytest.mark.parametrize("first_to_notice", ["the timer", "an approver", "a cancel"])
def test_a_request_that_nobody_answers_expires_with_no_human_actor(home, first_to_notice):
    session = waiting_to_count(home, rule='timeout = "0.1s"')
    request = selectors.describe(local_principal(), session.payloads("approval.requested")[0].approval_id)
    past_its_deadline(request)
    if first_to_notice == "the timer":
        at_once(services.expire_due, services.expire_due)
    elif first_to_notice == "a cancel":
        session.cancel()

    late = send(approver(), request)

    assert (late.status_code, late.json()["message"]) == (409, "This request has already expired.")
    [expiry] = session.events("approval.resolved")
    assert (expiry.payload.status, expiry.payload.decided_by, expiry.actor) == ("expired", (), SYSTEM)
    assert [event.actor.name for event in session.events("approval.decision_refused")] == ["approver-1"]
    assert runs(session.run()) == 0


@pytest.mark.parametrize("attempt", [services.decide, services.preview_edit])
def test_a_latecomer_is_told_of_a_vote_that_was_cast_in_time_and_is_slow_to_commit(any_home, attempt):
    session = waiting_to_count(any_home, rule='timeout = "0.1s"')
    request = selectors.describe(local_principal(), session.payloads("approval.requested")[0].approval_id)
    winner, loser = (principal(f"approver-{number}", "approver") for number in (1, 2))
    decision = Decision(decision="approve", digest=request.digest)
    voted, has_read = threading.Event(), threading.Event()
    past_its_deadline(request)

    def win():
        with store.writing():
            history = History.of(request.id)
            events = rules.decide(history.request, winner, decision, request.requested_at)
            history.appended(*events, actor=winner.actor)
            voted.set()
            wait_until(has_read.is_set)

    def watch(execute, statement, *arguments):
        result = execute(statement, *arguments)
        if "FROM events" in statement:
            has_read.set()
        return result

    def lose():
        wait_until(voted.is_set)
        database = connections["default"]
        # Capturing makes the store's own SQL pass through the wrapper.
        with (
            CaptureQueriesContext(database),
            database.execute_wrapper(watch),
            pytest.raises(AlreadySettled) as told,
        ):
            attempt(loser, request.id, decision)
        return told.value.message

    _, told = at_once(win, lose)

    assert told == "This request was already approved by approver-1."
    recorded = [refused.message for refused in session.payloads("approval.decision_refused")]
    assert recorded == [told] * (attempt is services.decide)
    assert runs(session.run()) == 1


def test_cancelling_withdraws_the_request(home):
    session = waiting_to_count(home)
    request = shown(session)
    session.cancel()
    assert send(approver(), request).json()["message"] == "This request was already withdrawn."
    assert selectors.describe_all(selectors.pending(local_principal())) == []


def test_whoever_started_in_a_terminal_cannot_approve_as_the_account_of_that_name(home):
    waiting_to_count(home, rule="self_approval = false")
    me = local_principal()
    session = sessions.Hosted(start_session(me, StartRequest(workflow_id="job")).session_id).run()

    assert refusal(send(api(me.actor.name, "approver"), shown(session))) == (403, "self_approval_refused")
    assert send(approver(), shown(session)).json()["status"] == "approved"


def test_a_quorum_is_of_distinct_people_and_can_exclude_the_starter(any_home):
    session = waiting_to_count(any_home, rule="approvals = 2\nself_approval = false")
    request = shown(session)
    assert refusal(send(api("operator", "admin"), request)) == (403, "self_approval_refused")

    body = {"decision": "approve", "digest": request.digest}
    browser = signed_in("approver-1", "approver")
    assert browser.post(f"/approvals/{request.id}/decision", body, "application/json").status_code == 200
    again = send(approver(1), request).json()
    assert (again["status"], [vote["via"] for vote in again["votes"]]) == ("pending", ["browser"])
    assert runs(session.run()) == 0

    settled = send(approver(2), request).json()
    assert [person["name"] for person in settled["decided_by"]] == ["approver-1", "approver-2"]
    assert runs(session.run()) == 1


@pytest.mark.parametrize("who", ["approver-1", "operator"])
def test_one_rejection_settles_it_even_from_an_earlier_approver_or_the_starter(home, who):
    session = waiting_to_count(home, rule="approvals = 2\nself_approval = false")
    request = shown(session)
    send(approver(1), request)
    settled = send(api(who, "admin"), request, "reject").json()
    assert (settled["status"], [person["name"] for person in settled["decided_by"]]) == ("rejected", [who])


def test_a_forged_row_does_not_count_towards_a_quorum(home):
    session = waiting_to_count(home, rule="approvals = 2")
    request = shown(session)
    send(approver(1), request)
    Approval.objects.update(required=1)
    Vote.objects.update(actor_id="someone-else")
    assert send(approver(1), request).json()["status"] == "pending"
    assert runs(session.run()) == 0


def test_a_file_that_changed_after_approval_is_asked_about_again_with_a_new_diff(home, model):
    session = agent(home, model, call("write_file", path="notes", content="agent\n"), say("Done."))
    notes = session.workspace / "notes"
    notes.write_text("first\n")
    stale = shown(session.run())
    assert "-first" in stale.preview
    notes.write_text("a colleague\n")

    send(approver(), stale)
    fresh = shown(session.run())

    assert notes.read_text() == "a colleague\n"
    assert ("-a colleague" in fresh.preview, fresh.replaces) == (True, stale.id)
    assert fresh.digest != stale.digest
    send(approver(), fresh)
    session.run()
    assert notes.read_text() == "agent\n"
    before = selectors.describe(local_principal(), stale.id)
    assert (before.outcome.status, before.replaced_by) == ("stale", fresh.id)


def test_a_policy_that_tightens_before_the_call_runs_has_the_last_word(home):
    session = waiting_to_count(home).decide()
    home.write("policy.toml", '[[rules]]\naction = "ask"\napprovals = 2')
    second = shown(session.run())
    assert second.required == 2

    session.decide(by="approver-1").decide(by="approver-2")
    home.write("policy.toml", '[[rules]]\naction = "deny"')
    assert (runs(session.run()), selectors.describe(local_principal(), second.id).outcome.status) == (
        0,
        "not_run",
    )


def test_an_agent_can_put_a_question_to_a_person(home, model):
    session = agent(home, model, call("ask_human", question="Which region?"), say("Done.")).run()
    question = shown(session)
    assert (question.kind, question.message) == ("question", "Which region?")
    for invalid in (
        {"comment": " "},
        {"comment": "a", "option": "a"},
        {"comment": "a", "arguments": {"a": 1}},
    ):
        assert refusal(send(approver(), question, **invalid)) == (400, "invalid_decision")

    send(approver(), question, comment="The nearest one.")

    assert session.run().row.status == "completed"
    assert "The nearest one." in tool_results(model)[0]


def test_a_quorum_must_agree_on_one_of_the_options(home):
    options = '[{ id = "now", label = "Now" }, { id = "later", label = "Later" }]'
    sessions.save_workflow(
        home, f'[stages.ship]\nkind = "approval"\nmessage = "When?"\napprovals = 2\noptions = {options}'
    )
    session = sessions.start().run()
    request = shown(session)
    for invalid in ({}, {"option": "never"}):
        assert send(approver(), request, **invalid).json()["message"] == "Choose an option: now, later."

    send(approver(1), request, option="now")
    split = send(approver(2), request, option="later").json()
    assert (split["status"], split["approved_votes"]) == ("pending", 1)
    assert send(approver(1), request, option="later").json()["option"] == "later"
    assert session.run().state.outputs["ship"]["option"] == "later"


def test_odd_characters_in_a_comment_are_kept_or_refused_and_never_break_the_log(any_home):
    session = waiting_to_count(any_home)
    request, client = shown(session), approver()
    for comment in (b'"\\ud800"', b'"\xff"', b"NaN", b'"' + b"x" * 20_001 + b'"'):
        body = b'{"decision": "reject", "digest": "%s", "comment": %s}' % (request.digest.encode(), comment)
        assert client.post(f"/approvals/{request.id}/decision", body).status_code == 400

    comment = "artifact:text:\0\x1b[31m\u202e😀" + "é" * 2000
    assert send(client, request, "reject", comment=comment).json()["comment"] == comment
    assert session.run().row.status == "failed"
    assert [event.payload.comment for event in store.load(session.id) if event.type == "approval.voted"] == [
        comment
    ]
    assert verify().passed
