"""`shell`."""

import re
import shlex
from typing import Annotated, Self

from pydantic import Field, model_validator

from events_app.common.values import JsonObject
from events_app.payloads.calls import Capability, ProposedCall, Tier
from sessions_app import pauses
from sessions_app.tools.base import Outdated, ToolContext, ToolResult
from sessions_app.tools.config import TOOLS
from sessions_app.tools.output import LARGEST_VALUE
from sessions_app.tools.sandbox import bubblewrap, commands, processes
from sessions_app.tools.typed import Arguments, TypedTool

# Linux takes at most 128 KiB in one argument.
LONGEST_COMMAND = 120_000
NOT_FOUND = 127

_OBJECTS_ELSEWHERE = re.compile(r"alternate object path|objects/info/alternates|not a git repository: /")
_OBJECTS_NOT_FETCHED = re.compile(r"could not fetch \w+ from promisor remote")


class ShellArguments(Arguments):
    command: str | None = Field(None, min_length=1, description="A bash command line")
    argv: list[Annotated[str, Field(coerce_numbers_to_str=True)]] | None = Field(
        None, min_length=1, max_length=2000, description="Instead of `command`: a program and its arguments"
    )
    network: bool = Field(False, description="Ask for network access, which a person must approve")
    timeout: float | None = Field(None, gt=0, description="Seconds to allow, up to the configured limit")

    @model_validator(mode="after")
    def _one_command(self) -> Self:
        if (self.command is None) == (self.argv is None):
            raise ValueError("give either `command` or `argv`")
        if "\0" in self.text:
            raise ValueError("a command cannot contain a NUL character")
        if len(self.text.encode()) > LONGEST_COMMAND:
            raise ValueError(
                f"a command is limited to {LONGEST_COMMAND:,} bytes; put a long script in a file"
            )
        if self.argv and (not self.argv[0] or self.argv[0].startswith("-")):
            raise ValueError("`argv` must start with the name of a program")
        return self

    @property
    def text(self) -> str:
        return self.command or shlex.join(self.argv or ())


class Shell(TypedTool[ShellArguments]):
    name = "shell"
    description = (
        "Run a command in the workspace and get its exit code and output. Each call starts afresh, with no "
        "input, and background processes end with it. Expect to write only in the workspace and /tmp, and "
        "to have no network unless you set `network`. Long output keeps its head and tail."
    )
    shape = ShellArguments
    tier = Tier.T3
    capabilities = (Capability.RUNS_CODE, Capability.READS_FILES, Capability.WRITES_FILES)

    def describe(self, given: ShellArguments, context: ToolContext) -> JsonObject:
        status = bubblewrap.permitted_status()
        must_ask = ""
        if status.mode == "auto" and not status.active:
            must_ask = f"There is no sandbox: {status.problem}."
        elif given.network and status.active:
            must_ask = "The command asks for the network."
        return {
            "capabilities": self.capabilities + ((Capability.USES_NETWORK,) if given.network else ()),
            "bound": {"sandbox": "on" if status.active else "off"},
            "summary": "Run a command" + (" with network access" if given.network else ""),
            "preview": given.text,
            "preview_format": "command",
            "sandboxed": status.active,
            "must_ask": must_ask,
        }

    def perform(self, given: ShellArguments, call: ProposedCall, context: ToolContext) -> ToolResult:
        return pauses.finish(self.running(call, context))

    async def running(self, call: ProposedCall, context: ToolContext) -> ToolResult:
        command = self.command_for(self._parse(call.arguments), call, context)
        return self.result_of(command, await pauses.on_loop(commands.run(command)))

    def command_for(
        self, given: ShellArguments, call: ProposedCall, context: ToolContext
    ) -> commands.Command:
        config, sandboxed = TOOLS.current(), bubblewrap.permitted_status().active
        if sandboxed != call.sandboxed:
            raise Outdated("The sandbox")
        argv = given.argv or [processes.system_program("bash") or "bash", "--norc", "-c", "--", given.text]
        longest = config.timeout.total_seconds()
        deadline = processes.Deadline(min(given.timeout or longest, longest), context.is_cancelled)
        limit = LARGEST_VALUE if context.wants_whole else config.max_output
        return commands.Command(argv, context, deadline, limit, sandboxed, given.network)

    def result_of(self, command: commands.Command, done: commands.Outcome) -> ToolResult:
        # A command whose work was undone has not succeeded, whatever it believed.
        exit_code = done.exit_code or int(bool(done.undone))
        output: JsonObject = {"exit_code": exit_code, "stdout": done.stdout, "stderr": done.stderr}
        # In `stderr`, as that is what a person is shown, and what a workflow passes on.
        if command.sandboxed and exit_code == NOT_FOUND:
            output["stderr"] += f"[{bubblewrap.HIDDEN_PROGRAM}]\n"
        if command.sandboxed and _OBJECTS_ELSEWHERE.search(done.stderr):
            output["stderr"] += (
                "[This repository keeps its objects outside the workspace, where the sandbox does not reach. "
                "Set `worktree = true` on the workspace in Correx's config.toml.]\n"
            )
        if command.sandboxed and _OBJECTS_NOT_FETCHED.search(done.stderr):
            output["stderr"] += (
                "[This is a partial clone, and the sandbox cannot fetch the files it lacks.]\n"
            )
        if done.undone:
            output["stderr"] += f"[{done.undone}]\n"
            output["undone"] = done.undone
        if done.runs > 1:
            output["runs"] = done.runs
        return ToolResult(output, exit_code, done.changes.paths, done.changes.complete)
