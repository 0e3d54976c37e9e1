"""What callers send."""

from typing import Annotated, Literal
from uuid import UUID

from pydantic import Field, StringConstraints

from events_app.common.durations import Duration
from events_app.common.values import JsonObject
from events_app.common.web.parsing import Body
from events_app.payloads.grants import GrantScope
from workflows_app.hosted.approvers import Groups

MAX_TEXT = 20_000


class GrantRequest(Body):
    """Lets calls with identical arguments run without asking."""

    scope: GrantScope
    duration: Duration


class Decision(Body):
    decision: Literal["approve", "reject"]
    digest: Annotated[str, Field(max_length=200, description="Of the request as the person saw it.")]
    comment: Annotated[str, Field(max_length=MAX_TEXT)] | None = None
    option: Annotated[str, Field(max_length=1000)] | None = None
    fields: Annotated[JsonObject | None, Field(description="The values for its `form`, by name.")] = None
    arguments: Annotated[JsonObject | None, Field(description="Replaces all of the call's arguments.")] = None
    grant: GrantRequest | None = None


class OutsideRequest(Body):
    message: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_TEXT)]
    tool: Annotated[str, Field(pattern=r"^[\w.:/ -]{1,200}$")] | None = None
    arguments: JsonObject | None = None
    timeout: Duration | None = None
    approvers: Annotated[Groups | None, Field(description="Groups, of which one member must approve.")] = None
    id: Annotated[UUID | None, Field(description="Makes the request safe to send again.")] = None
