"""`read_file` and `list_dir`."""

import heapq
import os
from itertools import chain, islice

from pydantic import Field

from events_app.common.values import JsonObject
from events_app.payloads.calls import Capability, Intent, ProposedCall, Tier
from sessions_app.tools.base import ToolContext, ToolError, ToolResult
from sessions_app.tools.config import TOOLS
from sessions_app.tools.files import disk, globs, paths
from sessions_app.tools.files.paths import PathArgument
from sessions_app.tools.output import masked
from sessions_app.tools.typed import Arguments, TypedTool

ENTRIES_PER_PAGE = 500


class ReadArguments(Arguments):
    path: PathArgument
    offset: int = Field(1, ge=1, le=10**9, description="The first line to read, counted from 1")
    limit: int = Field(2000, ge=1, le=10**9, description="The most lines to read")
    column: int = Field(1, ge=1, le=10**9, description="Where to begin in the first line, counted from 1")


class ReadFile(TypedTool[ReadArguments]):
    """The result has `content` and `total_lines`."""

    name = "read_file"
    description = (
        "Read a text file in the workspace. A long file comes a page at a time: "
        "if the result has `next_offset`, pass it as `offset` to read on, and any `next_column` as `column`."
    )
    shape = ReadArguments
    tier = Tier.T1
    capabilities = (Capability.READS_FILES,)
    idempotent = True

    def describe(self, given: ReadArguments, context: ToolContext) -> JsonObject:
        path = paths.resolve(context.root, given.path)
        return {"intent": Intent(reads=(path,)), "summary": f"Read {path}"}

    def perform(self, given: ReadArguments, call: ProposedCall, context: ToolContext) -> ToolResult:
        path = paths.resolve_again(context.root, given.path, call.intent.reads)
        text = masked(disk.require_text(disk.read_bytes(context.root, path), path))
        total = text.count("\n") + (text[-1:] not in ("", "\n"))
        if given.offset > max(total, 1):
            raise ToolError(f"{path} has only {total:,} lines. Use a smaller `offset`.")
        limit = total if context.wants_whole and "limit" not in given.model_fields_set else given.limit
        wanted = islice(disk.lines(text), given.offset - 1, given.offset - 1 + limit)
        first = next(wanted, "")
        if given.column > max(len(first), 1):
            raise ToolError(f"That line has only {len(first):,} characters. Use a smaller `column`.")
        rest, room = chain([first[given.column - 1 :]], wanted), TOOLS.current().max_output
        page = list(rest) if context.wants_whole else disk.fitting(rest, room)
        content = "".join(page)
        output: JsonObject = {"path": path, "content": content, "total_lines": total}
        if len(content) > room and not context.wants_whole:
            output |= {
                "content": content[:room],
                "next_offset": given.offset,
                "next_column": given.column + room,
            }
        elif (following := given.offset + len(page)) <= total:
            output["next_offset"] = following
        return ToolResult(output)


class ListArguments(Arguments):
    path: str = Field(".", max_length=1000, description="A folder, relative to the workspace")
    glob: str = Field("*", max_length=200, description="Only entries with such a name, such as *.py")
    offset: int = Field(1, ge=1, le=10**6, description="The first entry to list, counted from 1")


class ListDir(TypedTool[ListArguments]):
    """The result has `entries`."""

    name = "list_dir"
    description = (
        "List a folder in the workspace. The names of folders end with a slash. "
        "If the result has `next_offset`, pass it as `offset` to list more."
    )
    shape = ListArguments
    tier = Tier.T1
    capabilities = (Capability.READS_FILES,)
    idempotent = True

    def describe(self, given: ListArguments, context: ToolContext) -> JsonObject:
        path = paths.resolve(context.root, given.path)
        return {"intent": Intent(reads=(path,)), "summary": f"List {path}"}

    def perform(self, given: ListArguments, call: ProposedCall, context: ToolContext) -> ToolResult:
        path = paths.resolve_again(context.root, given.path, call.intent.reads)
        with (
            paths.explained(path),
            paths.open_folder(context.root, path) as folder,
            os.scandir(folder) as found,
        ):
            labels = filter(globs.matcher(given.glob), map(_label, found))
            if context.wants_whole:
                return ToolResult({"path": path, "entries": sorted(labels)[given.offset - 1 :]})
            names = heapq.nsmallest(given.offset + ENTRIES_PER_PAGE, labels)
        page = disk.fitting(names[given.offset - 1 :][:ENTRIES_PER_PAGE], TOOLS.current().max_output)
        output: JsonObject = {"path": path, "entries": page}
        if (following := given.offset + len(page)) <= len(names):
            output["next_offset"] = following
        return ToolResult(output)


def _label(entry: os.DirEntry[str]) -> str:
    return paths.shown(entry.name) + ("/" if entry.is_dir(follow_symlinks=False) else "")
