from datetime import timedelta

import pytest

from events_app.payloads.stages import StageCompleted, StageStarted, Transition
from sessions_app.hosted.rules.steps import End, Record, Wait
from tests.sessions_app.hosted.rules.given import NOON, PERSON, asked, in_stage, resolved, session

EMPTY = {"kind": "set"}
REVIEW = {"kind": "approval", "message": "Ship it?"}


def test_a_new_session_enters_its_first_stage():
    assert session({"first": EMPTY, "second": EMPTY}).step() == Record(
        (StageStarted(stage="first", kind="set"),)
    )


def test_a_stage_with_no_next_ends_the_session_with_its_values():
    given = in_stage({"kind": "set", "values": {"double": "inputs.n * 2"}}, inputs={"n": 21})

    assert given.step() == End(
        first=(StageCompleted(stage="work", output={"double": 42}, transition=Transition()),)
    )


@pytest.mark.parametrize(("n", "expected"), [(11, "huge"), (10, "large"), (1, "small")])
def test_the_first_condition_that_holds_chooses_the_next_stage(n, expected):
    routes = [
        {"to": "huge", "when": "stages.size.n > 10"},
        {"to": "large", "when": "stages.size.n > 1"},
        {"to": "small"},
    ]
    size = {"kind": "set", "values": {"n": "inputs.n"}, "next": routes}
    given = session({"size": size, "huge": EMPTY, "large": EMPTY, "small": EMPTY}, inputs={"n": n})

    assert given.recorded().recorded().recorded().state.stage == expected


def test_a_session_fails_but_keeps_the_output_when_no_condition_holds():
    step = in_stage({"kind": "set", "values": {"n": "1"}, "next": [{"to": "work", "when": "false"}]}).step()

    assert step.failure.reason == "no_transition"
    assert step.first == (StageCompleted(stage="work", output={"n": 1}, transition=None),)


def test_a_loop_of_set_stages_commits_each_round_and_ends_at_max_visits():
    given = in_stage({"kind": "set", "next": "work", "max_visits": 2})

    assert given.step().commit
    assert given.recorded().recorded().recorded().step().failure.reason == "max_visits"


def test_an_expression_that_fails_names_its_stage():
    failure = in_stage({"kind": "set", "values": {"n": "inputs.missing"}}).step().failure

    assert (failure.reason, failure.message[:11]) == ("expression_failed", "Stage work:")


def test_an_approval_stage_asks_on_its_own_terms():
    stage = REVIEW | {"message": "Ship {{ inputs.tag }}?", "approvals": 2, "self_approval": False}
    step = in_stage(stage | {"timeout": "1h"}, inputs={"tag": "v2"}).step()

    assert (step.kind, step.terms.message) == ("stage", "Ship v2?")
    assert (step.terms.required, step.terms.self_approval) == (2, False)
    assert step.terms.expires_at == NOON + timedelta(hours=1)


def test_an_approval_stage_waits_and_does_not_ask_twice():
    given = in_stage(REVIEW).after(asked("stage", None))

    assert (given.state.status, given.step()) == ("waiting", Wait("approval"))


def test_an_approved_stage_gives_the_option_and_the_comment():
    step = in_stage(REVIEW).after(asked("stage", None), resolved("approved", option="a", comment="Go")).step()

    assert (step.failure, step.first[0].output) == (None, {"option": "a", "comment": "Go"})


@pytest.mark.parametrize("status", ["rejected", "expired", "withdrawn"])
def test_a_stage_that_is_not_approved_fails_the_session(status):
    given = in_stage(REVIEW).after(asked("stage", None), resolved(status, decided_by=(PERSON,)))

    assert given.step().failure.reason == status


@pytest.mark.parametrize(("status", "expected"), [("rejected", "rework"), ("expired", "remind")])
def test_a_stage_that_is_not_approved_takes_its_detour(status, expected):
    review = REVIEW | {"next": "ship", "on_reject": "rework", "on_expire": "remind"}
    given = session({"review": review, "ship": EMPTY, "rework": EMPTY, "remind": EMPTY}).recorded()

    assert given.after(asked("stage", None), resolved(status)).recorded().state.next_stage == expected
