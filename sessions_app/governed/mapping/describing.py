"""From an agent's call to the `ProposedCall` that the gate judges. Its arguments stay the agent's own."""

import json
import re
from collections.abc import Iterable
from urllib.parse import urlsplit

from approvals_app.policy.declared_call import outside_call
from approvals_app.policy.matching import is_outside
from approvals_app.shell.parsing import parse
from events_app.common.values import JsonObject
from events_app.common.visible_text import quoted
from events_app.payloads.calls import AgentCall, Capability, Intent, ProposedCall, Tier
from events_app.payloads.governed import CallReceived
from sessions_app.governed.mapping import changes
from sessions_app.governed.mapping.known_tools import PATCH, TOOLS, Known
from sessions_app.governed.mapping.places import Places
from sessions_app.tools.files.diffs import Diff
from sessions_app.tools.mcp_client import names

_FILE_TOOLS = ("read_file", "list_dir", "search", "write_file", "edit_file", "copy_file")
_WRITERS = ("write_file", "edit_file")
_WHOLE_HOME = "It searches a whole home folder, with the keys and settings in it."
_ADDRESS = re.compile(r"[a-z][a-z0-9+.-]{0,30}://\S+", re.IGNORECASE)
_PLAIN_ADDRESS = re.compile(r"https?://[\w.-]+(:\d+)?([/?#]\S*)?", re.IGNORECASE | re.ASCII)
_CLIMBING_GLOB = re.compile(r"(^|[{,(|])[/~]|(^|[/{,(|])\.\.")


def describe(call: CallReceived) -> ProposedCall:
    places, known = Places(call), TOOLS.get(call.agent, {}).get(call.tool)
    if known is None:
        fields = _unknown(call, places)
    elif problem := problem_with(call):
        fields = _unknown(call, places) | {"tool": known.ours, "must_ask": problem}
    else:
        fields = {"tool": known.ours, "tier": known.tier} | _known(call, known, places)
    aliases = dict.fromkeys((call.tool, *fields.pop("aliases", ())))
    governed = AgentCall(
        agent=call.agent,
        aliases=tuple(alias for alias in aliases if alias != fields["tool"]),
        translated=fields.pop("translated", {}),
        cwd=fields.pop("cwd", places.cwd),
    )
    if "preview" not in fields:
        fields["preview"] = json.dumps(call.arguments, indent=2, ensure_ascii=False)
    bound = {"agent": call.agent, "tool": call.tool, "cwd": governed.cwd}
    own = {"arguments": call.arguments, "workspace": places.root, "bound": bound, "governed": governed}
    return ProposedCall(**fields | own)


def problem_with(call: CallReceived) -> str:
    """What keeps the arguments of a known tool from being read, if anything."""
    known = TOOLS.get(call.agent, {}).get(call.tool)
    for ours, theirs in known.names.items() if known else ():
        value = call.arguments.get(theirs)
        if not (isinstance(value, str) or (known and value is None and ours in known.optional)):
            return f"The argument `{theirs}` of {call.tool} must be text."
    if known is PATCH and not changes.files_in(call.arguments["command"]):
        return "The patch names no file."
    return ""


def _known(call: CallReceived, known: Known, places: Places) -> JsonObject:
    given = {ours: call.arguments.get(theirs) or "" for ours, theirs in known.names.items()}
    if known is PATCH:
        return _patch(given["patch"], places)
    if known.ours == "shell":
        return _command(call, given, places)
    if known.ours == "http_fetch":
        return _fetch([given["url"]] if "url" in given else _ADDRESS.findall(given["prompt"]))
    if known.ours in _WRITERS:
        return _write(call, given, places)
    if known.ours in _FILE_TOOLS:
        return _read(known.ours, given, places)
    return {"summary": f"Use {call.tool}"}


