"""What each tool accepts. The descriptions are what an agent reads."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from events_app.common.values import JsonObject
from events_app.payloads.guided import Basis, ContextMode

INDEX_PATTERN = r"^[A-Z2-7]{6}$"
MAX_ITEMS = 1000

_REPO = re.compile(
    r"(?:https?://[^/\s]+/|ssh://[^/\s]+/|git@[^:/\s]+:)?([\w.-]+)/([\w.-]+?)(?:\.git)?/?", re.ASCII
)


def _repo(text: str) -> str:
    found = _REPO.fullmatch(text.strip())
    if not found or {".", ".."} & set(found.groups()):
        raise ValueError("expected owner/name, an https address or git@host:owner/name")
    return "/".join(found.groups())


def _slug(text: str) -> str:
    if (
        text in ("", ".", "..")
        or "/" in text
        or "\\" in text
        or not text.isprintable()
        or len(text.encode()) > 200
    ):
        raise ValueError("a planning slug is one folder name of at most 200 bytes, other than . and ..")
    return text


def _folder(text: str) -> str:
    """The slug that it ends in. The rest is never used, so a caller cannot choose where Correx writes."""
    is_windows = re.match(r"[A-Za-z]:[\\/]", text)
    if not text.startswith("/") and not is_windows:
        raise ValueError("expected an absolute path")
    path = text.replace("\\", "/") if is_windows else text
    return _slug(path.rstrip("/").rpartition("/")[2])


Id = Annotated[str, Field(min_length=1, max_length=500)]
Tokens = Annotated[int, Field(gt=0, le=10**9, description="The size of your context window, in tokens.")]
Repo = Annotated[str, Field(max_length=500, description="owner/name, or its address."), AfterValidator(_repo)]
Agent = Annotated[Id, Field(description="Names one agent context. A new context needs a new name.")]
Mode = Annotated[ContextMode, Field(description="`persistent` replaces content sent before with a marker.")]
Bundle = Annotated[
    Literal["reference", "full"],
    Field(description="`reference` replaces content that you already hold with a marker; `full` never does."),
]


class Arguments(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, defer_build=True)


class OnSession(Arguments):
    session_index: str = Field(pattern=INDEX_PATTERN, description="From start_session or dispatch_child.")


class StartSession(Arguments):
    model_config = ConfigDict(extra="forbid")

    workflow_id: Id = "meta"
    planning_folder: Annotated[str, Field(max_length=4096), AfterValidator(_folder)] | None = Field(
        None, description="An absolute path. Its last part names the run; a known name resumes that run."
    )
    repo: Repo | None = None
    user_request: str | None = Field(None, description="What the user asked for, in their words.")
    agent_id: Agent = "orchestrator"
    context_mode: Mode | None = None


class DispatchChild(OnSession):
    model_config = ConfigDict(extra="forbid")

    workflow_id: Id
    agent_id: Agent = "worker"
    planning_slug: Annotated[str, AfterValidator(_slug)] | None = Field(
        None, description="Names the planning folder of a meta session. A known name resumes that run."
    )
    repo: Repo | None = None
    context_mode: Mode | None = None


class StepOutput(Arguments):
    step_id: Id
    output: str


class ActivityOutcome(Arguments):
    activity_id: Id
    outcome: str
    transition_condition: str | None = None


class ProducedArtifact(Arguments):
    id: Id
    name: Id
    path: Annotated[str, Field(max_length=4096)] | None = None


class NextActivity(OnSession):
    activity_id: Id = Field(description="The activity to enter, or __terminal__ to complete the workflow.")
    variables_changed: JsonObject | None = Field(
        None, description="Every variable that the activity being left set. Nothing else tells the server."
    )
    step_manifest: Annotated[list[StepOutput], Field(max_length=MAX_ITEMS)] | None = Field(
        None, description="The steps done in the activity being left, in order, each with a short result."
    )
    transition_condition: str | None = Field(None, description="The condition that led here, or `default`.")
    activity_manifest: Annotated[list[ActivityOutcome], Field(max_length=MAX_ITEMS)] | None = None
    artifacts_produced: Annotated[list[ProducedArtifact], Field(max_length=MAX_ITEMS)] | None = None
    agent_id: Agent | None = None
    context_tokens: Tokens | None = None
    progress_published: bool | None = None


class Fetch(OnSession):
    agent_id: Agent | None = None
    bundle: Bundle | None = None


class GetActivity(Fetch):
    context_tokens: Tokens


class GetTechnique(Fetch):
    step_id: Id | None = Field(None, description="A technique step of the current activity.")
    activity_id: Id | None = Field(None, description="Refuses the call unless this is the current activity.")
    full: bool | None = Field(None, description="Send the content even if it was sent before.")


class GetResource(Fetch):
    resource_id: Id = Field(description="[workflow/]slug[#anchor], as a technique's link gives it.")
    full: bool | None = Field(None, description="Send the content even if it was sent before.")


class OfferedOption(Arguments):
    id: Id
    label: Id
    description: Annotated[str, Field(max_length=2000)] | None = None


class YieldCheckpoint(OnSession):
    checkpoint_id: Id = Field(description="The step's id. Add #something to ask anew on each pass of a loop.")
    message: Annotated[str, Field(min_length=1, max_length=20_000)] | None = Field(
        None, description="Only for a question that the activity does not declare; needs options."
    )
    options: Annotated[list[OfferedOption], Field(min_length=2, max_length=50)] | None = None


class RespondCheckpoint(OnSession):
    option_id: Id | None = Field(None, description="The option that the user chose.")
    auto_advance: bool | None = Field(None, description="Take defaultOption, once autoAdvanceMs has passed.")
    condition_not_met: bool | None = Field(None, description="Dismiss a checkpoint whose condition is false.")


class InspectSession(OnSession):
    view: Literal[
        "summary", "identity", "variables", "checkpoints", "activities", "history", "children", "usage"
    ] = "summary"
    child_index: Annotated[int, Field(ge=0)] | None = Field(None, description="Look at this child instead.")
    variable: Id | None = Field(None, description="With the variables view: only this one.")
    agent_id: Id | None = Field(None, description="Keep only this agent's history and usage.")


class RecordUsage(OnSession):
    activity: Id
    usage: JsonObject = Field(description="Such as input_tokens, output_tokens and total_tokens.")
    basis: Basis | None = Field(None, description="`delta` for this activity alone; only those are summed.")
    agent_id: Agent | None = None


class GetTrace(OnSession):
    trace_tokens: Annotated[list[str], Field(max_length=MAX_ITEMS)] | None = Field(
        None, description="From next_activity. Without them the whole trace is given."
    )
    agent_id: Id | None = None
