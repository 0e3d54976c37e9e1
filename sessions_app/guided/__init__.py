"""Guided sessions: an outside agent walks a workflow over MCP, and Correx holds the cursor and the gates."""

from uuid import UUID

from events_app.common.values import JsonObject


def state_as_json(session_id: UUID, until: int | None = None) -> JsonObject:
    """The state folded from the session's checked events, up to the sequence `until`."""
    # Imported here so that the pure modules of this package load without Django.
    from sessions_app.guided import reports, state_cache

    return reports.replayed(state_cache.from_start(session_id, until=until).state)
