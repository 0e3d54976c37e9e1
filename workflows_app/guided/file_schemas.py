"""What `workflow.yaml` and an activity file may hold."""

import json
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from events_app.common.values import JsonObject

Name = Annotated[str, Field(min_length=1, max_length=200)]
Version = Annotated[str, Field(pattern=r"^\d+\.\d+\.\d+$")]
Positive = Annotated[int, Field(gt=0, lt=2**53)]
Scalar = str | int | float | bool


class Shape(BaseModel):
    """Keys that Correx does not know are passed on to the agent."""

    model_config = ConfigDict(
        frozen=True, strict=True, extra="allow", alias_generator=to_camel, defer_build=True
    )

    def as_written(self) -> JsonObject:
        return self.model_dump(by_alias=True, exclude_unset=True)


class Closed(Shape):
    model_config = ConfigDict(extra="forbid")


class Comparison(Shape):
    type: Literal["simple"]
    variable: str
    operator: Literal["==", "!=", ">", "<", ">=", "<=", "exists", "notExists"]
    value: Scalar | None = None

    def __str__(self) -> str:
        value = f" {json.dumps(self.value, ensure_ascii=False)}" if "value" in self.model_fields_set else ""
        return f"{self.variable} {self.operator}{value}"


class Junction(Shape):
    type: Literal["and", "or"]
    conditions: Annotated[list["Condition"], Field(min_length=2)]

    def __str__(self) -> str:
        return f" {self.type.upper()} ".join(map(str, self.conditions))


class Negation(Shape):
    type: Literal["not"]
    condition: "Condition"

    def __str__(self) -> str:
        return f"NOT ({self.condition})"


Condition = Annotated[Comparison | Junction | Negation, Field(discriminator="type")]


class Action(Shape):
    action: Literal["log", "validate", "set", "emit", "message"]
    target: str | None = None
    message: str | None = None
    value: Any = None
    description: str | None = None
    condition: Condition | None = None


class Effect(Shape):
    set_variable: JsonObject = {}
    transition_to: str | None = None
    skip_activities: list[str] = []


class Choice(Shape):
    id: Name
    label: str
    description: str | None = None
    effect: Effect | None = None


class Question(Shape):
    """A checkpoint's own fields, whether it has them itself or takes them from a fragment."""

    message: str | None = None
    options: list[Choice] = []
    default_option: str | None = None
    auto_advance_ms: Positive | None = None
    blocking: bool = True
    condition: Condition | None = None

    def require_complete(self) -> None:
        ids = [option.id for option in self.options]
        if self.message is None or not ids:
            raise ValueError("a checkpoint needs a message and at least one option, or a ref")
        _require_unique(ids, "option")
        if self.default_option not in (None, *ids):
            raise ValueError(f"defaultOption must be one of: {', '.join(ids)}")


class CheckpointFragment(Question):
    @model_validator(mode="after")
    def _complete(self) -> Self:
        self.require_complete()
        return self


class BaseStep(Closed):
    kind: str
    id: Name
    when: str | None = None
    condition: Condition | None = None
    required: Literal[False] | None = None

    @property
    def is_gated(self) -> bool:
        return self.when is not None or self.condition is not None


class Binding(Shape):
    name: Name
    inputs: dict[str, Scalar] = {}
    outputs: dict[str, str] = {}


class TechniqueStep(BaseStep):
    kind: Literal["technique"]
    id: Annotated[str, Field(max_length=200)] = ""
    technique: Name | Binding
    actions: list[Action] = []

    @model_validator(mode="before")
    @classmethod
    def _named_after_its_technique(cls, data: Any) -> Any:
        if isinstance(data, dict) and not data.get("id"):
            technique = data.get("technique")
            ref = technique.get("name") if isinstance(technique, dict) else technique
            if isinstance(ref, str):
                return data | {"id": ref.rpartition("::")[2]}
        return data

    @property
    def binding(self) -> Binding:
        return Binding(name=self.technique) if isinstance(self.technique, str) else self.technique


