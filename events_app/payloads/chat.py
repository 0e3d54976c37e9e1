from typing import Literal

from events_app.payloads.base import Payload

Route = Literal["steer", "question"]


class MessageReceived(Payload, name="message.received"):
    """A person wrote to a live session. `route` is what Correx does with it, and `routed_because` why."""

    text: str
    sender: str
    route: Route
    routed_because: str
    # False for a message that steers, if no agent stage is left to read it.
    has_reader: bool = True


class MessagesDelivered(Payload, name="message.delivered"):
    """The oldest `count` steering messages went into the agent's journal."""

    count: int


class MessageAnswered(Payload, name="message.answered"):
    """The answer to the oldest open question, or why there is none."""

    text: str
    answered: bool = True
