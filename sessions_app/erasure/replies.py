"""What an erasure will do, or did, as the command, the admin and REST all tell it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from uuid import UUID

from django.conf import settings
from django.db import connection
from pydantic import Field

from approvals_app.models import Approval
from events_app.common.values import Value
from events_app.common.visible_text import counted
from events_app.envelope import SYSTEM_STREAM
from sessions_app.erasure.plan import Plan
from sessions_app.erasure.selection import Target
from sessions_app.models import Session

MOST_NAMED = 200

_ELSEWHERE = (
    "Exports and backups made before now, and whatever was sent to a model's provider, a tool, a "
    "notification target or a trace collector."
)
_IN_POSTGRESQL = (
    "Old bytes in PostgreSQL's own files, which no query can read: free space in its tables, its write-ahead "
    "log, and any archive or replica of that. To clear the tables, stop Correx and run `VACUUM FULL` on its "
    "database as a superuser. The log's segments are overwritten as they are reused, and archives "
    "are yours to expire."
)


class ErasureTarget(Value):
    id: UUID
    about: str
    descendants: int
    events: int = Field(description="0 if it was erased before.")


class Sharer(Value):
    id: UUID = Field(description="A root session, an outside request, or the nil UUID for the system stream.")
    largest_bytes: int = Field(description="The size of the largest artifact that it shares.")


class ErasureReply(Value):
    erased: bool = Field(description="False in a preview, which changes nothing.")
    targets: list[ErasureTarget]
    artifacts: int
    grants: list[UUID] = Field(description="Made from its calls. They end, and lose their arguments.")
    folders: list[str]
    shared_with: list[Sharer] = Field(description=f"Up to {MOST_NAMED} that keep an artifact, largest first.")
    shared_with_count: int
    forks: list[UUID] = Field(description="They hold their own copy of what they reused.")
    not_removed: list[str] = Field(description="All that is left, in sentences.")
    unfinished: list[str] = Field(description="Steps after the commit that failed, and will be tried again.")

    def going(self) -> Iterator[str]:
        for target in self.targets:
            family = f" and {counted(target.descendants, 'descendant')}" if target.descendants else ""
            extent = counted(target.events, "event") if target.events else "erased before"
            yield f"{target.id} ({target.about}){family}: {extent}."
        if self.artifacts:
            yield f"{counted(self.artifacts, 'artifact')} that nothing else needs."
        yield from (f"The grant {grant}, which ends." for grant in self.grants)
        yield from (f"From the disk: {folder}" for folder in self.folders)


def describe(plan: Plan, *, erased: bool, unfinished: Sequence[str] = ()) -> ErasureReply:
    sharers = _sharers(plan)
    left = [*_sharing_sentence(sharers), *plan.files.left, *plan.files.unattributed()]
    if plan.forks:
        left.insert(
            0, f"What its forks reused, which they keep as their own: {', '.join(map(str, plan.forks))}."
        )
    if plan.relatives:
        left.append(
            "What one of its calls gave, if its sources or their other forks quoted that in asking to "
            f"repeat the call: {', '.join(map(str, plan.relatives))}."
        )
    if connection.vendor == "postgresql":
        left.append(_IN_POSTGRESQL)
        if (moved := Path(settings.CORREX_DATA_DIR, "correx.sqlite3")).exists():
            left.append(f"{moved}, the database from before the move to PostgreSQL. Delete it.")
    return ErasureReply(
        erased=erased,
        targets=[_target(target, plan) for target in plan.targets],
        artifacts=len(plan.sharing.unshared),
        grants=[grant.id for grant in plan.grants],
        folders=sorted(map(str, plan.files.doomed)),
        shared_with=sharers[:MOST_NAMED],
        shared_with_count=len(sharers),
        forks=plan.forks,
        not_removed=[*left, _ELSEWHERE],
        unfinished=list(unfinished),
    )


def _target(target: Target, plan: Plan) -> ErasureTarget:
    events = sum(len(plan.summaries.get(stream_id, ())) for stream_id in target.streams)
    return ErasureTarget(id=target.id, about=target.label, descendants=len(target.streams) - 1, events=events)


def _sharers(plan: Plan) -> list[Sharer]:
    """The other sessions and requests that hold the same content, by the ids that would erase them."""
    streams, largest = list(plan.sharing.streams), dict[UUID, int]()
    for start in range(0, len(streams), 500):
        batch = streams[start : start + 500]
        owners = dict(
            Approval.objects.filter(stream_id__in=batch, session_id=None).values_list("stream_id", "id")
        )
        owners |= dict(Session.objects.filter(id__in=batch).values_list("id", "root_id"))
        for stream_id in batch:
            owner = owners.get(stream_id, stream_id)
            largest[owner] = max(largest.get(owner, 0), plan.sharing.streams[stream_id])
    return [
        Sharer(id=key, largest_bytes=largest[key]) for key in sorted(largest, key=lambda key: -largest[key])
    ]


def _sharing_sentence(sharers: Sequence[Sharer], *, most: int = 20) -> list[str]:
    if not sharers:
        return []
    names = [
        f"{'the system stream' if each.id == SYSTEM_STREAM else each.id} (up to {each.largest_bytes:,} bytes)"
        for each in sharers[:most]
    ]
    more = f", and {len(sharers) - most:,} more" if len(sharers) > most else ""
    return [f"Artifacts that others hold too, as they had the same text or result: {', '.join(names)}{more}."]
