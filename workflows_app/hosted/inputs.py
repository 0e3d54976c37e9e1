from collections.abc import Mapping
from copy import deepcopy

from events_app.common.config.faults import suggest
from events_app.common.errors import CorrexError
from events_app.common.values import JsonObject
from workflows_app.expressions import json_schema
from workflows_app.expressions.spellings import typed_numbers
from workflows_app.hosted.definition import Workflow


class InvalidInputs(CorrexError):
    code = "invalid_inputs"


def complete_inputs(workflow: Workflow, given: JsonObject) -> JsonObject:
    inputs, problems = completed(workflow.inputs, given, "an input")
    if problems:
        raise InvalidInputs(f"The inputs do not suit the workflow {workflow.id}: {'; '.join(problems)}.")
    return inputs


def completed(
    schemas: Mapping[str, JsonObject], given: JsonObject, noun: str
) -> tuple[JsonObject, list[str]]:
    """What was given, with a default for each value that was left out, or else what is wrong with it."""
    problems = [
        f"{name[:100]!r} is not {noun} ({suggest(name, schemas) or 'it takes none'})"
        for name in [name for name in given if name not in schemas][: json_schema.MAX_VIOLATIONS]
    ]
    inputs = {}
    for name, schema in schemas.items():
        if name in given:
            inputs[name] = given[name]
            broken = json_schema.violations(schema, given[name], for_a_person=True)
            problems += [f"{name}: {problem}" for problem in broken]
        elif "default" in schema:
            inputs[name] = deepcopy(schema["default"])
        else:
            problems.append(f"{name} is required")
    if problems:
        return {}, problems
    return {name: typed_numbers(schemas[name], value) for name, value in inputs.items()}, []
