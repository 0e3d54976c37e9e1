"""What makes a well-shaped workflow faulty, judged from its own text."""

import math
import re
from collections.abc import Iterable, Iterator
from datetime import date, time
from itertools import islice
from typing import Any, assert_never

from events_app.common.config.faults import MAX_FAULTS, Fault, suggest
from events_app.common.values import JsonObject
from workflows_app.diagram import graph
from workflows_app.expressions import json_schema
from workflows_app.expressions.cel import ExpressionFailed, Path, compile_expression
from workflows_app.expressions.jinja import TemplateFailed, compile_template, is_template
from workflows_app.hosted.definition import (
    AgentStage,
    ApprovalStage,
    FailStage,
    SetStage,
    Stage,
    ToolStage,
    WaitStage,
    Workflow,
    WorkflowStage,
    detours,
)

MAX_STAGES = 500
MAX_TRIGGERS = 100
MAX_FIELDS = 100
SESSION_KEYS = ("id", "branch", "base", "worktree", "changes")

# A fault without its file: field, message and suggestion.
Problem = tuple[str, str, str]

WORKFLOW_ID = re.compile(r"\w[\w.-]{0,99}")
# It goes into an address as it is.
_SIGNAL_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}")
_STAGE_ID = re.compile(r"(?!(?:in|true|false|null)$)[A-Za-z_][A-Za-z0-9_]{0,99}")
# `{{.Name}}` is left alone: it is how docker, kubectl and gh are told what to print.
_PLACEHOLDER = re.compile(r"\{\{(?![-\s]*+(?:json |range )?\.)|\{%[-+\s]*+(?:if|for|set|raw)\b")


def too_many(data: JsonObject, file: str) -> list[Fault]:
    """Count in the bare file, since checking thousands of stages or schedules would take minutes."""
    counted = [
        ("stages", data.get("stages"), MAX_STAGES, "move some into a child workflow"),
        ("triggers", data.get("triggers"), MAX_TRIGGERS, "move some into another workflow"),
    ]
    for name, stage in stages.items() if isinstance(stages := data.get("stages"), dict) else ():
        if isinstance(stage, dict):
            counted.append((f"stages.{name}.fields", stage.get("fields"), MAX_FIELDS, "ask in two stages"))
    return [
        Fault(file, field, f"there are more than {most}", advice)
        for field, table, most, advice in counted
        if isinstance(table, dict) and len(table) > most
    ]


def faults_of(workflow: Workflow, file: str) -> list[Fault]:
    return [Fault(file, *problem) for problem in islice(_problems(workflow), MAX_FAULTS)]


def leaves(data: Any, field: str) -> Iterator[tuple[str, Any]]:
    """Each plain value in `data`, with its field."""
    if isinstance(data, dict | list):
        for key, item in data.items() if isinstance(data, dict) else enumerate(data):
            yield from leaves(item, f"{field}.{key}")
    else:
        yield field, data


def _problems(workflow: Workflow) -> Iterator[Problem]:
    if not WORKFLOW_ID.fullmatch(workflow.id):
        yield "id", "is not a usable id", "use up to 100 letters, digits, '-', '_' and '.'"
    for at, host in enumerate(workflow.hosts):
        if not host or re.search(r"[/\s]", host):
            yield f"hosts.{at}", "is not a host name", "write it as example.com, with no scheme or path"
    for name, schema in workflow.inputs.items():
        yield from _input(f"inputs.{name}", schema)
    yield from _routes(workflow)
    for name, stage in workflow.stages.items():
        if not _STAGE_ID.fullmatch(name):
            hint = "expressions name it, so use ASCII letters, digits and '_', and no keyword"
            yield f"stages.{name}", "is not a usable stage id", hint
        for field, message, suggestion in _stage(workflow, stage):
            yield f"stages.{name}.{field}", message, suggestion


def _routes(workflow: Workflow) -> Iterator[Problem]:
    targets = [("start", workflow.start)]
    for name, stage in workflow.stages.items():
        for at, route in enumerate(stage.next):
            is_plain = len(stage.next) == 1 and route.when is None
            targets.append((f"stages.{name}.next" + ("" if is_plain else f".{at}.to"), route.to))
            if at and stage.next[at - 1].when is None:
                yield f"stages.{name}.next.{at}", "is never tried", "put the route with no `when` last"
        targets += [(f"stages.{name}.{key}", to) for key, to in detours(stage).items()]
    unknown = [(field, to) for field, to in targets if to not in workflow.stages]
    for field, to in unknown:
        yield field, f"unknown stage {to!r:.100}", suggest(to, workflow.stages)
    # A misspelt target cuts off its stage, which is not a second fault.
    if not unknown:
        reached = graph.of(workflow).reachable()
        for name in (name for name in workflow.stages if name not in reached):
            yield f"stages.{name}", "is unreachable from the start", "name it in a `next`, or remove it"


