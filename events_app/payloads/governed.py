from events_app.common.values import JsonObject
from events_app.payloads.base import Payload


class CallReceived(Payload, name="governed.call_received"):
    """An outside agent asked to run one of its tools. Every field but `call_id` is the agent's own claim."""

    call_id: str
    agent: str
    tool: str
    arguments: JsonObject
    root: str = ""
    cwd: str = ""
    # Where those of the call's paths lead that pass through a symbolic link.
    links: dict[str, str] = {}
    reason: str = ""


class CallDeviated(Payload, name="governed.call_deviated"):
    """An agent reported that it ran other arguments than were allowed, or a call that was not allowed."""

    call_id: str
    tool: str
    # What it says that it ran.
    arguments: JsonObject
    was_allowed: bool
