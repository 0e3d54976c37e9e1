"""What an approver with many requests is shown, read as a browser with no script would."""

import re

import pytest

from approvals_app.bodies import GrantRequest
from approvals_app.models import Grant
from correx_site.console import frame
from events_app.audit.verify_database import verify
from tests.correx_site.console.scene import agent_session, ask_from_outside
from tests.correx_site.console.test_inbox import address, approver, installation
from tests.support import accounts
from tests.support.model import call
from tests.support.pages import buttons_of, press, text_of
from tests.support.sessions import save_workflow, start

__all__ = ["approver", "installation"]

SHIP = """
    [stages.test]
    kind = "set"
    values = { passed = "42" }
    next = "ship"

    [stages.ship]
    kind = "approval"
    message = "Ship it?"
"""


def shipping(home, keys="", *, top="", task="Fix the basket."):
    save_workflow(home, SHIP + keys, top=f'{top}\ninputs.task = {{ type = "string" }}')
    return start(task=task).run()


def listed(client, show=""):
    rows = client.get("/ui/inbox", {"show": show}).context["requests"]
    return {row.task: row.mark and row.mark[1] for row in rows}


def next_of(client, session):
    return re.search(r'href="([^"]+)" data-key="n"', client.get(address(session)).text)[1]


def test_the_inbox_opens_on_what_needs_me_and_marks_the_rest(home, approver):
    accounts.join("approver-1", "finance")
    shipping(home, task="anyone's")
    shipping(home, 'approvers = ["finance"]', task="finance's")
    shipping(home, 'approvers = ["legal"]', task="legal's")
    shipping(home, "approvals = 2", task="voted").decide()
    shipping(home, "self_approval = false", task="started")

    needs_me = dict.fromkeys(["anyone's", "finance's", "started"])
    assert listed(approver) == needs_me
    assert listed(approver, "waiting") == needs_me | {"legal's": "For legal", "voted": "You voted"}
    assert "Inbox3 waiting" in text_of(approver.get("/ui/"))
    assert listed(accounts.signed_in("operator", "operator", "approver"), "waiting")["started"] == "Your own"
    assert set(listed(accounts.signed_in("auditor", "auditor")).values()) == {"For an approver"}


def test_a_request_whose_share_my_group_has_given_no_longer_needs_me(home, approver):
    home.write("policy.toml", '[[rules]]\naction = "ask"\napprovers = ["finance"]')
    path = f"/ui/inbox/{ask_from_outside(approvers=['legal'])}"
    colleague, lawyer = (accounts.signed_in(name, "approver") for name in ("colleague", "lawyer"))
    assert "Too few people could ever approve this" in text_of(approver.get(path))
    assert "Only members of finance or legal can decide" in text_of(approver.get(path))
    for name, group in (("approver-1", "finance"), ("colleague", "finance"), ("lawyer", "legal")):
        accounts.join(name, group)

    press(colleague.get(path), "Vote to approve (1 of 2)")

    assert (listed(approver), listed(approver, "waiting")) == ({}, {"": "For legal"})
    assert "Nothing needs you1 request is waiting" in text_of(approver.get("/ui/inbox"))
    assert "Too few" not in text_of(lawyer.get(path))
    assert "Approved by colleague, lawyer" in text_of(press(lawyer.get(path), "Approve, let it proceed"))


def test_n_goes_on_to_the_next_request_that_needs_me_and_round_again(home, approver):
    first, voted, _, last = (
        shipping(home, keys) for keys in ("", "approvals = 2", 'approvers = ["legal"]', "")
    )
    voted.decide()
    assert [next_of(approver, one) for one in (first, voted, last)] == [*map(address, (last, last, first))]