def _command(call: CallReceived, given: dict[str, str], places: Places) -> JsonObject:
    command = given["command"]
    folders = places.of([given["cwd"]]) if given.get("cwd") else (places.cwd,)
    where = "" if folders[0] == "." else f" in {_brief(folders[0])}"
    if call.arguments.get("dangerouslyDisableSandbox"):
        where += ", outside the agent's own sandbox"
    must_ask = _outside(folders, "It runs in")
    if call.arguments.get("ws"):
        must_ask += " It also opens a socket."
    # Codex applies a patch that it is given as a command.
    patched = places.of(file.path for file in changes.files_in(command))
    return {
        "capabilities": (Capability.RUNS_CODE, Capability.READS_FILES, Capability.WRITES_FILES),
        "summary": f"Run a command{where}",
        "preview": command,
        "preview_format": "command",
        "sandboxed": False,
        "must_ask": must_ask.strip(),
        "cwd": folders[0],
        "carries": patched,
        "aliases": _WRITERS if patched else (),
        "translated": {"leaves_root": _leaves_root(command, folders[0], places)},
    }


def _leaves_root(command: str, cwd: str, places: Places) -> bool:
    """Whether any word of a command could be a path outside the project."""
    # A command that names no path, such as `grep -r KEY`, reads the folder that it runs in.
    if places.holds_a_home(cwd) or places.is_private(cwd):
        return True
    for part in parse(command):
        if any(word.kind == "unknown" for word in part.words):
            return True
        for text in (*part.arguments, *part.files):
            # As in `--file=/etc/passwd` and `-f/etc/passwd`.
            paths = {text, text.partition("=")[2], re.sub(r"^-[A-Za-z]+", "", text)} - {"", "/dev/null"}
            from_root = (path if path[0] in "/~" else f"{places.root or '.'}/{cwd}/{path}" for path in paths)
            if re.search(r"(^|/)\.[*?\[]", text) or any(
                is_outside(path) or places.is_private(path) or places.holds_a_home(path)
                for path in places.of(from_root)
            ):
                return True
    return False


def _read(tool: str, given: dict[str, str], places: Places) -> JsonObject:
    path, glob = given["path"] or ".", given.get("glob", "")
    reads = places.of([path])
    if _CLIMBING_GLOB.search(glob):
        reads += tuple(filter(is_outside, places.of([glob if glob[0] in "/~" else f"{path}/{glob}"])))
    elif glob and tool == "search":
        reads += places.of([f"{path}/{glob}"])
    verb = {"read_file": "Read", "list_dir": "List", "search": "Search"}[tool]
    fields = {
        "capabilities": (Capability.READS_FILES,),
        "intent": Intent(reads=reads),
        "summary": f"{verb} {_brief(reads[0])}",
        # A search shows what files hold, so what is kept from `read_file` is kept from it.
        "aliases": ("read_file",) * (tool == "search"),
        "translated": {"path": reads[0]},
    }
    # `**` and a choice may stand for no folder at all, so a `..` after one climbs further than it seems to.
    after_choice = "".join(re.split(r"\*\*|[{(]", glob, maxsplit=1)[1:])
    if re.search(r"[{,(|][/~]|[{,(|]\.\.", glob) or "/.." in after_choice:
        fields["must_ask"] = "Its pattern may reach outside the project's root."
    elif tool == "search" and any(map(places.holds_a_home, reads)):
        fields["must_ask"] = _WHOLE_HOME
    return fields | _doubts([path], reads, places)


def _write(call: CallReceived, given: dict[str, str], places: Places) -> JsonObject:
    writes = places.of([given["path"]])
    if "content" in given:
        verb, diff = "Write", changes.of_write(writes[0], given["content"])
    else:
        everywhere = bool(call.arguments.get("replace_all") or call.arguments.get("allow_multiple"))
        verb, diff = (
            "Edit",
            changes.of_edit(writes[0], given.get("old", ""), given["new"], everywhere=everywhere),
        )
    translated = {name: text for name, text in given.items() if name not in call.arguments}
    fields = _change(f"{verb} {_brief(writes[0])}", writes, diff)
    if call.tool == "NotebookEdit":
        # A diff would hide which cell it is, and whether that cell is deleted.
        fields = {key: value for key, value in fields.items() if not key.startswith("preview")}
    return (
        fields | {"translated": translated | {"path": writes[0]}} | _doubts([given["path"]], writes, places)
    )


