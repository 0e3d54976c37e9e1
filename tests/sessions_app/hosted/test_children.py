import itertools

import pytest

from events_app.common.errors import Conflict
from sessions_app.hosted.advance import advance
from sessions_app.hosted.rules.stages import DEEPEST_CHILD
from sessions_app.models import Session
from tests.support.model import call
from tests.support.sessions import save_workflow, start

EACH = """
    [stages.each]
    kind = "workflow"
    workflow = "child"
    for_each = "inputs.items"
    concurrency = 2
    inputs = { n = "{{ item }}" }
"""
ITEMS = 'inputs.items = { type = "array" }'
NUMBER = 'inputs.n = { type = "integer" }'
ASK_THEN_DOUBLE = """
    [stages.ask]
    kind = "approval"
    message = "Double {{ inputs.n }}?"
    next = "double"

    [stages.double]
    kind = "set"
    values = { n = "inputs.n * 2" }
"""


def calling(workflow):
    return f'[stages.call]\nkind = "workflow"\nworkflow = "{workflow}"'


@pytest.fixture
def doubling(home):
    save_workflow(home, ASK_THEN_DOUBLE, id="child", top=NUMBER)
    save_workflow(home, EACH, top=ITEMS)


def doubled(session):
    return [outputs["double"]["n"] for outputs in session.state.outputs["each"]["children"]]


def test_children_run_within_their_limit_and_give_outputs_in_the_order_of_the_items(home, doubling):
    session = start(items=[1, 2, 3]).run()
    (home.config_dir / "workflows/child.toml").unlink()
    first, second = session.children

    second.decide().run()
    session.children[2].decide().run()
    first.decide().run()

    assert doubled(session) == [2, 4, 6]
    assert first.state.origin.starter == session.state.origin.starter


def test_no_items_give_no_children(doubling):
    assert doubled(start(items=[]).run()) == []


def test_a_loop_that_starts_no_children_is_recorded_as_it_goes_and_so_can_be_cancelled(home, doubling):
    save_workflow(home, f'{EACH}max_visits = 1_000_000\nnext = "each"', top=ITEMS)
    session = start(items=[])
    steps = itertools.count()

    def cancelling_on_the_way():
        if (step := next(steps)) == 10:
            session.cancel()
        assert step < 20
        return False

    advance(session.id, should_stop=cancelling_on_the_way)

    assert (session.row.status, len(session.events("stage.completed"))) == ("cancelled", 5)


def test_one_bad_item_starts_no_child(doubling):
    session = start(items=[1, 2, "three"]).run()

    assert (session.state.failure.reason, session.children) == ("child_invalid", [])


def test_a_resume_takes_up_the_failed_child_and_leaves_the_finished_one(doubling):
    session = start(items=[1, 2, 3]).run()
    first, second = session.children
    second.decide("reject").run()
    first.decide().run()
    assert (session.state.failure.attribution, len(session.children)) == ("operator", 2)
    with pytest.raises(Conflict, match=str(session.id)):
        second.resume()

    session.resume().run()
    second.decide()
    session.children[2].decide().run()

    assert doubled(session) == [2, 4, 6]
    assert len(first.events("approval.requested")) == 1


def test_cancelling_a_child_fails_its_parent(doubling):
    session = start(items=[1]).run()

    session.children[0].cancel().run()

    assert session.state.failure.reason == "child_cancelled"


def test_a_grandchilds_request_shows_its_ancestry_and_goes_with_the_cancelled_root(any_home):
    gated = '[stages.run]\nkind = "tool"\ntool = "shell"\nargs = { command = "echo ran >> count.txt" }'
    save_workflow(any_home, gated, id="grandchild")
    save_workflow(any_home, calling("grandchild"), id="child")
    save_workflow(any_home, calling("child"))
    root = start().run()
    [child] = root.children
    [grandchild] = child.children
    [request] = grandchild.payloads("approval.requested")
    assert [ancestor.session_id for ancestor in request.origin.ancestry] == [root.id, child.id]
    assert not root.events("approval.requested") + child.events("approval.requested")

    root.cancel().run()

    assert grandchild.payloads("approval.resolved")[0].status == "withdrawn"
    assert {session.row.status for session in (root, child, grandchild)} == {"cancelled"}
    assert {event.row.correlation_id for event in grandchild.events()} == {root.id}
    assert list(root.workspace.iterdir()) == []


def test_a_workflow_that_calls_itself_stops_at_the_depth_limit(home):
    save_workflow(home, calling("job"))

    failure = start().run().state.failure

    assert (failure.reason, failure.attribution) == ("max_depth", "workflow")
    assert Session.objects.count() == DEEPEST_CHILD + 1


def test_children_spend_from_their_parents_budget(home, model):
    home.write("config.toml", model.config())
    model.respond_with(lambda request: call("list_dir", path="."))
    save_workflow(
        home, '[stages.work]\nkind = "agent"\nprompt = "Go"\ntools = ["list_dir"]', id="child", top=NUMBER
    )
    save_workflow(home, EACH, top=f"{ITEMS}\nbudget = {{ turns = 5 }}")

    session = start(items=[1, 2]).run()

    assert (session.state.failure.reason, len(model.requests)) == ("budget_exhausted", 5)
