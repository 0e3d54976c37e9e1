import uuid

import pytest
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from approvals_app import notifications
from approvals_app.models import Approval, Delivery, Grant
from approvals_app.notifications import messages
from correx_site.console import frame
from events_app import store
from events_app.common.actors import SYSTEM
from events_app.payloads.calls import Intent, Tier
from events_app.payloads.tools import ToolStarted
from tests.correx_site.console.scene import agent_session, ask_from_outside, save_workflows
from tests.support import accounts
from tests.support.homes import tampering
from tests.support.model import call, calls, say
from tests.support.pages import buttons_of, press, text_of
from tests.support.services import free_port, wait_until
from tests.support.sessions import save_workflow, start


@pytest.fixture(autouse=True)
def installation(home, model):
    home.write("config.toml", model.config() + '[tools]\nsandbox = "off"\n')
    save_workflows(home)
    model.respond_with(lambda request: say("Done."))


@pytest.fixture
def approver(home):
    return accounts.signed_in("approver-1", "approver")


def address(session):
    return f"/ui/inbox/{session.requests()[0].approval_id}"


def test_a_row_shows_the_action_its_risk_the_workflow_and_the_time_left(approver, model):
    assert "Nothing is waiting" in text_of(approver.get("/ui/inbox"))
    session = agent_session(model, call("shell", command="rm -rf build"))

    row = f"rm -rf build Help. shell assist {session.id.hex[:8]} from operator High risk23 h left"
    assert row in text_of(approver.get("/ui/inbox"))


def test_a_request_that_nothing_rated_is_not_called_low_risk(approver):
    [request] = start("release").run().requests()

    assert "from operator 23 h left" in text_of(approver.get("/ui/inbox"))
    assert (
        "Risk: not rated"
        in messages.call_to_decide("approval.requested", Approval.objects.get(id=request.approval_id))[1]
    )


def test_a_request_shows_who_started_it_why_it_stopped_and_whose_words_the_reason_is(approver, model):
    session = agent_session(model, calls(call("shell", command="rm -rf build"), text="It is stale."))

    shown = text_of(approver.get(address(session)))

    for part in ("started by operator", "no rule allows", "Removes files recursively", "No sandbox"):
        assert part in shown
    assert "The agent's reason its own words, not checked It is stale." in shown


@pytest.mark.parametrize(
    ("command", "outcome"),
    [("true", "It worked."), ("exit 3", "It failed. The command exited with status 3.")],
)
def test_after_an_approval_the_page_says_whether_the_action_worked(approver, model, command, outcome):
    session = agent_session(model, call("shell", command=command))
    path = address(session)

    assert "About to run" in text_of(press(approver.get(path), "Approve and run"))
    session.run()

    assert f"Approved by approver-1. {outcome}" in text_of(approver.get(path))
    assert command in text_of(approver.get("/ui/inbox?show=settled"))


def test_the_agent_reads_the_comment_on_a_rejection(approver, model):
    session = agent_session(model, call("write_file", path="a.txt", content="a"))

    press(approver.get(address(session)), "Reject, do not run", {"comment": "Use b.txt.\nKeep it short."})
    session.run()

    assert "Use b.txt.\\nKeep it short." in str(model.requests[-1]["messages"][-1])
    assert not (session.workspace / "a.txt").exists()


def test_an_edit_is_shown_as_it_would_run_and_recorded_only_once_approved(approver, model):
    session = agent_session(model, call("write_file", path="a.txt", content="\none\n"))
    before = store.last_id()

    preview = press(approver.get(address(session)), "Preview the edit", {"field.path": "b.txt"})
    assert "Create b.txt" in text_of(preview)
    assert store.last_id() == before
    settled = press(preview, "Approve and write")
    session.run()

    assert {file.name: file.read_text() for file in session.workspace.iterdir()} == {"b.txt": "\none\n"}
    assert "The agent's original arguments" in text_of(settled)
    assert "patha.txt" in text_of(settled)


@pytest.mark.parametrize(
    ("path", "status", "said"), [("../out", 400, "workspace"), ("a.txt", 200, "The edit changes nothing")]
)
def test_an_edit_that_cannot_be_used_comes_back_with_its_reason_and_its_text(
    approver, model, path, status, said
):
    session = agent_session(model, call("write_file", path="a.txt", content="a"))

    refused = press(approver.get(address(session)), "Preview the edit", {"field.path": path})

    assert refused.status_code == status
    assert said in refused.context["problem"]
    assert f"\n{path}</textarea>" in refused.text


