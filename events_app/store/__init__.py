"""The log. Nothing else writes events or artifacts."""

from events_app.store.appending import Append, SequenceTaken, append
from events_app.store.group_commit import each_together, together
from events_app.store.heads import until_system_changes
from events_app.store.reading import (
    Erased,
    TamperedLog,
    last_id,
    load,
    load_event,
    read,
    read_artifact,
    read_everything,
    read_ids,
)
from events_app.store.transactions import DATABASE_TROUBLE, writing

__all__ = [
    "DATABASE_TROUBLE",
    "Append",
    "Erased",
    "SequenceTaken",
    "TamperedLog",
    "append",
    "each_together",
    "last_id",
    "load",
    "load_event",
    "read",
    "read_artifact",
    "read_everything",
    "read_ids",
    "together",
    "until_system_changes",
    "writing",
]
