from datetime import datetime
from typing import Literal
from uuid import UUID

from events_app.common.values import JsonObject
from events_app.payloads.base import Payload

GrantScope = Literal["session", "workflow"]


class GrantCreated(Payload, name="grant.created"):
    """An approver let one exact call run without asking, in a scope and until a time."""

    grant_id: UUID
    approval_id: UUID
    scope: GrantScope
    # Of the request that it was given on. Only the one that `scope` names limits it.
    session_id: UUID
    workflow_id: str
    tool: str
    arguments: JsonObject
    summary: str = ""
    # Stands for the tool, its arguments, what they resolve to, and whether it runs in the sandbox.
    call_key: str
    expires_at: datetime
    # Those of the giver's groups that the request named. It ends when they have left them all.
    groups: tuple[str, ...] = ()


class GrantRevoked(Payload, name="grant.revoked"):
    """A grant was ended before its time."""

    grant_id: UUID
    # Why Correx ended it. Empty if a person did.
    reason: str = ""
