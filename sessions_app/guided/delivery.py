"""Serving a workflow, an activity, a technique or a resource, with markers for what an agent holds."""

from events_app.common.errors import NotFound
from events_app.common.values import JsonObject
from events_app.payloads.guided import ContentDelivered
from sessions_app.guided import bundles
from sessions_app.guided.arguments import GetActivity, GetResource, GetTechnique, OnSession
from sessions_app.guided.calls import GuidedCall, Refused, Reply, given
from sessions_app.guided.state import Reader, State
from workflows_app.guided import checks
from workflows_app.guided.composition import Found
from workflows_app.guided.file_schemas import TechniqueStep, walk
from workflows_app.guided.resources import Resource
from workflows_app.guided.yaml_text import dump_yaml

BATCH_ACTIVITIES = 3
# The part of a context that instructions may fill, in characters for each token of it.
BATCH_CHARS_PER_TOKEN = 0.35 * 4

_SEPARATOR = "\n\n---\n\n"


class UnknownTechnique(NotFound):
    code = "unknown_technique"


def batch_of(reader: Reader, context_tokens: int) -> JsonObject:
    """Advice on whether one agent should take another activity. Correx does not enforce it."""
    budget = round(context_tokens * BATCH_CHARS_PER_TOKEN)
    return {
        "activities": len(reader.activities),
        "max_activities": BATCH_ACTIVITIES,
        "delivered_chars": reader.chars,
        "budget_chars": budget,
        "may_continue": len(reader.activities) < BATCH_ACTIVITIES and reader.chars <= budget,
    }


def get_workflow(call: GuidedCall, _: OnSession) -> Reply:
    state, packed = call.state, bundles.workflow(call.definition)
    is_known = packed.bundle_hash in _reader(state, None).hashes
    bundle = packed.bundle
    if is_known and state.context_mode == "persistent":
        note = "You were sent this bundle before. Resume with context_mode: fresh to get it again."
        bundle = dump_yaml(bundles.marker(packed.bundle_hash) | {"note": note})
    folder = state.planning.folder if state.planning else None
    own = dump_yaml(given(session_index=state.index, planning_folder_path=folder))
    text = bundle.removesuffix("\n") + _SEPARATOR + packed.summary + own
    hashes = () if is_known else (packed.bundle_hash,)
    sent = ContentDelivered(
        kind="workflow", name=state.workflow_id, agent_id=state.agent_id, chars=len(text), hashes=hashes
    )
    return Reply(text, [sent])


def get_activity(call: GuidedCall, asked: GetActivity) -> Reply:
    state, placed = call.state, call.require_activity()
    packed, reader = bundles.activity(call.definition, placed), _reader(state, asked.agent_id)
    # Workers that give no name of their own share the session's, and each of them needs everything.
    is_returning = asked.agent_id not in (None, state.agent_id) and asked.bundle != "full"
    known = (
        packed.hashes & reader.hashes if is_returning or _by_reference(state, asked.bundle) else frozenset()
    )
    bundle, body = bundles.activity_texts(packed, known)
    text = bundle.removesuffix("\n") + _SEPARATOR + _index_line(state) + body
    after = Reader(activities=reader.activities | {state.activity}, chars=reader.chars + len(text))
    batch = batch_of(after, asked.context_tokens)
    sent = ContentDelivered(
        kind="activity",
        name=state.activity,
        agent_id=asked.agent_id or state.agent_id,
        chars=len(text),
        hashes=tuple(sorted(packed.hashes - reader.hashes)),
    )
    meta = given(
        artifact_prefix=placed.prefix,
        artifacts=packed.artifacts,
        activity_rules=packed.rules,
        batch=batch,
        dispatch="resume" if reader.activities else "fresh",
        resource_refs=packed.resource_refs or None,
    )
    return Reply(text + dump_yaml({"batch": batch}), [sent], packed.warnings, meta)


