"""Whether one rule matches one call.

Doubt counts against the call: a rule that allows must match exactly and wholly, while one that asks or
denies matches any path, any host, and other spellings of a command.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

from pathspec import PathSpec

from approvals_app.policy import declared_call, spelling
from approvals_app.policy.rules import Rule, folded
from approvals_app.shell.syntax import Part, Word
from events_app.payloads.calls import Capability, ProposedCall

_NOT_RELATIVE = re.compile(r"[/~$]|\.\./|[A-Za-z]:/")


def concerns(rule: Rule, call: ProposedCall, workflow_id: str) -> bool:
    """The keys that are the same for every part of a command."""
    if rule.workflow and not is_named(workflow_id, rule.workflow):
        return False
    if not (_is_for_caller(rule, call) and _is_for_tool(rule, call)):
        return False
    return not rule.host or _is_for_hosts(rule, call)


def names_hosts(call: ProposedCall) -> bool:
    """Whether it is a command of ours that asks for a network of named hosts."""
    return call.tool == "shell" and not call.declared and bool(call.intent.hosts)


def matched_parts(rule: Rule, call: ProposedCall, parts: Sequence[Part | None]) -> list[Part | None]:
    """The parts that meet the other keys of a rule that `concerns` the call."""
    if rule.action == "allow":
        return [part for part in parts if _allows(rule, call, part)]
    met = [part for part in parts if not rule.prefix or (part and _may_start_with(part, rule))]
    # Once for the call, and not for each part: there may be thousands of both.
    paths = (*call.intent.reads, *call.intent.writes, *call.carries)
    if not (met and rule.path) or any(_may_be_under(rule, call, path) for path in paths):
        return met
    return [
        part
        for part in met
        if part and any(_may_be_under(rule, call, path) for path in _paths_named(part, call))
    ]


def is_named(name: str, patterns: Iterable[str]) -> bool:
    return bool(name) and any(fnmatchcase(name, pattern) for pattern in patterns)


def _is_for_caller(rule: Rule, call: ProposedCall) -> bool:
    """An allow rule without `agent` was written for our sandbox, which a governed call does not run in."""
    if rule.agent:
        return call.governed is not None and is_named(call.governed.agent, rule.agent)
    return call.governed is None or rule.action != "allow"


def _is_for_tool(rule: Rule, call: ProposedCall) -> bool:
    guises = [(call.tool, call.tier)]
    if call.governed and rule.action != "allow":
        guises += [(alias, call.tier) for alias in call.governed.aliases]
    if call.declared and rule.action != "allow" and rule.is_about_targets:
        # Another program has its own names for tools, and a guard on a path or command holds under any.
        if rule.prefix:
            return True
        guises += declared_call.guises(call)
    return _guards_cargo(rule, call) or any(
        (not rule.tool or is_named(tool, rule.tool)) and (not rule.tier or tier in rule.tier)
        for tool, tier in guises
    )


def _is_for_hosts(rule: Rule, call: ProposedCall) -> bool:
    if rule.action == "allow" and rule.is_for_commands and not names_hosts(call):
        # Nothing holds another program's command to the hosts that it declares.
        return False
    if call.tool == "shell" and Capability.USES_NETWORK in call.capabilities and not call.intent.hosts:
        # The whole network has every host. That is enough for a quorum to apply, but not to refuse outright.
        return rule.action == "ask"
    return _enough(rule, [is_named(host.lower().rstrip("."), rule.host) for host in call.intent.hosts])


def _guards_cargo(rule: Rule, call: ProposedCall) -> bool:
    """A guarded path is guarded from a push, as it is from a command, whichever tools its rule names."""
    return bool(call.carries and not call.declared and rule.path and rule.guards)


def _enough(rule: Rule, hits: Sequence[bool]) -> bool:
    return bool(hits) and all(hits) if rule.action == "allow" else any(hits)


def _allows(rule: Rule, call: ProposedCall, part: Part | None) -> bool:
    if rule.prefix and call.tool != "shell":
        return False
    if part is not None:
        # What a command touches cannot be known, so a path never allows one.
        start = part.words[: len(rule.prefix)]
        return not part.obstacle and not rule.path and start == tuple(map(Word, rule.prefix))
    paths = call.intent.writes or call.intent.reads
    inside = [not _is_adrift(call, path) and _is_under(rule.paths, path) for path in paths]
    return not rule.prefix and (not rule.path or _enough(rule, inside))


def _may_be_under(rule: Rule, call: ProposedCall, path: str) -> bool:
    if _is_adrift(call, path):
        return _is_under(rule.paths_anywhere, f"{folded(path)}/")
    return _is_under(rule.paths, f"{folded(path)}/") or _is_under_in_full(rule, call, path)


def _is_under_in_full(rule: Rule, call: ProposedCall, path: str) -> bool:
    """No config names an agent's project, so a pattern with its absolute path loads, and must then hold."""
    if call.governed is None:
        return False
    root = folded(call.workspace)
    rests = [rest for pattern in rule.path if (rest := spelling.past(root, folded(pattern))) is not None]
    lines = [f"/{rest or '**'}" for rest in rests]
    return bool(lines) and _is_under(
        PathSpec.from_lines("gitignore", lines, backend="simple"), f"{folded(path)}/"
    )


def _is_adrift(call: ProposedCall, path: str) -> bool:
    """Whether a path that no tool of ours resolved begins elsewhere than at the top of its workspace."""
    return bool(call.declared or call.governed) and is_outside(path)


def is_outside(path: str) -> bool:
    return _NOT_RELATIVE.match(f"{path}/") is not None


def _is_under(patterns: PathSpec[Any], path: str) -> bool:
    # The patterns become regular expressions, in which a dot does not match a line break.
    return patterns.match_file(path.replace("\n", "\N{SYMBOL FOR NEWLINE}"))


def _paths_named(part: Part, call: ProposedCall) -> Iterator[str]:
    # After `=` too, as in `--file=.env` and `dd if=.env`.
    values = [text.partition("=")[2] for text in part.arguments]
    for text in (*(text for text in part.arguments if not text.startswith("-")), *values, *part.files):
        # An agent's command need not run in the root.
        from_cwd = [posixpath.join(call.workspace, call.governed.cwd, text)] if call.governed else []
        for path in map(posixpath.normpath, (text, *from_cwd)):
            if len(path) < 4096 and path not in (".", call.workspace):
                yield path.removeprefix(f"{call.workspace}/") if call.workspace else path


def _may_start_with(part: Part, rule: Rule) -> bool:
    """A prefix also matches past a program's folder and its options, as in `/bin/git -C site push`."""
    if not part.words:
        return False
    wanted = [posixpath.basename(rule.prefix[0]), *rule.prefix[1:]]
    words = [Word(part.program, part.words[0].kind), *part.words[1:]]
    found, follows_option = 0, False
    for word in words:
        if word.kind == "unknown":
            # It may be the missing words. That is enough for a quorum to apply, but not to refuse outright.
            return rule.action == "ask"
        is_option = word.text.startswith("-")
        if word.may_be(wanted[found]) or (is_option and word.text.startswith(f"{wanted[found]}=")):
            found += 1
            if found == len(wanted):
                return True
        elif not found or not (is_option or follows_option or wanted[found].startswith("-")):
            return False
        follows_option = is_option and "=" not in word.text
    return False
