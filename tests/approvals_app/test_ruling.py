"""The gate's decision, with no database: a call, its assessment and any earlier request go in."""

from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest

from approvals_app import gate
from approvals_app.ruling import Ask, Refuse, Run, decide
from events_app.common.actors import Actor
from events_app.payloads.approvals import ApprovalResolved
from tests.approvals_app.calls import policy, read, write

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
REQUEST = uuid4()
CALL = write("notes", bound={"notes": "prior hash"})
ALLOW, ASK, DENY = (f'action = "{action}"' for action in ("allow", "ask", "deny"))


def ruled(*rules, call=CALL, earlier=None):
    return decide(call, gate.assess_under(policy(*rules), call, "build"), earlier, NOON)


def settled(status, rule=ASK, **details):
    return ruled(rule).terms, ApprovalResolved(approval_id=REQUEST, status=status, **details)


def test_a_call_runs_by_default_or_by_a_rule_and_says_which():
    assert (ruled(call=read("notes")), ruled(ALLOW)) == (Run("default"), Run("rule"))


def test_the_intent_of_a_granted_call_names_its_grant_and_what_will_run():
    given, grant_id = gate.assess_under(policy(ASK), CALL, "build"), uuid4()
    granted = given.verdict.model_copy(update={"action": "allow", "grant_id": grant_id})

    intent = decide(CALL, given.model_copy(update={"verdict": granted}), None, NOON).intent(CALL, "call-1", 2)

    assert (intent.allowed_by, intent.grant_id, intent.approval_id) == ("grant", grant_id, None)
    assert (intent.call_id, intent.attempt, intent.arguments) == ("call-1", 2, CALL.arguments)


def test_a_call_asks_on_the_terms_of_its_rules():
    terms, replaces = ruled(f'{ASK}, approvals = 2, self_approval = false, timeout = "5m"')
    assert (terms.call, terms.digest, replaces) == (CALL, gate.digest_of(CALL), None)
    assert (terms.required, terms.self_approval, terms.expires_at) == (2, False, NOON + timedelta(minutes=5))


@pytest.mark.parametrize("rule", [ASK, ALLOW])
def test_a_call_waits_for_its_pending_request_even_if_a_rule_now_allows_it(rule):
    pending = ruled(f"{ASK}, approvals = 2").terms
    assert ruled(rule, earlier=(pending, None)) == Ask(pending)


@pytest.mark.parametrize("rule", [ASK, ALLOW])
def test_an_approval_covers_the_same_call_under_a_policy_that_is_no_stricter(rule):
    given = settled("approved", f"{ASK}, approvals = 2, self_approval = false")
    assert ruled(rule, earlier=given) == Run("approval", approval_id=REQUEST)


@pytest.mark.parametrize(
    ("rule", "call"),
    [
        (ASK, write("notes", bound={"notes": "another hash"})),
        (f"{ASK}, approvals = 2", CALL),
        (f"{ASK}, self_approval = false", CALL),
    ],
)
def test_an_approval_is_replaced_once_the_call_changes_or_the_policy_tightens(rule, call):
    assert ruled(rule, call=call, earlier=settled("approved")) == Ask(ruled(rule, call=call).terms, REQUEST)


def test_a_denial_outranks_an_approval():
    assert ruled(DENY, earlier=settled("approved")).reason == "denied"


@pytest.mark.parametrize(
    ("status", "message"),
    [
        ("rejected", "Rejected by approver-1: Not today."),
        ("expired", "Nobody decided the request in time."),
        ("withdrawn", "The request was withdrawn."),
    ],
)
def test_a_request_that_was_not_approved_refuses_its_call_even_if_a_rule_now_allows_it(status, message):
    person = Actor(kind="user", id="1", name="approver-1")
    given = settled(status, decided_by=(person,), comment="Not today.")
    assert ruled(ALLOW, earlier=given) == Refuse(status, message)
