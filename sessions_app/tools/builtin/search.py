"""`search`."""

import codecs
from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from pydantic import Field

from approvals_app import gate
from events_app.common import masking
from events_app.common.values import JsonObject
from events_app.payloads.calls import Capability, Intent, ProposedCall, Tier
from sessions_app.tools.base import InvalidArguments, ToolContext, ToolError, ToolResult
from sessions_app.tools.config import TOOLS
from sessions_app.tools.files import disk, paths, walk
from sessions_app.tools.output import LARGEST_VALUE, NOT_UTF8, TOO_LARGE, Inexact
from sessions_app.tools.sandbox.processes import Deadline
from sessions_app.tools.typed import Arguments, TypedTool
from workflows_app.expressions import unreadable

MOST_MATCHES = 200
LONGEST_LINE = 300
SECONDS = 30

# The characters of JSON around one match's path and text.
_SIZE_OF_A_MATCH = 40


class SearchArguments(Arguments):
    pattern: str = Field(min_length=1, max_length=1000, description="A regular expression for one line")
    path: str = Field(".", max_length=1000, description="The folder or file to search")
    glob: str = Field("*", max_length=200, description="Only files with such a name, such as *.py")
    ignore_case: bool = False


class Search(TypedTool[SearchArguments]):
    name = "search"
    description = (
        "Find the lines that match a regular expression in the workspace's text files, leaving out what "
        ".gitignore excludes. Escape special characters such as ( and [ with a backslash."
    )
    shape = SearchArguments
    tier = Tier.T1
    capabilities = (Capability.READS_FILES,)
    idempotent = True

    def describe(self, given: SearchArguments, context: ToolContext) -> JsonObject:
        _compile(given)
        path = paths.resolve(context.root, given.path)
        return {"intent": Intent(reads=(path,)), "summary": f"Search {path}", "preview": given.pattern}

    def perform(self, given: SearchArguments, call: ProposedCall, context: ToolContext) -> ToolResult:
        start = paths.resolve_again(context.root, given.path, call.intent.reads)
        is_whole = context.wants_whole
        matches: list[JsonObject] = []
        room, gaps = LARGEST_VALUE if is_whole else TOOLS.current().max_output, Counter[str]()
        for match in _matches(given, start, context, gaps):
            room -= len(match["path"]) + len(match["text"]) + (_SIZE_OF_A_MATCH if is_whole else 0)
            if room < 0 and is_whole:
                return ToolResult({"matches": Inexact("", TOO_LARGE), "truncated": True})
            if room < 0 or (len(matches) == MOST_MATCHES and not is_whole):
                note = "There are more matches. Narrow `pattern`, `path` or `glob`."
                return ToolResult({"matches": matches, "truncated": True, "note": note})
            matches.append(match)
        output: JsonObject = {"matches": matches, "truncated": False}
        if gaps:
            output["note"] = " ".join(f"{count} files {what}." for what, count in gaps.items())
        return ToolResult(output)


def _matches(
    given: SearchArguments, start: str, context: ToolContext, gaps: Counter[str]
) -> Iterator[JsonObject]:
    pattern, secrets = _compile(given), masking.current_secrets()
    for path, content in _contents(given, start, context, gaps):
        readable = disk.as_text(content)
        if isinstance(readable, Inexact):
            gaps["are not UTF-8, so only their ASCII text could match"] += 1
        # Masked first: otherwise a secret could be guessed from which patterns match.
        text = masking.mask(readable, secrets).encode()
        position, number = 0, 1
        while position < len(text) and (found := pattern.search(text, position)):
            begin = text.rfind(b"\n", 0, found.start()) + 1
            if begin == len(text):
                break
            end = text.find(b"\n", found.start()) % (len(text) + 1)
            number += text.count(b"\n", position, begin)
            line = text[begin:end].decode()
            match: JsonObject = {"path": paths.shown(path), "line": number, "text": line}
            if not context.wants_whole:
                match["text"] = _around(line, len(text[begin : found.start()].decode(errors="ignore")))
            elif isinstance(readable, Inexact) and "⟨0x" in line:
                match[unreadable.KEY] = {"text": unreadable.entry(NOT_UTF8, match.pop("text"))}
            yield match
            position, number = end + 1, number + 1


def _around(line: str, column: int) -> str:
    """The part of a long line that holds the match, with an ellipsis wherever it is cut."""
    if len(line) <= LONGEST_LINE:
        return line
    begin = max(column - LONGEST_LINE // 2, 0)
    end = begin + LONGEST_LINE - 2
    return "…" * (begin > 0) + line[begin:end] + "…" * (end < len(line))


def _contents(
    given: SearchArguments, start: str, context: ToolContext, gaps: Counter[str]
) -> Iterator[tuple[str, bytes]]:
    with paths.explained(start):
        is_folder = (context.root / start).is_dir()
    if not is_folder:
        yield start, disk.require_text(disk.read_bytes(context.root, start), start).encode()
        return
    is_readable, deadline = (
        gate.readable(context.workflow_id, "search"),
        Deadline(SECONDS, context.is_cancelled),
    )
    for path in walk.files(context.root, start):
        deadline.check("The search")
        if not any(fnmatchcase(name, given.glob.removeprefix("**/")) for name in (path, path.split("/")[-1])):
            continue
        if not is_readable(paths.shown(path)):
            gaps["were left out, as the policy restricts reading them"] += 1
            continue
        try:
            content = disk.read_bytes(context.root, path)
        except ToolError:
            if not (context.root / path).is_symlink():
                gaps["were left out, as they are too large or cannot be opened"] += 1
            continue
        if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            gaps["were left out, as they are UTF-16"] += 1
        elif not disk.is_binary(content):
            yield path, content


def _compile(given: SearchArguments) -> Any:
    # Unlike `re`, it takes linear time on any pattern.
    import re2

    options = re2.Options()
    options.case_sensitive, options.never_nl, options.log_errors = not given.ignore_case, True, False
    try:
        return re2.compile(f"(?m){given.pattern}".encode(), options)
    except re2.error as error:
        problem = error.args[0].decode(errors="replace").replace("(?m)", "")
        raise InvalidArguments(
            f"`pattern` is not valid: {problem}. Escape special characters with a backslash; look-arounds "
            "and back-references are not supported."
        ) from error
