"""The parts of replies that depend on the definition alone, worked out once."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from events_app import canonical
from events_app.common.values import JsonObject
from sessions_app.guided.calls import given
from workflows_app.guided import checks
from workflows_app.guided.composition import Bundle, Found
from workflows_app.guided.definition import Definition, Placed
from workflows_app.guided.file_schemas import TechniqueStep
from workflows_app.guided.file_set import META
from workflows_app.guided.yaml_text import dump_yaml

MARKER_NOTE = (
    "Content marked unchanged was sent to you before. If you no longer hold it, ask with bundle: full."
)

# What `meta` teaches each role. Links between techniques are not followed, so these come with every bundle.
_FOR_ORCHESTRATOR = {
    "workflow-engine": "dispatch-activity evaluate-transition commit-and-persist handle-sub-workflow "
    "compose-prompt present-checkpoint-to-user respond-checkpoint sync-progress-status",
    "version-control": "commit-submodule commit-regular-files",
    "harness-compat": "spawn-agent continue-agent resolve-harness-operation claude-code cursor cline generic",
    "agent-conduct": "orchestrator checkpoint-discipline operational-discipline",
}
_FOR_WORKER = {
    "workflow-engine": "activity-worker yield-checkpoint resume-from-checkpoint finalize-activity",
    "agent-conduct": "checkpoint-discipline operational-discipline file-sensitivity code-commentary",
}

_available_names = lru_cache(maxsize=64)(checks.available_names)


@dataclass(frozen=True, eq=False)
class PackedActivity:
    placed: Placed
    bundle: Bundle
    rules: list[str]
    artifacts: list[JsonObject]
    resource_refs: list[str]
    warnings: list[str]
    # Of each part that a marker can stand for.
    hashes: frozenset[str]


@dataclass(frozen=True)
class PackedWorkflow:
    bundle: str
    bundle_hash: str
    summary: str


def hash_of(content: Any) -> str:
    return canonical.digest(content)[:16]


def marker(content_hash: str) -> JsonObject:
    return {"delivery": "unchanged", "content_hash": content_hash}


@lru_cache(maxsize=64)
def workflow(definition: Definition) -> PackedWorkflow:
    manifest = definition.manifest
    refs = [*manifest.techniques.workflow, *_fixed(definition, _FOR_ORCHESTRATOR)]
    bundle = _bundle_data(definition.composer.bundle(refs, definition.id), frozenset())
    errors = [
        {"file": item.file, "activity_id": item.activity_id, "error": "; ".join(map(str, item.faults))}
        for item in definition.dropped
    ]
    summary = given(
        id=manifest.id,
        version=manifest.version,
        title=manifest.title,
        description=manifest.description,
        rules=definition.orchestrator_rules or None,
        variables=[variable.as_written() for variable in manifest.variables] or None,
        initialActivity=manifest.initial_activity,
        activities=[
            {
                "id": name,
                "name": item.activity.name,
                "required": item.activity.required,
                "artifactPrefix": item.prefix,
            }
            for name, item in definition.activities.items()
        ],
        activity_load_errors=errors or None,
    )
    return PackedWorkflow(dump_yaml(bundle), hash_of(bundle), dump_yaml(summary))


@lru_cache(maxsize=512)
def activity(definition: Definition, placed: Placed) -> PackedActivity:
    refs = [
        *definition.manifest.techniques.activity,
        *placed.activity.techniques,
        *_fixed(definition, _FOR_WORKER),
    ]
    homes = dict.fromkeys(placed.activity.techniques, placed.home)
    bundle = definition.composer.bundle(refs, definition.id, homes=homes)
    artifacts: dict[str, JsonObject] = {}
    links, warnings = list[str](), list[str]()
    for step in placed.technique_steps:
        found = checks.technique_of(definition, placed, step)
        if found is None:
            warnings.append(f"The technique {step.binding.name!r} of the step {step.id!r} is not installed.")
            continue
        for output in found.technique.outputs:
            if name := output.artifact and output.artifact.name:
                artifacts.setdefault(name, given(id=output.id, name=name, audience=output.audience))
        links += found.links
        warnings += input_warnings(definition, step, found)
        warnings += [
            f"The step {step.id!r} links to the resource {ref!r}, which is not found."
            for ref in checks.dead_links(definition, found)
        ]
    parts = [*bundle.techniques.values(), bundle.rules, definition.worker_rules]
    return PackedActivity(
        placed=placed,
        bundle=bundle,
        rules=definition.worker_rules,
        artifacts=list(artifacts.values()),
        resource_refs=list(dict.fromkeys(links)),
        warnings=warnings,
        hashes=frozenset(hash_of(part) for part in parts if part),
    )


@lru_cache(maxsize=256)
def activity_texts(packed: PackedActivity, known: frozenset[str]) -> tuple[str, str]:
    """The bundle and the activity, with a marker for each part whose hash is `known`."""
    body = given(
        artifact_prefix=packed.placed.prefix,
        activity_rules=_or_marker(packed.rules, known) or None,
        **packed.placed.activity.as_written(),
        artifacts=packed.artifacts or None,
    )
    return dump_yaml(_bundle_data(packed.bundle, known)), dump_yaml(body)


def input_warnings(definition: Definition, step: TechniqueStep, found: Found) -> list[str]:
    return [
        f"The input {name!r} of the step {step.id!r} is UNRESOLVED: no binding, variable or step gives it."
        for name in checks.inputs_without_source(step, found, _available_names(definition))
    ]


def _fixed(definition: Definition, operations: dict[str, str]) -> list[str]:
    if META not in definition.library:
        return []
    return [f"{group}::{name}" for group, names in operations.items() for name in names.split()]


def _bundle_data(bundle: Bundle, known: frozenset[str]) -> JsonObject:
    data = given(
        techniques={key: _or_marker(body, known) for key, body in bundle.techniques.items()} or None,
        rules=_or_marker(bundle.rules, known) or None,
        unresolved=bundle.unresolved or None,
    )
    return {"bundle_mode": "reference", "bundle_note": MARKER_NOTE} | data if known else data


def _or_marker(content: Any, known: frozenset[str]) -> Any:
    return marker(hash_of(content)) if known and hash_of(content) in known else content
