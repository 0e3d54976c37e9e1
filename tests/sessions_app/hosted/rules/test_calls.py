from uuid import UUID

import pytest

from events_app.payloads.approvals import ApprovalEdited
from events_app.payloads.calls import ProposedCall
from events_app.payloads.tools import ToolInterrupted
from sessions_app.hosted.rules.calls import MOST_AUTOMATIC_ATTEMPTS
from sessions_app.hosted.rules.steps import GateCall, Record, Wait
from tests.sessions_app.hosted.rules.given import (
    NOON,
    REQUEST,
    SECOND,
    SHELL,
    asked,
    completed,
    failed,
    in_stage,
    resolved,
    running,
)

RETRIED = SHELL | {"retry": {"attempts": 3, "backoff": "10s"}}


def interrupted(**started):
    return in_stage(SHELL).after(*running(**started)).recorded()


def test_a_tool_stage_takes_its_rendered_call_to_the_gate():
    stage = {"kind": "tool", "tool": "read_file", "args": {"path": "{{ inputs.name }}.md"}}
    step = in_stage(stage, inputs={"name": "notes"}).step()

    assert isinstance(step, GateCall)
    assert (step.call.tool, step.call.arguments) == ("read_file", {"path": "notes.md"})


def test_a_calls_result_is_its_stages_output():
    step = in_stage(SHELL).after(*running(), completed()).step()

    assert (step.failure, step.first[0].output) == (None, {"exit_code": 0})


def test_a_call_waits_for_its_own_request_only():
    given = in_stage(SHELL).after(asked(), resolved("approved", UUID(int=2)))

    assert given.step() == Wait("approval")


def test_an_approved_call_goes_through_the_gate_again_with_its_edited_arguments():
    edited = ProposedCall(tool="shell", arguments={"command": "make test"}, tier="T3")
    edit = ApprovalEdited(approval_id=REQUEST, terms=asked().terms.model_copy(update={"call": edited}))

    step = in_stage(SHELL).after(asked(), edit, resolved("approved")).step()

    assert isinstance(step, GateCall)
    assert step.call.arguments == {"command": "make test"}


@pytest.mark.parametrize("status", ["rejected", "expired", "withdrawn"])
def test_a_call_that_is_not_approved_is_refused_and_never_retried(status):
    given = in_stage(RETRIED).after(asked(), resolved(status))

    assert given.recorded().step().failure.reason == status


def test_a_failed_call_is_retried_as_a_new_call_once_its_backoff_has_passed():
    given = in_stage(RETRIED).after(*running(), failed()).recorded()

    assert given.step(NOON + 9 * SECOND) == Wait("retry", NOON + 10 * SECOND)
    assert given.step(NOON + 10 * SECOND).call.id == "call_2"


def test_the_backoff_doubles_until_the_attempts_run_out():
    given = in_stage(RETRIED).after(failed()).recorded().after(failed(call_id="call_2")).recorded()

    assert given.step() == Wait("retry", NOON + 20 * SECOND)
    assert given.after(failed(call_id="call_3")).step().failure.reason == "tool_failed"


def test_a_retry_does_not_inherit_the_approval():
    given = in_stage(RETRIED).after(asked(), resolved("approved"), *running(approval_id=REQUEST), failed())

    assert given.recorded().step(NOON + 10 * SECOND).call.request is None


def test_a_call_that_could_only_fail_the_same_way_is_not_retried():
    assert in_stage(RETRIED).after(failed("invalid_arguments")).step().failure.reason == "invalid_arguments"


def test_a_call_with_no_result_means_that_its_worker_died():
    given = in_stage(SHELL).after(*running())

    assert given.step() == Record((ToolInterrupted(call_id="call_1", tool="shell"),))


def test_an_interrupted_idempotent_call_runs_again_a_limited_number_of_times():
    assert isinstance(interrupted(idempotent=True, attempt=MOST_AUTOMATIC_ATTEMPTS - 1).step(), GateCall)
    assert interrupted(idempotent=True, attempt=MOST_AUTOMATIC_ATTEMPTS).step().kind == "unknown_outcome"


def test_any_other_interrupted_call_is_put_to_as_many_people_as_the_call_needed():
    step = interrupted(approvals=2).step()

    assert (step.kind, step.terms.required) == ("unknown_outcome", 2)
    assert [option.id for option in step.terms.options] == ["rerun", "done", "fail"]


def test_an_approval_is_spent_by_the_run_that_was_interrupted():
    given = in_stage(SHELL).after(asked(), resolved("approved"), *running(approval_id=REQUEST))

    assert given.recorded().step().kind == "unknown_outcome"


def test_an_unknown_outcome_is_repeated_or_taken_as_done_only_as_a_person_says():
    given = interrupted().after(asked("unknown_outcome"))

    assert given.step() == Wait("approval")
    assert isinstance(given.after(resolved("approved", option="rerun")).step(), GateCall)
    assert given.after(resolved("approved", option="done")).step().payloads[0].result["treated_as_done"]


@pytest.mark.parametrize(
    "answer", [resolved("approved", option="fail"), resolved("rejected"), resolved("expired")]
)
def test_any_other_answer_on_an_unknown_outcome_fails_the_session(answer):
    assert interrupted().after(asked("unknown_outcome"), answer).step().failure.reason == "outcome_unknown"
