"""Finding the streams whose events or artifacts hold a text."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from approvals_app.models import Approval, Grant
from events_app import canonical, encoding, store
from events_app.audit import scan
from events_app.audit.progress import Progress, unwatched
from events_app.audit.scan import ScannedEvent
from events_app.common.actors import Principal, Role
from events_app.common.errors import BadInput
from events_app.envelope import SYSTEM_STREAM
from events_app.payloads.erasure import ContentErased
from sessions_app.models import Session

LONGEST_TEXT = 10_000

# A short number turns up in some hash of any large log.
_HASH_OR_ID = re.compile(r"[0-9a-f]{64}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@dataclass
class Holder:
    """Something that holds the text, under the id by which it is erased."""

    id: UUID
    kind: str
    workflow_id: str = ""
    status: str = ""
    events: int = 0
    types: set[str] = field(default_factory=set)


def find(principal: Principal, text: str, progress: Progress = unwatched) -> list[Holder]:
    """Case, the Unicode form and the kind of white space make no difference."""
    principal.require(Role.AUDITOR)
    if not 0 < len(text.strip()) <= LONGEST_TEXT:
        raise BadInput(f"Give a text of 1 to {LONGEST_TEXT:,} characters.")
    # A tool's result often holds JSON inside a string.
    spellings = {_folded(text), _folded(canonical.dumps(text.strip())[1:-1])}
    owners, holders, last_id = dict[UUID, Holder](), dict[UUID, Holder](), store.last_id()
    for batch in scan.walk_log(until=last_id):
        for entry in batch:
            if not entry.row.erased_by and _holds(entry, spellings):
                stream_id = _stream_of(entry)
                if stream_id not in owners:
                    owners[stream_id] = holders.setdefault((owner := _owner(stream_id)).id, owner)
                owners[stream_id].events += 1
                owners[stream_id].types.add(entry.row.type)
        progress(batch[-1].row.id, last_id)
    return list(holders.values())


def _holds(entry: ScannedEvent, spellings: set[str]) -> bool:
    present = {address: content for address, content in entry.artifacts.items() if content is not None}
    try:
        data = encoding.decode(entry.row.payload, present)
    except (ValueError, RecursionError):
        data = {"": entry.row.payload}
    if entry.row.type == ContentErased.type_name:
        data = {"": data.get("reason")}
    words = list(_words(list(data.values())))
    whole = _folded("\0".join(words))
    return any(spelling in whole for spelling in spellings) and any(
        spelling == word if _HASH_OR_ID.fullmatch(word) else spelling in word
        for word in map(_folded, words)
        for spelling in spellings
    )


def _words(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        # Keys too, as a tool's arguments and results may use a name as one.
        yield from value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _words(item)
    elif value is not None and not isinstance(value, bool):
        yield str(value)


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _stream_of(entry: ScannedEvent) -> UUID:
    """A grant is in the system stream, but is erased with the session that it was made in."""
    row = entry.row
    grant = Grant.objects.filter(created_event_id=row.id).first() if row.session_id == SYSTEM_STREAM else None
    return grant.session_id if grant else row.session_id


def _owner(stream_id: UUID) -> Holder:
    if session := Session.objects.filter(id=stream_id).first():
        root = Session.objects.get(id=session.root_id)
        return Holder(root.id, root.kind, root.workflow_id, "erased" if root.erased_at else root.status)
    if request := Approval.objects.filter(stream_id=stream_id).first():
        return Holder(request.id, "outside", status="erased" if request.erased_at else request.status)
    return Holder(stream_id, "system")
