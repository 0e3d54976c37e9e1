"""The guided workflows that are installed now."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from events_app.common.actors import check_group_name
from events_app.common.config.faults import Fault, FaultyFile, suggest
from events_app.common.config.file_stamps import ABSENT, Stamp, stamp_of
from events_app.common.config.sections import config_path
from events_app.common.config.toml import read_text
from workflows_app.entries import UnknownWorkflow, WorkflowEntry, claimed_team, workflows_folder
from workflows_app.guided import checks
from workflows_app.guided.config import GUIDED, configured_path
from workflows_app.guided.definition import Definition
from workflows_app.guided.file_set import MANIFESTS, META, Folder
from workflows_app.guided.folders import is_guided, read_folder


@dataclass(frozen=True)
class GuidedEntry(WorkflowEntry):
    """It can be run if it has a graph. `notices` are worth knowing, and are no faults."""

    notices: tuple[Fault, ...] = ()


def installed() -> dict[str, Path]:
    """Each workflow's folder, by id. One in `workflows_dir` hides one of the same id in the config folder."""
    found = _folders_in(workflows_folder())
    if elsewhere := _elsewhere():
        found |= _folders_in(elsewhere)
    return dict(sorted(found.items()))


def team_at(path: Path) -> str | None:
    """The team that a folder names or, if it is faulty, seems to."""
    text = _manifest_text(path)
    try:
        # This is asked of every folder, and most need not be parsed for it.
        return read_folder(path).manifest.team if "team" in text else None
    except FaultyFile:
        return claimed_team(text)


def teams() -> dict[str, str]:
    found = {}
    for workflow_id, path in installed().items():
        with suppress(FaultyFile, ValueError):
            if team_at(path) and (team := read_folder(path).manifest.team):
                found[workflow_id] = check_group_name(team)
    return found


def _manifest_text(path: Path) -> str:
    for name in MANIFESTS:
        with suppress(FaultyFile):
            return read_text(path / name)
    return ""


def get(workflow_id: str, is_shown: Callable[[str | None], bool] = lambda team: True) -> Definition:
    """One whose team is not shown does not exist."""
    paths = installed()
    if workflow_id not in paths or not is_shown(team_at(paths[workflow_id])):
        shown = [name for name, path in paths.items() if is_shown(team_at(path))]
        hint = suggest(workflow_id, shown) or "none is installed"
        raise UnknownWorkflow(f"Workflow not found: {workflow_id!r} ({hint}).")
    return _load(workflow_id, paths)


def installed_version(workflow_id: str) -> str | None:
    """The `version` in a workflow's manifest. It is asked on every step, so it looks at that file alone."""
    for root in filter(None, [_elsewhere(), workflows_folder()]):
        for name in MANIFESTS:
            path = root / workflow_id / name
            if (stamp := stamp_of(str(path))) != ABSENT:
                return _remembered_version(path, stamp) if stamp else _version_in(path)
    return None


def entries() -> list[GuidedEntry]:
    paths = installed()
    found = [_entry(workflow_id, paths) for workflow_id in paths]
    elsewhere = _elsewhere()
    if elsewhere and not os.access(f"{elsewhere}/.", os.R_OK):
        fault = Fault(str(config_path()), "guided.workflows_dir", f"{elsewhere} is not a readable folder")
        found.append(GuidedEntry(elsewhere.name, "guided", str(elsewhere), faults=(fault,)))
    return found


def entry_at(path: Path) -> GuidedEntry:
    """Any workflow folder, judged as if it and those beside it were installed."""
    path = Path(os.path.normpath(path.absolute()))
    return _entry(path.name, installed() | _folders_in(path.parent) | {path.name: path})


@lru_cache(maxsize=256)
def _remembered_version(manifest: Path, stamp: Stamp) -> str | None:
    return _version_in(manifest)


def _version_in(manifest: Path) -> str | None:
    try:
        return read_folder(manifest.parent).manifest.version
    except FaultyFile:
        return None


def _elsewhere() -> Path | None:
    # A config that does not load is reported by itself, and must not hide the other workflows.
    with suppress(FaultyFile):
        if configured := GUIDED.current().workflows_dir:
            return configured_path(configured)
    return None


def _folders_in(root: Path) -> dict[str, Path]:
    try:
        paths = [path for path in root.iterdir() if path.name.isprintable() and path.name[0] != "."]
    except OSError:
        return {}
    return {path.name: path for path in paths if is_guided(path)}


def _load(workflow_id: str, paths: Mapping[str, Path]) -> Definition:
    """Load a workflow with `meta` and every workflow that it may draw on, directly or not."""
    folders = {workflow_id: read_folder(paths[workflow_id])}
    waiting = {META, *folders[workflow_id].mentions}
    while waiting:
        name = waiting.pop()
        if name in paths and name not in folders:
            with suppress(FaultyFile):
                folders[name] = read_folder(paths[name])
                waiting |= folders[name].mentions
    return _definition(workflow_id, tuple(folders[name] for name in sorted(folders)))


@lru_cache(maxsize=64)
def _definition(workflow_id: str, folders: tuple[Folder, ...]) -> Definition:
    return Definition(workflow_id, {folder.id: folder for folder in folders})


@lru_cache(maxsize=64)
def _findings(definition: Definition) -> tuple[tuple[Fault, ...], tuple[Fault, ...]]:
    return tuple(checks.faults_of(definition)), tuple(checks.notices_of(definition))


def _entry(workflow_id: str, paths: Mapping[str, Path]) -> GuidedEntry:
    try:
        definition = _load(workflow_id, paths)
    except FaultyFile as error:
        return GuidedEntry(
            workflow_id,
            "guided",
            str(paths[workflow_id]),
            faults=_on_disk(error.faults, paths),
            team=team_at(paths[workflow_id]),
        )
    faults, notices = _findings(definition)
    folder = definition.folder
    return GuidedEntry(
        id=workflow_id,
        kind="guided",
        file=str(paths[workflow_id] / folder.manifest_path),
        title=definition.manifest.title,
        description=definition.manifest.description or "",
        text=folder.read(folder.manifest_path),
        hash=definition.hash,
        graph=definition.graph,
        team=definition.manifest.team,
        faults=_on_disk(faults, paths),
        notices=_on_disk(notices, paths),
    )


def _on_disk(faults: Iterable[Fault], paths: Mapping[str, Path]) -> tuple[Fault, ...]:
    """Give faults full paths, since a definition knows its files only as `<workflow>/<path>`."""

    def full_path(file: str) -> str:
        name, _, inside = file.partition("/")
        return str(paths[name] / inside) if name in paths else file

    return tuple(replace(fault, file=full_path(fault.file)) for fault in faults)
