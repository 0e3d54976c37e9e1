"""What an agent can ask before it has a session."""

import time
from functools import cache
from importlib import metadata

from events_app.common.actors import Principal
from events_app.common.config.faults import FaultyFile
from sessions_app.guided.calls import as_text, given
from workflows_app import selectors
from workflows_app.guided.file_set import META
from workflows_app.guided.folders import read_folder
from workflows_app.guided.yaml_text import dump_yaml

SERVER = "correx"

_INSTRUCTIONS = """\
# Walking a workflow

Correx serves the steps and keeps the record. You do the work, and choose where to go next.

1. Call `list_workflows`, and pick the one that fits the user's request. Ask if it is not clear.
2. Call `start_session` with its `workflow_id`, the `user_request` and the `repo`. Pass the `session_index`
   that it returns to every later call. Write your artifacts in its `planning_folder_path`.
3. Call `get_workflow`, read its rules, then call `next_activity` with its `initialActivity`.
4. Call `get_activity` and do its steps in order, leaving out those whose `when` or `condition` is false.
   - technique: call `get_technique` with the `step_id`, and follow it. `get_resource` fetches its links.
   - action, loop: carry them out yourself.
   - checkpoint: call `yield_checkpoint`, then `present_checkpoint`, and put the question to the user. Pass on
     their answer with `respond_checkpoint`, then call `resume_checkpoint`. Never answer in their place.
     If you are told that only an approver can answer, give the user the link and wait.
5. Go on to the chosen option's `transitionTo`, or else to the first of the `transitions` whose condition
   holds, or else to the default one: call `next_activity` with a `step_manifest` and `variables_changed`.
   Then repeat step 4.
6. When no transition applies, call `next_activity` with `__terminal__`.
"""

_started = time.monotonic()


@cache
def version() -> str:
    try:
        return metadata.version(SERVER)
    except metadata.PackageNotFoundError:
        return "unreleased"


def discover(principal: Principal) -> str:
    meta = selectors.guided_folders(principal).get(META)
    protocol = read_folder(meta).files.get("resources/bootstrap-protocol.md") if meta else None
    return (
        f"server: {SERVER}\nversion: {version()}\n"
        "repo_binding: required - pass repo (owner/name) to start_session\n\n"
    ) + (protocol.text if protocol and protocol.text else _INSTRUCTIONS)


def list_workflows(principal: Principal) -> str:
    workflows, errors = [], []
    for workflow_id, path in selectors.guided_folders(principal).items():
        try:
            manifest = read_folder(path).manifest
        except FaultyFile as error:
            errors.append({"file": error.faults[0].file, "error": error.message})
            continue
        if workflow_id != META:
            workflows.append(
                given(
                    id=manifest.id, title=manifest.title, version=manifest.version, tags=manifest.tags or None
                )
            )
    return dump_yaml({"workflows": workflows, "load_errors": errors} if errors else workflows)


def health_check(principal: Principal) -> str:
    return as_text(
        {
            "status": "healthy",
            "server": SERVER,
            "version": version(),
            "workflows_available": len(selectors.guided_folders(principal).keys() - {META}),
            "uptime_seconds": int(time.monotonic() - _started),
            "repo_binding": "required_on_start_session",
        }
    )