def test_an_edit_is_not_approved_if_its_file_changed_after_the_preview(approver, model):
    session = agent_session(model, call("write_file", path="a.txt", content="a"))
    preview = press(approver.get(address(session)), "Preview the edit", {"field.path": "b.txt"})
    (session.workspace / "b.txt").write_text("Someone's work.")

    refused = press(preview, "Approve and write")

    assert refused.status_code == 409
    assert "\nb.txt</textarea>" in refused.text
    assert Approval.objects.get().status == "pending"


def test_two_people_are_needed_where_the_rule_says_so_and_the_starter_is_not_one(approver, model):
    session = agent_session(model, call("write_file", path="deploy/app.yaml", content="a"))
    path = address(session)

    as_starter = accounts.signed_in("operator", "operator", "approver").get(path)
    assert "You started this session, so someone else must approve it." in text_of(as_starter)
    assert not [label for label in buttons_of(as_starter) if "pprove" in label or "Preview" in label]
    voted = press(approver.get(path), "Vote to approve (1 of 2)")
    assert "Your vote is in: 1 of 2." in text_of(voted)
    settled = press(accounts.signed_in("approver-2", "approver").get(path), "Approve and write")

    assert "Approved by approver-1, approver-2." in text_of(settled)


def test_a_page_that_is_out_of_date_decides_nothing_and_says_what_happened(approver, model):
    session = agent_session(model, call("write_file", path="deploy/app.yaml", content="a"))
    first = approver.get(address(session))
    session.decide(by="approver-2", arguments={"path": "deploy/app.yaml", "content": "b"})

    second = press(first, "Vote to approve (1 of 2)", {"comment": "Fine by me."})
    assert (second.status_code, Approval.objects.get().approved_votes) == (409, 1)
    assert "changed after you read it" in text_of(second)
    assert "Fine by me." in text_of(second)
    session.decide("reject", by="approver-2")

    assert "already rejected by approver-2" in text_of(press(second, "Approve and write"))


def test_a_stale_file_is_asked_about_again_and_each_request_leads_to_the_other(approver, model):
    session = agent_session(model, call("write_file", path="a.txt", content="new\n"))
    earlier = address(session)
    (session.workspace / "a.txt").write_text("meanwhile\n")
    session.decide().run()

    again = approver.get(address(session))

    assert "-meanwhile+new" in text_of(again)
    assert f'href="{earlier}"' in again.text
    assert f'href="{address(session)}">See the new request' in approver.get(earlier).text


def test_a_question_is_answered_in_words(approver, model):
    session = agent_session(model, call("ask_human", question="Which region?"))
    page = approver.get(address(session))

    assert press(page, "Send the answer").status_code == 400
    press(page, "Send the answer", {"comment": "eu-west"})

    assert session.run().payloads("tool.completed")[0].result == {"answer": "eu-west"}


def test_a_childs_request_shows_its_ancestry_and_takes_an_option(approver):
    child = start("release-all").run().children[0]

    page = approver.get(address(child))
    assert "release-all \u203a release" in text_of(page)
    settled = press(page, "Approve and continue", {"option": "staging"})

    assert "Chosen: Staging only." in text_of(settled)
    assert child.run().state.outputs["choose"]["option"] == "staging"


def test_an_unknown_outcome_shows_the_call_and_offers_the_three_ways_on(approver, home):
    save_workflow(home, '[stages.pay]\nkind = "tool"\ntool = "shell"\nargs = { command = "echo paid" }')
    session = start().run()
    [asked] = session.payloads("approval.requested")
    session.decide()
    # What a worker commits just before it runs the call, and then dies.
    started = ToolStarted(
        call_id=asked.call_id,
        attempt=1,
        tool="shell",
        arguments={"command": "echo paid"},
        tier=Tier.T3,
        capabilities=(),
        intent=Intent(),
        idempotent=False,
        allowed_by="approval",
        approval_id=asked.approval_id,
    )
    store.append(session.id, [started], actor=SYSTEM, after=None)

    page = approver.get(address(session.run()))
    assert "Run it againTreat it as doneFail the session" in text_of(page)
    assert "echo paid" in text_of(page)
    assert "Why it was stopped" not in text_of(page)
    press(page, "Go on as chosen", {"option": "done"})

    assert session.run().row.status == "completed"


def test_an_outside_request_shows_every_argument_whatever_its_name(approver):
    key = ask_from_outside(tool="order", arguments={"items": ["<b>bolt</b>"], "price": 9})

    page = approver.get(f"/ui/inbox/{key}")

    assert 'items[ "<b>bolt</b>" ] price9' in text_of(page)
    assert "Preview the edit" not in buttons_of(page)
    assert "Approved by approver-1." in text_of(press(page, "Approve, let it proceed"))


