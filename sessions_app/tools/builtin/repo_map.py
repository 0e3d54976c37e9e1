"""`repo_map`."""

from collections.abc import Callable
from itertools import islice
from pathlib import Path

from pydantic import Field

from approvals_app import gate
from events_app.common import masking
from events_app.common.values import JsonObject
from events_app.payloads.calls import Capability, Intent, ProposedCall, Tier
from sessions_app.tools.base import ToolContext, ToolResult, ToolUnavailable
from sessions_app.tools.builtin import file_outline, ranking
from sessions_app.tools.config import TOOLS
from sessions_app.tools.files import disk, paths, walk
from sessions_app.tools.output import capped
from sessions_app.tools.sandbox.processes import Deadline
from sessions_app.tools.typed import Arguments, TypedTool

MOST_FILES = 20_000
MOST_EMBEDDED = 2000
BYTES_READ = 16_384
LONGEST_MAP = 8000
LONGEST_TASK = 10_000


class MapArguments(Arguments):
    task: str = Field("", max_length=LONGEST_TASK, description="What to rank by; by default your task")
    path: str = Field(".", max_length=1000, description="The folder to map")


class RepoMap(TypedTool[MapArguments]):
    """The result has `map`, `shown`, `files` and `ranking`."""

    name = "repo_map"
    description = (
        "List the workspace's files, each with a line on its purpose, the most relevant to the task first. "
        "Use it to find where to start."
    )
    shape = MapArguments
    tier = Tier.T1
    capabilities = (Capability.READS_FILES,)
    idempotent = True

    def describe(self, given: MapArguments, context: ToolContext) -> JsonObject:
        path = paths.resolve(context.root, given.path)
        return {"intent": Intent(reads=(path,)), "summary": f"Map {path}"}

    def perform(self, given: MapArguments, call: ProposedCall, context: ToolContext) -> ToolResult:
        start, config = paths.resolve_again(context.root, given.path, call.intent.reads), TOOLS.current()
        deadline = Deadline(config.timeout.total_seconds(), context.is_cancelled)
        entries = _entries(start, context, deadline)
        task = (given.task or context.task)[:LONGEST_TASK]
        output: JsonObject = {"ranking": "lexical" if task else "none"}
        entries = _best_first(entries, ranking.lexical(task, entries))
        if task and config.ranking == "semantic":
            try:
                best, rest = entries[:MOST_EMBEDDED], entries[MOST_EMBEDDED:]
                scores = ranking.semantic(task, best, lambda: deadline.check("Ranking"))
                entries, output = _best_first(best, scores) + rest, {"ranking": "semantic"}
            except ToolUnavailable as error:
                output["note"] = capped(error.message, 500)
        shown = disk.fitting([f"{entry}\n" for entry in entries], min(LONGEST_MAP, config.max_output))
        return ToolResult({"map": "".join(shown), "shown": len(shown), "files": len(entries)} | output)


def _best_first(entries: list[str], scores: list[float]) -> list[str]:
    return [entry for entry, _ in sorted(zip(entries, scores, strict=True), key=lambda pair: -pair[1])]


def _entries(start: str, context: ToolContext, deadline: Deadline) -> list[str]:
    with paths.explained(start), paths.open_folder(context.root, start):
        found = list(islice(walk.files(context.root, start), MOST_FILES))
    is_readable: Callable[[str], bool] = gate.readable(context.workflow_id, "repo_map", context.session_id)
    secrets, entries = masking.current_secrets(), []
    # Shallow files first: with no task, they say most about a project.
    for path in sorted(found, key=lambda path: path.count("/")):
        deadline.check("Mapping")
        name = walk.matchable(path)
        about = _descriptor(context.root, path, secrets) if is_readable(paths.shown(path)) else ""
        entries.append(f"{name}: {about}" if about else name)
    return entries


def _descriptor(root: Path, path: str, secrets: masking.Secrets) -> str:
    try:
        with paths.open_file(root, path) as file:
            head = file.read(BYTES_READ)
    except OSError:
        return ""
    if disk.is_binary(head):
        return "binary"
    # A line that the read cut short could end in half a secret.
    whole_lines = head if len(head) < BYTES_READ else head[: head.rfind(b"\n") + 1]
    return file_outline.describe(path, masking.mask(disk.as_text(whole_lines), secrets))