def get_technique(call: GuidedCall, asked: GetTechnique) -> Reply:
    state = call.state
    if asked.activity_id not in (None, state.activity):
        raise Refused(f"The current activity is {state.activity or 'none'!r}, not {asked.activity_id!r}.")
    step = _technique_step(call, asked.step_id) if asked.step_id else None
    found = _technique(call, step)
    composed = call.definition.composer.compose(found)
    name, content_hash = found.technique.id, bundles.hash_of(composed)
    is_known = content_hash in _reader(state, asked.agent_id).hashes
    is_marked = is_known and not asked.full and _by_reference(state, asked.bundle)
    text = f"{_index_line(state)}\n" + dump_yaml(
        {"id": name} | _marked(content_hash) if is_marked else composed
    )
    sent = ContentDelivered(
        kind="technique",
        name=name,
        agent_id=asked.agent_id or state.agent_id,
        chars=len(text),
        step_id=asked.step_id,
        hashes=() if is_known else (content_hash,),
    )
    warnings = bundles.input_warnings(call.definition, step, found) if step else []
    return Reply(text, [sent], warnings, {"delivery": "unchanged"} if is_marked else {})


def get_resource(call: GuidedCall, asked: GetResource, resource: Resource) -> Reply:
    state, content_hash = call.state, bundles.hash_of(resource.text)
    is_known = content_hash in _reader(state, asked.agent_id).hashes
    is_marked = is_known and not asked.full and _by_reference(state, asked.bundle)
    header = given(resource_id=asked.resource_id, id=resource.id, version=resource.version or None)
    body = dump_yaml(_marked(content_hash)) if is_marked else resource.text
    text = f"{dump_yaml(header)}{_index_line(state)}\n{body}"
    sent = ContentDelivered(
        kind="resource",
        name=asked.resource_id,
        agent_id=asked.agent_id or state.agent_id,
        chars=len(text),
        hashes=() if is_known else (content_hash,),
    )
    return Reply(text, [sent], meta={"delivery": "unchanged"} if is_marked else {})


def _technique_step(call: GuidedCall, step_id: str) -> TechniqueStep:
    placed = call.require_activity()
    step = next((step for step in walk(placed.activity.steps) if step.id == step_id), None)
    if step is None:
        ids = ", ".join(step.id for step in walk(placed.activity.steps)) or "none"
        raise UnknownTechnique(
            f"Step not found: {step_id!r}. The steps of {placed.activity.id!r} are: {ids}."
        )
    if not isinstance(step, TechniqueStep):
        raise UnknownTechnique(f"The step {step_id!r} is of kind {step.kind}, and has no technique.")
    return step


def _technique(call: GuidedCall, step: TechniqueStep | None) -> Found:
    definition = call.definition
    if step:
        ref, found = step.binding.name, checks.technique_of(definition, call.require_activity(), step)
    else:
        placed = call.require_activity() if call.state.activity else None
        refs = placed.activity.techniques if placed else definition.manifest.techniques.workflow
        if not refs:
            owner = "activity" if placed else "workflow"
            raise UnknownTechnique(f"The {owner} declares no technique of its own. Give a step_id.")
        ref, found = refs[0], definition.composer.find(refs[0], placed.home if placed else definition.id)
    if found is None:
        raise UnknownTechnique(f"Technique not found: {ref!r}. `correx validate` says why.")
    return found


def _reader(state: State, agent_id: str | None) -> Reader:
    return state.readers.get(agent_id or state.agent_id, Reader())


def _by_reference(state: State, bundle: str | None) -> bool:
    return bundle == "reference" or (bundle is None and state.context_mode == "persistent")


def _marked(content_hash: str) -> JsonObject:
    return bundles.marker(content_hash) | {"note": bundles.MARKER_NOTE}


def _index_line(state: State) -> str:
    # Quoted where an index such as 234567 would be read as a number.
    return dump_yaml({"session_index": state.index})
