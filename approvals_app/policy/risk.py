"""How much harm a call could do, and why. The policy does not depend on it: it is for the person deciding."""

import re
from collections.abc import Iterator, Sequence
from typing import get_args

from approvals_app.policy.declared_call import parts_in
from approvals_app.shell import dangers
from approvals_app.shell.dangers import Finding
from approvals_app.shell.syntax import Part
from events_app.common.visible_text import quoted
from events_app.payloads.calls import Capability, ProposedCall, Risk, RiskLevel, Tier

MANY_LINES = 100
MAX_REASONS = 10

_LEVELS: tuple[RiskLevel, ...] = get_args(RiskLevel)
_BY_TIER: dict[Tier, Finding] = {
    Tier.T0: ("low", "has no effect"),
    Tier.T1: ("low", "only reads the workspace"),
    Tier.T2: ("medium", "writes to the workspace"),
    Tier.T3: ("medium", "runs code or uses the network"),
    Tier.T4: ("high", "acts outside the workspace, and may not be reversible"),
}
_RUNS_LATER = re.compile(
    r"(^|/)(\.git|\.github/workflows|\.circleci|\.husky)/"
    r"|(^|/)(\.gitlab-ci\.yml|Jenkinsfile|\.bashrc|\.zshrc|\.profile|\.envrc)$"
)


def rate(call: ProposedCall) -> Risk:
    if not call.tool:
        return Risk(level="unrated", reasons=("names no action, so only its message says what will happen",))
    parts = parts_in(call)
    found = [*_files(call), *_network(call), *(_command(call, parts) if parts else ())]
    floor = _BY_TIER[call.tier]
    if not any(_rank(finding) >= _rank(floor) for finding in found) or call.tier == Tier.T4:
        found.append(floor)
    found.sort(key=_rank, reverse=True)
    reasons = list(dict.fromkeys(reason for _, reason in found))
    return Risk(level=found[0][0], reasons=tuple(reasons[:MAX_REASONS]))


def _rank(finding: Finding) -> int:
    return _LEVELS.index(finding[0])


def _files(call: ProposedCall) -> Iterator[Finding]:
    if lines := call.lines_removed:
        yield "high" if lines >= MANY_LINES else "medium", f"overwrites {lines} line{'s' * (lines > 1)}"
    for path in call.intent.reads:
        if dangers.looks_like_credentials(path):
            yield "high", f"reads {quoted(path)}, which may hold credentials"
    for path in call.intent.writes:
        if dangers.looks_like_credentials(path):
            yield "high", f"changes {quoted(path)}, which may hold credentials"
        elif _RUNS_LATER.search(path):
            yield "high", f"changes {quoted(path)}, which git, CI or a shell may run later"


def _network(call: ProposedCall) -> Iterator[Finding]:
    for host in call.intent.hosts:
        yield "medium", f"contacts {quoted(host)}"
    if call.sandboxed and Capability.USES_NETWORK in call.capabilities and not call.intent.hosts:
        yield "high", "runs with the network open"


def _command(call: ProposedCall, parts: Sequence[Part]) -> Iterator[Finding]:
    for part in parts:
        yield from dangers.findings(part)
    if call.governed:
        yield "medium", "runs on the agent's machine, in no sandbox of ours"
    elif call.sandboxed is False:
        yield "high", "runs outside the sandbox"
    for part in parts:
        if part.obstacle:
            is_opaque = bool(part.words) and part.words[0].kind == "unknown"
            yield "high" if is_opaque else "medium", f"has a part that {part.obstacle}"
    yield "medium", "runs a command in the sandbox" if call.sandboxed else "runs a command"
