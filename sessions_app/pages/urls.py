from django.urls import path, re_path

from sessions_app.pages import overview, session, session_list, workflows

urlpatterns = [
    path("ui/", overview.overview),
    path("ui/sessions", session_list.sessions),
    path("ui/sessions/<uuid:session_id>", session.session),
    path("ui/sessions/<uuid:session_id>/events/<int:sequence>", session.event),
    path("ui/workflows", workflows.workflows),
    # A faulty file may claim any id, and its page is where its faults are read.
    path("ui/workflows/<path:workflow_id>", workflows.workflow),
    re_path(r"^ui/versions/(?P<content_hash>[0-9a-f]{64})$", workflows.version),
]
