"""What a hosted workflow's TOML file holds."""

from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from events_app.common.actors import GroupName
from events_app.common.config.toml import Table
from events_app.common.durations import Duration
from events_app.common.values import JsonObject
from workflows_app.hosted.approvers import NamesApprovers
from workflows_app.hosted.triggers import Trigger, TriggerName

Count = Annotated[int, Field(ge=1, strict=True)]


class Route(Table):
    to: str
    when: str | None = None


def _routes(given: Any) -> Any:
    return [{"to": given}] if isinstance(given, str) else given


class Retry(Table):
    """`attempts` counts the first one. The wait starts at `backoff` and doubles."""

    attempts: Count = 3
    backoff: Duration = timedelta(seconds=1)


class Choice(Table):
    id: str
    label: str


class Check(Table):
    """A CEL condition on an agent's `data` and `text`, and what the model is told when it is false."""

    that: str
    message: str = ""


class Limits(Table):
    tokens: Count | None = None
    cost: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    turns: Count | None = None
    time: Duration | None = None


class BaseStage(Table):
    title: str = ""
    next: Annotated[tuple[Route, ...], BeforeValidator(_routes)] = ()
    max_visits: Count = 100
    on_error: str | None = None


class AgentStage(BaseStage):
    kind: Literal["agent"]
    prompt: str
    system: str = ""
    provider: str | None = None
    tools: tuple[str, ...] = ()
    output: JsonObject | None = None
    checks: tuple[Check, ...] = ()
    # How many answers may be checked against `output` and `checks`.
    output_attempts: Count = 3
    max_turns: Count = 100
    # For each provider, of each model call.
    retry: Retry = Retry(attempts=4)
    repo_map: bool = False
    # Pull diagnostics for a file after each edit.
    diagnostics: bool = False


class ToolStage(BaseStage):
    kind: Literal["tool"]
    tool: str
    args: JsonObject = {}
    retry: Retry = Retry(attempts=1)
    # Whether a command's error exit fails the stage, when none of the stage's routes reads the exit code.
    check: Annotated[bool, Field(strict=True)] = True


class ApprovalStage(BaseStage, NamesApprovers):
    kind: Literal["approval"]
    message: str
    options: tuple[Choice, ...] = ()
    fields: dict[str, JsonObject] = {}
    approvals: Count = 1
    self_approval: bool = True
    timeout: Duration = timedelta(hours=24)
    on_reject: str | None = None
    on_expire: str | None = None

    @model_validator(mode="after")
    def _can_escalate(self) -> Self:
        self.check_escalates_within(self.timeout)
        return self


class SetStage(BaseStage):
    kind: Literal["set"]
    values: dict[str, str] = {}


class WorkflowStage(BaseStage):
    kind: Literal["workflow"]
    workflow: str
    inputs: JsonObject = {}
    for_each: str | None = None
    concurrency: Count = 4
    on_child_error: Literal["fail", "continue"] = "fail"


class WaitStage(BaseStage):
    """It has either a `duration` or a `signal`. `timeout` and `on_expire` go with a signal."""

    kind: Literal["wait"]
    duration: Duration | None = None
    signal: str | None = None
    timeout: Duration = timedelta(hours=24)
    on_expire: str | None = None


class FailStage(BaseStage):
    kind: Literal["fail"]
    message: str


Stage = Annotated[
    AgentStage | ToolStage | ApprovalStage | SetStage | WorkflowStage | WaitStage | FailStage,
    Field(discriminator="kind"),
]


def detours(stage: Stage) -> dict[str, str]:
    """The routes that a stage has beside `next`, by their keys."""
    named = {key: getattr(stage, key, None) for key in ("on_reject", "on_expire", "on_error")}
    return {key: to for key, to in named.items() if to is not None}


class Workflow(Table):
    id: str
    title: str = ""
    description: str = ""
    # Keeps the workflow and its sessions to this group, auditors and admins.
    team: GroupName | None = None
    start: str
    inputs: dict[str, JsonObject] = {}
    # Where its sessions work, unless whoever starts one names another workspace.
    workspace: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    hosts: tuple[str, ...] = ()
    budget: Limits | None = None
    triggers: dict[TriggerName, Trigger] = {}
    stages: dict[str, Stage]
