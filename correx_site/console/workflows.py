from pathlib import PurePath
from uuid import UUID, uuid4

from django.http import HttpRequest
from django.utils.safestring import SafeString

from correx_site.console import json_forms
from correx_site.console.frame import Context, console_page, needs_a_model, unsent
from correx_site.console.sessions.listing import listed
from events_app import selectors as log
from events_app.common.actors import Principal
from events_app.common.config import sections
from events_app.common.errors import NotFound
from events_app.common.values import JsonObject
from events_app.common.web.parsing import validated
from events_app.payloads.sessions import SessionStarted
from events_app.store import Erased
from sessions_app import selectors, services, workspaces
from sessions_app.bodies import StartRequest
from workflows_app import selectors as definitions
from workflows_app import versions
from workflows_app.diagram import svg
from workflows_app.entries import WorkflowEntry, workflows_folder
from workflows_app.expressions.json_schema import violations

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


def _start(
    request: HttpRequest, principal: Principal, workflow_id: str, earlier: SessionStarted | None = None
) -> str:
    inputs = definitions.hosted(principal, workflow_id).workflow.inputs
    body = {
        "workflow_id": workflow_id,
        "inputs": json_forms.read(_fields(inputs, earlier), request.POST),
        "workspace": request.POST.get("workspace") or None,
        # The form carries the id, so a second press of the button starts nothing more.
        "session_id": request.POST.get("session_id") or None,
    }
    return f"/ui/sessions/{services.start_session(principal, validated(StartRequest, body)).session_id}"


@console_page("workflows", "workflows/detail.html", on_post=_start)
def workflow(request: HttpRequest, principal: Principal, workflow_id: str) -> Context:
    return _page(request, principal, workflow_id, None)


def _start_again(request: HttpRequest, principal: Principal, session_id: UUID) -> str:
    earlier = _start_of(principal, session_id)
    return _start(request, principal, earlier.workflow_id, earlier)


@console_page("workflows", "workflows/detail.html", on_post=_start_again)
def again(request: HttpRequest, principal: Principal, session_id: UUID) -> Context:
    """The workflow's page, with a session's inputs in its form. Its own address gives it its own draft."""
    earlier = _start_of(principal, session_id)
    return _page(request, principal, earlier.workflow_id, earlier) | {"again": session_id}


def _page(
    request: HttpRequest, principal: Principal, workflow_id: str, earlier: SessionStarted | None
) -> Context:
    claiming = definitions.claiming(principal, workflow_id)
    entry = claiming[0]
    pinned = definitions.versions(principal).filter(workflow_id=entry.id)
    inputs = entry.version.workflow.inputs if entry.version else {}
    known = () if sections.faults() else workspaces.visible(principal)
    workspace = earlier.workspace.name if earlier else None
    misfits = list(earlier.inputs.keys() - _fitting(inputs, earlier).keys()) if earlier else []
    return {
        "entry": entry,
        "misfits": sorted(misfits),
        "lost_workspace": workspace not in known and workspace,
        "chosen_workspace": request.POST.get("workspace", workspace),
        "file_name": PurePath(entry.file).name,
        "faults": [fault for rival in claiming for fault in rival.faults],
        "graph": entry.graph and SafeString(svg.svg(entry.graph)),
        "fields": json_forms.as_posted(_fields(inputs, earlier), request.POST),
        "unsent": [] if entry.version else unsent(request),
        "workspaces": known,
        "session_id": uuid4(),
        "versions": pinned[:MOST_VERSIONS],
        "sessions": listed(principal).filter(workflow_id=entry.id)[:MOST_SESSIONS],
        "needs_a_model": _uses_a_model(entry) and needs_a_model(),
        "config_path": sections.config_path(),
    }


@console_page("workflows", "workflows/version.html")
def version(request: HttpRequest, principal: Principal, content_hash: str) -> Context:
    pinned = definitions.versions(principal).filter(hash=content_hash).first()
    if pinned is None:
        raise NotFound("No session has run on this version of a workflow.")
    return {"version": pinned, "text": versions.text_of(content_hash)}


def _start_of(principal: Principal, session_id: UUID) -> SessionStarted:
    if selectors.find(principal, session_id).erased_at:
        raise Erased(session_id)
    started = log.last(log.stream(principal, session_id).filter(sequence=1), 1)[0].payload
    assert isinstance(started, SessionStarted)
    return started


def _fitting(inputs: dict[str, JsonObject], earlier: SessionStarted) -> JsonObject:
    """The workflow may have changed since, and a field cannot show a value that is not among its choices."""
    given = earlier.inputs.items()
    return {name: value for name, value in given if name in inputs and not violations(inputs[name], value)}


def _fields(inputs: dict[str, JsonObject], earlier: SessionStarted | None) -> list[json_forms.Field]:
    return json_forms.holding(json_forms.for_inputs(inputs), _fitting(inputs, earlier) if earlier else {})


def _uses_a_model(entry: WorkflowEntry) -> bool:
    return entry.graph is not None and any(node.kind == "agent" for node in entry.graph.nodes)
