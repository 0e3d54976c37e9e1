from django.urls import path

from approvals_app.pages import grants, inbox, request

urlpatterns = [
    path("ui/inbox", inbox.inbox),
    path("ui/inbox/<uuid:approval_id>", request.request_page),
    path("ui/grants", grants.grants),
    path("ui/grants/<uuid:grant_id>", grants.grant),
]
