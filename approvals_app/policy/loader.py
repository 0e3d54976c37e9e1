"""The policy in force: whatever the file says now."""

import hashlib
import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from django.conf import settings
from pydantic import TypeAdapter

from approvals_app.policy import spelling
from approvals_app.policy.examples import failed_examples
from approvals_app.policy.matching import is_named
from approvals_app.policy.rules import Calls, Policy, PolicyFile, Rule
from events_app.common.config.faults import Fault, FaultyFile, suggest
from events_app.common.config.file_stamps import SAVING_SECONDS
from events_app.common.config.toml import parse_toml, read_text, validate
from events_app.common.errors import CorrexError
from workflows_app import registry
from workflows_app.hosted import known_tools

_SHAPE = TypeAdapter(PolicyFile)
_last_hash: dict[Path, str] = {}
_workspace_sources: list[Callable[[], Iterable[Path]]] = []
_tools_by_agent: dict[str, Collection[str]] = {}
# What people also call the coding agents: their programs' and products' names.
_AGENTS_ALSO_CALLED = {"claude": "claude-code", "codex-cli": "codex", "gemini-cli": "gemini"}


def use_agents(tools_by_agent: Mapping[str, Collection[str]]) -> None:
    """Name the coding agents and their tools, so that a rule which misspells one is a fault."""
    _tools_by_agent.update(tools_by_agent)


def use_workspaces(source: Callable[[], Iterable[Path]]) -> None:
    """Name what lists the workspaces' folders, so that a pattern which begins with one is a fault."""
    _workspace_sources.append(source)


def policy_path() -> Path:
    return Path(settings.CORREX_CONFIG_DIR, "policy.toml")


def current() -> Policy:
    path = policy_path()
    policy = _at(path)
    if (not policy.text or policy.faults) and _last_hash.get(path, policy.hash) != policy.hash:
        # Believing a file that is half saved would drop every deny rule.
        time.sleep(SAVING_SECONDS)
        policy = _at(path)
    _last_hash[path] = policy.hash
    return policy


def _at(path: Path) -> Policy:
    # A link that leads nowhere is a policy that was meant to be there, not the absence of one.
    return read(path) if os.path.lexists(path) else parse("", str(path))


def read(path: Path) -> Policy:
    """Read the policy. This never raises: a policy that does not load has `faults`."""
    try:
        # The text is compared, not the time stamp, which misses two saves in one clock tick.
        return parse(read_text(path), str(path), _workspaces())
    except FaultyFile as error:
        return Policy("", _hash(error.message), faults=error.faults)


@lru_cache(maxsize=4)
def parse(text: str, file: str = "policy.toml", workspaces: tuple[str, ...] = ()) -> Policy:
    try:
        rules = validate(_SHAPE, parse_toml(text, file), file).rules
    except FaultyFile as error:
        return Policy(text, _hash(text), faults=error.faults)
    faults = (*_absolute_paths(rules, file, workspaces), *_misspelt_names(rules, file))
    return Policy(text, _hash(text), rules, (*faults, *failed_examples(rules, file)))


def _workspaces() -> tuple[str, ...]:
    try:
        folders = [str(folder) for source in _workspace_sources for folder in source()]
    except FaultyFile:
        # The config's faults are reported as its own, and no session starts while it has them.
        return ()
    # Requests show a workspace by its real path, and people copy what they see.
    return (*folders, *map(os.path.realpath, folders))


def _absolute_paths(rules: Sequence[Rule], file: str, workspaces: tuple[str, ...]) -> Iterator[Fault]:
    for index, rule in enumerate(rules):
        for key, patterns in (("path", rule.path), ("after.path", rule.after.path if rule.after else ())):
            for number, pattern in enumerate(patterns):
                if message := spelling.why_absolute(pattern, workspaces):
                    yield Fault(file, f"rules.{index}.{key}.{number}", message)


def _misspelt_names(rules: Sequence[Rule], file: str) -> Iterator[Fault]:
    """A rule for `Claude Code`, or for its tool `bash`, would load and then guard nothing."""
    for index, calls in _kinds_of_call(rules):
        for name in calls.agent:
            near = spelling.meant(name, [*_tools_by_agent, *_AGENTS_ALSO_CALLED]) or name
            if (right := _AGENTS_ALSO_CALLED.get(near, near)) != name:
                yield Fault(file, f"rules.{index}.agent", f"{name!r} is spelt {right!r}")
        # Any other agent chooses its own tools' names.
        if set(calls.agent) <= _tools_by_agent.keys():
            known = {tool for agent in calls.agent for tool in _tools_by_agent[agent]}
            for name in calls.tool:
                if tool := spelling.meant(name, known):
                    yield Fault(file, f"rules.{index}.tool", f"{name!r} is spelt {tool!r}")


def _kinds_of_call(rules: Sequence[Rule]) -> list[tuple[str, Calls]]:
    kinds: list[tuple[str, Calls]] = [(str(index), rule) for index, rule in enumerate(rules)]
    return kinds + [(f"{index}.after", rule.after) for index, rule in enumerate(rules) if rule.after]


def notices(policy: Policy, file: str) -> tuple[Fault, ...]:
    """Rules that name a tool or workflow which Correx does not have, and so may guard nothing.

    Not faults: an outside request may name any tool, and a workflow may be added later.
    """
    found, kinds = [], _kinds_of_call(policy.rules)
    workflows = [entry.id for entry in registry.entries()] if any(r.workflow for _, r in kinds) else []
    for index, rule in kinds:
        if rule.agent:
            # An agent has tools of its own, so only a near miss of a coding agent's is worth a word.
            known = {tool for tools in _tools_by_agent.values() for tool in tools}
            for name in rule.tool if not set(rule.agent) <= _tools_by_agent.keys() else ():
                if near := spelling.meant(name, known):
                    message = f"{name!r} does not match the coding agents' {near!r}"
                    found.append(Fault(file, f"rules.{index}.tool", message))
            continue
        for name in rule.workflow:
            if not any(is_named(workflow, [name]) for workflow in workflows):
                message = f"{name!r} matches no installed workflow; {suggest(name, workflows)}"
                found.append(Fault(file, f"rules.{index}.workflow", message.rstrip("; ")))
        for tool in (name for name in rule.tool if not set(name) & set("*?[")):
            try:
                known_tools.parameters_of(tool)
            except CorrexError as error:
                message = f"can match only outside requests. {error.message}"
                found.append(Fault(file, f"rules.{index}.tool", message))
    return tuple(found)


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
