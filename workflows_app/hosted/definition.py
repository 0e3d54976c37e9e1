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
    """One way out of a stage."""

    to: str
    """The stage to go to."""
    when: str | None = None
    """A CEL condition. A route with none always matches."""


def _routes(given: Any) -> Any:
    return [{"to": given}] if isinstance(given, str) else given


class Retry(Table):
    """`attempts` counts the first one. The wait starts at `backoff` and doubles."""

    attempts: Count = 3
    """How many attempts there are in all."""
    backoff: Duration = timedelta(seconds=1)
    """The first wait between two attempts."""


class Choice(Table):
    """One option of an `approval` stage."""

    id: str
    """What the stage's output has in `option`."""
    label: str
    """What people are shown."""


class Check(Table):
    """A CEL condition on an agent's `data` and `text`, and what the model is told when it is false."""

    that: str
    """The condition."""
    message: str = ""
    """What the model is told when it is false."""


class Limits(Table):
    """What a session and all its children may spend together."""

    tokens: Count | None = None
    """Input and output tokens."""
    cost: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """US dollars."""
    turns: Count | None = None
    """An agent's turns, not counting their retries."""
    time: Duration | None = None
    """From the session's start, waits included."""


class BaseStage(Table):
    title: str = ""
    """Shown on the graph."""
    next: Annotated[tuple[Route, ...], BeforeValidator(_routes)] = ()
    """A stage, or routes of which the first that matches wins. With none, the session completes."""
    max_visits: Count = 100
    """Entering the stage more often fails it."""
    on_error: str | None = None
    """The stage to go to if this one fails. By default the session fails."""


class AgentStage(BaseStage):
    """A model works on a prompt, calling tools, until it answers. The stage's output has the answer in `text`
    and, if there is an `output` schema, parsed in `data`."""

    kind: Literal["agent"]
    """A model works on a prompt."""
    prompt: str
    """A template."""
    system: str = ""
    """A template for the system prompt."""
    provider: str | None = None
    """By default it is the first in the config."""
    tools: tuple[str, ...] = ()
    """The tools that the model may call. `server__*` is all of an MCP server's."""
    output: JsonObject | None = None
    """A JSON Schema that the answer must fit."""
    checks: tuple[Check, ...] = ()
    """Conditions that the answer must meet."""
    output_attempts: Count = 3
    """How many answers may be checked against `output` and `checks`."""
    max_turns: Count = 100
    """Model calls in one visit."""
    retry: Retry = Retry(attempts=4)
    """For each model call, on each provider. By default there are four attempts."""
    repo_map: bool = False
    """Give the model a map of the repository first."""
    diagnostics: bool = False
    """Add the language server's findings to the result of each edit."""


class ToolStage(BaseStage):
    """One call, which passes the same policy as a model's. The stage's output is the tool's result."""

    kind: Literal["tool"]
    """One tool call."""
    tool: str
    """The tool's name."""
    args: JsonObject = {}
    """Its arguments. Every string is a template, except `command`."""
    retry: Retry = Retry(attempts=1)
    """For a call that fails, times out or fails its `check`. By default there is one attempt. A refusal is
    never retried."""
    check: Annotated[bool, Field(strict=True)] = True
    """Whether a command's error exit fails the stage, when none of its routes reads the exit code."""


class ApprovalStage(BaseStage, NamesApprovers):
    """Waits for people to decide. The stage's output has `option`, `comment` and, if it has a form,
    `fields`."""

    kind: Literal["approval"]
    """People decide."""
    message: str
    """A template for what they are asked."""
    options: tuple[Choice, ...] = ()
    """The choices, of which an approval names one."""
    fields: dict[str, JsonObject] = {}
    """A JSON Schema for each value that an approver gives. One is required unless it has a `default`."""
    approvals: Count = 1
    """How many different people must approve."""
    self_approval: bool = True
    """Whether the session's starter may be one of them."""
    timeout: Duration = timedelta(hours=24)
    """When the request expires."""
    on_reject: str | None = None
    """The stage to go to after a rejection. By default this one fails."""
    on_expire: str | None = None
    """The stage to go to if nobody decides. By default this one fails."""

    @model_validator(mode="after")
    def _can_escalate(self) -> Self:
        self.check_escalates_within(self.timeout)
        return self


class SetStage(BaseStage):
    """Computes values from the inputs and earlier stages. They are the stage's output, and cannot see each
    other."""

    kind: Literal["set"]
    """Values are computed."""
    values: dict[str, str] = {}
    """A CEL expression for each name."""


class WorkflowStage(BaseStage):
    """Runs another workflow as a child session, in the same workspace. The stage's output has the child's
    outputs by stage id in `outputs` or, with `for_each`, a list of those in `children`, in the order of the
    items."""

    kind: Literal["workflow"]
    """Another workflow runs."""
    workflow: str
    """The child's id."""
    inputs: JsonObject = {}
    """The child's inputs. Every string is a template."""
    for_each: str | None = None
    """A CEL list. Each item gets a child, whose `inputs` also see `item` and `index`."""
    concurrency: Count = 4
    """How many children run at once."""
    on_child_error: Literal["fail", "continue"] = "fail"
    """With `continue`, the other children finish, and a failed one's entry holds its `error`."""


class WaitStage(BaseStage):
    """Waits for either a `duration` or a `signal`. `timeout` and `on_expire` go with a signal. The stage's
    output has the signal's `data`, which is null if none came in time."""

    kind: Literal["wait"]
    """The session waits."""
    duration: Duration | None = None
    """How long to wait."""
    signal: str | None = None
    """The name of the signal to wait for."""
    timeout: Duration = timedelta(hours=24)
    """How long to wait for the signal."""
    on_expire: str | None = None
    """The stage to go to if it does not come. By default this one fails."""


class FailStage(BaseStage):
    """Fails the session with a message of the workflow's own. It takes no `next` and no `on_error`."""

    kind: Literal["fail"]
    """The session fails."""
    message: str
    """A template."""


Stage = Annotated[
    AgentStage | ToolStage | ApprovalStage | SetStage | WorkflowStage | WaitStage | FailStage,
    Field(discriminator="kind"),
]


def detours(stage: Stage) -> dict[str, str]:
    """The routes that a stage has beside `next`, by their keys."""
    named = {key: getattr(stage, key, None) for key in ("on_reject", "on_expire", "on_error")}
    return {key: to for key, to in named.items() if to is not None}


class Workflow(Table):
    """A hosted workflow."""

    id: str
    """What sessions are started by: up to 100 letters, digits, `-`, `_` and `.`."""
    title: str = ""
    """Shown in the console and the API."""
    description: str = ""
    """Shown under the title."""
    team: GroupName | None = None
    """Keeps the workflow and its sessions to this group, auditors and admins."""
    start: str
    """The first stage."""
    inputs: dict[str, JsonObject] = {}
    """A JSON Schema (2020-12) for each input. An input is required unless it has a `default`. A `$ref`
    resolves only inside its own schema."""
    workspace: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    """Where its sessions work, unless whoever starts one names another workspace. By default each gets a new
    empty folder."""
    hosts: tuple[str, ...] = ()
    """The hosts that are on a session's list from the start: `example.com`, `*.example.com` or an address,
    any of them with a port."""
    budget: Limits | None = None
    """What a session and all its children may spend together."""
    triggers: dict[TriggerName, Trigger] = {}
    """The schedules and webhooks that start it, by name."""
    stages: dict[str, Stage]
    """Each stage, by its id. Expressions name a stage, so its id is an ASCII identifier."""
