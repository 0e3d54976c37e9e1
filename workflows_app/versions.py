"""Keeping the text that a session runs on, so that its file can change or vanish."""

from collections.abc import Sequence
from functools import lru_cache

from events_app import store
from events_app.common.actors import SYSTEM
from events_app.common.config.faults import Fault, FaultyFile
from events_app.common.errors import Conflict
from events_app.common.masking import clean, column_text
from events_app.envelope import SYSTEM_STREAM, Event
from events_app.payloads.workflows import WorkflowPinned
from events_app.projections import Untouched, projection
from events_app.store import sql
from workflows_app.hosted import loader
from workflows_app.hosted.definition import Workflow
from workflows_app.hosted.loader import Version
from workflows_app.models import WorkflowVersion


class VersionMissing(Conflict):
    code = "workflow_version_missing"


def pin(version: Version) -> None:
    """Record the version unless it already is. Call it in the transaction that starts the session."""
    with store.writing():
        if is_pinned(version):
            return
        if clean(version.text) != version.text:
            # The log would mask it, and the text would no longer be the one that the hash names.
            fault = Fault(version.file, "", "contains the value of a configured secret", "take it out")
            raise FaultyFile([fault])
        pinned = WorkflowPinned(
            workflow_id=version.workflow.id,
            hash=version.hash,
            file=version.file,
            text=version.text,
            team=version.workflow.team,
        )
        store.append(SYSTEM_STREAM, [pinned], actor=SYSTEM, after=None)


def is_pinned(version: Version) -> bool:
    """A version never ceases to be, so a yes holds outside a transaction too."""
    return _pinning_event(version.hash) is not None


@lru_cache(maxsize=256)
def load(content_hash: str) -> Workflow:
    return loader.parse(text_of(content_hash), f"version {content_hash[:12]}")


def text_of(content_hash: str) -> str:
    event_id = _pinning_event(content_hash)
    pinned = store.load_event(event_id).payload if event_id is not None else None
    if not isinstance(pinned, WorkflowPinned) or loader.hash_of(pinned.text) != content_hash:
        raise VersionMissing(f"The log has no workflow version {content_hash}.")
    return pinned.text


def _pinning_event(content_hash: str) -> int | None:
    found = sql.prepared("SELECT event_id FROM workflow_versions WHERE hash = %s", [content_hash])
    return found[0][0] if found else None


@projection(WorkflowVersion, on=[WorkflowPinned], forgets=Untouched("A version is part of no session."))
def project_versions(events: Sequence[Event]) -> None:
    rows = [
        WorkflowVersion(
            hash=pinned.hash,
            workflow_id=column_text(pinned.workflow_id),
            file=column_text(pinned.file),
            event_id=event.id,
            pinned_at=event.at,
            audience=column_text(pinned.team or ""),
        )
        for event in events
        if isinstance(pinned := event.payload, WorkflowPinned)
    ]
    WorkflowVersion.objects.bulk_create(rows, ignore_conflicts=True)
