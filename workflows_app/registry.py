"""The workflows folder as it is now. It is scanned when asked, and only a changed file is parsed again."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from events_app.common.config.faults import Fault, FaultyFile, suggest
from events_app.common.config.file_stamps import Stamp, stamp_of
from events_app.common.config.toml import parse_toml, read_text
from workflows_app.diagram import graph
from workflows_app.entries import UnknownWorkflow, WorkflowEntry, claimed_team, workflows_folder
from workflows_app.guided import registry as guided_registry
from workflows_app.hosted import checks, loader, reference_checks
from workflows_app.hosted.loader import Version

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Seen:
    stamp: Stamp | None
    entry: WorkflowEntry


_seen: dict[str, _Seen] = {}
_secret_variables: frozenset[str] = frozenset()


def get(workflow_id: str, is_shown: Callable[[str | None], bool] = lambda team: True) -> Version:
    """The hosted workflow to start a session on. One whose team is not shown does not exist."""
    hosted = _scan()
    shown = [entry for entry in hosted if is_shown(entry.team)]
    claiming = [_in_context(entry, hosted) for entry in shown if entry.id == workflow_id]
    for entry in claiming:
        if entry.version:
            return entry.version
    if claiming:
        raise FaultyFile([fault for entry in claiming for fault in entry.faults])
    if any(entry.id == workflow_id and is_shown(entry.team) for entry in guided_registry.entries()):
        raise UnknownWorkflow(f"{workflow_id} is a guided workflow: an agent starts it over MCP.")
    hint = suggest(workflow_id, {entry.id for entry in shown}) or "the workflows folder has none"
    raise UnknownWorkflow(f"There is no workflow {workflow_id[:100]!r} ({hint}).")


def entries() -> list[WorkflowEntry]:
    """Good and faulty, hosted and guided, by id. Of those with one id, the usable one comes first."""
    hosted = _scan()
    found = [*(_in_context(entry, hosted) for entry in hosted), *guided_registry.entries()]
    return sorted(found, key=lambda entry: (entry.id, bool(entry.faults)))


def hosted_files() -> list[WorkflowEntry]:
    """The file that holds each hosted id, judged by its own text alone, which is cheap enough to poll."""
    by_claim = sorted(_scan(), key=_strength_of_claim)
    return sorted({entry.id: entry for entry in by_claim}.values(), key=lambda entry: entry.id)


def secret_variables() -> frozenset[str]:
    """The variables that any trigger which this process has read names as its secret."""
    return _secret_variables


def find(workflow_id: str) -> WorkflowEntry | None:
    return next((entry for entry in entries() if entry.id == workflow_id), None)


def teams() -> dict[str, str]:
    """The team of each usable workflow that names one."""
    hosted = _scan()
    found = {entry.id: entry.team for entry in hosted if entry.team and _in_context(entry, hosted).version}
    return guided_registry.teams() | found


def check_file(path: Path) -> WorkflowEntry:
    """Any file, judged as if it and those beside it were installed in the workflows folder."""
    entry = _read(path, None)
    beside = [other for other in _read_folder(path.parent, {}).values() if other.entry.file != entry.file]
    known = [entry, *(seen.entry for seen in beside)]
    ids = {other.id for other in known}
    return _in_context(entry, known + [other for other in _scan() if other.id not in ids])


def _scan() -> list[WorkflowEntry]:
    global _seen, _secret_variables
    # Replaced whole, so that threads need no lock.
    _seen = seen = _read_folder(workflows_folder(), _seen)
    workflows = (item.entry.version.workflow for item in seen.values() if item.entry.version)
    named = {trigger.secret_env for workflow in workflows for trigger in workflow.triggers.values()}
    _secret_variables = _secret_variables.union(filter(None, named))
    return [item.entry for item in seen.values()]


def _read_folder(path: Path, before: dict[str, _Seen]) -> dict[str, _Seen]:
    try:
        with os.scandir(path) as listing:
            # Editors keep their lock and swap files under names that start with a dot.
            files = [file for file in listing if file.name.lower().endswith(".toml") and file.name[0] != "."]
    except FileNotFoundError:
        return {}
    except OSError as error:
        fault = Fault(str(path), "", f"cannot be read: {error.strerror}")
        return {str(path): _Seen(None, WorkflowEntry(path.name, "hosted", str(path), faults=(fault,)))}
    seen = {}
    for file in sorted(files, key=lambda file: file.name):
        stamp, known = stamp_of(file.path), before.get(file.path)
        if known and stamp and known.stamp == stamp:
            seen[file.path] = known
        else:
            seen[file.path] = _Seen(stamp, _read(Path(file.path), known.entry if known else None))
    return seen


def _read(path: Path, before: WorkflowEntry | None) -> WorkflowEntry:
    file, text = os.fsencode(path).decode(errors="replace"), ""
    try:
        text = read_text(path)
        if before and text and before.text == text:
            return before
        version = loader.load(text, file)
    except FaultyFile as error:
        faults = tuple(replace(fault, file=file) for fault in error.faults)
        claimed = _claimed_id(text) or Path(file).stem
        return WorkflowEntry(claimed, "hosted", file, text=text, faults=faults, team=claimed_team(text))
    except Exception as error:
        # Four parsers read this text, and a surprise from one must not take the other files with it.
        logger.exception("%s could not be loaded", file)
        fault = Fault(file, "", f"cannot be loaded: {error!r:.200}")
        return WorkflowEntry(
            Path(file).stem, "hosted", file, text=text, faults=(fault,), team=claimed_team(text)
        )
    workflow = version.workflow
    return WorkflowEntry(
        id=workflow.id,
        kind="hosted",
        file=file,
        title=workflow.title,
        description=workflow.description,
        text=text,
        hash=version.hash,
        graph=graph.of(workflow),
        version=version,
        team=workflow.team,
    )


def _claimed_id(text: str) -> str | None:
    try:
        claimed = parse_toml(text, "").get("id")
    except FaultyFile:
        return None
    return claimed if isinstance(claimed, str) and checks.WORKFLOW_ID.fullmatch(claimed) else None


def _in_context(entry: WorkflowEntry, hosted: Sequence[WorkflowEntry]) -> WorkflowEntry:
    """Add the faults of a workflow that depend on more than its own text."""
    if entry.version is None:
        return entry
    by_claim = sorted(hosted, key=_strength_of_claim)
    neighbours = {other.id: other.version.workflow if other.version else None for other in by_claim}
    faults = reference_checks.faults_of(entry.version.workflow, entry.file, neighbours)
    # A copy whose id was not changed yet must not disable its original, nor stand in for a broken one.
    rivals = [
        other
        for other in hosted
        if other.id == entry.id and other.file != entry.file and (other.version or _is_named_by_id(other))
    ]
    if rivals and not _is_named_by_id(entry):
        message = f"{entry.id!r} is also the id of {Path(rivals[0].file).name}"
        faults.append(Fault(entry.file, "id", message, "give each workflow its own id"))
    return replace(entry, faults=tuple(faults), version=None) if faults else entry


def _strength_of_claim(entry: WorkflowEntry) -> tuple[bool, bool]:
    """Where an id is contested, the file that is named after it sorts last, and so is the one kept."""
    return _is_named_by_id(entry), entry.version is not None


def _is_named_by_id(entry: WorkflowEntry) -> bool:
    return entry.file.endswith(f"{os.sep}{entry.id}.toml") or entry.file == f"{entry.id}.toml"
