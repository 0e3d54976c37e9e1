"""Keeping every file that a guided session may be served, so that the folders can change or vanish."""

import json
from functools import lru_cache

from events_app import store
from events_app.common.actors import SYSTEM
from events_app.common.errors import NotFound
from events_app.common.masking import current_secrets, mask
from events_app.envelope import SYSTEM_STREAM
from events_app.models import Artifact
from events_app.payloads.workflows import GuidedFilePinned, WorkflowPinned
from workflows_app import versions
from workflows_app.diagram.graph import Graph
from workflows_app.guided.definition import Definition
from workflows_app.guided.file_set import File, Folder
from workflows_app.models import WorkflowVersion

_BATCH = 500


def pin(definition: Definition) -> str:
    """Record the version unless it already is, and give its hash. Only files not yet in the log are added."""
    if _is_pinned(definition):
        return definition.hash
    definition = _without_secrets(definition)
    with store.writing():
        if not _is_pinned(definition):
            version = WorkflowPinned(
                workflow_id=definition.id,
                hash=definition.hash,
                file=definition.file,
                text=definition.inventory,
                team=definition.manifest.team,
            )
            store.append(SYSTEM_STREAM, [*_new_files(definition), version], actor=SYSTEM, after=None)
    return definition.hash


@lru_cache(maxsize=64)
def load(content_hash: str) -> Definition:
    """Load a pinned version from the log alone, and check every file against its hash."""
    inventory = json.loads(versions.text_of(content_hash))
    try:
        library = {
            name: Folder(
                name, {path: _file(at) if isinstance(at, str) else File(**at) for path, at in files.items()}
            )
            for name, files in inventory["files"].items()
        }
    except NotFound as error:
        raise versions.VersionMissing(f"Workflow version {content_hash} is damaged. {error}") from error
    return Definition(inventory["workflow"], library)


def graph_of(content_hash: str) -> Graph:
    return load(content_hash).graph


# Versions share most of their files, and so their memory.
@lru_cache(maxsize=4096)
def _file(address: str) -> File:
    return File(store.read_artifact(address).decode())


def _is_pinned(definition: Definition) -> bool:
    return WorkflowVersion.objects.filter(hash=definition.hash).exists()


def _without_secrets(definition: Definition) -> Definition:
    """Mask a definition as the log will. Masking it only there would part each file from its hash."""
    secrets = current_secrets()
    if not secrets:
        return definition
    library = {
        name: Folder(
            name, {path: File(mask(file.text, secrets), file.problem) for path, file in folder.files.items()}
        )
        for name, folder in definition.library.items()
    }
    return Definition(definition.id, library)


def _new_files(definition: Definition) -> list[GuidedFilePinned]:
    files = {
        file.address: (folder.place(path), file.text)
        for folder in definition.library.values()
        for path, file in folder.files.items()
        if not file.problem
    }
    addresses = list(files)
    for start in range(0, len(addresses), _BATCH):
        kept = Artifact.objects.filter(sha256__in=addresses[start : start + _BATCH])
        for address in kept.values_list("sha256", flat=True):
            del files[address]
    return [GuidedFilePinned(path=path, text=text) for path, text in files.values()]
