"""While paused, no call starts, whatever was approved or granted."""

import pytest

from approvals_app.brake import services as brake
from events_app import store
from events_app.audit.verify_database import verify
from events_app.common.actors import local_principal
from events_app.envelope import SYSTEM_STREAM
from tests.approvals_app.sessions import agent, counting_workflow, refusal, runs, waiting_to_count
from tests.support import sessions
from tests.support.accounts import api, signed_in
from tests.support.model import say
from tests.support.pages import press, text_of
from tests.support.server import run_correx
from tests.support.services import wait_until

ADMIN = local_principal()


def test_an_approved_or_granted_call_waits_until_the_pause_ends(any_home):
    session = waiting_to_count(any_home, times=2)
    brake.pause(ADMIN, "An incident")
    session.decide(grant={"scope": "workflow", "duration": "1h"}).run()
    granted = sessions.start().run()

    assert [(each.row.waiting_for, runs(each)) for each in (session, granted)] == [("pause", 0)] * 2
    brake.unpause(ADMIN)
    assert [(each.run().row.status, runs(each)) for each in (session, granted)] == [("completed", 2)] * 2
    assert verify().passed


def test_no_model_is_called_during_a_pause(home, model):
    session = agent(home, model, say("Done."))
    brake.pause(ADMIN, "An incident")
    assert (session.run().row.waiting_for, model.requests) == ("pause", [])
    brake.unpause(ADMIN)
    assert session.run().row.status == "completed"


def test_a_running_call_finishes_and_the_next_one_waits(server):
    command = "echo ran >> count; while [ ! -e go ]; do sleep 0.02; done"
    session = waiting_to_count(server.home, times=2, command=command)
    session.decide(grant={"scope": "session", "duration": "1h"})
    wait_until(lambda: runs(session) == 1)

    paused = run_correx(server.home, "pause", "--reason", "An incident")
    (session.workspace / "go").touch()

    assert paused.stdout == f"Correx is paused by {ADMIN.actor.name}: An incident.\n"
    wait_until(lambda: session.row.waiting_for == "pause")
    assert (len(session.events("tool.completed")), session.row.stage, runs(session)) == (1, "run1", 1)
    assert run_correx(server.home, "unpause").stdout == "Nothing is paused.\n"
    assert runs(session.wait_for("completed")) == 2


def test_pausing_a_workflow_holds_its_children_and_no_other(home):
    looking = '[stages.look]\nkind = "tool"\ntool = "list_dir"\nargs = {}'
    sessions.save_workflow(home, looking, id="look")
    sessions.save_workflow(home, '[stages.run]\nkind = "workflow"\nworkflow = "look"', id="parent")
    brake.pause(ADMIN, "It misbehaves", "parent")
    parent = sessions.start("parent").run()
    assert sessions.start("look").run().row.status == "completed"

    brake.pause(ADMIN, "An incident")
    brake.unpause(ADMIN)

    assert parent.run().children[0].row.waiting_for == "pause"
    with pytest.raises(brake.PausedOtherwise, match="The workflow parent is paused"):
        brake.unpause(ADMIN)
    brake.unpause(ADMIN, "parent")
    assert parent.run().row.status == "completed"


def test_the_time_budget_runs_out_during_a_pause(home):
    looking = '[stages.look]\nkind = "tool"\ntool = "list_dir"\nargs = {}'
    sessions.save_workflow(home, looking, top='[budget]\ntime = "0.5s"')
    brake.pause(ADMIN, "An incident")
    session = sessions.start()
    wait_until(lambda: session.run().row.status == "failed")
    assert (session.row.failure_reason, session.events("tool.started")) == ("budget_exhausted", [])


def test_no_rule_allows_an_outside_request_during_a_pause(home):
    home.write("policy.toml", '[[rules]]\ntool = "refund"\naction = "allow"')
    operator, body = api("operator", "operator"), {"message": "Refund?", "tool": "refund"}
    assert operator.post("/approvals", json=body).json()["status"] == "approved"
    brake.pause(ADMIN, "An incident")
    held = operator.post("/approvals", json=body).json()
    assert (held["status"], "An incident" in held["reason"]) == ("pending", True)


def test_only_an_admin_pauses_and_a_token_unpauses_only_if_it_can_approve(home):
    counting_workflow(home)
    script, why = api("admin-1", "admin", can_approve=False), {"reason": "An incident"}
    operator = api("operator", "operator", "approver")
    assert refusal(operator.post("/pause", json=why)) == (403, "forbidden")
    assert script.post("/pause", json={"reason": " "}).status_code == 400
    assert "job" in script.post("/pause", json=why | {"workflow_id": "jobs"}).json()["message"]

    assert script.post("/pause", json=why).status_code == 200
    [pause] = operator.get("/pause").json()["pauses"]
    assert (pause["paused_by"], pause["reason"], pause["workflow_id"]) == ("admin-1", "An incident", None)
    assert refusal(operator.post("/unpause", json={})) == (403, "forbidden")
    assert refusal(script.post("/unpause", json={})) == (403, "token_cannot_approve")
    assert api("admin-1").post("/unpause", json={}).json() == {"pauses": []}
    recorded = [event.type for event in store.load(SYSTEM_STREAM) if event.type.startswith("brake.")]
    assert recorded == ["brake.paused", "brake.unpaused"]


def test_an_admin_pauses_with_a_button_and_every_page_says_who_and_why(home):
    session = waiting_to_count(home)
    admin, approver = signed_in("admin-1", "admin"), signed_in("approver-1", "approver")
    assert approver.get("/ui/pause").status_code == 403
    assert approver.post("/ui/pause", {"action": "pause", "reason": "Mine"}).status_code == 403

    page = press(admin.get("/ui/pause"), "Pause", {"reason": "An <incident>"})

    session.decide().run()
    for path in ("/ui/", "/ui/inbox", "/ui/workflows", f"/ui/sessions/{session.id}", "/ui/sessions"):
        shown = text_of(approver.get(path))
        assert "Correx is paused by admin-1, just now: An <incident>" in shown
    assert "Waits for the pause to end" in shown
    assert "paused by admin-1: An &lt;incident&gt;" in admin.get("/admin/").text
    assert "is paused" not in text_of(press(page, "Unpause everything"))
    assert runs(session.run()) == 1


def test_the_pause_of_a_teams_workflow_is_shown_only_to_those_who_see_it(home):
    sessions.save_workflow(home, '[stages.a]\nkind = "set"\nvalues = {}', top='team = "finance"')
    brake.pause(ADMIN, "An incident", "job")
    shown = [len(api(role, role).get("/pause").json()["pauses"]) for role in ("operator", "auditor")]
    assert shown == [0, 1]
