"""An approval stage's `fields`, over REST, in the inbox and on the command line."""

import pytest

from approvals_app import selectors
from approvals_app.errors import InvalidDecision
from events_app.common.actors import local_principal
from events_app.common.config.faults import FaultyFile
from tests.support.accounts import api, signed_in
from tests.support.pages import press, text_of
from tests.support.server import run_correx
from tests.support.sessions import save_workflow, start
from workflows_app import registry

FORM = """
    [stages.ask]
    kind = "approval"
    message = "Refund?"
    fields.reason = { type = "string" }
    fields.amount = { type = "number", maximum = 100, default = 20 }
    fields.notify = { type = "boolean", default = true }
"""


def waiting(home, more=""):
    save_workflow(home, f"{FORM}    {more}")
    return start().run()


def shown(session):
    return selectors.describe(local_principal(), session.payloads("approval.requested")[0].approval_id)


def test_a_decision_carries_the_fields_and_they_become_the_stages_output(any_home):
    session, approver = waiting(any_home), api("approver-1", "approver")
    request = approver.get(f"/approvals/{shown(session).id}").json()
    assert [field["name"] for field in request["form"]] == ["reason", "amount", "notify"]

    decision = {"decision": "approve", "digest": request["digest"], "fields": {"reason": "Late\0 {{ 1 }}"}}
    reply = approver.post(f"/approvals/{request['id']}/decision", decision).json()

    expected = {"reason": "Late\0 {{ 1 }}", "amount": 20.0, "notify": True}
    assert reply["fields"] == reply["votes"][0]["fields"] == expected
    assert session.run().state.outputs["ask"]["fields"] == expected


def test_values_that_do_not_fit_decide_nothing_and_a_rejection_needs_none(home):
    session = waiting(home)
    for fields, said in (
        (None, "reason is required"),
        ({"reason": "", "amount": 9000}, "amount: "),
        ({"reason": "", "amout": 1}, "did you mean 'amount'"),
    ):
        with pytest.raises(InvalidDecision, match=said):
            session.decide(fields=fields)
    assert shown(session).votes == []

    assert session.decide("reject").run().row.failure_reason == "rejected"


def test_a_quorum_agrees_on_the_same_values(home):
    session = waiting(home, "approvals = 2")

    session.decide(by="approver-1", fields={"reason": "Late"})
    session.decide(by="approver-2", fields={"reason": "Late", "amount": 90})
    assert (shown(session).status, shown(session).approved_votes) == ("pending", 1)

    session.decide(by="approver-1", fields={"reason": "Late", "amount": 90.0, "notify": True})
    assert session.run().state.outputs["ask"]["fields"]["amount"] == 90


def test_the_inbox_keeps_what_was_typed_and_offers_it_to_the_next_approver(home):
    session = waiting(home, "approvals = 2")
    address = f"/ui/inbox/{shown(session).id}"
    typed = {"field.reason": "Late\nand <b>broken</b>", "field.amount": "9000", "field.notify": "false"}

    refused = press(signed_in("approver-1", "approver").get(address), "Vote to approve (1 of 2)", typed)
    assert "amount: " in text_of(refused)
    press(refused, "Vote to approve (1 of 2)", {"field.amount": "35"})
    press(signed_in("approver-2", "approver").get(address), "Approve and continue")

    expected = {"reason": typed["field.reason"], "amount": 35, "notify": False}
    assert session.run().state.outputs["ask"]["fields"] == expected


def test_the_command_line_types_each_field_by_its_schema(home):
    session = waiting(home)
    fields = ("--field", "reason=007", "--field", "notify=false")

    ran = run_correx(home, "approval", "approve", str(shown(session).id), *fields)

    assert "Field amount: (number; by default 20)" in ran.stdout, ran.stderr
    assert shown(session).fields == {"reason": "007", "amount": 20, "notify": False}


def test_a_field_is_checked_as_an_input_is(home):
    save_workflow(home, f'{FORM}    fields.size = {{ type = "integer", default = "big" }}')

    with pytest.raises(FaultyFile, match=r"stages\.ask\.fields\.size\.default"):
        registry.get("job")


def test_an_auditor_sees_the_values_of_every_vote(home):
    session = waiting(home, "approvals = 2").decide(fields={"reason": "First thought"})
    session.decide(fields={"reason": "Second thought"})

    page = signed_in("auditor", "auditor").get(f"/admin/approvals_app/approval/{shown(session).id}/change/")

    assert ["First thought" in page.text, "Second thought" in page.text] == [True, True]