def _stage(workflow: Workflow, stage: Stage) -> Iterator[Problem]:
    match stage:
        case AgentStage():
            yield from _templates(workflow, "prompt", stage.prompt)
            yield from _templates(workflow, "system", stage.system)
            yield from _repeats("tools", stage.tools)
            if stage.output is not None:
                yield from _schema("output", stage.output)
            for at, check in enumerate(stage.checks):
                yield from _expression(workflow, f"checks.{at}.that", check.that, "data", "text")
        case ToolStage():
            if "check" in stage.model_fields_set and stage.tool != "shell":
                yield "check", "applies only to the tool `shell`", "remove it"
            for name, given in stage.args.items():
                yield from (
                    _command(given) if name == "command" else _templates(workflow, f"args.{name}", given)
                )
        case ApprovalStage():
            yield from _templates(workflow, "message", stage.message)
            for name, schema in stage.fields.items():
                yield from _input(f"fields.{name}", schema)
            yield from _repeats("options", [option.id for option in stage.options])
            for at, option in enumerate(stage.options):
                if not (option.id.strip() and option.label.strip()):
                    yield f"options.{at}", "has an empty id or label", ""
        case SetStage():
            for name, source in stage.values.items():
                yield from _expression(workflow, f"values.{name}", source)
        case WorkflowStage(for_each=str(source)):
            yield from _expression(workflow, "for_each", source)
            yield from _templates(workflow, "inputs", stage.inputs, "item", "index")
        case WorkflowStage():
            yield from _templates(workflow, "inputs", stage.inputs)
            if "on_child_error" in stage.model_fields_set:
                yield "on_child_error", "applies only with `for_each`", "use `on_error`"
        case WaitStage():
            yield from _wait(stage)
        case FailStage():
            yield from _templates(workflow, "message", stage.message)
            for key in ("next", "on_error"):
                if getattr(stage, key):
                    yield key, "is never taken, since a `fail` stage ends the session", "remove it"
        case _:
            assert_never(stage)
    for at, route in enumerate(stage.next):
        if route.when is not None:
            yield from _expression(workflow, f"next.{at}.when", route.when)


def _wait(stage: WaitStage) -> Iterator[Problem]:
    if stage.signal is None and stage.duration is None:
        yield "duration", "is required, unless there is a `signal`", ""
    elif stage.signal is None:
        for key in sorted({"timeout", "on_expire"} & stage.model_fields_set):
            yield key, "applies only with a `signal`", "after a `duration` the stage goes to its `next`"
    elif stage.duration is not None:
        yield "duration", "cannot go with a `signal`", "use `timeout` and `on_expire`"
    elif not _SIGNAL_NAME.fullmatch(stage.signal):
        yield "signal", "is not a usable name", "use up to 100 ASCII letters, digits, '-', '_' and '.'"


def _command(given: Any) -> Iterator[Problem]:
    yield from not_json("args.command", given)
    for field, value in leaves(given, "args.command"):
        if isinstance(value, str) and _PLACEHOLDER.search(value):
            yield field, "is never templated, and holds a placeholder", "use `argv`, whose elements are"


def _expression(workflow: Workflow, field: str, source: str, *extra: str) -> Iterator[Problem]:
    try:
        yield from _names(workflow, field, compile_expression(source).paths, extra, "quote it if it is text")
    except ExpressionFailed as error:
        yield (
            field,
            error.reason.removeprefix("it "),
            "this is CEL: leave out {{ }}" if "{{" in source else "",
        )


def _templates(workflow: Workflow, field: str, data: Any, *extra: str) -> Iterator[Problem]:
    yield from not_json(field, data)
    for place, text in leaves(data, field):
        if isinstance(text, str) and is_template(text):
            try:
                yield from _names(workflow, place, compile_template(text).paths, extra)
            except TemplateFailed as error:
                hint = "put literal braces between {% raw %} and {% endraw %}"
                yield place, error.reason.removeprefix("it "), hint


def _names(
    workflow: Workflow, field: str, paths: Iterable[Path], extra: tuple[str, ...], otherwise: str = ""
) -> Iterator[Problem]:
    declared: dict[str, Iterable[str]] = {
        "inputs": workflow.inputs,
        "stages": workflow.stages,
        "session": SESSION_KEYS,
    }
    for root, *keys in dict.fromkeys(path[:2] for path in paths):
        if root in declared:
            if keys and keys[0] not in declared[root]:
                kind, advice = root[:-1], f"declare it as [{root}.{keys[0]}]"
                if root == "session":
                    kind, advice = "key of `session`", f"its keys are {', '.join(SESSION_KEYS)}"
                yield field, f"unknown {kind} {keys[0]!r}", suggest(keys[0], declared[root]) or advice
        elif root not in extra:
            meant = [f"did you mean '{group}.{root}'?" for group, names in declared.items() if root in names]
            hint = "; ".join(filter(None, [suggest(root, [*declared, *extra]), otherwise]))
            yield field, f"unknown name {root!r}", meant[0] if meant else hint


def _input(field: str, schema: JsonObject) -> Iterator[Problem]:
    if isinstance(schema.get("required"), bool):
        yield f"{field}.required", "is not needed", "it is required unless it has a `default`"
    elif problems := list(_schema(field, schema)):
        yield from problems
    elif "default" in schema:
        for violation in json_schema.violations(schema, schema["default"]):
            yield f"{field}.default", f"does not fit its schema: {violation}", ""


def _schema(field: str, schema: JsonObject) -> Iterator[Problem]:
    if problems := list(not_json(field, schema)):
        yield from problems
        return
    for fault in json_schema.schema_faults(schema):
        yield field, f"is not a valid JSON Schema: {fault}", ""
    # JSON Schema ignores a keyword that it does not know, so a typo would quietly lift a constraint.
    for key in schema:
        if key not in json_schema.keywords() and not key.startswith("x-"):
            yield f"{field}.{key}", "unknown key", suggest(key, json_schema.keywords())


def not_json(field: str, data: Any) -> Iterator[Problem]:
    for place, value in leaves(data, field):
        if isinstance(value, date | time) or (isinstance(value, float) and not math.isfinite(value)):
            yield place, f"JSON cannot hold {value}", "put it in quotes"


def _repeats(field: str, names: Iterable[str]) -> Iterator[Problem]:
    seen = set()
    for at, name in enumerate(names):
        if name in seen:
            yield f"{field}.{at}", f"{name!r:.100} is listed twice", ""
        seen.add(name)
