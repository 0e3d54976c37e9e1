"""What callers send to start and steer a session, over REST or a socket."""

from typing import Annotated, Any
from uuid import UUID

from pydantic import AliasChoices, Field, StringConstraints

from events_app.common.values import JsonObject
from events_app.common.web.parsing import Body
from events_app.payloads.chat import Route

LONGEST_MESSAGE = 20_000


class StartRequest(Body):
    workflow_id: str = Field(min_length=1, max_length=200)
    inputs: JsonObject = {}
    workspace: str | None = Field(None, max_length=200, description="A workspace that the config names.")
    session_id: UUID | None = Field(
        None,
        validation_alias=AliasChoices("session_id", "sessionId"),
        description="A UUID of the caller's making, with which the request is safe to retry.",
    )


class ForkRequest(Body):
    stage: str | None = Field(
        None, min_length=1, max_length=200, description="The stage to run again, from its latest visit."
    )
    session_id: UUID | None = Field(
        None,
        validation_alias=AliasChoices("session_id", "sessionId"),
        description="A UUID of the caller's making for the fork, with which the request is safe to retry.",
    )


class MessageRequest(Body):
    text: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=LONGEST_MESSAGE)]
    route: Route | None = Field(None, description="By default a question is answered, and the rest steers.")


class SignalRequest(Body):
    data: Any = Field(None, description="Any JSON. It becomes the `data` of the stage that takes the signal.")
    id: str | None = Field(
        None, min_length=1, max_length=200, description="An id of the caller's making. A repeat counts once."
    )
