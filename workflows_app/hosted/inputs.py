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
    """What was given, checked, with a default for each input that was left out."""
    problems = [
        f"{name[:100]!r} is not an input ({suggest(name, workflow.inputs) or 'it takes none'})"
        for name in [name for name in given if name not in workflow.inputs][: json_schema.MAX_VIOLATIONS]
    ]
    inputs = {}
    for name, schema in workflow.inputs.items():
        if name in given:
            inputs[name] = given[name]
            problems += [f"{name}: {problem}" for problem in json_schema.violations(schema, given[name])]
        elif "default" in schema:
            inputs[name] = deepcopy(schema["default"])
        else:
            problems.append(f"{name} is required")
    if problems:
        raise InvalidInputs(f"The inputs do not suit the workflow {workflow.id}: {'; '.join(problems)}.")
    return {name: typed_numbers(workflow.inputs[name], value) for name, value in inputs.items()}
