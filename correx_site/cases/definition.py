"""What a case's TOML file holds. The text under each key is its description in `correx schema test`."""

import json
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from uuid import UUID

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BeforeValidator,
    Field,
    JsonValue,
    StrictBool,
    TypeAdapter,
    model_validator,
)

from events_app.common.actors import GroupName
from events_app.common.config.toml import Table, parse_toml, read_text, validate
from events_app.common.durations import Duration
from events_app.common.values import JsonObject
from events_app.payloads.tools import ChangedPath
from sessions_app.inference.base import Reason
from sessions_app.tools.config import HostEntry

# A recorded case holds every result of its session.
LARGEST_FILE = 64 * 2**20

Verdict = Literal["allowed", "asked", "denied"]
Count = Annotated[int, Field(ge=0, le=10**9, strict=True)]


def _parsed(given: Any) -> Any:
    try:
        return json.loads(given) if isinstance(given, str) else given
    except (ValueError, RecursionError) as error:
        raise ValueError(f"expected a table, or JSON in a string ({error})") from error


def _only_json(given: Any) -> Any:
    try:
        json.dumps(given, allow_nan=False, ensure_ascii=False).encode()
    except (TypeError, ValueError) as error:
        raise ValueError("it holds a date, a time, nan or inf, which JSON lacks; put it in quotes") from error
    return given


# TOML has no null, so each of these can also be written as JSON in a string.
Data = Annotated[
    JsonObject, BeforeValidator(_parsed, json_schema_input_type=JsonObject | str), AfterValidator(_only_json)
]


class Scripted(Table):
    stage: str | None = None
    """Use it only in this stage."""
    child: str | None = None
    """Use it only in this child session: `each.0` is the first child of the stage `each`."""


class ScriptedCall(Table):
    """A call that the model asks for."""

    tool: str
    """The tool's name."""
    args: Data = {}
    """Its arguments."""
    malformed: str | None = None
    """What the model sends in place of a JSON object."""


class Reply(Scripted):
    """One reply of the model, or one failed attempt to get it."""

    text: str = ""
    """What it says. With no `calls` this is its answer."""
    calls: tuple[ScriptedCall, ...] = ()
    """The tool calls that it asks for."""
    error: Reason | None = None
    """The attempt fails for this reason instead, and `text` is the message."""
    input_tokens: Count | None = None
    """For budgets. Without the two counts, they are estimated."""
    output_tokens: Count | None = None
    """For budgets."""
    takes: Duration | None = None
    """How far the clock moves during it."""


class Result(Scripted):
    """What one tool call gives."""

    tool: str
    """The tool's name."""
    args: Data = {}
    """Use it only for a call that has these arguments, among others."""
    output: Data = {}
    """The tool's result. For `shell`, `exit_code` is 0 and `stdout` and `stderr` are empty unless given."""
    error: str | None = None
    """The call fails with this message instead."""
    reason: str = "tool_failed"
    """The code of that failure, such as `tool_timeout`."""
    before_policy: StrictBool = False
    """The call fails as it is checked, so the policy never sees it, as an edit of a missing file does."""
    interrupted: StrictBool = False
    """The worker dies during the call, so nobody knows its outcome."""
    changes: Annotated[tuple[ChangedPath, ...], BeforeValidator(_parsed, json_schema_input_type=str)] = ()
    """For `session.changes`: a JSON list of each file's `path`, and its SHA-256 `before` and `after`."""
    takes: Duration | None = None
    """How far the clock moves during it."""

    @model_validator(mode="after")
    def _has_one_outcome(self) -> Self:
        if sum((bool(self.output), self.error is not None, self.interrupted)) > 1:
            raise ValueError("give only one of `output`, `error` and `interrupted`")
        if self.error is None and (keys := self.model_fields_set & {"reason", "before_policy"}):
            raise ValueError(f"`{min(keys)}` goes with `error`")
        return self


class Decision(Scripted):
    """What people do about one request."""

    decision: Literal["approve", "reject", "ignore"]
    """An ignored request expires."""
    tool: str | None = None
    """Use it only for a request about this tool."""
    option: str | None = None
    """The id of the option that is chosen."""
    comment: str | None = None
    """A comment, or the answer to an agent's question."""
    fields: Data | None = None
    """The values for an `approval` stage's `fields`."""
    edit: Data | None = None
    """The arguments that the approver puts in place of the call's."""
    by: tuple[str, ...] = ()
    """Who decides. By default it is as many people as it takes, and never the starter."""
    groups: tuple[GroupName, ...] | None = None
    """Their groups. By default they are in every group that the request names."""
    after: Duration | None = None
    """How long the request waits first."""


