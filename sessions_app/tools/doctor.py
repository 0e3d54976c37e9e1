"""What `correx doctor` says about tools."""

import os
import shutil
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from events_app.common import masking, storage
from events_app.common.doctor import Finding
from events_app.common.errors import CorrexError
from sessions_app import secrets, workspaces
from sessions_app.tools import plugins, registry
from sessions_app.tools.config import LANGUAGE_SERVERS, MCP_SERVERS, TOOLS
from sessions_app.tools.mcp_client import connections, tools
from sessions_app.tools.network import credentials
from sessions_app.tools.sandbox import bubblewrap, cgroups, limits, views


def check_sandbox() -> Iterator[Finding]:
    status = bubblewrap.status()
    outcome = {
        "auto": "every shell call asks for approval",
        "required": "every shell call is refused",
        "off": "commands run with all the access of the server's user",
    }[status.mode]
    detail = "active (bubblewrap)" if status.active else f"not active: {status.problem}, so {outcome}"
    yield Finding("sandbox", status.active or status.mode != "required", detail)
    if status.active and (hidden := bubblewrap.hidden_on_path()):
        folders = ", ".join(map(str, hidden))
        yield Finding("sandbox", True, f"on PATH, but hidden unless listed in `read_only`: {folders}")
    for path in TOOLS.current().read_only:
        if not path.exists():
            yield Finding("sandbox", False, f"{path}, listed in `read_only`, does not exist")


def not_enforced() -> dict[str, str]:
    """What commands are not held to on this machine, each with the reason."""
    try:
        status = bubblewrap.status()
    except CorrexError:
        # No command runs while the config has a fault.
        return {}
    gaps: dict[str, str] = {}
    if not status.active and status.mode == "required":
        return {}
    if not status.active:
        gaps |= dict.fromkeys(("sandbox", "guarded_paths", "max_tmp"), status.problem)
    elif not bubblewrap.caps_tmp():
        gaps["max_tmp"] = "bubblewrap has no --size"
    if not limits.can_measure() and not (status.active and cgroups.delegated()):
        gaps |= dict.fromkeys(
            ("max_memory", "max_processes"), "there is no cgroup, and /proc lists no children"
        )
    return gaps


def check_limits() -> Iterator[Finding]:
    gaps = not_enforced()
    sizes = {
        "max_memory": storage.shown(limits.memory()),
        "max_processes": f"{TOOLS.current().max_processes:,}",
        "max_tmp": storage.shown(limits.tmp_size()),
    }
    if held := [f"{name} {size}" for name, size in sizes.items() if name not in gaps]:
        how = (
            "memory and processes are held by a cgroup"
            if "sandbox" not in gaps and cgroups.delegated()
            else f"with no delegated cgroup, memory and processes are measured every "
            f"{limits.SECONDS_BETWEEN_CHECKS} s, so a command can briefly exceed them"
        )
        yield Finding("limits", True, f"{', '.join(held)}; {how}")
    named = [f"{name} ({reason})" for name, reason in gaps.items()]
    yield Finding("limits", True, f"not enforced: {', '.join([*named, 'processor time (only `timeout`)'])}")


def check_workspaces() -> Iterator[Finding]:
    installed = (Path(__file__), Path(sys.prefix))
    for name, configured in workspaces.WORKSPACES.current().items():
        try:
            folder = workspaces.locate(name)
            if configured.credential:
                credentials.find(configured.credential)
        except CorrexError as error:
            yield Finding(f"workspace {name}", False, error.message)
            continue
        is_repository = (folder / ".git").exists() or (folder / "HEAD").exists()
        if configured.worktree and not (is_repository and shutil.which("git")):
            yield Finding(f"workspace {name}", False, f"`worktree` needs git, and a repository at {folder}")
        elif not configured.worktree and any(own.resolve().is_relative_to(folder) for own in installed):
            detail = "Correx is installed in it, where an agent could rewrite it; set `worktree = true`"
            yield Finding(f"workspace {name}", False, detail)
        elif not configured.worktree and bubblewrap.status().active and (why := views.why_no_overlay(folder)):
            yield Finding(f"workspace {name}", True, f"{folder}; each command needs a copy of it, as {why}")
        else:
            yield Finding(f"workspace {name}", True, str(folder))


def check_mcp_servers() -> Iterator[Finding]:
    for name, config in MCP_SERVERS.current().items():
        try:
            connection = connections.connect(name, config)
            faults = [
                fault for tool in tools.offered_by(name, config).values() for fault in tool.rule_faults()
            ]
        except CorrexError as error:
            yield Finding(f"mcp server {name}", False, error.message)
            continue
        connection.retire()
        if unknown := sorted(config.tools.keys() - connection.tools.keys()):
            yield Finding(f"mcp server {name}", False, f"it has no tool {', '.join(unknown)}")
        elif faults:
            yield Finding(f"mcp server {name}", False, " ".join(faults))
        else:
            yield Finding(f"mcp server {name}", True, f"{len(connection.tools)} tools")


def check_language_servers() -> Iterator[Finding]:
    for name, server in LANGUAGE_SERVERS.current().items():
        program = shutil.which(server.command[0])
        yield Finding(
            f"language server {name}", bool(program), program or f"{server.command[0]} is not installed"
        )


def check_installed_tools() -> Iterator[Finding]:
    for name, entry in plugins.installed().items():
        if name in registry.BUILT_IN:
            yield Finding(f"tool {name}", False, f"{entry.value} is not used: a built-in tool has that name")
            continue
        try:
            yield Finding(f"tool {name}", True, f"{entry.value}, tier {plugins.load(entry).tier}")
        except CorrexError as error:
            yield Finding(f"tool {name}", False, error.message)


def check_ranking() -> Iterator[Finding]:
    if TOOLS.current().ranking == "semantic" and not find_spec("fastembed"):
        yield Finding(
            "ranking", False, "semantic ranking needs the `embeddings` extra; lexical is used instead"
        )


def check_proxy() -> Iterator[Finding]:
    config = TOOLS.current()
    try:
        if config.proxy or config.ca_file:
            config.route()
            yield Finding("network", True, f"through {config.proxy}" if config.proxy else "with no proxy")
    except CorrexError as error:
        yield Finding("network", False, error.message)


def check_credentials() -> Iterator[Finding]:
    for name, credential in credentials.CREDENTIALS.current().items():
        try:
            credential.as_header()
        except CorrexError as error:
            yield Finding(f"credential {name}", False, error.message)
        else:
            yield Finding(f"credential {name}", True, f"for {', '.join(credential.hosts)}")


def check_secrets() -> Iterator[Finding]:
    masked, required = secrets.current(), secrets.SECRETS.current().env
    for variable in secrets.variables():
        if variable in masked:
            yield Finding(f"secret {variable}", True, "masked")
        elif os.environ.get(variable):
            yield Finding(
                f"secret {variable}", True, f"not masked: shorter than {masking.SHORTEST} characters"
            )
        elif variable in required:
            yield Finding(f"secret {variable}", False, "not set, so there is nothing to mask")


CHECKS = (
    check_sandbox,
    check_limits,
    check_workspaces,
    check_mcp_servers,
    check_language_servers,
    check_installed_tools,
    check_ranking,
    check_proxy,
    check_credentials,
    check_secrets,
)
