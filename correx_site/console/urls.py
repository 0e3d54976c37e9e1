from django.urls import path, re_path

from correx_site.console import connect, overview, pause, tokens, triggers, workflows
from correx_site.console.approvals import grants, inbox
from correx_site.console.approvals.detail import request_page
from correx_site.console.sessions import detail, listing

urlpatterns = [
    path("ui/", overview.overview),
    path("ui/pause", pause.pause),
    path("ui/inbox", inbox.inbox),
    path("ui/inbox/<id:approval_id>", request_page),
    path("ui/grants", grants.grants),
    path("ui/grants/<id:grant_id>", grants.grant),
    path("ui/sessions", listing.sessions),
    path("ui/sessions/<id:session_id>", detail.session),
    path("ui/sessions/<id:session_id>/again", workflows.again),
    path("ui/sessions/<id:session_id>/events/<int:sequence>", detail.event),
    path("ui/tokens", tokens.tokens),
    path("ui/triggers", triggers.triggers),
    path("ui/connect", connect.connect),
    path("ui/workflows", workflows.workflows),
    # A faulty file may claim any id, and its page is where its faults are read.
    path("ui/workflows/<path:workflow_id>", workflows.workflow),
    re_path(r"^ui/versions/(?P<content_hash>[0-9a-f]{64})$", workflows.version),
]
