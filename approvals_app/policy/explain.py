"""A verdict and all that led to it, as lines of text."""

from collections.abc import Iterator
from datetime import timedelta

from approvals_app.policy.matching import concerns, matches
from approvals_app.policy.rules import Policy
from approvals_app.shell.parsing import parts_of
from events_app.common.durations import format_duration
from events_app.common.visible_text import quoted
from events_app.payloads.calls import Assessment, ProposedCall


def explain(policy: Policy, call: ProposedCall, workflow_id: str, assessment: Assessment) -> Iterator[str]:
    verdict, risk = assessment.verdict, assessment.risk
    yield f"{verdict.action} {verdict.reason}"
    if verdict.action == "ask":
        people = "1 person" if verdict.approvals == 1 else f"{verdict.approvals} different people"
        besides = "" if verdict.self_approval else " other than whoever started the session"
        timeout = format_duration(timedelta(seconds=verdict.timeout_seconds))
        yield f"needs: {people}{besides}, within {timeout}"
    yield f"risk: {risk.level} ({'; '.join(risk.reasons)})"
    yield f"tier: {call.tier}"
    if policy.faults:
        return
    yield from dict.fromkeys(_matching_rules(policy, call, workflow_id))


def _matching_rules(policy: Policy, call: ProposedCall, workflow_id: str) -> Iterator[str]:
    for part in parts_of(call) or (None,):
        found = [
            f"{rule.action} by {rule.label(number)}"
            for number, rule in enumerate(policy.rules, start=1)
            if concerns(rule, call, workflow_id) and matches(rule, call, part)
        ]
        if part and part.obstacle:
            found.append(part.obstacle)
        yield f"{f'part {quoted(part.text)}' if part else 'rules'}: {'; '.join(found) or 'no rule matches'}"
