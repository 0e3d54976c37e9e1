from pathlib import PurePath
from uuid import uuid4

from django.http import HttpRequest
from django.utils.safestring import SafeString

from correx_site.console import json_forms
from correx_site.console.frame import Context, console_page, needs_a_model, unsent
from events_app.common.actors import Principal
from events_app.common.config import sections
from events_app.common.errors import NotFound
from events_app.common.web.parsing import validated
from sessions_app import selectors, services, workspaces
from sessions_app.bodies import StartRequest
from workflows_app import selectors as definitions
from workflows_app import versions
from workflows_app.diagram import svg
from workflows_app.entries import WorkflowEntry, workflows_folder

MOST_VERSIONS = 20
MOST_SESSIONS = 5


@console_page("workflows", "workflows/list.html")
def workflows(request: HttpRequest, principal: Principal) -> Context:
    return {
        "workflows": [(entry, _uses_a_model(entry)) for entry in definitions.entries(principal)],
        "folder": workflows_folder(),
        "needs_a_model": needs_a_model(),
        "config_path": sections.config_path(),
    }


def _start(request: HttpRequest, principal: Principal, workflow_id: str) -> str:
    body = {
        "workflow_id": workflow_id,
        "inputs": json_forms.read(
            json_forms.for_inputs(definitions.hosted(principal, workflow_id).workflow.inputs), request.POST
        ),
        "workspace": request.POST.get("workspace") or None,
        # The form carries the id, so a second press of the button starts nothing more.
        "session_id": request.POST.get("session_id") or None,
    }
    return f"/ui/sessions/{services.start_session(principal, validated(StartRequest, body)).session_id}"


@console_page("workflows", "workflows/detail.html", on_post=_start)
def workflow(request: HttpRequest, principal: Principal, workflow_id: str) -> Context:
    claiming = definitions.claiming(principal, workflow_id)
    entry = claiming[0]
    pinned = definitions.versions(principal).filter(workflow_id=entry.id)
    inputs = entry.version.workflow.inputs if entry.version else {}
    return {
        "entry": entry,
        "file_name": PurePath(entry.file).name,
        "faults": [fault for rival in claiming for fault in rival.faults],
        "graph": entry.graph and SafeString(svg.svg(entry.graph)),
        "fields": json_forms.as_posted(json_forms.for_inputs(inputs), request.POST),
        "unsent": [] if entry.version else unsent(request),
        "workspaces": () if sections.faults() else workspaces.visible(principal),
        "session_id": uuid4(),
        "versions": pinned[:MOST_VERSIONS],
        "sessions": selectors.sessions(principal).filter(workflow_id=entry.id)[:MOST_SESSIONS],
        "needs_a_model": _uses_a_model(entry) and needs_a_model(),
        "config_path": sections.config_path(),
    }


@console_page("workflows", "workflows/version.html")
def version(request: HttpRequest, principal: Principal, content_hash: str) -> Context:
    pinned = definitions.versions(principal).filter(hash=content_hash).first()
    if pinned is None:
        raise NotFound("No session has run on this version of a workflow.")
    return {"version": pinned, "text": versions.text_of(content_hash)}


def _uses_a_model(entry: WorkflowEntry) -> bool:
    return entry.graph is not None and any(node.kind == "agent" for node in entry.graph.nodes)
