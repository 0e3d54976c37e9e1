"""What an agent sends, and what it is told."""

import re
from typing import Annotated, Any, Literal, Self
from uuid import UUID

from pydantic import AfterValidator, Field, model_validator

from events_app.common.actors import Role
from events_app.common.values import JsonObject, Value
from events_app.common.web.parsing import Body
from sessions_app.governed.mapping.known_tools import GATEWAY


def _agent_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", name):
        raise ValueError("use letters, digits and ._-, starting with a letter or a digit")
    if name.lower() == GATEWAY:
        raise ValueError(f"{GATEWAY} is the name of the calls that Correx makes itself")
    return name


def _printable(text: str) -> str:
    if not text.isprintable():
        raise ValueError("must hold no control characters")
    return text


def _absolute(path: str) -> str:
    if not re.match(r"/|[A-Za-z]:[\\/]", path):
        raise ValueError("must be an absolute path")
    return path


Name = Annotated[str, Field(min_length=1, max_length=200), AfterValidator(_printable)]
PathText = Annotated[str, Field(min_length=1, max_length=4096)]


class RunName(Body):
    agent: Annotated[str, Field(max_length=64), AfterValidator(_agent_name)]
    session: Name = Field(description="The caller's own name for its run.")


class CallRequest(RunName):
    id: UUID = Field(description="New for each attempt to run something.")
    tool: Name
    arguments: JsonObject
    root: Annotated[PathText, AfterValidator(_absolute)] | None = Field(None, description="The project's.")
    cwd: PathText | None = Field(None, description="What relative paths start from. By default, `root`.")
    links: dict[PathText, Annotated[PathText, AfterValidator(_absolute)]] = Field(
        {}, max_length=1000, description="The real path of `~`, and of each path here that passes a link."
    )
    reason: str | None = Field(None, max_length=20_000, description="Why the agent wants to.")


class CallResult(Body):
    result: Any = None
    error: str | None = None
    arguments: JsonObject | None = Field(None, description="Those that ran.")

    @model_validator(mode="after")
    def _one_outcome(self) -> Self:
        if self.result is not None if self.error is not None else "result" not in self.model_fields_set:
            raise ValueError("give either `result` or `error`")
        return self


class CallReply(Value):
    id: UUID
    session_id: UUID
    status: Literal["allowed", "denied", "pending"]
    arguments: JsonObject = Field(description="What to run, which a person may have edited.")
    reason: str
    approval_id: UUID | None


class CallRecord(Value):
    """What became of a call. Reading it allows nothing."""

    id: UUID
    session_id: UUID
    agent: str
    tool: str
    arguments: JsonObject
    outcome: Literal["waiting", "refused", "running", "succeeded", "failed", "unknown"]
    approval_id: UUID | None
    deviated: bool = Field(description="Whether the agent reported other arguments than were allowed.")
    erased: bool = Field(False, description="If so, `arguments` is empty.")


class EndReply(Value):
    session_id: UUID | None = Field(description="The last session of that name, if there was one.")


class CallerReply(Value):
    name: str
    roles: list[Role]
