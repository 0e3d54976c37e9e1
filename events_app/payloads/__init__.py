"""Every event type. Defining a payload registers it, so each module that has one is imported here."""

from events_app.payloads import (  # noqa: F401
    accounts,
    approvals,
    brake,
    chat,
    erasure,
    forks,
    governed,
    grants,
    guided,
    inference,
    notifications,
    sessions,
    signals,
    stages,
    teams,
    tools,
    triggers,
    workflows,
    workspaces,
)
from events_app.payloads.base import PAYLOAD_TYPES, Payload, UnknownPayload

__all__ = ["PAYLOAD_TYPES", "Payload", "UnknownPayload"]
