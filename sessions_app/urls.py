from django.urls import path

from sessions_app.api import erasure, reports, sessions
from sessions_app.governed import api as governed
from sessions_app.triggers import api as triggers

urlpatterns = [
    path("sessions", sessions.Sessions.as_view()),
    path("sessions/<id:session_id>", sessions.OneSession.as_view()),
    path("sessions/<id:session_id>/events", sessions.SessionEvents.as_view()),
    path("sessions/<id:session_id>/messages", sessions.SessionMessages.as_view()),
    path("sessions/<id:session_id>/fork", sessions.SessionFork.as_view()),
    path("sessions/<id:session_id>/resume", sessions.SessionResume.as_view()),
    path("sessions/<id:session_id>/signals/<str:name>", sessions.SessionSignal.as_view()),
    path("triggers", triggers.Triggers.as_view()),
    path("triggers/<str:workflow_id>/<str:name>", triggers.TriggerWebhook.as_view()),
    path("triggers/<str:workflow_id>/<str:name>/run", triggers.TriggerRun.as_view()),
    path("triggers/<str:workflow_id>/<str:name>/pause", triggers.TriggerPause.as_view()),
    path("sessions/<id:id>/erase", erasure.Erasing.as_view()),
    path("approvals/<id:id>/erase", erasure.Erasing.as_view()),
    path("calls", governed.Calls.as_view()),
    path("calls/end", governed.End.as_view()),
    path("calls/caller", governed.Caller.as_view()),
    path("calls/<id:id>", governed.OneCall.as_view()),
    path("calls/<id:id>/result", governed.Results.as_view()),
    path("correx_agent.py", governed.download, {"name": "correx_agent"}),
    path("correx_connect.py", governed.download, {"name": "correx_connect"}),
    path("providers", reports.Providers.as_view()),
    path("failures", reports.Failures.as_view()),
    path("artifacts/<str:sha256>", reports.OneArtifact.as_view()),
]