class Signal(Scripted):
    """A signal for one visit to a `wait` stage."""

    name: str
    """The signal's name."""
    data: Annotated[Any, AfterValidator(_only_json)] = None
    """Its data."""
    data_json: Annotated[JsonValue, BeforeValidator(_parsed, json_schema_input_type=str)] = None
    """Its data as JSON in a string, for data that holds a null."""
    visit: Count | None = None
    """Use it only in this visit to the stage, counted from 1."""
    after: Duration | None = None
    """How long the stage waits first."""


class Place(Table):
    """What the session believes of its workspace. Its folder is always a new empty one."""

    name: str | None = None
    """The workspace's name. By default it is the workflow's own."""
    worktree: StrictBool | None = None
    """The value of `session.worktree`. By default it follows the config."""
    base: str | None = None
    """The value of `session.base`."""
    branch: str | None = None
    """The value of `session.branch` in a worktree."""
    push_host: str | None = None
    """The host that `git_push` goes to, for the policy's `host` rules."""
    push_paths: tuple[str, ...] = ()
    """The paths that `git_push` carries, for the policy's `path` rules."""
    sandbox: StrictBool = True
    """Whether a sandbox can be started. What the machine has makes no difference."""


class ExpectedCall(Table):
    """A call that the policy judged."""

    tool: str
    """The tool's name."""
    verdict: Verdict
    """Whether it was allowed at once, a person was asked, or the policy denied it."""
    args: Data = {}
    """Arguments that it had, among others."""
    child: str | None = None
    """The child session that made it."""


class Expected(Table):
    """What must be so at the end. A key that is left out is not checked, but for `status`."""

    status: Literal["completed", "failed", "cancelled", "waiting"] = "completed"
    """With `waiting`, the case stops at the first request or signal that has no script."""
    failure: str | None = None
    """The reason that it failed for, such as `rejected`."""
    path: tuple[str, ...] | None = None
    """Every stage that the session entered, in order."""
    outputs: Data = {}
    """By stage. A table matches if it has these keys, among others."""
    calls: tuple[ExpectedCall, ...] | None = None
    """Every call that the policy judged, in order. A child's calls stand where the child was started."""


class Case(Table):
    """One run of a workflow, with the outside world scripted."""

    workflow: str
    """The workflow's id."""
    title: str = ""
    """What the case shows."""
    inputs: Data = {}
    """The session's inputs."""
    starter: str = "starter"
    """The name of the user who starts it."""
    starter_groups: tuple[GroupName, ...] = ()
    """That user's groups."""
    session_id: UUID | None = None
    """The value of `session.id`. By default it is random."""
    starts_at: Annotated[AwareDatetime, Field(ge=datetime(2000, 1, 1, tzinfo=UTC))] = datetime(
        2026, 1, 5, 9, tzinfo=UTC
    )
    """When the clock starts."""
    resumes: Annotated[int, Field(ge=0, le=100, strict=True)] = 0
    """How many times an operator resumes the session after it fails."""
    cancel_in: str | None = None
    """An operator cancels the session once the script is used up and it is in this stage."""
    workspace: Place = Place()
    """What the session believes of its workspace."""
    credentials: dict[str, tuple[HostEntry, ...]] = {}
    """The hosts of each credential that is taken to exist although the config lacks it."""
    replies: tuple[Reply, ...] = ()
    """The model's replies, in order."""
    results: tuple[Result, ...] = ()
    """The results of tool calls, in order."""
    decisions: tuple[Decision, ...] = ()
    """People's decisions, in the order of the requests."""
    signals: tuple[Signal, ...] = ()
    """The signals that `wait` stages get."""
    expect: Expected
    """What must be so at the end."""


def load(path: Path) -> Case:
    return validate(_shape(), parse_toml(read_text(path, LARGEST_FILE), str(path)), str(path))


@cache
def _shape() -> TypeAdapter[Case]:
    return TypeAdapter(Case)
