"""Budgets, cancelling and resuming."""

from uuid import UUID

import pytest

from events_app.payloads.sessions import Budget, Failure, SessionCancelled, SessionFailed, SessionResumed
from sessions_app.hosted.rules.budgets import Spent, exhausted, open_budget
from sessions_app.hosted.rules.steps import GateCall, TakeTurn
from tests.sessions_app.hosted.rules.given import (
    NOON,
    SECOND,
    SHELL,
    asked,
    call,
    completed,
    failed,
    in_stage,
    resolved,
    running,
    turn,
)
from workflows_app.hosted.definition import Limits

OWNER = UUID(int=9)
RESUMED = (SessionFailed(failure=Failure.of("budget_exhausted", "")), SessionResumed())


@pytest.mark.parametrize("limit", ["tokens", "cost", "turns"])
def test_a_budget_forbids_a_turn_once_its_limit_is_reached(limit):
    budget = Budget(owner=OWNER, **{limit: 10})

    assert exhausted(budget, Spent(**{limit: 9}), is_new_turn=True) is None
    assert "is spent" in exhausted(budget, Spent(**{limit: 10}), is_new_turn=True)


def test_a_summary_or_an_answer_is_not_a_turn():
    assert exhausted(Budget(owner=OWNER, turns=1), Spent(turns=1), is_new_turn=False) is None


def test_a_budget_is_given_on_top_of_what_is_spent():
    opened = open_budget(OWNER, Limits(tokens=100, time="10s"), NOON, Spent(tokens=70, turns=3))

    assert opened == (Budget(owner=OWNER, tokens=170, deadline=NOON + 10 * SECOND),)


def test_the_soonest_deadline_ends_even_a_session_whose_call_is_approved():
    budgets = tuple(Budget(owner=OWNER, deadline=NOON + seconds * SECOND) for seconds in (9, 5))
    given = in_stage(SHELL, budgets=budgets).after(asked(), resolved("approved"))

    assert isinstance(given.step(NOON + 4 * SECOND), GateCall)
    assert given.step(NOON + 5 * SECOND).failure.reason == "budget_exhausted"


def test_an_approval_does_not_wake_a_cancelled_session():
    state = in_stage(SHELL).after(asked(), SessionCancelled(), resolved("approved")).state

    assert (state.status, state.has_ended) == ("cancelled", True)


def test_cancelling_closes_the_open_intent_and_a_late_result_changes_nothing():
    given = in_stage(SHELL).after(*running(), SessionCancelled())

    assert given.state.open_intent is None
    assert given.after(completed(late=True)).state == given.state


def test_a_resume_repeats_a_failed_call_as_a_new_one():
    given = in_stage(SHELL).after(*running(), failed(), *RESUMED)

    assert (given.state.status, given.state.failure) == ("queued", None)
    assert given.recorded().step().call.id == "call_2"


def test_a_resume_does_not_repeat_a_call_that_worked():
    step = in_stage(SHELL).after(*running(), completed(), *RESUMED).step()

    assert (step.failure, step.first[0].output) == (None, {"exit_code": 0})


def test_a_resume_keeps_what_people_decided_and_forgets_what_nobody_did():
    given = in_stage(SHELL).after(asked())

    assert given.after(resolved("approved"), *RESUMED).step().call.request.status == "approved"
    assert given.after(resolved("withdrawn"), *RESUMED).step().call.request is None


def test_a_resumed_agent_keeps_its_journal_and_gets_its_turns_anew():
    stage = {"kind": "agent", "prompt": "Build it.", "max_turns": 1}
    spent = in_stage(stage).after(*turn("", call(1)), completed())
    resumed = spent.after(*RESUMED)

    assert resumed.step() == TakeTurn()
    assert resumed.state.current.agent.journal == spent.state.current.agent.journal


@pytest.mark.parametrize(("checks", "reason"), [(True, "command_failed"), (False, None)])
def test_an_error_exit_means_what_it_did_when_the_session_started(checks, reason):
    exited = completed().model_copy(update={"result": {"exit_code": 1}})
    failure = in_stage(SHELL, checks_exit_codes=checks).after(*running(), exited).step().failure

    assert (failure and failure.reason) == reason
