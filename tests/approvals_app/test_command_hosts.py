"""How `host` rules judge a command that asks for the network."""

import pytest

from approvals_app.policy import declared_call, risk
from events_app.payloads.calls import Capability, Intent
from tests.approvals_app.calls import policy, shell, verdict

COMMANDS = 'tool = "shell", action = "allow"'
PIP = 'prefix = ["pip"], host = ["a.test", "*.b.test"], action = "allow"'
ONLY_HOST = 'host = "a.test", action = "allow"'


def online(command, *hosts):
    return shell(command, intent=Intent(hosts=hosts), capabilities=(Capability.USES_NETWORK,))


@pytest.mark.parametrize(
    ("rules", "call", "action"),
    [
        ([PIP], online("pip install x", "a.test", "files.b.test"), "allow"),
        ([PIP], online("pip install x", "a.test", "c.test"), "ask"),
        ([PIP], shell("pip install x"), "ask"),
        ([PIP, COMMANDS], online("pip install x"), "ask"),
        ([COMMANDS], online("pip install x", "a.test"), "ask"),
        (['action = "allow"'], online("pip install x", "a.test"), "ask"),
        ([PIP, COMMANDS], online("pip install x && curl a.test", "a.test"), "ask"),
        ([ONLY_HOST], online("curl a.test", "a.test"), "ask"),
        ([ONLY_HOST, COMMANDS], online("curl a.test", "a.test"), "allow"),
        ([PIP, 'host = "files.b.test", action = "deny"'], online("pip x", "a.test", "files.b.test"), "deny"),
        ([PIP, 'prefix = ["pip"], host = "a.test", action = "ask"'], online("pip x", "a.test"), "ask"),
    ],
)
def test_only_a_rule_whose_host_covers_them_all_opens_the_network(rules, call, action):
    assert verdict(policy(*rules), call).action == action


def test_the_verdict_names_the_rule_that_opened_the_network_or_the_part_that_has_none():
    rules = policy(COMMANDS, f'{PIP}, name = "installs"')

    assert verdict(rules, online("pip x", "a.test")).rule == "installs"
    assert verdict(rules, online("pip x; make", "a.test")).reason == "No rule lets `make` reach `a.test`."


def test_asking_for_the_whole_network_escapes_no_quorum_on_a_host():
    rules = policy('host = "a.test", action = "ask", approvals = 2')

    assert verdict(rules, online("curl a.test")).approvals == 2
    assert verdict(rules, shell("make")).approvals == 1


def test_a_host_rule_allows_no_command_that_another_program_runs():
    call = declared_call.outside_call("shell", {"command": "pip install x", "network": ["a.test"]})

    assert verdict(policy(PIP), call).action == "ask"
    assert verdict(policy('host = "a.test", action = "deny"'), call).action == "deny"


def test_an_example_takes_its_hosts_from_its_rule():
    elsewhere = '{ arguments = { command = "pip x", network = ["c.test:8443"] } }'
    assert policy(f'{PIP}, match = ["pip install x"], not_match = ["make", {elsewhere}]').faults == ()


def test_named_hosts_are_a_lower_risk_than_the_whole_network():
    assert (risk.rate(online("make", "a.test")).level, risk.rate(online("make")).level) == ("medium", "high")