def _patch(patch: str, places: Places) -> JsonObject:
    files = changes.files_in(patch)
    paths = [file.path for file in files]
    writes = places.of(paths)
    subject = _brief(writes[0]) if len(writes) == 1 else f"{len(writes)} files: {_brief(', '.join(writes))}"
    return _change(f"Patch {subject}", writes, changes.of_patch(patch)) | {
        "tool": "write_file" if all(file.action == "Add File" for file in files) else "edit_file",
        "aliases": _WRITERS,
        # One path cannot stand for several, and a condition that misses its key counts against the call.
        "translated": {"paths": list(writes)} | ({"path": writes[0]} if len(writes) == 1 else {}),
        **_doubts(paths, writes, places),
    }


def _change(summary: str, writes: tuple[str, ...], diff: Diff) -> JsonObject:
    return {
        "capabilities": (Capability.READS_FILES, Capability.WRITES_FILES),
        "intent": Intent(writes=writes),
        "summary": summary,
        "preview": diff.text,
        "preview_format": "diff",
        "lines_removed": diff.lines_removed,
    }


def _fetch(urls: list[str]) -> JsonObject:
    hosts = dict.fromkeys(filter(None, map(_host, urls)))
    # Parsers disagree on the host of an address with a backslash, a user name or an escape in it.
    is_plain = urls and all(_PLAIN_ADDRESS.fullmatch(url) for url in urls)
    return {
        "capabilities": (Capability.USES_NETWORK,),
        "intent": Intent(hosts=tuple(hosts)),
        "summary": f"Fetch from {_brief(', '.join(hosts))}" if hosts else "Fetch from the web",
        "must_ask": "" if is_plain else "It is not plain which host it contacts.",
        "translated": {"url": urls[0]} if len(urls) == 1 else {},
    }


def _host(url: str) -> str:
    try:
        return (urlsplit(url.replace("\\", "/")).hostname or "").encode("idna").decode()
    except ValueError:
        return ""


def _unknown(call: CallReceived, places: Places) -> JsonObject:
    """A tool that we know nothing of, an MCP server's among them. Its arguments are taken at their word."""
    tool = _mcp_name(call) or call.tool
    declared = outside_call(tool, call.arguments)
    reads, writes = places.of(declared.intent.reads), places.of(declared.intent.writes)
    fields = dict(declared) | {
        "summary": f"Call {_brief(tool)}",
        "intent": Intent(reads=reads, writes=writes, hosts=declared.intent.hosts),
        "carries": places.of(declared.carries),
    }
    if tool in _FILE_TOOLS:
        fields["must_ask"] = _outside((*reads, *writes), "It touches") or declared.must_ask
        fields["must_ask"] = fields["must_ask"] or _private((*reads, *writes), places)
        if tool == "search" and any(map(places.holds_a_home, reads or (places.cwd,))):
            fields["must_ask"] = fields["must_ask"] or _WHOLE_HOME
    if tool == "shell" and isinstance(command := call.arguments.get("command"), str):
        fields["must_ask"] = _outside([places.cwd], "It runs in") or declared.must_ask
        fields["translated"] = {"leaves_root": _leaves_root(command, places.cwd, places)}
    return fields


def _mcp_name(call: CallReceived) -> str:
    found = re.fullmatch(r"mcp__(.+?)__(.+)", call.tool)
    if not found and call.agent == "gemini":
        found = re.fullmatch(r"mcp_([^_]+)_(.+)", call.tool)
    return names.plain(*found.groups()) if found else ""


def _doubts(given: list[str], found: tuple[str, ...], places: Places) -> JsonObject:
    if reason := _outside(found, "It touches"):
        return {"tier": Tier.T4, "must_ask": reason}
    if reason := _private(found, places):
        return {"must_ask": reason}
    if odd := next((path for path in given if len(places.spellings(path)) > 1), None):
        return {"must_ask": f"The agent may take {quoted(odd)} to mean another file."}
    return {}


def _outside(paths: Iterable[str], does: str) -> str:
    path = next(filter(is_outside, paths), None)
    return f"{does} {quoted(path)}, which is outside the project's root." if path else ""


def _private(paths: Iterable[str], places: Places) -> str:
    path = next(filter(places.is_private, paths), None)
    return f"It touches {quoted(path)}, where a person's keys or settings are kept." if path else ""


def _brief(text: str) -> str:
    """For a summary, which is shown as plain text."""
    return quoted(text)[1:-1]
