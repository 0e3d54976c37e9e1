"""The brake. Both events are in the system stream, and an empty `workflow_id` stands for every workflow."""

from events_app.payloads.base import Payload


class BrakeApplied(Payload, name="brake.paused"):
    """An admin stopped new model and tool calls from starting."""

    workflow_id: str = ""
    reason: str


class BrakeReleased(Payload, name="brake.unpaused"):
    """An admin ended a pause."""

    workflow_id: str = ""