def test_a_grant_is_shown_before_it_is_saved_lists_each_use_and_can_be_revoked(approver, model):
    session = agent_session(model, call("shell", command="date"))

    preview = approver.get(address(session), {"scope": "workflow", "duration": "1h"})
    assert "exactly these arguments without asking, in any session of workflow assist" in text_of(preview)
    assert not Grant.objects.exists()
    press(preview, "Approve and save the grant")
    session.run()
    later = agent_session(model, call("shell", command="date"))

    assert "date shell any session of assist by approver-1 1 use59 min left" in text_of(
        approver.get("/ui/grants")
    )
    page = approver.get(f"/ui/grants/{Grant.objects.get().id}")
    assert f"/ui/sessions/{later.id}/events/{later.events('tool.started')[0].sequence}" in page.text
    assert accounts.signed_in("auditor", "auditor").post(page.wsgi_request.path).status_code == 403
    assert "revoked by approver-1" in text_of(press(page, "Revoke, and ask again"))
    assert "1 userevoked" in text_of(approver.get("/ui/grants?show=ended"))
    assert agent_session(model, call("shell", command="date")).row.status == "waiting"


def test_a_notification_that_fails_is_seen_in_the_inbox_and_on_its_request(approver, home):
    home.write("config.toml", f'[notifications.team]\nurl = "json://127.0.0.1:{free_port()}"\n')
    notifications.deliver_due()
    key = ask_from_outside()

    wait_until(lambda: notifications.deliver_due() or Delivery.objects.filter(status="retrying").exists())
    notifications.wait_for_senders(30)

    assert "1 notification did not reach notifications.team" in text_of(approver.get("/ui/inbox"))
    assert "Still trying" in text_of(approver.get(f"/ui/inbox/{key}"))


def test_only_an_approvers_post_from_the_page_decides(approver):
    path = f"/ui/inbox/{ask_from_outside()}"
    decision = {"decision": "approve", "digest": Approval.objects.get().digest}

    assert approver.get(path, decision).status_code == 200
    assert Client().post(path, decision).url.startswith("/ui/sign-in")
    assert accounts.signed_in("approver-1", enforce_csrf_checks=True).post(path, decision).status_code == 403
    for role in ("operator", "auditor"):
        refused = accounts.signed_in(role, role).post(path, decision)
        assert refused.status_code == 403
        assert "Deciding needs the approver role." in text_of(refused)
    assert Approval.objects.get().status == "pending"


def test_bad_input_is_refused_by_name_and_changes_nothing(approver, model):
    path = address(agent_session(model, call("shell", command="date")))
    good = {"decision": "approve", "digest": Approval.objects.get().digest}
    before = store.last_id()

    for change, named in [
        ({"decision": "maybe"}, "decision"),
        ({"comment": "x" * 20_001}, "comment"),
        ({"option": "other"}, "no options"),
        ({"arguments": "{"}, "JSON"),
        ({"arguments": "[1]"}, "arguments"),
        ({"scope": "everywhere", "duration": "1h"}, "scope"),
        ({"scope": "session", "duration": "soon"}, "duration"),
    ]:
        refused = approver.post(path, good | change)
        assert refused.status_code == 400
        assert named in (refused.context.get("problem") or refused.context["message"])
    for bad, status in [
        (f"{path}?scope=session", 400),
        ("/ui/inbox?after=-1", 400),
        (f"/ui/grants?after={'9' * 30}", 400),
        (f"/ui/inbox/{uuid.uuid4()}", 404),
        (f"/ui/grants/{uuid.uuid4()}", 404),
    ]:
        assert approver.get(bad).status_code == status
    assert approver.delete(path).status_code == 405
    assert store.last_id() == before


def test_a_request_whose_event_was_altered_is_not_offered_for_approval(approver, model):
    path = address(agent_session(model, call("shell", command="rm -rf build")))
    with tampering() as cursor:
        cursor.execute(
            "UPDATE events SET payload = REPLACE(payload, 'rm -rf', 'ls') WHERE type = 'approval.requested'"
        )

    page = approver.get(path)

    assert page.status_code == 409
    assert "fails its check" in text_of(page)


def test_a_full_inbox_is_paged_oldest_first_at_no_cost_in_queries(approver):
    def queries():
        with CaptureQueriesContext(connection) as made:
            approver.get("/ui/inbox")
        return len(made)

    keys = [ask_from_outside()]
    for_one = queries()
    keys += [ask_from_outside() for _ in range(frame.ROWS + 1)]

    first = approver.get("/ui/inbox")
    second = approver.get("/ui/inbox", {"after": first.context["following"]})

    assert [row.approval.id for page in (first, second) for row in page.context["requests"]] == keys
    assert queries() == for_one
