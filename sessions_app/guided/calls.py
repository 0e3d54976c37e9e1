"""What a tool's handler is given, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from uuid import UUID

from pydantic_core import to_json

from events_app.common.actors import Principal
from events_app.common.errors import Conflict
from events_app.common.values import JsonObject
from events_app.payloads import Payload
from sessions_app.guided.state import State
from workflows_app.guided.definition import Definition, Placed


class Refused(Conflict):
    """The call is well formed, but the session is not where it would make sense."""

    code = "guided_refused"


@dataclass(frozen=True)
class GuidedCall:
    principal: Principal
    state: State
    definition: Definition
    now: datetime
    # Whether the config reserves every checkpoint for an approver.
    needs_approver: bool
    inbox_link: Callable[[UUID], str]

    @property
    def current(self) -> Placed | None:
        return self.definition.activities.get(self.state.activity)

    def require_activity(self) -> Placed:
        if self.current is None:
            if self.state.activity:
                raise Refused("The workflow is complete, so there is no current activity.")
            raise Refused("There is no current activity. GuidedCall next_activity first.")
        return self.current


@dataclass(frozen=True)
class Reply:
    """`events` go to the session's stream, together with the call's trace."""

    text: str
    events: Sequence[Payload] = ()
    warnings: Sequence[str] = ()
    meta: JsonObject = field(default_factory=dict)
    # Children that complete in the same transaction.
    ended: Sequence[State] = ()


def as_text(data: Any) -> str:
    # The standard library indents in Python, which would be a sixth of a step's time.
    return to_json(data, indent=2).decode()


def given(**fields: Any) -> JsonObject:
    """Keep only the fields that have a value."""
    return {name: value for name, value in fields.items() if value is not None}
