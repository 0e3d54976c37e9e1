"""`search`."""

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
from sessions_app.tools.sandbox.processes import Deadline
from sessions_app.tools.typed import Arguments, TypedTool

MOST_MATCHES = 200
LONGEST_LINE = 300
SECONDS = 30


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
        matches: list[JsonObject] = []
        room, withheld = TOOLS.current().max_output, list[str]()
        for match in _matches(given, start, context, withheld):
            room -= len(match["path"]) + len(match["text"])
            if len(matches) == MOST_MATCHES or room < 0:
                note = "There are more matches. Narrow `pattern`, `path` or `glob`."
                return ToolResult({"matches": matches, "truncated": True, "note": note})
            matches.append(match)
        output: JsonObject = {"matches": matches, "truncated": False}
        if withheld:
            output["note"] = f"{len(withheld)} files were left out, as the policy restricts reading them."
        return ToolResult(output)


def _matches(
    given: SearchArguments, start: str, context: ToolContext, withheld: list[str]
) -> Iterator[JsonObject]:
    pattern, secrets = _compile(given), masking.current_secrets()
    for path, content in _contents(given, start, context, withheld):
        # Masked first: otherwise a secret could be guessed from which patterns match.
        text = masking.mask(disk.as_text(content), secrets).encode()
        position, number = 0, 1
        while position < len(text) and (found := pattern.search(text, position)):
            begin = text.rfind(b"\n", 0, found.start()) + 1
            if begin == len(text):
                break
            end = text.find(b"\n", found.start()) % (len(text) + 1)
            number += text.count(b"\n", position, begin)
            shown = text[max(begin, found.start() - LONGEST_LINE // 2) : end][: 4 * LONGEST_LINE]
            yield {
                "path": paths.shown(path),
                "line": number,
                "text": shown.decode(errors="ignore")[:LONGEST_LINE],
            }
            position, number = end + 1, number + 1


def _contents(
    given: SearchArguments, start: str, context: ToolContext, withheld: list[str]
) -> Iterator[tuple[str, bytes]]:
    with paths.explained(start):
        is_folder = (context.root / start).is_dir()
    if not is_folder:
        yield start, disk.require_text(disk.read_bytes(context.root, start), start)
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
            withheld.append(path)
            continue
        try:
            content = disk.read_bytes(context.root, path)
        except ToolError:
            continue
        if not disk.is_binary(content):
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