def test_a_stage_shows_its_task_and_what_led_to_it_only_to_those_who_see_its_session(home, approver):
    assert "The task taskFix the basket. Just before: test passed42" in text_of(
        approver.get(address(shipping(home)))
    )
    accounts.join("operator", "shop")
    accounts.join("approver-1", "legal")
    private = shipping(home, 'approvers = ["legal"]', top='team = "shop"', task="A private task.")

    page = approver.get(address(private))

    assert "Approve and continue" in buttons_of(page)
    for hidden in ("A private task", "passed", f"/ui/sessions/{private.id}"):
        assert hidden not in page.text
    assert "A private task" not in approver.get("/ui/inbox").text


@pytest.mark.parametrize(
    ("keys", "label", "hint", "status"),
    [
        ("", "Reject, fail the session", "the session fails", "failed"),
        ('on_reject = "test"', "Reject this step", "goes on at the stage test", "waiting"),
    ],
)
def test_the_reject_button_says_what_then_happens(home, approver, keys, label, hint, status):
    session = shipping(home, keys)
    page = approver.get(address(session))
    assert hint in text_of(page)
    press(page, label)
    assert session.run().row.status == status


def test_an_emptied_later_page_does_not_say_that_nothing_is_waiting(approver):
    *_, last = (ask_from_outside() for _ in range(frame.ROWS + 1))
    after = approver.get("/ui/inbox").context["following"]
    press(approver.get(f"/ui/inbox/{last}"), "Reject, stop it")

    shown = text_of(approver.get("/ui/inbox", {"after": after}))

    assert "No more on this page" in shown
    assert "Nothing" not in shown


def test_a_request_that_is_asked_again_says_who_edited_it(approver, model):
    session = agent_session(model, call("write_file", path="a.txt", content="fifty"))
    session.decide(by="approver-2", arguments={"path": "a.txt", "content": "five"})
    (session.workspace / "a.txt").write_text("meanwhile")

    shown = text_of(approver.get(address(session.run())))

    assert "approver-2 edited this call." in shown
    assert "contentfifty" in shown


def test_an_edit_that_others_must_decide_says_so_on_its_button(home, approver, model):
    home.write("policy.toml", '[[rules]]\npath = "ledger/**"\naction = "ask"\napprovers = ["finance"]')
    session = agent_session(model, call("write_file", path="a.txt", content="a"))
    preview = press(approver.get(address(session)), "Preview the edit", {"field.path": "ledger/a.txt"})

    saved = text_of(press(preview, "Save the edit for finance", {"comment": "It belongs there."}))

    assert "approver-1 edited this call." in saved
    assert "Only members of finance can decide" in saved


def test_a_sessions_grant_is_linked_and_ends_with_its_session(approver, model):
    session = agent_session(model, call("shell", command="true"))
    path = address(session)
    session.decide(grant=GrantRequest(scope="session", duration="8h"))
    link = f"/ui/grants/{Grant.objects.get().id}"
    assert "The grant was saved." in text_of(approver.get(path))
    assert link in approver.get(path).text

    session.run()

    assert "Ended with its session" in text_of(approver.get(link))
    assert "No grant is active" in text_of(approver.get("/ui/grants"))
    assert verify().passed


def test_a_question_is_answered_and_not_approved(approver, model):
    session = agent_session(model, call("ask_human", question="Which region?"))
    settled = press(approver.get(address(session)), "Send the answer", {"comment": "eu-west"})

    for page in (settled, approver.get("/ui/inbox?show=settled"), approver.get(f"/ui/sessions/{session.id}")):
        assert "Answered" in text_of(page)
        assert "Approved" not in text_of(page)


def test_with_no_script_a_form_that_has_gone_gives_back_what_it_held(home, approver, model):
    session = agent_session(model, call("ask_human", question="Which region?"))
    asked = approver.get(address(session))
    session.cancel()
    assert "A long answer." in text_of(press(asked, "Send the answer", {"comment": "A long answer."}))

    form = accounts.signed_in("operator", "operator").get("/ui/workflows/assist")
    home.write("workflows/assist.toml", 'id = "assist"\nstart = ')
    assert "A long task." in text_of(press(form, "Start session", {"field.task": "A long task."}))
