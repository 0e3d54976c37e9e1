"""Whether one rule matches one call.

Doubt counts against the call: a rule that allows must match exactly and wholly, while one that asks or
denies matches any path, any host, and other spellings of a command.
"""

import posixpath
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from approvals_app.policy.rules import Rule, folded
from approvals_app.shell.syntax import Part, Word
from events_app.payloads.calls import ProposedCall


def concerns(rule: Rule, call: ProposedCall, workflow_id: str) -> bool:
    """The keys that are the same for every part of a command."""
    if rule.tool and not is_named(call.tool, rule.tool) and not _guards_cargo(rule, call):
        return False
    if rule.workflow and not is_named(workflow_id, rule.workflow):
        return False
    if rule.tier and call.tier not in rule.tier and not _guards_cargo(rule, call):
        return False
    hosts = [is_named(host.lower().rstrip("."), rule.host) for host in call.intent.hosts]
    return not rule.host or _enough(rule, hosts)


def matches(rule: Rule, call: ProposedCall, part: Part | None) -> bool:
    """The other keys, for a rule that `concerns` the call."""
    if rule.action == "allow":
        return _allows(rule, call, part)
    if rule.prefix and not (part and _may_start_with(part, rule)):
        return False
    paths = (*call.intent.reads, *call.intent.writes, *(_paths_named(part, call.workspace) if part else ()))
    return not rule.path or any(_is_under(rule, f"{folded(path)}/") for path in (*paths, *call.carries))


def is_named(name: str, patterns: Iterable[str]) -> bool:
    return bool(name) and any(fnmatchcase(name, pattern) for pattern in patterns)


def _guards_cargo(rule: Rule, call: ProposedCall) -> bool:
    """A guarded path is guarded from a push, as it is from a command, whichever tools its rule names."""
    return bool(call.carries and rule.path and rule.guards)


def _enough(rule: Rule, hits: Sequence[bool]) -> bool:
    return bool(hits) and all(hits) if rule.action == "allow" else any(hits)


def _allows(rule: Rule, call: ProposedCall, part: Part | None) -> bool:
    if part is not None:
        # What a command touches cannot be known, so a path never allows one.
        start = part.words[: len(rule.prefix)]
        return not part.obstacle and not rule.path and start == tuple(map(Word, rule.prefix))
    paths = call.intent.writes or call.intent.reads
    return not rule.prefix and (not rule.path or _enough(rule, [_is_under(rule, path) for path in paths]))


def _is_under(rule: Rule, path: str) -> bool:
    # The patterns become regular expressions, in which a dot does not match a line break.
    return rule.paths.match_file(path.replace("\n", "\N{SYMBOL FOR NEWLINE}"))


def _paths_named(part: Part, workspace: str) -> Iterator[str]:
    # After `=` too, as in `--file=.env` and `dd if=.env`.
    values = [text.partition("=")[2] for text in part.arguments]
    for text in (*(text for text in part.arguments if not text.startswith("-")), *values, *part.files):
        path = posixpath.normpath(text)
        if len(path) < 4096 and path != ".":
            yield path.removeprefix(f"{workspace}/") if workspace else path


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
