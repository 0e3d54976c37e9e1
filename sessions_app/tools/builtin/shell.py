"""`shell`."""

import re
import shlex
from dataclasses import replace
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from events_app.common.values import JsonObject
from events_app.payloads.calls import Capability, Intent, ProposedCall, Tier
from events_app.payloads.workspaces import HostAllowed
from sessions_app import pauses
from sessions_app.tools.base import Outdated, ToolContext, ToolResult
from sessions_app.tools.config import TOOLS
from sessions_app.tools.network import egress
from sessions_app.tools.network.connections import Connector
from sessions_app.tools.output import LARGEST_VALUE, pageable
from sessions_app.tools.sandbox import bubblewrap, commands, processes
from sessions_app.tools.typed import Arguments, TypedTool

# Linux takes at most 128 KiB in one argument.
LONGEST_COMMAND = 120_000
NOT_FOUND = 127
MOST_HOSTS = 50

_OBJECTS_ELSEWHERE = re.compile(r"alternate object path|objects/info/alternates|not a git repository: /")
_OBJECTS_NOT_FETCHED = re.compile(r"could not fetch \w+ from promisor remote")


def _named_hosts(network: bool | list[str]) -> bool | list[str]:
    if isinstance(network, bool):
        return network
    if len(network) > MOST_HOSTS:
        raise ValueError(f"a command can name at most {MOST_HOSTS} hosts")
    # The policy could not tell which hosts a wildcard stands for.
    if any("*" in entry for entry in network):
        raise ValueError("name each host in full, with no wildcard")
    return [egress.checked_entry(entry) for entry in network]


class ShellArguments(Arguments):
    command: str | None = Field(None, min_length=1, description="A bash command line")
    argv: list[Annotated[str, Field(coerce_numbers_to_str=True)]] | None = Field(
        None, min_length=1, max_length=2000, description="Instead of `command`: a program and its arguments"
    )
    network: Annotated[list[str] | bool, AfterValidator(_named_hosts)] = Field(
        False,
        description='The hosts that it must reach, such as ["example.com"]. Or true for the whole network, '
        "which a person must approve",
    )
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
    """The result has `exit_code`, `stdout` and `stderr`, and `undone` if a guard kept a change out."""

    name = "shell"
    description = (
        "Run a command in the workspace and get its exit code and output. Each call starts afresh, with no "
        "input, and background processes end with it. Expect to write only in the workspace and /tmp, and "
        "to reach only the hosts that you name in `network`. Long output keeps its head and tail."
    )
    shape = ShellArguments
    tier = Tier.T3
    capabilities = (Capability.RUNS_CODE, Capability.READS_FILES, Capability.WRITES_FILES)

    def describe(self, given: ShellArguments, context: ToolContext) -> JsonObject:
        status = bubblewrap.permitted_status()
        reach = _reach(given, context)
        entries, unlisted = _entries(reach), _unlisted(reach, context)
        must_ask = ""
        if not status.active and (status.mode == "auto" or reach):
            must_ask = f"There is no sandbox: {status.problem}."
            must_ask += " So nothing holds the command to the hosts that it names." * bool(reach)
        elif unlisted:
            is_or_are, it_or_them = ("is", "it") if len(unlisted) == 1 else ("are", "them")
            must_ask = (
                f"{', '.join(unlisted)} {is_or_are} not on this session's list of hosts; "
                f"approving adds {it_or_them}."
            )
        elif given.network is True and status.active:
            must_ask = "The command asks for the whole network."
        summary = "Run a command" + " with network access" * bool(given.network)
        if reach and status.active:
            summary = f"Run a command that can reach {', '.join(entries)}"
        bound = {"sandbox": "on" if status.active else "off"}
        return {
            "capabilities": self.capabilities + ((Capability.USES_NETWORK,) if given.network else ()),
            "intent": Intent(hosts=tuple(dict.fromkeys(host for host, _ in reach))),
            "bound": bound | ({"hosts": ", ".join(sorted(entries))} if reach else {}),
            "summary": summary,
            "preview": given.text,
            "preview_format": "command",
            "sandboxed": status.active,
            "must_ask": must_ask,
        }

    def perform(self, given: ShellArguments, call: ProposedCall, context: ToolContext) -> ToolResult:
        return pauses.finish(self.running(call, context))

    async def running(self, call: ProposedCall, context: ToolContext) -> ToolResult:
        given = self._parse(call.arguments)
        command = self.command_for(given, call, context)
        result = self.result_of(command, await pauses.on_loop(commands.run(command)))
        return replace(result, events=self.hosts_added(call, context))

    def hosts_added(self, call: ProposedCall, context: ToolContext) -> tuple[HostAllowed, ...]:
        added = _unlisted(_reach(self._parse(call.arguments), context), context) if call.sandboxed else []
        return tuple(HostAllowed(host=entry) for entry in added)

    def command_for(
        self, given: ShellArguments, call: ProposedCall, context: ToolContext
    ) -> commands.Command:
        config, sandboxed = TOOLS.current(), bubblewrap.permitted_status().active
        if sandboxed != call.sandboxed:
            raise Outdated("The sandbox")
        argv = given.argv or [processes.system_program("bash") or "bash", "--norc", "-c", "--", given.text]
        longest = config.timeout.total_seconds()
        deadline = processes.Deadline(min(given.timeout or longest, longest), context.is_cancelled)
        hosts = _entries(_reach(given, context))
        return commands.Command(
            argv, context, deadline, LARGEST_VALUE, sandboxed, given.network is True, hosts
        )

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
        if not command.context.wants_whole:
            output |= {stream: pageable(output[stream]) for stream in ("stdout", "stderr")}
        if done.runs > 1:
            output["runs"] = done.runs
        return ToolResult(output, exit_code, done.changes.paths, done.changes.complete, hosts=done.hosts)


def _reach(given: ShellArguments, context: ToolContext) -> list[egress.Place]:
    """The hosts and ports that the call names. A private address that nothing lists is refused."""
    if isinstance(given.network, bool):
        return []
    connector = Connector.of(context)
    places = [place for entry in given.network for place in connector.allowed.meant_by(entry)]
    for host, port in places:
        connector.check(host, port or 443)
    return list(dict.fromkeys(places))


def _entries(reach: list[egress.Place]) -> tuple[str, ...]:
    return tuple(egress.joined(host, port) for host, port in reach)


def _unlisted(reach: list[egress.Place], context: ToolContext) -> list[str]:
    listed = egress.AllowList(context.allowed_hosts)
    missing = (egress.entry_for(host, port or 443) for host, port in reach if not listed.lists(host, port))
    return list(dict.fromkeys(missing))
