from uuid import UUID

from events_app.payloads.base import Payload


class SessionsRestricted(Payload, name="sessions.restricted"):
    """Sessions were kept to a team that they did not start with. It is in the system stream."""

    session_ids: tuple[UUID, ...]
    team: str
    # The workflow whose file now names the team. Without one, a guided session dispatched a team's workflow.
    workflow_id: str | None = None
    # The team that this workflow gave them before, which no longer applies.
    replaces: str | None = None
