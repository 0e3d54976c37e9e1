"""A call that no tool of ours has inspected: an outside request's, or an example in the policy.

Nothing says what such a call's arguments mean, so any that could be a path, an address or a command is
judged as one.
"""

import json
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any
from urllib.parse import unquote, urlsplit

from approvals_app.policy.rules import Policy
from approvals_app.shell.parsing import parse, parts_of
from approvals_app.shell.syntax import Part
from events_app import canonical
from events_app.common.values import JsonObject
from events_app.payloads.calls import Intent, ProposedCall, Tier

MOST_PATHS = 1000
MOST_COMMANDS = 20

# Each of these is compared with the last word of an argument's name, as `path` is in `notebookPath`.
_READS = {"source", "src"}
_WRITES = {"path", "filepath", "file", "filename", "dir", "directory", "folder"}
_PLACES = {"cwd", "workdir", "root", "destination", "dest", "dst"}
_HOSTS = {"host", "hostname", "domain"}
_COMMANDS = {"command", "commandline", "cmd", "cmdline", "script", "argv", "arg"}
_PROSE = {"content", "text", "string", "str", "old", "new", "message", "body", "description", "comment"}

_ADDRESS = re.compile(r"(?:[a-z][a-z0-9+.-]*:)?//", re.IGNORECASE)
_PATCHED = re.compile(r"^(?:\*\*\* (?:\w+ File|Move to): |--- a/|\+\+\+ b/)([^\t\r\n]+)", re.MULTILINE)
# Our tools, by the words that other programs have in their names for the same thing.
_LIKE = {
    "shell": {"shell", "bash", "sh", "zsh", "exec", "terminal"},
    "write_file": {"write", "edit", "patch", "replace", "create"},
    "edit_file": {"write", "edit", "patch", "replace"},
    "read_file": {"read", "view", "cat", "grep"},
    "copy_file": {"copy", "move"},
    "http_fetch": {"fetch", "http"},
}
_TIERS = {"shell": Tier.T3, "http_fetch": Tier.T3, "read_file": Tier.T1}


def described_call(
    tool: str, arguments: JsonObject, *, tier: Tier = Tier.T4, summary: str = ""
) -> ProposedCall:
    """A call whose paths and hosts are those that its arguments plainly name."""
    command, texts = arguments.get("command"), list(_texts(arguments))
    # A command is shown as one only if that hides no other argument.
    is_command = "shell" in tools_like(tool) and isinstance(command, str) and len(arguments) == 1
    listing = json.dumps(arguments, indent=2, ensure_ascii=False, default=str) if arguments else ""
    reading = _READS | _WRITES if tools_like(tool) == ["read_file"] else _READS
    texts = [("host" if (tool, key) == ("shell", "network") else key, text) for key, text in texts]
    patched = [path for _, text in texts for path in _PATCHED.findall(text)]
    return ProposedCall(
        tool=tool,
        arguments=arguments,
        tier=tier,
        intent=Intent(
            reads=_paths([text for key, text in texts if key in reading]),
            writes=_paths([text for key, text in texts if key in _WRITES - reading] + patched),
            hosts=tuple(dict.fromkeys(filter(None, (_host(key, text) for key, text in texts)))),
        ),
        bound={"message": canonical.digest(summary)},
        summary=summary,
        preview=str(command) if is_command else listing,
        preview_format="command" if is_command else "text",
    )


def outside_call(tool: str, arguments: JsonObject, *, summary: str = "") -> ProposedCall:
    """A described call, with whatever else could be a path left for the rules that ask or deny."""
    call = described_call(tool, arguments, summary=summary)
    known, certain = (*call.intent.reads, *call.intent.writes), _READS | _WRITES | _PROSE | _COMMANDS
    suspects = [
        text
        for key, text in _texts(arguments)
        if key in _PLACES or (key not in certain and re.fullmatch(r"(?=.*[./\\])[^\n]{1,4096}", text))
    ]
    carries = _paths([text for text in suspects if not _host("", text)])
    is_too_much = len(known) + len(carries) > MOST_PATHS or len(list(_commands(arguments))) > MOST_COMMANDS
    must_ask = "It names too many paths or commands to check." if is_too_much else ""
    return call.model_copy(update={"declared": True, "carries": carries[:MOST_PATHS], "must_ask": must_ask})


