from uuid import UUID

import pytest

from events_app.payloads.sessions import (
    Ancestor,
    Budget,
    ChildFinished,
    ChildStarted,
    Failure,
    SessionFailed,
    SessionResumed,
)
from sessions_app.hosted.rules.stages import DEEPEST_CHILD, MOST_CHILDREN
from sessions_app.hosted.rules.steps import StartChildren, Wait
from tests.sessions_app.hosted.rules.given import NOON, in_stage, session

ONE = {"kind": "workflow", "workflow": "part"}
EACH = ONE | {"for_each": "inputs.items", "inputs": {"name": "{{ item }}"}, "concurrency": 2}
BROKEN = Failure.of("tool_failed", "It broke.")


def started(index):
    return ChildStarted(child_id=UUID(int=index), index=index)


def finished(index, status="completed"):
    failure = BROKEN if status == "failed" else None
    return ChildFinished(child_id=UUID(int=index), status=status, outputs={"n": index}, failure=failure)


def with_three():
    return in_stage(EACH, inputs={"items": ["a", "b", "c"]})


def test_each_item_gives_one_childs_inputs():
    assert with_three().state.current.started.children == ({"name": "a"}, {"name": "b"}, {"name": "c"})


def test_children_start_only_as_the_concurrency_leaves_room():
    two_running = with_three().after(started(0), started(1))

    assert with_three().step() == StartChildren((0, 1))
    assert two_running.step() == Wait("children")
    assert two_running.after(finished(1)).step() == StartChildren((2,))


def test_outputs_are_in_the_order_of_the_items_whichever_child_ends_first():
    given = with_three().after(started(0), started(1), finished(1), started(2), finished(2), finished(0))

    assert given.step().first[0].output == {"children": [{"n": 0}, {"n": 1}, {"n": 2}]}


def test_a_stage_with_no_for_each_gives_its_one_childs_outputs():
    assert in_stage(ONE).after(started(0), finished(0)).step().first[0].output == {"outputs": {"n": 0}}


def test_an_empty_list_completes_the_stage():
    assert in_stage(EACH, inputs={"items": []}).step().first[0].output == {"children": []}


@pytest.mark.parametrize(("status", "reason"), [("failed", "tool_failed"), ("cancelled", "child_cancelled")])
def test_after_a_child_ends_badly_none_starts_and_those_under_way_finish(status, reason):
    given = with_three().after(started(0), started(1), finished(0, status))

    assert given.step() == Wait("children")
    assert given.after(finished(1)).step().failure.reason == reason


@pytest.mark.parametrize("status", ["failed", "cancelled"])
def test_a_resume_starts_no_child_anew(status):
    given = with_three().after(started(0), started(1), finished(0, status), finished(1))

    assert given.after(
        SessionFailed(failure=BROKEN), SessionResumed(keeps_children=True)
    ).step() == StartChildren((2,))


def test_a_parent_that_is_out_of_time_waits_for_its_children_to_fail_by_themselves():
    given = session({"work": ONE}, budgets=(Budget(owner=UUID(int=9), deadline=NOON),))
    given = given.recorded(NOON.replace(hour=11)).after(started(0))

    assert given.step() == Wait("children")
    assert given.after(finished(0, "failed")).step().failure.reason == "budget_exhausted"


@pytest.mark.parametrize("items", ["abc", [0] * (MOST_CHILDREN + 1)])
def test_for_each_must_give_a_list_within_the_limit(items):
    assert session({"work": EACH}, inputs={"items": items}).step().failure.reason == "expression_failed"


def test_sessions_nest_only_so_deep():
    ancestry = (Ancestor(session_id=UUID(int=9), workflow_id="job"),) * DEEPEST_CHILD

    assert session({"work": ONE}, ancestry=ancestry[1:]).recorded().step() == StartChildren((0,))
    assert session({"work": ONE}, ancestry=ancestry).step().failure.reason == "max_depth"
