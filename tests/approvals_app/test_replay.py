"""Trying a draft policy on the calls that the log holds."""

import json
import random
from datetime import UTC, datetime

from approvals_app import selectors
from approvals_app.history.replay import replay
from approvals_app.policy import loader
from events_app import store
from events_app.common.actors import local_principal
from tests.approvals_app.calls import policy
from tests.approvals_app.sessions import send
from tests.approvals_app.test_history import AMOUNT, PRIVATE, SEND, install, pay, refund, refunds, stages
from tests.support import sessions
from tests.support.accounts import api
from tests.support.server import run_correx

ALLOW = 'tool = ["write_file", "refund"], action = "allow"'
TOTAL = 'sum = "arguments.amount", limit = 100'


def answer(row, decision):
    send(api("approver-1", "approver"), selectors.describe(local_principal(), row.id), decision)


def changes(*rules, **options):
    found = replay(policy(*rules), **options).as_json()
    return {(change["before"], change["after"]): change["count"] for change in found["changes"]}


def test_replaying_the_policy_in_force_changes_no_verdict(any_home):
    chance = random.Random(1)
    install(
        any_home,
        f'path = "paid", when = "{AMOUNT} > 80", action = "deny"',
        f'path = "paid", when = "{AMOUNT} == 50", action = "ask"',
        f'path = "paid", over = {{ sum = "{AMOUNT}", limit = 250, within = "1h" }}, action = "ask"',
        refunds(f'{TOTAL}, per = "starter"'),
        refunds("limit = 7", "deny"),
        'path = "out", after = { path = "customers/**" }, action = "ask", self_approval = false',
    )
    sessions.save_workflow(any_home, stages(PRIVATE), id="private")
    sessions.save_workflow(any_home, stages(SEND, "private", SEND), id="leak")
    pay(50).decide(grant={"scope": "workflow", "duration": "1h"}).run()
    pay(50)
    sessions.start("leak").run()
    waiting, middle = [], None
    for step in range(24):
        middle = datetime.now(UTC) if step == 12 else middle
        amount, decision = chance.choice([10, 30, 50, 90]), chance.choice(["approve", "approve", "reject"])
        if step % 2:
            waiting += [session for session in [pay(amount)] if session.requests()]
        elif (row := refund(amount, chance.choice(["operator", "operator-2"]))).status == "pending":
            answer(row, decision)
        if waiting and chance.random() < 0.4:
            waiting.pop(0).decide(decision).run()

    whole, half = replay(loader.current()), replay(loader.current(), since=middle)

    assert (whole.calls, whole.changed, half.calls, half.changed) == (29, 0, 12, 0)
    assert whole.as_json()["never_matched"] == []
    assert changes(ALLOW).keys() == {("ask", "allow"), ("deny", "allow"), ("ask (not the starter)", "allow")}


def test_totals_are_as_they_would_have_stood_under_the_draft(home):
    install(home, 'when = "arguments.amount == 70", action = "ask"')
    refund(60), refund(60)
    middle = datetime.now(UTC)
    refund(30), answer(refund(70), "reject"), refund(5)

    # The second 60 would never have run, so the 30 and the 5 fit.
    assert changes(ALLOW, refunds(TOTAL, "deny")) == {("allow", "deny"): 1, ("ask", "deny"): 1}
    # The 70 would have run with nobody to reject it, so the 5 does not fit.
    wider = refunds('sum = "arguments.amount", limit = 220')
    assert changes(ALLOW, wider) == {("ask", "allow"): 1, ("allow", "ask"): 1}
    assert changes(ALLOW, refunds(TOTAL), since=middle) == {("allow", "ask"): 2}


def test_the_command_reports_changes_unused_rules_and_candidates_and_writes_nothing(home):
    install(home)
    home.write("policy.toml", "")
    for _ in range(2):
        pay(5).decide().run()
    for decision in ("approve", "approve", "reject"):
        answer(refund(5), decision)
    refund(9000)
    rules = policy(
        'name = "large", tool = "refund", when = "arguments.amount > 100", action = "deny"',
        'name = "unused", tool = "http_fetch", action = "deny"',
    )
    command, before = ["policy", "replay", "--policy", home.write("draft.toml", rules.text)], store.last_id()

    text = run_correx(home, *command, "--since", "7d").stdout
    found = json.loads(run_correx(home, *command, "--workflow", "job", "--json").stdout)

    assert text.startswith("1 of 6 verdicts would change.\n\nlarge: 1 from ask to deny\n")
    assert 'refund `{"amount": 9000}`\n\nRules that never matched:\n  unused\n' in text
    assert text.endswith('allow them:\n  2 times: tool = "write_file", path = "/paid"\n')
    assert (found["calls"], found["changed"], store.last_id()) == (2, 0, before)
    home.write("draft.toml", '[[rules]]\naction = "alow"')
    faulty = run_correx(home, *command)
    assert (faulty.returncode, faulty.stdout, "did you mean 'allow'" in faulty.stderr) == (1, "", True)
