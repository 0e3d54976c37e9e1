"""`diagnostics`, and the same after an edit."""

import shutil
from dataclasses import replace
from pathlib import Path, PurePosixPath

from pydantic import Field, ValidationError

from approvals_app import gate
from events_app.common.values import JsonObject, Value
from events_app.payloads.calls import Capability, Intent, ProposedCall, Tier
from events_app.payloads.tools import Diagnostic, DiagnosticsPulled, Severity
from sessions_app.tools.base import Outdated, ToolContext, ToolError, ToolResult
from sessions_app.tools.builtin import lsp
from sessions_app.tools.config import LANGUAGE_SERVERS, LanguageServer
from sessions_app.tools.files import disk, paths
from sessions_app.tools.files.paths import PathArgument
from sessions_app.tools.output import capped
from sessions_app.tools.sandbox import bubblewrap
from sessions_app.tools.sandbox.processes import Deadline
from sessions_app.tools.typed import Arguments, TypedTool

MOST_LISTED = 50

_SEVERITIES: tuple[Severity, ...] = ("error", "warning", "information", "hint")
_LANGUAGES = {
    ".py": "python",
    ".pyi": "python",
    ".js": "javascript",
    ".jsx": "javascriptreact",
    ".ts": "typescript",
    ".tsx": "typescriptreact",
    ".rs": "rust",
    ".rb": "ruby",
    ".sh": "shellscript",
}


class _Position(Value):
    line: int = Field(ge=0, lt=2**32)
    character: int = Field(ge=0, lt=2**32)


class _Range(Value):
    start: _Position


class _Item(Value):
    range: _Range
    message: str
    severity: int | None = Field(None, ge=1, le=4)
    code: int | str | None = None


class _Report(Value):
    items: list[_Item]


class DiagnosticsArguments(Arguments):
    path: PathArgument


class Diagnostics(TypedTool[DiagnosticsArguments]):
    """Without a sandbox a call is T3 and has `runs_code`, as a language server may run the project's code.
    The result has `diagnostics`, `total`, `server` and `skipped`."""

    name = "diagnostics"
    description = "Get a language server's errors and warnings for one file, as it is saved now."
    shape = DiagnosticsArguments
    tier = Tier.T1
    capabilities = (Capability.READS_FILES,)
    idempotent = True

    def describe(self, given: DiagnosticsArguments, context: ToolContext) -> JsonObject:
        path = paths.resolve(context.root, given.path)
        facts: JsonObject = {"intent": Intent(reads=(path,)), "summary": f"Get diagnostics for {path}"}
        if not _server_for(path):
            return facts
        status = bubblewrap.permitted_status()
        if status.active:
            return facts | {"sandboxed": True}
        # Many language servers run the project's own code: its build script, or a linter's config.
        return facts | {
            "sandboxed": False,
            "tier": Tier.T3,
            "capabilities": (Capability.READS_FILES, Capability.RUNS_CODE),
            "must_ask": f"There is no sandbox: {status.problem}." if status.mode == "auto" else "",
        }

    def perform(self, given: DiagnosticsArguments, call: ProposedCall, context: ToolContext) -> ToolResult:
        path = paths.resolve_again(context.root, given.path, call.intent.reads)
        if self.describe(given, context).get("sandboxed") != call.sandboxed:
            raise Outdated("The sandbox or the language server")
        pulled = _pull(path, disk.read_bytes(context.root, path), context, sandboxed=bool(call.sandboxed))
        return ToolResult(pulled.model_dump(mode="json"), events=(pulled,))


def added_to(edited: ToolResult, path: str, context: ToolContext) -> ToolResult:
    """An edit's result with its file's diagnostics. The edit is done, so nothing here may fail it."""
    status = bubblewrap.status()
    try:
        if not status.active and status.mode != "off":
            raise ToolError(f"A language server is not started unasked with no sandbox: {status.problem}.")
        if not gate.readable(context.workflow_id, "diagnostics", context.session_id)(path):
            raise ToolError("The policy restricts reading this file.")
        pulled = _pull(path, disk.read_bytes(context.root, path), context, sandboxed=status.active)
    except ToolError as error:
        pulled = DiagnosticsPulled(path=path, skipped=error.message)
    report = pulled.model_dump(mode="json", exclude={"path"}, exclude_none=True)
    return replace(edited, output=edited.output | report, events=(*edited.events, pulled))


def _server_for(path: str) -> tuple[str, LanguageServer] | None:
    servers, suffix = LANGUAGE_SERVERS.current().items(), PurePosixPath(path).suffix
    return next(((name, server) for name, server in servers if suffix in server.extensions), None)


def _pull(path: str, content: bytes, context: ToolContext, *, sandboxed: bool) -> DiagnosticsPulled:
    if not (found := _server_for(path)):
        return DiagnosticsPulled(path=path, skipped="No language server is configured for this kind of file.")
    name, server = found
    try:
        items = _ask(server, path, disk.require_text(content, path), context, sandboxed)
    except ToolError as error:
        return DiagnosticsPulled(path=path, server=name, skipped=capped(error.message, 2000))
    items.sort(key=lambda item: (item.severity or 1, item.range.start.line, item.range.start.character))
    listed = tuple(
        Diagnostic(
            line=item.range.start.line + 1,
            column=item.range.start.character + 1,
            severity=_SEVERITIES[(item.severity or 1) - 1],
            code=capped(str(item.code or ""), 100),
            message=capped(item.message, 500),
        )
        for item in (items if context.wants_whole else items[:MOST_LISTED])
    )
    return DiagnosticsPulled(path=path, server=name, diagnostics=listed, total=len(items))


def _ask(server: LanguageServer, path: str, text: str, context: ToolContext, sandboxed: bool) -> list[_Item]:
    if not (found := shutil.which(server.command[0])):
        raise ToolError(f"The language server's program {server.command[0]} is not installed.")
    program, suffix = Path(found).absolute(), PurePosixPath(path).suffix
    # A link under /usr is visible already, and cannot be mounted over.
    unseen = [] if program.is_symlink() else [program]
    argv = [str(program), *server.command[1:]]
    launch = bubblewrap.launch(
        argv, context.workspace, sandboxed=sandboxed, writable=False, also_visible=unseen
    )
    deadline = Deadline(server.timeout.total_seconds(), context.is_cancelled)
    language = server.language or _LANGUAGES.get(suffix, suffix[1:])
    try:
        return _Report(items=lsp.pull(launch, deadline, context.root, path, language, text)).items
    except ValidationError as error:
        raise lsp.ServerFailed("The language server's diagnostics are not in the protocol's form.") from error