class ActionStep(BaseStep):
    kind: Literal["action"]
    actions: list[Action] = []


class CheckpointStep(Question, BaseStep):
    model_config = ConfigDict(extra="forbid")

    kind: Literal["checkpoint"]
    ref: Name | None = None

    @model_validator(mode="after")
    def _complete_or_referring(self) -> Self:
        if self.ref is None:
            self.require_complete()
        elif own := self.model_fields_set & (Question.model_fields.keys() - {"condition"}):
            raise ValueError(f"a checkpoint with a ref cannot also have {to_camel(min(own))}")
        return self


class LoopStep(BaseStep):
    kind: Literal["loop"]
    name: str | None = None
    loop_type: Literal["forEach", "while", "doWhile"]
    variable: str | None = None
    over: str | None = None
    break_condition: Condition | None = None
    max_iterations: Positive | None = None
    steps: list["Step"]

    @model_validator(mode="after")
    def _distinct_steps(self) -> Self:
        _require_unique([step.id for step in self.steps], "step")
        return self


Step = Annotated[TechniqueStep | ActionStep | CheckpointStep | LoopStep, Field(discriminator="kind")]


class Transition(Shape):
    to: Name
    condition: Condition | None = None
    is_default: bool = False


class Branch(Shape):
    id: Name
    label: str
    condition: Condition | None = None
    transition_to: str | None = None
    is_default: bool = False


class Decision(Shape):
    id: Name
    name: str
    description: str | None = None
    branches: Annotated[list[Branch], Field(min_length=2)]


class Trigger(Shape):
    workflow: Name
    description: str | None = None
    pass_context: list[str] = []


class Inlining(Shape):
    max_chars: Annotated[int, Field(ge=0)]


class Activity(Closed):
    """One file in a workflow's activities folder: ordered steps, and where to go next."""

    id: Name
    version: Version
    name: str
    description: str | None = None
    required: bool = True
    rules: list[str] = []
    techniques: list[Name] = []
    bundle_techniques: Inlining | None = None
    triggers: list[Trigger] = []
    steps: list[Step] = []
    decisions: list[Decision] = []
    transitions: list[Transition] = []
    outcome: list[str] = []

    @model_validator(mode="after")
    def _distinct_steps(self) -> Self:
        _require_unique([step.id for step in self.steps], "step")
        return self


class Variable(Shape):
    name: Name
    type: Literal["string", "number", "boolean", "array", "object"]
    description: str | None = None
    default_value: Any = None
    required: bool = False


class RuleRef(Shape):
    ref: Name


class Rules(Shape):
    workflow: list[str | RuleRef] = []
    activity: list[str | RuleRef] = []
    universal: list[str | RuleRef] = []


class Techniques(Shape):
    workflow: list[Name] = []
    activity: list[Name] = []


class Fragments(Shape):
    rules: dict[str, str | list[str]] = {}
    checkpoints: dict[str, CheckpointFragment] = {}


class Manifest(Shape):
    """A folder's `workflow.yaml`."""

    id: Name
    version: Version
    title: str
    description: str | None = None
    author: str | None = None
    tags: list[str] = []
    initial_activity: Name | None = None
    variables: list[Variable] = []
    rules: Rules = Field(default_factory=Rules)
    techniques: Techniques = Field(default_factory=Techniques)
    fragments: Fragments = Field(default_factory=Fragments)
    activities: list[str | JsonObject] = []
    activities_dir: Name = "activities"

    @property
    def team(self) -> str | None:
        """Not a field: a version that 0.1.0 pinned may hold anything under this key, and must still load."""
        named = (self.model_extra or {}).get("team")
        return None if named is None else str(named)


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    """Give every step in document order, with those in the bodies of loops."""
    for step in steps:
        yield step
        if isinstance(step, LoopStep):
            yield from walk(step.steps)


def _require_unique(ids: Sequence[str], what: str) -> None:
    seen = set()
    for name in ids:
        if name in seen:
            raise ValueError(f"the {what} id {name!r} is used twice")
        seen.add(name)