def for_outsiders(policy: Policy, timeout: timedelta | None = None) -> Policy:
    """A broad allow rule was written for sessions. Only one that names tools answers for a person here."""
    rules = [
        rule.model_copy(update={"tool": ("",)})
        if rule.action == "allow" and not rule.prefix and (not rule.tool or "*" in rule.tool)
        else rule
        for rule in policy.rules
    ]
    # They are made to match nothing, not dropped, so that the others keep their numbers.
    return replace(policy, rules=tuple(rules), timeout=timeout or policy.timeout)


def tools_like(tool: str) -> list[str]:
    """Those of our tools that another program's tool of this name may be the same as."""
    words = set(_words(tool))
    return [ours for ours, marks in _LIKE.items() if marks & words]


def guises(call: ProposedCall) -> list[tuple[str, Tier]]:
    """The tools of ours, with their tiers, whose work a declared call could be doing."""
    like = tools_like(call.tool)
    # A command, or a tool whose name says nothing, could do the work of any.
    return [(tool, _TIERS.get(tool, Tier.T2)) for tool in (_LIKE if "shell" in like else like or _LIKE)]


def parts_in(call: ProposedCall) -> tuple[Part, ...] | None:
    """The parts of a shell command, or of whatever a declared call holds that could be one."""
    if not call.declared:
        return parts_of(call)
    commands = list(_commands(call.arguments))[:MOST_COMMANDS]
    parts = tuple(part for command in commands for part in parse(command))
    if "shell" not in tools_like(call.tool):
        # It may be SQL, say, so what a shell would make of it keeps no rule from allowing it.
        parts = tuple(replace(part, obstacle="") for part in parts)
    return parts or parts_of(call)


def _commands(value: Any, key: str = "") -> Iterator[str | tuple[str, ...]]:
    if isinstance(value, dict):
        program, words = value.get("command", value.get("program")), value.get("args")
        if isinstance(program, str) and isinstance(words, list):
            value = value | {"command": None, "args": [*program.split(), *map(str, words)]}
        for name, item in value.items():
            yield from _commands(item, name)
    elif isinstance(value, list):
        is_argv = _role(key) in _COMMANDS and not key.lower().endswith(("commands", "cmds", "scripts"))
        if is_argv and value and all(isinstance(item, str | int | float) for item in value):
            # A list whose first item holds several words is one of whole commands.
            yield from map(str, value) if " " in str(value[0]) else [tuple(map(str, value))]
        else:
            for item in value:
                yield from _commands(item, key)
    elif isinstance(value, str) and value.strip() and _role(key) in _COMMANDS:
        yield value


def _texts(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Every string at any depth, with the last word of its argument's name."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _texts(item, _role(name))
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, key)
    elif isinstance(value, str) and value:
        yield key, value


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def _role(name: str) -> str:
    return "".join(_words(name)[-1:]).removesuffix("s")


def _paths(texts: list[str]) -> tuple[str, ...]:
    plain = (unquote(text[7:]) if text.startswith("file://") else text for text in texts)
    return tuple(dict.fromkeys(posixpath.normpath(text.replace("\\", "/")) for text in plain))


def _host(key: str, text: str) -> str:
    text, host = text.strip(), ""
    if key in _HOSTS | {"url"} and not _ADDRESS.match(text):
        text = f"//{text}"
    if key not in _PROSE | _WRITES and _ADDRESS.match(text):
        with suppress(ValueError):
            host = urlsplit(text).hostname or ""
            host = host.encode("idna").decode()
    return host
