"""`write_file`, `edit_file` and `copy_file`."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TypeVar

from pydantic import Field

from events_app.common import masking
from events_app.common.values import JsonObject
from events_app.payloads.calls import Capability, Intent, ProposedCall, Tier
from events_app.payloads.tools import ChangedPath
from sessions_app.tools.base import InvalidArguments, Outdated, ToolContext, ToolError, ToolResult
from sessions_app.tools.files import diffs, disk, line_ends, paths
from sessions_app.tools.files.paths import PathArgument
from sessions_app.tools.output import LARGEST_VALUE, capped
from sessions_app.tools.sandbox import journal
from sessions_app.tools.typed import Arguments, TypedTool

LONGEST_TEXT = LARGEST_VALUE
LONGEST_DIFF = LARGEST_VALUE + 2**20
LONGEST_DIFF_OF_A_COPY = 2**20
ABSENT = "absent"


class Target(Arguments):
    path: PathArgument


Given = TypeVar("Given", bound=Target)


@dataclass(frozen=True)
class Content:
    """What a file will hold, and the other files that it came from."""

    data: bytes
    sources: tuple[str, ...] = ()
    new_mode: int = 0o666


class FileWriter(TypedTool[Given]):
    tier = Tier.T2
    capabilities: tuple[Capability, ...] = (Capability.WRITES_FILES,)

    @abstractmethod
    def content(self, given: Given, root: Path, before: bytes | None) -> Content: ...

    def preview(self, path: str, before: bytes | None, content: Content) -> diffs.Diff:
        return diffs.between(path, before, content.data)

    def describe(self, given: Given, context: ToolContext) -> JsonObject:
        path = target_of(given, context)
        before = disk.read_if_present(context.root, path)
        content = self.content(given, context.root, before)
        diff = self.preview(path, before, content)
        if len(diff.text) > LONGEST_DIFF:
            raise ToolError(
                f"This change to {path} is too large for anyone to review. Make it in parts, or use shell."
            )
        origin = "".join(f", as a copy of {source}" for source in content.sources)
        return {
            "intent": Intent(reads=content.sources, writes=(path,)),
            "bound": _bound(before, content),
            "summary": f"{'Create' if before is None else 'Change'} {path}{origin}",
            "preview": diff.text,
            "preview_format": "diff",
            "lines_removed": diff.lines_removed,
        }

    def perform(self, given: Given, call: ProposedCall, context: ToolContext) -> ToolResult:
        path = paths.resolve_again(context.root, given.path, call.intent.writes)
        # Without the lock, two edits of one file could both pass their check.
        with journal.exclusively(context.root):
            before = disk.read_if_present(context.root, path)
            content = self.content(given, context.root, before)
            now = _bound(before, content)
            already_done = before == content.data and now["new"] == call.bound.get("new")
            if content.sources != call.intent.reads or not (already_done or now == call.bound):
                raise Outdated(" or ".join((path, *content.sources)))
            if not already_done:
                disk.replace(context.root, path, content.data, new_mode=content.new_mode)
        change = ChangedPath(path=path, before=disk.sha256(before), after=now["new"])
        output = {"path": path, "bytes": len(content.data), "changed": not already_done}
        return ToolResult(output, changed=() if already_done else (change,))


def target_of(given: Target, context: ToolContext) -> str:
    path = paths.resolve(context.root, given.path)
    if ".git" in PurePosixPath(path.lower()).parts:
        raise InvalidArguments(f"{path} belongs to git. Change a repository with git commands, in shell.")
    return path


def _bound(before: bytes | None, content: Content) -> dict[str, str]:
    return {"prior": disk.sha256(before) or ABSENT, "new": disk.sha256(content.data) or ABSENT}


class WriteArguments(Target):
    content: str = Field(max_length=LONGEST_TEXT, description="The whole text of the file")


class WriteFile(FileWriter[WriteArguments]):
    """The result has `path`, `bytes` and `changed`."""

    name = "write_file"
    description = (
        "Create a text file, with its folders, or replace all of one. To change part of a file use edit_file."
    )
    shape = WriteArguments
    # A repeat finds the content in place and does nothing.
    idempotent = True

    def content(self, given: WriteArguments, root: Path, before: bytes | None) -> Content:
        for name, secret in masking.current_secrets().items():
            if f"[secret:{name}]" in given.content and secret in disk.as_text(before or b""):
                raise ToolError(
                    f"{given.path} holds a secret that you see as [secret:{name}], and this would overwrite "
                    "it with that label. Use edit_file on the parts around it."
                )
        return Content(disk.Style.of(before or b"").encode(given.content))


class EditArguments(Target):
    old: str = Field(
        min_length=1, max_length=LONGEST_TEXT, description="The exact text to replace, with its indentation"
    )
    new: str = Field(max_length=LONGEST_TEXT, description="The text to put in its place")
    replace_all: bool = Field(False, description="Replace every occurrence, not exactly one")


class EditFile(FileWriter[EditArguments]):
    """The result has `path`, `bytes` and `changed`."""

    name = "edit_file"
    description = (
        "Replace text in a file. `old` must occur exactly once, so include enough of the lines around it. "
        "Read the file first."
    )
    shape = EditArguments

    def content(self, given: EditArguments, root: Path, before: bytes | None) -> Content:
        if before is None:
            raise ToolError(f"{given.path} does not exist. Use write_file to create it.")
        text = disk.require_text(before, given.path)
        style = disk.Style.of(before)
        old, new = style.plain(given.old), style.plain(given.new)
        # Where line ends are mixed they are taken as they come, unless `old` spells them out as they are.
        saved, is_mixed = text, "\r\n" in text and not style.crlf and not ("\r" in old and old in text)
        if is_mixed:
            text, old, new = (part.replace("\r\n", "\n") for part in (text, old, new))
        count = text.count(old)
        # Matching inside a secret would let a model guess it, or split it so that it is no longer masked.
        if not count or not _secrets_survive(text, old):
            raise ToolError(
                f"`old` was not found in {given.path}, or overlaps a secret. Read the file again and copy "
                "the text exactly, with its spaces and line breaks."
            )
        if not given.replace_all and text.find(old) != text.rfind(old):
            raise ToolError(
                f"`old` occurs {max(count, 2)} times in {given.path}. Add lines around it to make it "
                "unique, or set `replace_all`."
            )
        if len(before) + count * (len(new) - len(old)) > disk.LARGEST_FILE:
            raise ToolError(f"The edit would make {given.path} larger than {disk.LARGEST_FILE:,} bytes.")
        return Content(
            style.encode(line_ends.replace(saved, old, new) if is_mixed else text.replace(old, new))
        )


def _secrets_survive(text: str, old: str) -> bool:
    rest = text.replace(old, "\0")
    secrets = {
        form for one in masking.current_secrets().values() for form in (one, one.replace("\r\n", "\n"))
    }
    return all(rest.count(secret) == text.count(secret) for secret in secrets)


class CopyArguments(Target):
    source: PathArgument


class CopyFile(FileWriter[CopyArguments]):
    """The result has `path`, `bytes` and `changed`."""

    name = "copy_file"
    description = "Copy the file `source` to `path`, byte for byte, replacing any file that is there."
    shape = CopyArguments
    capabilities = (Capability.READS_FILES, Capability.WRITES_FILES, Capability.CONTENT_FROM_SOURCE)
    idempotent = True

    def content(self, given: CopyArguments, root: Path, before: bytes | None) -> Content:
        source = paths.resolve(root, given.source)
        data = disk.read_bytes(root, source)
        with paths.explained(source):
            return Content(data, (source,), (root / source).lstat().st_mode & 0o777)

    def preview(self, path: str, before: bytes | None, content: Content) -> diffs.Diff:
        if disk.is_binary(content.data) and content.data != before:
            replaced = (before or b"").count(b"\n")
            what = f"{len(content.data):,} bytes, with the SHA-256 {disk.sha256(content.data)}"
            return diffs.Diff(f"{path} becomes a binary file of {what}.\n", replaced)
        diff = super().preview(path, before, content)
        return diffs.Diff(capped(diff.text, LONGEST_DIFF_OF_A_COPY), diff.lines_removed)
