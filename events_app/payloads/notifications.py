from uuid import UUID

from events_app.payloads.base import Payload


class NotificationFailed(Payload, name="notification.failed"):
    """A message could not be delivered at the first attempt, or was given up after the last."""

    target: str
    topic: str
    event_id: int
    approval_id: UUID | None = None
    attempts: int
    error: str
    given_up: bool = False
