"""The verdict on a call: the strictest that any of its parts gets."""

from dataclasses import dataclass, replace

from approvals_app.policy import conditions, totals
from approvals_app.policy.declared_call import parts_in
from approvals_app.policy.matching import concerns, is_named, matched_parts, names_hosts
from approvals_app.policy.rules import Policy, Rule
from approvals_app.policy.totals import UNKNOWN, Scene
from approvals_app.requests import quorums
from approvals_app.shell.syntax import Part
from events_app.common.visible_text import quoted
from events_app.payloads.calls import Action, Capability, ProposedCall, Tier, Total, Verdict

_HARMLESS = {Tier.T0: "A call that has no effect", Tier.T1: "Reading the workspace"}
_DEEDS = {
    Tier.T2: "Writing files",
    Tier.T3: "Running code or using the network",
    Tier.T4: "Acting outside the workspace",
}
_CONDITIONS = {"when", "over", "after"}
_VERBS = {"allow": "is allowed", "ask": "needs approval", "deny": "is denied"}


@dataclass(frozen=True)
class Hit:
    """A rule that matches one part of a call."""

    number: int
    rule: Rule
    part: Part | None
    # Sentences on the values that met its `when`, `over` and `after`.
    grounds: tuple[str, ...] = ()


def judge(policy: Policy, call: ProposedCall, workflow_id: str, scene: Scene = UNKNOWN) -> Verdict:
    return judged(policy, call, workflow_id, scene)[0]


def judged(policy: Policy, call: ProposedCall, workflow_id: str, scene: Scene) -> tuple[Verdict, list[Hit]]:
    """The verdict, and every match that went into it."""
    if policy.faults:
        faults = "; ".join(map(str, policy.faults[:5]))
        return _verdict(policy, "deny", f"No call runs until the policy file is mended: {faults}"), []
    parts: tuple[Part | None, ...] = parts_in(call) or (None,)
    hits, measured = list[Hit](), list[Total]()
    for number, rule in enumerate(policy.rules, 1):
        met = matched_parts(rule, call, parts) if concerns(rule, call, workflow_id) else []
        if met and (grounds := _grounds(number, rule, call, workflow_id, scene, measured)) is not None:
            hits += [Hit(number, rule, part, grounds) for part in met]
    verdict = _strictest(policy, call, parts, hits)
    return verdict.model_copy(update={"totals": tuple(measured)}) if measured else verdict, hits


def standing(policy: Policy, workflow_id: str, scene: Scene) -> Policy:
    """The policy without `when`, `over` and `after`, for guarding files that no call names beforehand.

    A rule is left out only if its conditions would fail whatever the call.
    """
    if not any(rule.path and (rule.when or rule.measures) for rule in policy.rules):
        return policy
    rules = [
        Rule.model_construct(**{key: getattr(rule, key) for key in Rule.model_fields.keys() - _CONDITIONS})
        for rule in policy.rules
        if rule.path and _could_hold(rule, workflow_id, scene)
    ]
    return replace(policy, rules=tuple(rules))


def _could_hold(rule: Rule, workflow_id: str, scene: Scene) -> bool:
    if rule.when and conditions.holds(rule.when, conditions.setting(workflow_id, scene.starter())) is False:
        return False
    for measure in rule.measures.values():
        so_far = scene.so_far(measure)
        if so_far is not None and (not so_far if measure.key == "after" else so_far < measure.limit):
            return False
    return True


def _grounds(
    number: int, rule: Rule, call: ProposedCall, workflow_id: str, scene: Scene, measured: list[Total]
) -> tuple[str, ...] | None:
    """Say how a call meets a rule's conditions, or give None. Each total that is read joins `measured`."""
    if not (rule.when or rule.measures):
        return ()
    scope = conditions.scope_of(call, workflow_id, scene.starter())
    grounds = []
    if rule.when:
        holds = conditions.holds(rule.when, scope)
        if holds is False or (holds is None and rule.action == "allow"):
            return None
        grounds.append(conditions.account_of(rule.when, scope))
    for measure in rule.measures.values():
        total, sentence = totals.standing(number, measure, scope, scene)
        measured.append(total)
        if not total.is_met:
            return None
        grounds.append(sentence)
    return tuple(grounds)


