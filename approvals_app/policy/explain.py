"""A verdict and all that led to it, as lines of text."""

from collections.abc import Iterator
from datetime import timedelta

from approvals_app.policy.declared_call import parts_in
from approvals_app.policy.rules import Policy
from approvals_app.policy.totals import Scene
from approvals_app.policy.verdict import Hit, judged
from approvals_app.requests import quorums
from events_app.common.durations import format_duration
from events_app.common.visible_text import quoted
from events_app.payloads.calls import Assessment, ProposedCall


def explain(
    policy: Policy, call: ProposedCall, workflow_id: str, scene: Scene, assessment: Assessment
) -> Iterator[str]:
    verdict, risk = assessment.verdict, assessment.risk
    yield f"{verdict.action} {verdict.reason}"
    if verdict.action == "ask":
        people = "1 person" if verdict.approvals == 1 else f"{verdict.approvals} different people"
        besides = "" if verdict.self_approval else " other than whoever started the session"
        timeout = format_duration(timedelta(seconds=verdict.timeout_seconds))
        yield f"needs: {people}{besides}, within {timeout}"
        for quorum in verdict.quorums:
            who = quorums.in_words([quorum]) or "any approver"
            if later := quorum.escalation:
                after = format_duration(timedelta(seconds=later.after_seconds))
                who += f", or {' or '.join(later.to)} after {after}"
            yield f"approvers: {who}, for {quorum.rule}"
    yield f"risk: {risk.level} ({'; '.join(risk.reasons)})"
    yield f"tier: {call.tier}"
    if policy.faults:
        return
    yield from dict.fromkeys(_matching_rules(call, judged(policy, call, workflow_id, scene)[1]))


def _matching_rules(call: ProposedCall, hits: list[Hit]) -> Iterator[str]:
    for part in parts_in(call) or (None,):
        found = [f"{hit.rule.action} by {hit.rule.label(hit.number)}" for hit in hits if hit.part == part]
        if part and part.obstacle:
            found.append(part.obstacle)
        yield f"{f'part {quoted(part.text)}' if part else 'rules'}: {'; '.join(found) or 'no rule matches'}"
