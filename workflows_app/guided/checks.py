"""What is wrong with a workflow that loads. None of it stops a session from starting."""

import re
from collections.abc import Iterator
from typing import Any

from events_app.common.actors import check_group_name
from events_app.common.config.faults import Fault, suggest
from events_app.common.errors import CorrexError
from events_app.common.values import JsonObject
from workflows_app.guided.composition import Found
from workflows_app.guided.definition import TERMINAL, Definition, Placed
from workflows_app.guided.file_schemas import ActionStep, CheckpointStep, LoopStep, TechniqueStep, walk
from workflows_app.guided.file_set import META

# Names that an agent knows without being told.
_AMBIENT = {"target_symbol", "impact_report", "model_id"}
_PLACEHOLDER = re.compile(r"\{[^{}]+\}")
_JSON_TYPES: dict[type[Any], str] = {
    str: "string",
    bool: "boolean",
    int: "number",
    float: "number",
    list: "array",
    dict: "object",
}


def faults_of(definition: Definition) -> Iterator[Fault]:
    folder, composer = definition.folder, definition.composer
    try:
        if definition.manifest.team is not None:
            check_group_name(definition.manifest.team)
    except ValueError as error:
        yield Fault(definition.file, "team", str(error))
    for dropped in definition.dropped:
        yield from dropped.faults
    for path, file in folder.files.items():
        if path.startswith("techniques/") and not path.endswith("/README.md"):
            yield from composer.faults_in(folder.id, path)
        elif path.startswith("resources/") and file.problem:
            yield Fault(folder.place(path), "", file.problem)
    known = {TERMINAL, *definition.activities, *(dropped.activity_id for dropped in definition.dropped)}
    targets = [(definition.file, "initialActivity", definition.manifest.initial_activity)]
    targets += [
        (item.file, "transitions", way.to) for item in definition.activities.values() for way in item.exits
    ]
    for place, field, target in targets:
        if target is not None and target not in known:
            yield Fault(
                place, field, f"there is no activity {target!r}", suggest(target, definition.activities)
            )
    for place, field, ref in _unresolved(definition):
        if not _absent_workflow(definition, ref):
            yield Fault(place, field, f"there is no usable technique {ref!r}")


def notices_of(definition: Definition) -> Iterator[Fault]:
    """Doubtful defaults, and what installing another workflow may put right."""
    defaults = {name: value for name, value in definition.defaults.items() if value is not None}
    for doubt in mistyped_variables(definition, defaults):
        yield Fault(definition.file, "variables.defaultValue", doubt)
    for place, field, ref in _unresolved(definition):
        if absent := _absent_workflow(definition, ref):
            yield Fault(place, field, f"the technique {ref!r} is not found", f"is {absent} installed?")


def mistyped_variables(definition: Definition, variables: JsonObject) -> Iterator[str]:
    for name, value in variables.items():
        declared, actual = definition.variable_types.get(name), _JSON_TYPES.get(type(value), "null")
        if declared not in (None, actual) and not (isinstance(value, str) and _PLACEHOLDER.fullmatch(value)):
            yield f"The variable {name!r} is declared as {declared}, but its value is of type {actual}."


def technique_of(definition: Definition, placed: Placed, step: TechniqueStep) -> Found | None:
    return definition.composer.find_for_step(step.binding.name, placed.activity.id, placed.home)


def dead_links(definition: Definition, found: Found) -> Iterator[str]:
    for ref in dict.fromkeys(found.links):
        try:
            definition.resources.get(ref, definition.id)
        except CorrexError:
            yield ref


def available_names(definition: Definition) -> set[str]:
    """Every variable that the workflow declares, or that one of its steps gives a value."""
    names = {*_AMBIENT, "user_request", *definition.variable_types}
    for placed in definition.activities.values():
        for step in walk(placed.activity.steps):
            if isinstance(step, TechniqueStep) and (found := technique_of(definition, placed, step)):
                renamed = step.binding.outputs
                names.update(
                    renamed.values(), {output.id for output in found.technique.outputs} - set(renamed)
                )
            if isinstance(step, TechniqueStep | ActionStep):
                names.update(action.target or "" for action in step.actions if action.action == "set")
            elif isinstance(step, CheckpointStep):
                names.update(*(option.effect.set_variable for option in step.options if option.effect))
            elif isinstance(step, LoopStep):
                names.add(step.variable or "")
    return names


def inputs_without_source(step: TechniqueStep, found: Found, available: set[str]) -> list[str]:
    return [
        entry.id
        for entry in found.technique.inputs
        if entry.id not in available
        and entry.id not in step.binding.inputs
        and entry.default is None
        and not entry.description.lstrip("*_").lower().startswith("(optional")
    ]


def _unresolved(definition: Definition) -> Iterator[tuple[str, str, str]]:
    composer, listed = definition.composer, definition.manifest.techniques
    for ref in composer.bundle([*listed.workflow, *listed.activity], definition.id).unresolved:
        yield definition.file, "techniques", ref
    for placed in definition.activities.values():
        for ref in composer.bundle(placed.activity.techniques, placed.home).unresolved:
            yield placed.file, "techniques", ref
        for step in placed.technique_steps:
            if technique_of(definition, placed, step) is None:
                yield placed.file, f"steps.{step.id}.technique", step.binding.name


def _absent_workflow(definition: Definition, ref: str) -> str | None:
    """The workflow that `ref` may lead to, if it is not installed."""
    first = ref.partition("::")[0]
    if "/" in ref:
        candidate = ref.partition("/")[0]
    elif first != ref and first not in definition.library:
        # A technique or a group, if there is one of that name; otherwise a workflow.
        stems = (f"techniques/{first}/", f"techniques/{first}.md")
        if any(path.startswith(stems) for folder in definition.library.values() for path in folder.files):
            return None
        candidate = first if META in definition.library else META
    else:
        candidate = META
    return None if candidate in definition.library else candidate