def _strictest(
    policy: Policy, call: ProposedCall, parts: tuple[Part | None, ...], hits: list[Hit]
) -> Verdict:
    if denial := next((hit for hit in hits if hit.rule.action == "deny"), None):
        return _by_rule(policy, call, denial)
    if asks := [hit for hit in hits if hit.rule.action == "ask"]:
        strictest = max(
            asks, key=lambda hit: (hit.rule.approvals, bool(hit.rule.approvers), not hit.rule.self_approval)
        )
        verdict = _by_rule(policy, call, strictest)
        # An approver must see every total, condition and group that counts, whichever rule is the strictest.
        telling = [hit for hit in asks if hit.grounds or hit.rule.approvers]
        others = [_reason(call, hit) for hit in telling if hit.number != strictest.number]
        # A rule that matches several parts of a command still wants its people only once.
        rules = {hit.number: hit.rule for hit in asks}
        needed = tuple(
            quorum
            for at, rule in rules.items()
            for quorum in quorums.of_rule(rule, rule.approvals, rule.label(at))
        )
        return verdict.model_copy(
            update={
                "reason": " ".join(dict.fromkeys([verdict.reason, *others, call.must_ask])).strip(),
                "grantable": not any(hit.rule.measures for hit in asks),
                "approvals": max(strictest.rule.approvals, quorums.seats(needed)),
                "quorums": needed,
                "self_approval": all(hit.rule.self_approval for hit in asks),
                "timeout_seconds": min(hit.rule.timeout or policy.timeout for hit in asks).total_seconds(),
            }
        )
    # The tool's own reason is always given, as it can say what else approving does.
    if why := f"{_why_it_asks(call, parts, hits)} {call.must_ask}".strip():
        seconds = policy.timeout.total_seconds()
        return _verdict(policy, "ask", why).model_copy(update={"timeout_seconds": seconds})
    if not hits:
        return _verdict(policy, "allow", f"{_HARMLESS[call.tier]} is allowed unless a rule stops it.")
    if len(parts) == 1:
        return _by_rule(policy, call, max(hits, key=lambda hit: names_hosts(call) and bool(hit.rule.host)))
    labels = " and ".join(dict.fromkeys(hit.rule.label(hit.number) for hit in hits))
    return _verdict(policy, "allow", f"Each of its {len(parts)} commands is allowed, by {labels}.", labels)


def protected_paths(policy: Policy, workflow_id: str) -> list[str]:
    if policy.faults:
        return ["**"]
    rules = [rule for rule in policy.rules if not rule.workflow or is_named(workflow_id, rule.workflow)]
    return list(
        dict.fromkeys(pattern for rule in rules if rule.guards and not rule.agent for pattern in rule.path)
    )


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


def _why_it_asks(call: ProposedCall, parts: tuple[Part | None, ...], allows: list[Hit]) -> str:
    # A rule that has hosts and names no tool opens those hosts, but does not allow every command with them.
    allowed = {
        id(hit.part)
        for hit in allows
        if hit.rule.tool or hit.rule.prefix or not (hit.rule.host and names_hosts(call))
    }
    left = [part for part in parts if id(part) not in allowed]
    if blocked := next((part for part in left if part and part.obstacle), None):
        return f"{quoted(blocked.text)} {blocked.obstacle}, so no rule can allow it."
    if left and call.tier not in _HARMLESS:
        return f"{_deed(call)} needs approval, and no rule allows {_subject(call, left[0])}."
    if names_hosts(call):
        opened = {id(hit.part) for hit in allows if hit.rule.host}
        hosts = quoted(", ".join(call.intent.hosts))
        closed = (
            f"No rule lets {_subject(call, part)} reach {hosts}." for part in parts if id(part) not in opened
        )
        return next(closed, "")
    if not call.must_ask and call.sandboxed and Capability.USES_NETWORK in call.capabilities:
        return "The command asks for the network, which only a person can open."
    return ""


def _deed(call: ProposedCall) -> str:
    if call.tier == Tier.T3 and call.tool == "shell":
        return "Running a command"
    return "Using the network" if call.tier == Tier.T3 and call.intent.hosts else _DEEDS[call.tier]


def _by_rule(policy: Policy, call: ProposedCall, hit: Hit) -> Verdict:
    return _verdict(policy, hit.rule.action, _reason(call, hit), hit.rule.label(hit.number))


def _reason(call: ProposedCall, hit: Hit) -> str:
    opening = f"{_subject(call, hit.part)} {_VERBS[hit.rule.action]} under {hit.rule.label(hit.number)}."
    return " ".join([opening, *hit.grounds, hit.rule.reason]).strip()


def _subject(call: ProposedCall, part: Part | None) -> str:
    if part:
        return quoted(part.text)
    touched = (*call.intent.writes, *call.intent.reads, *call.intent.hosts)
    name = call.tool or "the request"
    return f"{name} on {quoted(', '.join(touched))}" if touched else name


def _verdict(policy: Policy, action: Action, reason: str, rule: str | None = None) -> Verdict:
    return Verdict(action=action, reason=reason, rule=rule, policy_hash=policy.hash)
