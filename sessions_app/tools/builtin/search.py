"""`search`."""

import codecs
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any

from pydantic import Field

from approvals_app import gate
from events_app.common import masking
from events_app.common.values import JsonObject
from events_app.payloads.calls import Capability, Intent, ProposedCall, Tier
from sessions_app.tools.base import InvalidArguments, ToolContext, ToolError, ToolResult, ToolTimedOut
from sessions_app.tools.config import TOOLS
from sessions_app.tools.files import disk, globs, paths, walk
from sessions_app.tools.output import LARGEST_VALUE, NOT_UTF8, TOO_LARGE, Inexact
from sessions_app.tools.sandbox.processes import Deadline
from sessions_app.tools.typed import Arguments, TypedTool
from workflows_app.expressions import unreadable

MOST_MATCHES = 200
LONGEST_LINE = 300
MOST_NAMED = 10
SECONDS = 30

# The characters of JSON around one match's path and text.
_SIZE_OF_A_MATCH = 40

# The files that were not searched in full, by the reason.
Gaps = defaultdict[str, list[str]]


class SearchArguments(Arguments):
    pattern: str = Field(min_length=1, max_length=1000, description="A regular expression for one line")
    path: str = Field(".", max_length=1000, description="The folder or file to search")
    glob: str = Field("*", max_length=200, description="Only such files: *.py, *.{js,css}, src/**/*.js")
    ignore_case: bool = Field(False, description="Match upper and lower case alike")
    offset: int = Field(1, ge=1, le=10**6, description="The first match to give, counted from 1")


class Search(TypedTool[SearchArguments]):
    """The pattern is in RE2's syntax. The result has `matches`, each with its `path`, `line` and `text`, and
    `truncated`. Its `note` names any files that were skipped."""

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
        globs.matcher(given.glob)
        path = paths.resolve(context.root, given.path)
        return {"intent": Intent(reads=(path,)), "summary": f"Search {path}", "preview": given.pattern}

    def perform(self, given: SearchArguments, call: ProposedCall, context: ToolContext) -> ToolResult:
        start = paths.resolve_again(context.root, given.path, call.intent.reads)
        is_whole = context.wants_whole
        matches: list[JsonObject] = []
        room = LARGEST_VALUE if is_whole else TOOLS.current().max_output
        gaps, notes = Gaps(list), []
        output: JsonObject = {"matches": matches, "truncated": False}
        try:
            for match in islice(_matches(given, start, context, gaps), given.offset - 1, None):
                room -= len(match["path"]) + len(match["text"]) + (_SIZE_OF_A_MATCH if is_whole else 0)
                if room < 0 and is_whole:
                    return ToolResult({"matches": Inexact("", TOO_LARGE), "truncated": True})
                if not is_whole and matches and (room < 0 or len(matches) == MOST_MATCHES):
                    output |= {"truncated": True, "next_offset": given.offset + len(matches)}
                    notes.append(
                        "There are more matches. Pass `next_offset` as `offset`, or narrow the search."
                    )
                    break
                matches.append(match)
        except _NoFile:
            notes.append(f"The glob {given.glob} chose no file. What git ignores is left out.")
        except ToolTimedOut as error:
            # A stage would take a part for the whole.
            if is_whole:
                raise
            output["truncated"] = True
            notes.append(f"{error} These are the matches so far. Narrow `path` or `glob`.")
        for what, names in gaps.items():
            more = ", …" * (len(names) > MOST_NAMED)
            named = ", ".join(paths.shown(name)[:200] for name in names[:MOST_NAMED])
            notes.append(f"{len(names):,} files {what}: {named}{more}.")
        return ToolResult(output | ({"note": " ".join(notes)} if notes else {}))


class _NoFile(Exception):
    pass


def _matches(given: SearchArguments, start: str, context: ToolContext, gaps: Gaps) -> Iterator[JsonObject]:
    pattern, secrets = _compile(given), masking.current_secrets()
    for path, content in _contents(given, start, context, gaps):
        readable = disk.as_text(content)
        if isinstance(readable, Inexact):
            gaps["are not UTF-8, so only their ASCII text could match"].append(path)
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
                column = len(text[begin : found.start()].decode(errors="ignore"))
                match["text"] = _around(line, column)
                # With this, read_file can show the rest of the line.
                match |= {"column": column + 1} if len(line) > LONGEST_LINE else {}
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
    given: SearchArguments, start: str, context: ToolContext, gaps: Gaps
) -> Iterator[tuple[str, bytes]]:
    with paths.explained(start):
        is_folder = (context.root / start).is_dir()
    if not is_folder:
        yield start, disk.require_text(disk.read_bytes(context.root, start), start).encode()
        return
    is_readable, deadline = (
        gate.readable(context.workflow_id, "search", context.session_id),
        Deadline(SECONDS, context.is_cancelled),
    )
    is_chosen, has_chosen = globs.matcher(given.glob), False
    # A glob may be written from the top of the workspace, or from the folder that is searched.
    agree = all if given.glob.startswith("!") else any
    for path in walk.files(context.root, start):
        deadline.check("The search")
        if not agree(map(is_chosen, {path, path.removeprefix(f"{start}/")})):
            continue
        has_chosen = True
        if not is_readable(paths.shown(path)):
            gaps["were left out, as the policy restricts reading them"].append(path)
            continue
        try:
            content = disk.read_bytes(context.root, path)
        except ToolError:
            if not (context.root / path).is_symlink():
                gaps["were left out, as they are too large or cannot be opened"].append(path)
            continue
        if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            gaps["were left out, as they are UTF-16"].append(path)
        elif disk.is_binary(content):
            gaps["were left out, as they are binary"].append(path)
        else:
            yield path, content
    if not has_chosen and given.glob != "*":
        raise _NoFile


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
