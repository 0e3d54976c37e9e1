from datetime import datetime
from typing import Any

from events_app.payloads.base import Payload


class SignalReceived(Payload, name="signal.received"):
    """An operator sent a signal. It is kept until a `wait` stage takes it."""

    name: str
    data: Any = None
    # The sender's own id for it, by which a repeat is known.
    id: str | None = None
    # A signal that came after a wait's deadline does not release it, however late a worker looks.
    received_at: datetime


class SignalDelivered(Payload, name="signal.delivered"):
    """A `wait` stage took the oldest kept signal of this name."""

    name: str
