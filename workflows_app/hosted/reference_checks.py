"""Faults in what a workflow names outside itself, which can come and go while its file stays the same."""

import json
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import islice

from events_app.common.config.faults import MAX_FAULTS, Fault, suggest
from events_app.common.errors import CorrexError
from workflows_app.expressions import json_schema
from workflows_app.expressions.jinja import is_template
from workflows_app.hosted import known_tools
from workflows_app.hosted.checks import Problem, leaves
from workflows_app.hosted.definition import AgentStage, Stage, ToolStage, Workflow, WorkflowStage

# Every hosted workflow by id; None for one that is faulty.
Neighbours = Mapping[str, Workflow | None]


def faults_of(workflow: Workflow, file: str, neighbours: Neighbours) -> list[Fault]:
    faults = (
        Fault(file, f"stages.{name}.{field}", message, suggestion)
        for name, stage in workflow.stages.items()
        for field, message, suggestion in _problems(stage, neighbours, workflow.team)
    )
    return list(islice(faults, MAX_FAULTS))


def _problems(stage: Stage, neighbours: Neighbours, team: str | None) -> Iterator[Problem]:
    if isinstance(stage, WorkflowStage):
        yield from _child(stage, neighbours, team)
    elif isinstance(stage, ToolStage):
        try:
            if parameters := known_tools.parameters_of(stage.tool):
                problems = _arguments(json.dumps(parameters), json.dumps(stage.args))
                yield from problems
                # The schema that models are shown has both as optional.
                if (
                    not problems
                    and stage.tool == "shell"
                    and len({"command", "argv"} & stage.args.keys()) != 1
                ):
                    yield "args", "needs either `command` or `argv`", ""
        except CorrexError as error:
            yield "tool", error.message, ""
    elif isinstance(stage, AgentStage):
        for at, tool in enumerate(stage.tools):
            try:
                known_tools.parameters_of(tool)
            except CorrexError as error:
                yield f"tools.{at}", error.message, ""


@lru_cache(maxsize=1024)
def _arguments(schema_text: str, args_text: str) -> list[Problem]:
    schema, args = json.loads(schema_text), json.loads(args_text)
    known = schema.get("properties", {})
    is_closed = schema.get("additionalProperties") is False and "patternProperties" not in schema
    problems = [
        (f"args.{name}", "unknown argument", suggest(name, known) or "the tool takes none")
        for name in args
        if is_closed and name not in known
    ]
    if not problems:
        problems += [
            (f"args.{name}", "is required", "") for name in schema.get("required", ()) if name not in args
        ]
    for name, given in args.items():
        # What a template gives is known only when it runs.
        if name in known and not any(
            isinstance(leaf, str) and is_template(leaf) for _, leaf in leaves(given, "")
        ):
            alone = {key: schema[key] for key in ("$schema", "$defs", "definitions") if key in schema}
            alone["properties"] = known
            problems += [("args", found, "") for found in json_schema.violations(alone, {name: given})]
    return problems


def _child(stage: WorkflowStage, neighbours: Neighbours, team: str | None) -> Iterator[Problem]:
    if stage.workflow not in neighbours:
        # Whoever sees this workflow reads its faults, so they name no other team's.
        known = [name for name, other in neighbours.items() if other and other.team in (None, team)]
        yield "workflow", f"unknown workflow {stage.workflow!r:.100}", suggest(stage.workflow, known)
    elif child := neighbours[stage.workflow]:
        for name in (name for name in stage.inputs if name not in child.inputs):
            yield f"inputs.{name}", f"is not an input of {child.id}", suggest(name, child.inputs)
        for name, schema in child.inputs.items():
            if name not in stage.inputs and "default" not in schema:
                yield f"inputs.{name}", f"is required by {child.id}", ""
