"""Finding out what a path holds, and handing it to the loader that owns that kind of file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from zoneinfo import ZoneInfo

from django.conf import settings

from approvals_app.policy import loader as policy
from correx_site.cases import definition as cases
from events_app.common.config import sections
from events_app.common.config.faults import Fault, FaultyFile
from events_app.common.config.toml import parse_toml, read_text
from workflows_app import registry
from workflows_app.entries import WorkflowEntry
from workflows_app.guided import registry as guided_registry
from workflows_app.guided.folders import is_guided
from workflows_app.hosted import schedules


@dataclass(frozen=True)
class Report:
    """`notices` are worth knowing, and are not faults."""

    file: str
    faults: tuple[Fault, ...] = ()
    notices: tuple[Fault, ...] = ()


def check_installation() -> list[Report]:
    reports = []
    if os.path.lexists(sections.config_path()):
        reports.append(_config(sections.config_path()))
    if os.path.lexists(policy.policy_path()):
        reports.append(_policy(policy.policy_path()))
    return reports + [_workflow(entry) for entry in registry.entries()]


def check_path(path: Path) -> list[Report]:
    """A file, a guided workflow's folder, a folder of workflows, or a whole config folder."""
    try:
        path.stat()
        return _check_folder(path) if path.is_dir() else [_check_file(path)]
    except OSError as error:
        return [_refused(path, f"cannot be read: {error.strerror}")]


def _check_folder(folder: Path) -> list[Report]:
    if is_guided(folder):
        return [_workflow(guided_registry.entry_at(folder))]
    if any((folder / name).exists() for name in ("config.toml", "policy.toml", "workflows")):
        with _as_config_folder(folder):
            reports = check_installation()
    else:
        inside = [path for path in sorted(folder.iterdir()) if not path.name.startswith(".")]
        usable = [path for path in inside if path.suffix.lower() == ".toml" or is_guided(path)]
        reports = [report for path in usable for report in check_path(path)]
    return reports or [_refused(folder, "holds no config, policy or workflow")]


def _check_file(path: Path) -> Report:
    if path.suffix.lower() != ".toml":
        guided = next(filter(is_guided, path.absolute().parents), None)
        if guided is None:
            return _refused(path, "is neither a .toml file nor part of a guided workflow's folder")
        return _workflow(guided_registry.entry_at(guided))
    keys: set[str] = set()
    # A file that does not parse goes by its name, and any loader reports that the same way.
    with suppress(FaultyFile):
        keys = set(parse_toml(read_text(path), str(path)))
    if "workflow" in keys:
        return _case(path)
    if not keys & {"stages", "start", "id"}:
        if "rules" in keys or "policy" in path.stem.lower():
            return _policy(path)
        if keys or "config" in path.stem.lower():
            return _config(path)
    return _workflow(registry.check_file(path))


def _config(path: Path) -> Report:
    try:
        sections.parse_config(read_text(path), str(path))
    except FaultyFile as error:
        return Report(str(path), error.faults)
    return Report(str(path))


def _case(path: Path) -> Report:
    try:
        cases.load(path)
    except FaultyFile as error:
        return Report(str(path), error.faults)
    return Report(str(path))


def _policy(path: Path) -> Report:
    loaded = policy.read(path)
    return Report(str(path), loaded.faults, policy.notices(loaded, str(path)))


def _workflow(entry: WorkflowEntry) -> Report:
    notices = entry.notices if isinstance(entry, guided_registry.GuidedEntry) else tuple(_next_times(entry))
    return Report(entry.file, entry.faults, notices)


def _next_times(entry: WorkflowEntry) -> Iterator[Fault]:
    for name, trigger in entry.version.workflow.triggers.items() if entry.version else ():
        if trigger.cron:
            slots = islice(schedules.slots(trigger.cron, trigger.timezone, datetime.now(UTC)), 3)
            form = f"%a %Y-%m-%d %H:%M{':%S' * (len(trigger.cron.split()) > 5)} %Z"
            times = (slot.astimezone(ZoneInfo(trigger.timezone)).strftime(form) for slot in slots)
            yield Fault(entry.file, f"triggers.{name}", f"runs next at {', '.join(times)}")


def _refused(path: Path, message: str) -> Report:
    return Report(str(path), (Fault(str(path), "", message),))


@contextmanager
def _as_config_folder(folder: Path) -> Iterator[None]:
    """Use a folder as the config, so that its workflows are not judged against the installed one."""
    installed, settings.CORREX_CONFIG_DIR = settings.CORREX_CONFIG_DIR, folder.absolute()
    try:
        yield
    finally:
        settings.CORREX_CONFIG_DIR = installed
