"""What replaying a draft policy found. It keeps counts and a few examples, however many calls there are."""

import json
import posixpath
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from uuid import UUID

from approvals_app.policy.declared_call import parts_in
from approvals_app.policy.rules import Policy
from events_app import canonical
from events_app.common.values import JsonObject
from events_app.common.visible_text import counted, quoted
from events_app.envelope import Event
from events_app.payloads.calls import ProposedCall, Verdict

MOST_EXAMPLES = 3
MOST_KINDS = 10_000
MOST_CANDIDATES = 20
FEWEST_APPROVALS = 2


@dataclass
class _Change:
    # The draft's deciding rule or, where it has none, the one that decided before.
    rule: str | None
    before: str
    after: str
    count: int = 0
    examples: list[JsonObject] = field(default_factory=list)


@dataclass
class _Kind:
    """Calls that one rule could allow, and how people answered them."""

    keys: str
    asked_by: str | None
    approved: int = 0
    is_always: bool = True


class Findings:
    def __init__(self, draft: Policy) -> None:
        self.calls = self.changed = self.skipped = 0
        self._unmatched = {number: rule.label(number) for number, rule in enumerate(draft.rules, 1)}
        self._changes: dict[tuple[str | None, str, str], _Change] = {}
        self._kinds: dict[str, _Kind] = {}
        self._waiting: dict[UUID, _Kind] = {}

    def judged(
        self, event: Event, call: ProposedCall, before: Verdict, after: Verdict, matched: set[int]
    ) -> None:
        self.calls += 1
        for number in matched:
            self._unmatched.pop(number, None)
        key = (after.rule or before.rule, _demand(before), _demand(after))
        if key[1] == key[2]:
            return
        self.changed += 1
        change = self._changes.setdefault(key, _Change(*key))
        change.count += 1
        if len(change.examples) < MOST_EXAMPLES:
            place = {"event_id": event.id, "session_id": str(event.session_id)}
            what = {"tool": call.tool, "call": _in_brief(call), "reason": after.reason}
            change.examples.append(place | {"at": canonical.timestamp(event.at)} | what)

    def asked(self, approval_id: UUID, call: ProposedCall, verdict: Verdict) -> None:
        """Note a request that the draft would still make."""
        keys = _rule_keys(call)
        if keys and (keys in self._kinds or len(self._kinds) < MOST_KINDS):
            self._waiting[approval_id] = self._kinds.setdefault(keys, _Kind(keys, verdict.rule))

    def answered(self, approval_id: UUID, as_asked: bool | None) -> None:
        """Note whether a request was approved as it stood, or None if it was withdrawn."""
        if (kind := self._waiting.pop(approval_id, None)) and as_asked is not None:
            kind.approved += as_asked
            kind.is_always &= as_asked

    def as_json(self) -> JsonObject:
        always = [kind for kind in self._kinds.values() if kind.is_always]
        always.sort(key=lambda kind: -kind.approved)
        return {
            "calls": self.calls,
            "changed": self.changed,
            "skipped": self.skipped,
            "changes": [asdict(each) for each in sorted(self._changes.values(), key=lambda it: -it.count)],
            "never_matched": list(self._unmatched.values()),
            "always_approved": [
                {"keys": kind.keys, "count": kind.approved, "asked_by": kind.asked_by}
                for kind in always[:MOST_CANDIDATES]
                if kind.approved >= FEWEST_APPROVALS
            ],
        }

    def lines(self) -> Iterator[str]:
        found = self.as_json()
        yield f"{self.changed:,} of {counted(self.calls, 'verdict')} would change."
        if self.skipped:
            yield f"Left out, as the log does not hold what they were: {self.skipped:,}."
        for change in found["changes"]:
            rule = change["rule"] or "No rule"
            yield from ("", f"{rule}: {change['count']:,} from {change['before']} to {change['after']}")
            for example in change["examples"]:
                when = example["at"][:16].replace("T", " ")
                yield f"  {when} UTC  event {example['event_id']}  {example['call']}"
        if found["never_matched"]:
            yield from ("", "Rules that never matched:", *(f"  {rule}" for rule in found["never_matched"]))
        if found["always_approved"]:
            yield from ("", "Approved every time, so a rule could allow them:")
        for kind in found["always_approved"]:
            asked_by = f" (asked by {kind['asked_by']})" if kind["asked_by"] else ""
            yield f"  {kind['count']:,} times: {kind['keys']}{asked_by}"


def _demand(verdict: Verdict) -> str:
    """What a verdict asks of people. A grant is no part of the policy, so a granted call asked."""
    if verdict.action != "ask" and not verdict.grant_id:
        return verdict.action
    terms = [f"{verdict.approvals} people"] * (verdict.approvals > 1)
    terms += sorted(
        {f"{one.approvals} of {' or '.join(one.groups)}" for one in verdict.quorums if one.groups}
    )
    terms += ["not the starter"] * (not verdict.self_approval)
    return f"ask ({', '.join(terms)})" if terms else "ask"


def _in_brief(call: ProposedCall) -> str:
    touched = ", ".join((*call.intent.writes, *call.intent.reads, *call.intent.hosts))
    command = call.arguments.get("command")
    about = command if isinstance(command, str) else touched or json.dumps(call.arguments, ensure_ascii=False)
    return f"{call.tool} {quoted(about)}" if call.tool else quoted(call.summary)


def _rule_keys(call: ProposedCall) -> str:
    """The keys of a narrow rule that would allow calls like this one. They are empty if no rule could."""
    keys: JsonObject = {"tool": call.tool}
    parts = parts_in(call) or ()
    if not call.tool or any(part.obstacle for part in parts):
        return ""
    if parts and call.tool == "shell":
        starts = [[word.text for word in part.words[:2]] for part in parts]
        prefixes = [words if re.fullmatch(r"[\w:-]+", words[-1]) else words[:1] for words in starts if words]
        return "; ".join(
            dict.fromkeys(f"prefix = {json.dumps(words, ensure_ascii=False)}" for words in prefixes)
        )[:500]
    if call.intent.hosts:
        keys["host"] = call.intent.hosts[0]
    elif paths := call.intent.writes or call.intent.reads:
        keys["path"] = f"{folder}/**" if (folder := posixpath.dirname(paths[0])) else f"/{paths[0]}"
    return ", ".join(f"{key} = {json.dumps(value[:200], ensure_ascii=False)}" for key, value in keys.items())
