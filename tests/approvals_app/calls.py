"""Calls and policies for tests of the pure rules."""

import textwrap

from approvals_app.policy import loader
from approvals_app.policy import verdict as verdicts
from events_app.payloads.calls import Intent, ProposedCall, Tier


def shell(command, **fields):
    arguments = {"command": command} if isinstance(command, str) else {"argv": command}
    return ProposedCall(
        **{"tool": "shell", "arguments": arguments, "tier": Tier.T3, "sandboxed": True} | fields
    )


def write(path, *, reads=(), **fields):
    known = {"tool": "write_file", "arguments": {"path": path}, "tier": Tier.T2}
    return ProposedCall(**known | {"intent": Intent(writes=(path,), reads=reads)} | fields)


def read(path):
    return ProposedCall(
        tool="read_file", arguments={"path": path}, tier=Tier.T1, intent=Intent(reads=(path,))
    )


def fetch(*hosts):
    return ProposedCall(tool="http_fetch", arguments={}, tier=Tier.T3, intent=Intent(hosts=hosts))


def policy(*rules):
    """Each rule is the inside of a TOML inline table."""
    tables = ",\n".join("{" + " ".join(textwrap.dedent(rule).split("\n")) + "}" for rule in rules)
    return loader.parse(f"rules = [\n{tables}\n]")


def verdict(rules, call, workflow="build"):
    assert rules.faults == ()
    return verdicts.judge(rules, call, workflow)
