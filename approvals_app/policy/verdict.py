"""The verdict on a call: the strictest that any of its parts gets."""

from dataclasses import dataclass

from approvals_app.policy.matching import concerns, is_named, matches
from approvals_app.policy.rules import Policy, Rule
from approvals_app.shell.parsing import parts_of
from approvals_app.shell.syntax import Part
from events_app.common.visible_text import quoted
from events_app.payloads.calls import Action, Capability, ProposedCall, Tier, Verdict

_HARMLESS = (Tier.T0, Tier.T1)
_VERBS = {"allow": "is allowed", "ask": "needs approval", "deny": "is denied"}


@dataclass(frozen=True)
class _Hit:
    number: int
    rule: Rule
    part: Part | None


def judge(policy: Policy, call: ProposedCall, workflow_id: str) -> Verdict:
    if policy.faults:
        faults = "; ".join(map(str, policy.faults[:5]))
        return _verdict(policy, "deny", f"No call runs until the policy file is mended: {faults}")
    parts: tuple[Part | None, ...] = parts_of(call) or (None,)
    relevant = [(at, rule) for at, rule in enumerate(policy.rules, 1) if concerns(rule, call, workflow_id)]
    hits = [_Hit(at, rule, part) for part in parts for at, rule in relevant if matches(rule, call, part)]

    if denial := next((hit for hit in hits if hit.rule.action == "deny"), None):
        return _by_rule(policy, call, denial)
    if asks := [hit for hit in hits if hit.rule.action == "ask"]:
        strictest = max(asks, key=lambda hit: (hit.rule.approvals, not hit.rule.self_approval))
        verdict = _by_rule(policy, call, strictest)
        return verdict.model_copy(
            update={
                "reason": f"{verdict.reason} {call.must_ask}".strip(),
                "approvals": strictest.rule.approvals,
                "self_approval": all(hit.rule.self_approval for hit in asks),
                "timeout_seconds": min(hit.rule.timeout or policy.timeout for hit in asks).total_seconds(),
            }
        )
    # The tool's own reason is always given, as it can say what else approving does.
    if why := f"{_why_it_asks(call, parts, hits)} {call.must_ask}".strip():
        seconds = policy.timeout.total_seconds()
        return _verdict(policy, "ask", why).model_copy(update={"timeout_seconds": seconds})
    if not hits:
        return _verdict(policy, "allow", f"No rule matches, and a {call.tier} call is allowed by default.")
    if len(parts) == 1:
        return _by_rule(policy, call, hits[0])
    labels = " and ".join(dict.fromkeys(hit.rule.label(hit.number) for hit in hits))
    return _verdict(policy, "allow", f"Each of its {len(parts)} commands is allowed, by {labels}.", labels)


def protected_paths(policy: Policy, workflow_id: str) -> list[str]:
    if policy.faults:
        return ["**"]
    rules = [rule for rule in policy.rules if not rule.workflow or is_named(workflow_id, rule.workflow)]
    return list(dict.fromkeys(pattern for rule in rules if rule.guards for pattern in rule.path))


def hidden_paths(policy: Policy, workflow_id: str) -> list[str]:
    if policy.faults:
        return ["**"]
    readers = (
        ProposedCall(tool="read_file", arguments={}, tier=Tier.T1),
        ProposedCall(tool="shell", arguments={}, tier=Tier.T3),
    )
    denials = [rule for rule in policy.rules if rule.action == "deny" and not rule.prefix]
    rules = [rule for rule in denials if any(concerns(rule, call, workflow_id) for call in readers)]
    return list(dict.fromkeys(pattern for rule in rules for pattern in rule.path))


def _why_it_asks(call: ProposedCall, parts: tuple[Part | None, ...], allows: list[_Hit]) -> str:
    allowed = {id(hit.part) for hit in allows}
    left = [part for part in parts if id(part) not in allowed]
    if blocked := next((part for part in left if part and part.obstacle), None):
        return f"{quoted(blocked.text)} {blocked.obstacle}, so no rule can allow it."
    if left and call.tier not in _HARMLESS:
        return f"No rule allows {_subject(call, left[0])}, and a {call.tier} call asks by default."
    if not call.must_ask and call.sandboxed and Capability.USES_NETWORK in call.capabilities:
        return "The command asks for the network, which only a person can open."
    return ""


def _by_rule(policy: Policy, call: ProposedCall, hit: _Hit) -> Verdict:
    rule, label = hit.rule, hit.rule.label(hit.number)
    reason = f"{_subject(call, hit.part)} {_VERBS[rule.action]} under {label}. {rule.reason}"
    return _verdict(policy, rule.action, reason.strip(), label)


def _subject(call: ProposedCall, part: Part | None) -> str:
    if part:
        return quoted(part.text)
    touched = (*call.intent.writes, *call.intent.reads, *call.intent.hosts)
    name = call.tool or "the request"
    return f"{name} on {quoted(', '.join(touched))}" if touched else name


def _verdict(policy: Policy, action: Action, reason: str, rule: str | None = None) -> Verdict:
    return Verdict(action=action, reason=reason, rule=rule, policy_hash=policy.hash)
