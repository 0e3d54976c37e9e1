"""The calls that a rule says it must, and must not, match."""

from collections.abc import Iterator, Sequence

from approvals_app.policy import conditions
from approvals_app.policy.declared_call import described_call
from approvals_app.policy.matching import concerns, matched_parts
from approvals_app.policy.rules import Example, Rule
from approvals_app.shell.parsing import parts_of
from events_app.common.config.faults import Fault
from events_app.payloads.calls import AgentCall, Tier


def failed_examples(rules: Sequence[Rule], file: str) -> Iterator[Fault]:
    for index, rule in enumerate(rules):
        for key, expected, message in (
            ("match", True, "the rule does not match this example"),
            ("not_match", False, "the rule matches this example"),
        ):
            for number, example in enumerate(getattr(rule, key)):
                if _matches(rule, example) != expected:
                    shown = (
                        example if isinstance(example, str) else example.model_dump_json(exclude_unset=True)
                    )
                    yield Fault(file, f"rules.{index}.{key}.{number}", f"{message}: {shown}")


def _matches(rule: Rule, given: str | Example) -> bool:
    example = _spelled_out(rule, given) if isinstance(given, str) else given
    default_tool = "shell" if rule.prefix else next(iter(rule.tool), "write_file")
    tier = example.tier or next(iter(rule.tier), Tier.T3)
    call = described_call(example.tool or default_tool, example.arguments, tier=tier)
    if agent := example.agent or next(iter(rule.agent), ""):
        call = call.model_copy(update={"governed": AgentCall(agent=agent)})
    workflow_id = example.workflow or next(iter(rule.workflow), "")
    if not concerns(rule, call, workflow_id):
        return False
    if rule.when:
        starter = conditions.Starter(example.starter.name, example.starter.groups)
        holds = conditions.holds(rule.when, conditions.scope_of(call, workflow_id, starter))
        if holds is False or (holds is None and rule.action == "allow"):
            return False
    met = matched_parts(rule, call, parts := parts_of(call) or (None,))
    return len(met) == len(parts) if rule.action == "allow" else bool(met)


def _spelled_out(rule: Rule, text: str) -> Example:
    """A string is a command, a path, an address or a tool's name, whichever the rule is about."""
    if rule.is_for_commands:
        network = {"network": [host.replace("*", "any") for host in rule.host]} if rule.host else {}
        return Example(tool="shell", arguments={"command": text, **network})
    if rule.path:
        return Example(arguments={"path": text})
    if rule.host:
        return Example(arguments={"url": text if "//" in text else f"//{text}"})
    return Example(tool=text)
