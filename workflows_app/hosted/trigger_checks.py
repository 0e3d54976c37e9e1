"""What makes a well-shaped trigger faulty. Nobody is there to see an error when it fires."""

from collections.abc import Iterable, Iterator

from events_app.common.config.faults import suggest
from workflows_app.expressions import json_schema
from workflows_app.expressions.cel import ExpressionFailed, Path, compile_expression
from workflows_app.expressions.jinja import TemplateFailed, compile_template, is_template
from workflows_app.hosted.checks import Problem, leaves, not_json
from workflows_app.hosted.definition import Workflow
from workflows_app.hosted.triggers import Trigger


def problems(workflow: Workflow) -> Iterator[Problem]:
    for name, trigger in workflow.triggers.items():
        for field, message, suggestion in (*_inputs(workflow, trigger), *_expressions(trigger)):
            yield f"triggers.{name}.{field}", message, suggestion


def _inputs(workflow: Workflow, trigger: Trigger) -> Iterator[Problem]:
    for name, given in trigger.inputs.items():
        field = f"inputs.{name}"
        if name not in workflow.inputs:
            yield field, "is not an input of this workflow", suggest(name, workflow.inputs)
        elif unfit := list(not_json(field, given)):
            yield from unfit
        elif not any(isinstance(leaf, str) and is_template(leaf) for _, leaf in leaves(given, field)):
            for violation in json_schema.violations(workflow.inputs[name], given):
                yield field, f"does not fit the input's schema: {violation}", ""
    for name, schema in workflow.inputs.items():
        if name not in trigger.inputs and "default" not in schema:
            yield "inputs", f"lacks the required input {name!r}", "give it here, or give the input a default"


def _expressions(trigger: Trigger) -> Iterator[Problem]:
    if trigger.when is not None:
        try:
            yield from _names(trigger, "when", compile_expression(trigger.when).paths)
        except ExpressionFailed as error:
            yield "when", error.reason.removeprefix("it "), ""
    if trigger.key is not None and not is_template(trigger.key):
        yield "key", "is the same for every delivery", "write a template, such as {{ body.id }}"
    for field, text in (("key", trigger.key), *leaves(trigger.inputs, "inputs")):
        if isinstance(text, str) and is_template(text):
            try:
                yield from _names(trigger, field, compile_template(text).paths)
            except TemplateFailed as error:
                yield field, error.reason.removeprefix("it "), ""


def _names(trigger: Trigger, field: str, paths: Iterable[Path]) -> Iterator[Problem]:
    known = ("slot",) if trigger.cron else ("body", "headers")
    for root, *keys in dict.fromkeys(path[:2] for path in paths):
        if root not in known:
            yield field, f"unknown name {root!r}", suggest(root, known)
        elif root == "headers" and keys and str(keys[0]) != (lower := str(keys[0]).lower()):
            yield field, "names a header with a capital letter", f"write {lower!r}"
